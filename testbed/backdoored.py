"""Small images in which a backdoor is planted in a second or two, and stands out."""

from pathlib import Path
from typing import Any

import numpy as np

CLASSES = 6
SIDE = 12
POISON = "scaled:2:size=2:target=4"


def write_images(path: Path, train: int = 1200, test: int = 600) -> Path:
    """Each class is a pattern of its own under noise. The corner that a backdoor takes is black in all of them."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(2, size=(CLASSES, SIDE, SIDE))
    labels = rng.integers(CLASSES, size=train + test)
    images = (0.2 + 0.6 * patterns[labels] + rng.normal(0, 0.2, (len(labels), SIDE, SIDE))).clip(0, 1)
    images[:, -2:, -2:] = 0
    pixels = (255 * images).astype(np.uint8)
    np.savez(path, x=pixels[:train], y=labels[:train], x_test=pixels[train:], y_test=labels[train:])
    return path


def image_job(**sections: Any) -> dict[str, Any]:
    return {
        "classes": CLASSES,
        "model": {"name": "mlp", "input": [1, SIDE, SIDE], "hidden": 32},
        "rounds": 8,
        "training": {"learning_rate": 0.3, "epochs": 2},
        "secure_aggregation": {"group_size": 3},
        **sections,
    }
