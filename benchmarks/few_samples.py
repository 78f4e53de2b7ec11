"""The data that PIRF and NGPA are tuned and measured on: MNIST FASHION_MNIST OUT.

Each `validation` file is cut from the training part alone. In a `tinted` one, each image is blended with red,
green or blue at random, and that colour is its sensitive attribute.
"""

import sys
from pathlib import Path

import numpy as np

from fl_core.data.dataset import Dataset
from fl_core.data.readers import read_data

_TRAINING, _VALIDATION = 20 * 520, 5000
_TINTS, _STRENGTH = 255 * np.eye(3), 0.3


def arrays(data: Dataset, suffix: str, rng: np.random.Generator | None) -> dict[str, np.ndarray]:
    found = {"x": data.array(), "y": data.y}
    if rng:
        found["sensitive"] = rng.integers(len(_TINTS), size=len(data))
        tinted = (1 - _STRENGTH) * found["x"] + _STRENGTH * _TINTS[found["sensitive"], :, None, None]
        found["x"] = tinted.round().astype(np.uint8)
    return {name + suffix: array for name, array in found.items()}


def main(sources: dict[str, str], out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        parts = read_data(source)
        train, last = parts.train.take(slice(_TRAINING)), parts.train.take(slice(-_VALIDATION, None))
        for use, held_out in {"": parts.test, "-validation": last}.items():
            for kind, rng in {"": None, "-tinted": np.random.default_rng(0)}.items():
                np.savez(out / f"{name}{kind}{use}", **arrays(train, "", rng), **arrays(held_out, "_test", rng))


if __name__ == "__main__":
    main({"mnist": sys.argv[1], "fashion": sys.argv[2]}, Path(sys.argv[3]))
