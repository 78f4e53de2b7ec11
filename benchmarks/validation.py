"""Writes the data that settings are tuned on, so that no test set is. It comes from the training parts alone.

python -m benchmarks.validation FASHION_MNIST FEMNIST OUT
"""

import json
import sys
from pathlib import Path

import numpy as np

from fl_core.learning.dataset import Dataset
from fl_core.learning.readers import read_data


def write_leaf(data: Dataset, folder: Path) -> None:
    users = {name: data.take(np.flatnonzero(data.sites == name)) for name in np.unique(np.asarray(data.sites))}
    records = {
        name: {"x": own.array().reshape(len(own), -1).astype(float).round(4).tolist(), "y": own.y.tolist()}
        for name, own in users.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "data.json").write_text(json.dumps({"user_data": records}))


def main(fashion: str, femnist: str, out: Path) -> None:
    for part, data in zip(("train", "test"), read_data(femnist).train.with_a_tenth_held_out(), strict=True):
        write_leaf(data, out / "femnist" / part)
    images = read_data(fashion).train
    first, last = images.take(slice(12_000)), images.take(slice(-5000, None))
    np.savez(out / "fashion.npz", x=first.array(), y=first.y, x_test=last.array(), y_test=last.y)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
