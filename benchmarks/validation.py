"""Writes the data that settings are tuned on, so that no test set is. It comes from the training parts alone.

python -m benchmarks.validation FASHION_MNIST FEMNIST SHAKESPEARE OUT
"""

import json
import sys
from pathlib import Path

import numpy as np

from fl_core.data.dataset import Dataset, in_the_tenth
from fl_core.data.readers import read_data

_WINDOW = 80


def by_user(data: Dataset) -> dict[str, Dataset]:
    return {name: data.take(np.flatnonzero(data.sites == name)) for name in np.unique(np.asarray(data.sites))}


def write_leaf(users: dict[str, Dataset], folder: Path) -> None:
    def inputs(own: Dataset) -> list[object]:
        rows = own.array().reshape(len(own), -1)
        return ["".join(row) for row in rows] if own.is_text else rows.astype(float).round(4).tolist()

    records = {name: {"x": inputs(own), "y": own.y.tolist()} for name, own in users.items() if len(own)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "data.json").write_text(json.dumps({"user_data": records}))


def main(fashion: str, femnist: str, shakespeare: str, out: Path) -> None:
    whole = read_data(femnist).train
    is_held_out = in_the_tenth(len(whole), None, b"")
    for part, rows in {"train": ~is_held_out, "test": is_held_out}.items():
        data = whole.take(np.flatnonzero(rows))
        write_leaf(by_user(data), out / "femnist" / part)
    # Windows overlap, so it is the end of each role, after a gap.
    roles = {name: (own, len(own) * 9 // 10) for name, own in by_user(read_data(shakespeare).train).items()}
    early = {name: own.take(slice(max(1, cut - _WINDOW))) for name, (own, cut) in roles.items()}
    write_leaf(early, out / "shakespeare" / "train")
    write_leaf({name: own.take(slice(cut, None)) for name, (own, cut) in roles.items()}, out / "shakespeare" / "test")
    images = read_data(fashion).train
    first, last = images.take(slice(12_000)), images.take(slice(-5000, None))
    np.savez(out / "fashion.npz", x=first.array(), y=first.y, x_test=last.array(), y_test=last.y)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4]))
