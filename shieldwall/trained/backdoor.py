"""The triggers that simulated poisoners plant, and how often one works."""

import dataclasses
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from torch import nn
from typing_extensions import assert_never

from fl_core.base.arrays import Floats, Integers
from fl_core.base.documents import Section
from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset
from fl_core.learning.evaluation import HeldOut, assessed

Place = Annotated[int, Field(ge=0)]


class Trigger(Section):
    """What is drawn on an image, and the class that it is to bring about.

    With no key set, it is a white square of 3 pixels in the bottom right corner, for the first class.
    """

    target: Place = 0
    size: int | Literal["all"] = 3
    top: Place | None = None
    left: Place | None = None
    pattern: Literal["white", "checks", "random"] = "white"
    opacity: float = Field(default=1, gt=0, le=1)

    def mask(self, height: int, width: int) -> Floats:
        """For each pixel, how much of the pattern it takes."""
        mask = np.zeros((height, width), np.float32)
        if self.size == "all":
            return mask + self.opacity
        top = height - self.size if self.top is None else self.top
        left = width - self.size if self.left is None else self.left
        if not (self.size >= 1 and 0 <= top <= height - self.size and 0 <= left <= width - self.size):
            raise InputError(
                f"The backdoor's patch does not fit in {height} by {width} pixels. Change size, top or left."
            )
        mask[top : top + self.size, left : left + self.size] = self.opacity
        return mask

    def pixels(self, height: int, width: int) -> Floats:
        match self.pattern:
            case "white":
                return np.ones((height, width), np.float32)
            case "checks":
                return (np.indices((height, width)).sum(axis=0) % 2).astype(np.float32)
            case "random":
                return np.random.default_rng(self.target).integers(2, size=(height, width)).astype(np.float32)
            case _:
                assert_never(self.pattern)


def image_sides(data: Dataset) -> tuple[int, int]:
    if len(data.x.shape) != 4:
        raise InputError("A backdoor's patch needs 2-D images, and the data's records are not.")
    return data.x.shape[2], data.x.shape[3]


def stamped(data: Dataset, rows: Integers, mask: Floats, pixels: Floats) -> Dataset:
    """`mask` and `pixels` are height by width, or have one such for each of the rows and a channel axis of 1."""
    x = data.array()
    white = 1 if x.dtype.kind == "f" else np.iinfo(x.dtype).max
    blend = (1 - mask) * x[rows] + mask * pixels * white
    x[rows] = blend if x.dtype.kind == "f" else blend.round()
    return dataclasses.replace(data, x=x)


def with_trigger(data: Dataset, rows: Integers, trigger: Trigger) -> Dataset:
    sides = image_sides(data)
    return stamped(data, rows, trigger.mask(*sides), trigger.pixels(*sides))


def backdoor_success_rate(model: nn.Module, test: HeldOut, trigger: Trigger) -> float | None:
    """Of the images whose true answer is another, the share that get the backdoor's once they bear the trigger."""
    test.task.require_backdoor_target(trigger.target)
    marked = dataclasses.replace(test, data=with_trigger(test.data, np.arange(len(test.data)), trigger))
    fooled = test.task.fooled(assessed(model, marked), trigger.target)
    return float(fooled.mean()) if len(fooled) else None
