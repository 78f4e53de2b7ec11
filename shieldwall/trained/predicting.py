"""`predict`: a stored model's answer for each image, or for each row of a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from fl_core.base.errors import InputError
from fl_core.data.listing import Skipped
from fl_core.learning.models import factory
from fl_core.learning.tasks.table import task_for
from fl_core.vectors.model_file import read_model
from shieldwall.trained.inputs import inputs_in


class Prediction(NamedTuple):
    file: str
    id: str
    """The cell in the column that was asked for, or else `file`."""
    label: str | float
    """A number, in a regression."""
    confidence: float | None
    probabilities: dict[str, float] | None


@torch.no_grad()
def predict(
    path: Path, given: Sequence[str], *, id_column: str | None = None, probabilities: bool = False
) -> tuple[list[Prediction], list[Skipped]]:
    """One record at a time, so that its answer does not depend on which others came with it."""
    stored, model = read_model(path), factory.load(path)
    task = task_for(stored.task_spec)
    if probabilities and not task.has_classes:
        raise InputError(f"--probabilities needs classes, and {task.words} has none.")
    predictions = []
    skipped: list[Skipped] = []
    for file, name, inputs in inputs_in(given, stored.framing, id_column, skipped):
        outputs = model(torch.from_numpy(inputs).reshape(1, *stored.model.input).contiguous())[0]
        if not outputs.isfinite().all():
            raise InputError("The model gives outputs that are not finite. Its training diverged.")
        chances = dict(zip(task.output_names, outputs.softmax(0).tolist(), strict=True)) if probabilities else None
        predictions.append(Prediction(file, name, *task.prediction(outputs), chances))
    return predictions, skipped


def as_rows(predictions: Sequence[Prediction], id_title: str) -> Iterator[list[object]]:
    """With a header. There is at least one prediction."""
    first = predictions[0]
    has_confidence = first.confidence is not None
    chances = [f"probability_{name}" for name in first.probabilities or ()]
    yield [id_title, "label", *["confidence"] * has_confidence, *chances]
    for own in predictions:
        yield [own.id, own.label, *[own.confidence] * has_confidence, *(own.probabilities or {}).values()]
