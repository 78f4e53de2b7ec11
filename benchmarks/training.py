"""Local training beside a plain PyTorch loop, on one core: DATA plain|private MODEL RECORDS.

The loop attacks with torchattacks (`pip install --no-deps torchattacks`), and gets its per-record gradients from
Opacus's hooks. Both sides have the same model, first weights, batches, share of attacked records, attack and optimiser.
"""

import functools
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import torchattacks
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import nn

from fl_client.protocol.effects import Train
from fl_client.training.learner import TorchLearner
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.learning.evaluation import HeldOut, metrics_of
from fl_core.learning.models import factory, flat
from fl_core.learning.tasks.table import task_of
from testbed.toy import dp_sgd_of

EXAMPLES = Path(__file__).parents[1] / "examples"


@functools.lru_cache(maxsize=1)
def learner_of(data: Dataset) -> TorchLearner:
    """It prepares its records once for a job, as a daemon's does."""
    return TorchLearner(data)


def ours(work: Train, data: Dataset) -> nn.Module:
    weights = work.weights + learner_of(data).train(work, lambda: False)
    return factory.finished(factory.build(work.job.model, work.job.class_count), weights, None)


def theirs(work: Train, data: Dataset) -> nn.Module:
    job, private, steps = work.job, work.dp_sgd and work.dp_sgd.event, work.job.adversarial.steps
    flat.load_weights(model := factory.build(job.model, job.class_count), work.weights)
    x, y = torch.from_numpy(data.pixels(np.arange(len(data)))), torch.from_numpy(task_of(job).answers(data))
    optimizer = torch.optim.SGD(
        model.parameters(), job.training.rate_at(work.version, job.rounds), job.training.momentum
    )
    attack, size = torchattacks.PGD(model, work.radius, 1.5 * work.radius / steps, steps), job.training.batch_size
    torch.manual_seed(work.seed)
    batches, trained = torch.randperm(len(x)).split(size), model
    if private:
        batches = [(torch.rand(len(x)) < private.sample_rate).nonzero()[:, 0] for _ in range(private.steps)]
        trained = GradSampleModule(model)
        optimizer = DPOptimizer(
            optimizer,
            noise_multiplier=private.noise_multiplier,
            max_grad_norm=job.privacy.clip,
            expected_batch_size=size,
        )
    for rows in batches:
        inputs, targets, clean = x[rows], y[rows], round(job.adversarial.clean_fraction * len(rows))
        if private:
            trained.disable_hooks()
        inputs[clean:] = attack(inputs[clean:], targets[clean:])
        if private:
            trained.enable_hooks()
        optimizer.zero_grad()
        nn.functional.cross_entropy(trained.train()(inputs), targets).backward()
        optimizer.step()
    flat.load_weights(plain := factory.build(job.model, job.class_count), flat.weights_of(model))
    return plain.eval()


def main(source: str, kind: str, name: str, records: int) -> None:
    parts, found = read_data(source), {ours: [], theirs: []}
    data, shape = parts.train.take(slice(records)), list(parts.train.x.shape[1:])
    radius = 0.1 if shape[0] == 1 else 2 / 255
    changes = [
        f"model={{name: {name}, input: {shape}}}",
        f"evaluation.attack={{radius: {radius}, steps: 10, samples: 300}}",
    ]
    for seed in range(3):
        file = EXAMPLES / {"plain": "reference.yaml", "private": "private-own.yaml"}[kind]
        job = load_job(file, [*changes, f"seed={seed}"])
        rate, steps = job.training.batch_size / records, job.training.steps_for(records)
        dp_sgd = dp_sgd_of(job, noise_multiplier=1, sample_rate=rate, steps=steps)
        work = Train(job, 1, 0, factory.initial_weights(job)[1], seed, radius, dp_sgd, SecureRandom())
        for side, results in found.items():
            began = time.process_time()
            model = side(work, data)
            speed = records / (time.process_time() - began)
            metrics = metrics_of(model, HeldOut.of_job(parts.test, job).sample(2000), job)
            results.append((speed, *(metric.value for metric in metrics[:2])))
    speeds = {side: np.median(results, axis=0)[0] for side, results in found.items()}
    for side, results in found.items():
        (_, clean, robust), (_, *spread) = 100 * np.mean(results, axis=0), 100 * np.std(results, axis=0, ddof=1)
        print(
            f"{kind} {name}, {side.__name__}: {speeds[side]:,.0f} images a second",
            f"({speeds[side] / speeds[theirs]:.2f}×),",
            f"clean {clean:.1f} ± {spread[0]:.1f}, robust {robust:.1f} ± {spread[1]:.1f}",
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    main(*sys.argv[1:4], int(sys.argv[4]))
