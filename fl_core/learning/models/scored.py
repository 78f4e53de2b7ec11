"""Holds an `evaluate` job to the very model that it names.

Training may start from part of a model, or feed it in a new way. A score of such a model would pass for the original's.
"""

from pathlib import Path

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.job.framing import Framing
from fl_core.job.schema import Job
from fl_core.job.sections.model import Model
from fl_core.job.tasks import TaskSpec, class_names
from fl_core.learning.models.starting import read_source
from fl_core.vectors.model_file import read_model
from fl_core.vectors.weights import Layout


def require_unchanged(job: Job, file: Path | None, layout: Layout, weights: Floats, with_another_seed: Floats) -> None:
    if file and read_source(file).classes is not None:
        stored = read_model(file)
        theirs = _meaning(stored.model, stored.task_spec, stored.framing)
        for key, value in _meaning(job.model, job.task_spec, job.framing).items():
            if value != theirs[key]:
                raise InputError(f"model.init: that model was made with another {key}. Give the job the same.")
    redrawn = layout.split(with_another_seed)
    for name, tensor in layout.split(weights).items():
        if not np.array_equal(tensor, redrawn[name], equal_nan=True):
            raise InputError(
                f"model.init: it does not give '{name}', which would be scored at random weights. "
                "Name a model that was trained for this job's classes, with this job's model section."
            )


def _meaning(model: Model, task: TaskSpec, framing: Framing) -> dict[str, object]:
    """All that changes a model's answers, though its tensors would still fit."""
    return {
        "task": task.name,
        "task_options": task.options,
        "set of classes": set(map(folded, class_names(task.classes))),
        "regression.range": task.regression,
        "survival section": task.survival,
        "model.name": model.name,
        "model.input": model.input,
        "model.activation": model.activation,
        "model.normalise_features": model.normalise_features,
        "images.resize": framing.resize,
        "images.window": framing.window,
    }
