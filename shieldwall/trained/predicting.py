"""`predict`: a stored model's label for each photo, or for each row of a table."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.data.dataset import scaled
from fl_core.data.images.decoding import UnreadableImageError, open_picture
from fl_core.data.images.folders import files_under
from fl_core.data.listing import Skipped
from fl_core.data.resizing import frame
from fl_core.data.tables.sheets import Sheet
from fl_core.job.framing import Framing
from fl_core.learning.models import factory
from fl_core.learning.tasks.table import task_for
from fl_core.vectors.model_file import read_model


class Prediction(NamedTuple):
    file: str
    label: str | float
    """A number, in a regression."""
    confidence: float | None


@torch.no_grad()
def predict(path: Path, given: Sequence[str]) -> tuple[list[Prediction], list[Skipped]]:
    """One record at a time, so that its answer does not depend on which others came with it."""
    stored, model = read_model(path), factory.load(path)
    if not (stored.framing.takes_images or stored.framing.table):
        raise InputError(f"The model takes {list(stored.model.input)}, and not an image. Use `shieldwall.load_model`.")
    task = task_for(stored.task_spec)
    predictions = []
    skipped: list[Skipped] = []
    for file, inputs in (_rows if stored.framing.table else _photos)(given, stored.framing, skipped):
        outputs = model(torch.from_numpy(inputs)[None].contiguous())[0]
        if not outputs.isfinite().all():
            raise InputError("The model gives outputs that are not finite. Its training diverged.")
        predictions.append(Prediction(file, *task.prediction(outputs)))
    return predictions, skipped


def _rows(given: Sequence[str], framing: Framing, skipped: list[Skipped]) -> Iterator[tuple[str, Floats]]:
    for file in given:
        found = Sheet.read(Path(file)).readout(framing, labelled=False)
        skipped += found.skipped
        yield from zip((f"{file}:{line}" for line in found.lines[found.fits]), found.fitting.array(), strict=True)


def _photos(given: Sequence[str], framing: Framing, skipped: list[Skipped]) -> Iterator[tuple[str, Floats]]:
    for file in _files(given, skipped):
        try:
            yield file, scaled(frame(open_picture(Path(file)), framing))
        except UnreadableImageError as error:
            skipped.append(Skipped(file, str(error)))


def _files(given: Sequence[str], skipped: list[Skipped]) -> Iterator[str]:
    for name in given:
        if not os.path.isdir(name):
            yield name
        elif inside := list(files_under(Path(name), skipped)):
            yield from (os.path.join(name, file) for file in inside)
        else:
            skipped.append(Skipped(name, "it is an empty folder"))
