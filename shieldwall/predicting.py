"""`predict`: a stored model's label for each photo."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from fl_core.errors import InputError
from fl_core.job_sections import class_names
from fl_core.learning import models
from fl_core.learning.dataset import scaled
from fl_core.learning.images.decoding import UnreadableImageError, frame, open_picture
from fl_core.learning.images.folders import files_under
from fl_core.learning.images.photos import Skipped
from fl_core.model_file import read_model


class Prediction(NamedTuple):
    file: str
    label: str
    confidence: float


@torch.no_grad()
def predict(path: Path, given: Sequence[str]) -> tuple[list[Prediction], list[Skipped]]:
    """One photo at a time, so that its answer does not depend on which others came with it."""
    stored, model = read_model(path), models.load(path)
    if not stored.framing.takes_images:
        raise InputError(f"The model takes {list(stored.model.input)}, and not an image. Use `shieldwall.load_model`.")
    names, predictions = class_names(stored.classes), []
    skipped: list[Skipped] = []
    for file in _files(given, skipped):
        try:
            pixels = scaled(frame(open_picture(Path(file)), stored.framing))
        except UnreadableImageError as error:
            skipped.append(Skipped(file, str(error)))
            continue
        chances = model(torch.from_numpy(pixels)[None].contiguous())[0].softmax(0)
        if not chances.isfinite().all():
            raise InputError("The model gives outputs that are not finite. Its training diverged.")
        predictions.append(Prediction(file, names[int(chances.argmax())], float(chances.max())))
    return predictions, skipped


def _files(given: Sequence[str], skipped: list[Skipped]) -> Iterator[str]:
    for name in given:
        if not os.path.isdir(name):
            yield name
        elif inside := list(files_under(Path(name), skipped)):
            yield from (os.path.join(name, file) for file in inside)
        else:
            skipped.append(Skipped(name, "it is an empty folder"))
