"""N-FGSM beside a plain PyTorch loop with PGD-3, on one core: DATA pgd|auto SEEDS [KEY=VALUE]...

Both train the reference job's model for five epochs of a cosine schedule on 12,000 images, from the same weights,
at ℓ∞ radius 0.1. Each seed is scored on 500 test images of its own under AutoAttack, or on 2,000 under PGD-20.
 SEEDS is such as 0,1,2.
"""

import dataclasses
import sys
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
from pyautoattack import AutoAttack
from torch import nn

from benchmarks.training import EXAMPLES, ours, theirs
from fl_client.protocol.effects import Train
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.job.schema import Job
from fl_core.learning.attacks import evasion
from fl_core.learning.models import factory, flat
from fl_core.learning.tasks.table import task_of

RADIUS, EPOCHS, RECORDS, SCORED = 0.1, 5, 12_000, 500
Side = Callable[[Train, Dataset], nn.Module]


def epochs(side: Side, job: Job, data: Dataset) -> Iterator[tuple[nn.Module, float]]:
    """The model after each, and the CPU seconds so far."""
    work = Train(job, 1, 0, factory.initial_weights(job)[1], 0, RADIUS, None, SecureRandom())
    seconds = 0.0
    for epoch in range(EPOCHS):
        began = time.process_time()
        model = side(dataclasses.replace(work, version=epoch, seed=job.seed * EPOCHS + epoch), data)
        seconds += time.process_time() - began
        work = dataclasses.replace(work, weights=flat.weights_of(model))
        yield model, seconds


def accuracies(model: nn.Module, job: Job, test: Dataset, attack: str) -> tuple[float, float]:
    """Clean, on all of the test images, and robust."""
    x, y = torch.from_numpy(test.pixels(np.arange(len(test)))), torch.from_numpy(task_of(job).answers(test))
    rows = np.random.default_rng(job.seed).permutation(len(x))[: SCORED if attack == "auto" else None]
    if attack == "auto":
        ensemble = AutoAttack(model.requires_grad_(False), norm="Linf", eps=RADIUS, version="standard", seed=0)
        crafted = ensemble.run_standard_evaluation(x[rows], y[rows])[0]
    else:
        settings = evasion.evaluation_attack(task_of(job).attack_goal(), RADIUS, 20)
        rows = rows[: 4 * SCORED]
        crafted = evasion.pgd(model, x[rows], y[rows], settings, np.random.default_rng(0).random)
    with torch.no_grad():
        return tuple(100 * float((model(a).argmax(1) == b).float().mean()) for a, b in ((x, y), (crafted, y[rows])))


def main(source: str, attack: str, seeds: str, *changes: str) -> None:
    parts = read_data(source)
    data = parts.train.take(slice(RECORDS))
    single_step = [f"adversarial={{radius: {RADIUS}, method: n_fgsm, noise: 0.5, clean_fraction: 0.3}}", *changes]
    for seed in seeds.split(","):
        common = [f"seed={seed}", f"rounds={EPOCHS}", "training.schedule=cosine"]
        loop, job = (load_job(EXAMPLES / "reference.yaml", [*common, *own]) for own in ([], single_step))
        # By turns, so that both meet the machine in the same state.
        *_, last = zip(epochs(theirs, loop, data), epochs(ours, job, data), strict=True)
        for name, (model, seconds) in zip(("PGD-3 loop", "N-FGSM"), last, strict=True):
            clean, robust = accuracies(model.eval(), job, parts.test, attack)
            print(f"Seed {seed}, {name}: {seconds:.1f} CPU s, clean {clean:.1f}, robust {robust:.1f}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    main(*sys.argv[1:])
