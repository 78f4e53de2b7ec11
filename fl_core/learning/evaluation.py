"""Clean and robust accuracy."""

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.job import Job
from fl_core.learning import attacks
from fl_core.learning.dataset import Dataset
from fl_core.learning.devices import suitable_threads

_BATCH = 128


def accuracies(model: nn.Module, data: Dataset, job: Job) -> tuple[float, float | None]:
    """Clean on every record; robust on a fixed random sample, since files are often sorted by class."""
    labels, wanted = data.labels_of_job(job), job.evaluation.attack
    rng = np.random.default_rng(0)
    order = rng.permutation(len(data))
    attacked = min(len(data), wanted.samples) if wanted else 0
    clean = robust = 0
    model.eval()
    with suitable_threads(sum(parameter.numel() for parameter in model.parameters())):
        for start in range(0, len(data), _BATCH):
            rows = order[start : start + _BATCH]
            inputs = torch.from_numpy(data.pixels(rows)).reshape(-1, *job.model.input)
            targets = torch.from_numpy(labels[rows])
            right = _is_right(model, inputs, targets)
            clean += int(right.sum())
            if wanted and (count := attacked - start) > 0:
                attack = attacks.evaluation_attack(wanted.radius, wanted.steps)
                crafted = attacks.pgd(model, inputs[:count], targets[:count], attack, rng.random)
                robust += int((right[:count] & _is_right(model, crafted, targets[:count])).sum())
    return clean / len(data), robust / attacked if attacked else None


@torch.no_grad()
def _is_right(model: nn.Module, inputs: Tensor, targets: Tensor) -> Tensor:
    logits = model(inputs)
    return (logits.argmax(dim=1) == targets) & logits.isfinite().all(dim=1)
