"""Small photos to train on: each class has a colour of its own."""

import numpy as np
from PIL import Image

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def photo(colour, seed=0, size=(24, 16)):
    noise = np.random.default_rng(seed).integers(-35, 36, (size[1], size[0], 3))
    return Image.fromarray((noise + COLOURS[colour]).astype(np.uint8))


def write_photos(root, counts, *, first=0, suffix="jpg"):
    for colour, count in counts.items():
        (root / colour).mkdir(parents=True, exist_ok=True)
        for index in range(first, first + count):
            photo(colour, index, (20 + index % 7, 16 + index % 5)).save(root / colour / f"{index}.{suffix}")
    return root
