"""A linear head on a frozen encoder at ε = 1: with shared noise, with each site's own, and pooled under Opacus.

    python -m benchmarks.shared_noise cifar10|banking77 FOLDER FEATURES validation|test SEEDS ARM... [KEY=VALUE]...

The encoder is run once, and its features are kept in FEATURES, an .npz file. Each arm trains the same head on them,
over twenty simulated sites (Dirichlet 0.5). `validation` scores a fifth of the training records. SEEDS is such as
0,1,2. ARM is shared, own, opacus, groups (of five, with a trimmed mean), or groups:KIND, with two such poisoners.
"""

import csv
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import opacus
import torch
from torch import Tensor, nn

import shieldwall
from fl_core.base.arrays import in_parts
from fl_core.base.documents import read_mapping
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.learning.features import halves
from fl_core.learning.features.cut import cut_of
from fl_core.learning.models import factory, flat
from fl_core.learning.models.text import tokenised

EXAMPLES = Path(__file__).parents[1] / "examples"
SITES = 20
# A data set's inputs lie in [0, 1], and normalised features within ± this.
REACH = 32
GROUPS = ["secure_aggregation.group_size=5", "aggregation.rule=trimmed_mean", "aggregation.trim=1"]
OWN = ["privacy.noise=own", "privacy.colluders=0", "aggregation.weighting=samples"]
# Each arm's learning rate, and how many of its last models are averaged. All were chosen from one grid.
TUNED = {
    "cifar10": {"shared": (1, 10), "opacus": (1, 10), "groups": (0.5, 10), "own": (0.25, 1)},
    "banking77": {"shared": (4, 10), "opacus": (4, 10), "groups": (2, 1), "own": (1, 1)},
}
Arrays = tuple[Any, Any]


class Unscaled(nn.Module):
    def forward(self, stored: Tensor) -> Tensor:
        return (2 * stored - 1) * REACH


def head(width: int, classes: int) -> nn.Module:
    return nn.Sequential(Unscaled(), nn.Linear(width, classes))


def encoder_job(name: str, folder: Path) -> dict[str, Any]:
    if name == "cifar10":
        return read_mapping(EXAMPLES / "shared-noise.yaml")
    with (folder / "train.csv").open(encoding="utf-8", newline="") as file:
        classes = sorted({row["category"] for row in csv.DictReader(file)})
    return read_mapping(EXAMPLES / "banking.yaml") | {"classes": classes}


def write_features(name: str, folder: Path, out: Path) -> None:
    job = factory.with_hub(load_job(encoder_job(name, folder)))
    model = factory.of_job(job).eval()
    flat.load_weights(model, factory.initial_weights(job)[1])
    parts = read_data(folder, job.framing)
    if parts.test is None or (cut := cut_of(job)) is None:
        sys.exit("The data needs a test part, and the model a frozen front.")
    width = next(layer for layer in reversed(list(model.modules())) if isinstance(layer, nn.Linear)).in_features
    arrays: dict[str, Any] = {}
    for part, data in {"train": parts.train, "test": parts.test}.items():
        inputs = tokenised(data, model)
        batches = (torch.from_numpy(inputs.pixels(rows)) for rows in in_parts(np.arange(len(data)), 16))
        with torch.no_grad():
            features = [halves.front(model, cut.layer, batch)[:, :width] for batch in batches]
        arrays[f"x_{part}"] = np.concatenate(features)
        arrays[f"y_{part}"] = data.known_labels(job.classes)
    np.savez(out, **arrays)


def read_features(path: Path, part: str) -> tuple[Arrays, Arrays]:
    stored = np.load(path)
    train, test = (((stored[f"x_{own}"] / REACH + 1) / 2, stored[f"y_{own}"]) for own in ("train", "test"))
    if part == "test":
        return train, test
    x, y = train
    held_out, rest = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 5])
    return (x[rest], y[rest]), (x[held_out], y[held_out])


def under_opacus(job: dict[str, Any], changes: list[str], model: nn.Module, train: Arrays, test: Arrays) -> float:
    """The same steps on the pooled records, with Opacus's own sampler, clipping, noise and accountant."""
    spec = load_job(job, changes)
    if spec.privacy is None or spec.privacy.epsilon is None or (rate := spec.training.sample_rate) is None:
        sys.exit("Opacus needs an epsilon and a sample rate.")
    x, y = map(torch.from_numpy, train)
    noise = opacus.accountants.utils.get_noise_multiplier(
        target_epsilon=spec.privacy.epsilon,
        target_delta=spec.privacy.delta,
        sample_rate=rate,
        steps=spec.rounds,
        accountant="prv",
    )
    private = opacus.grad_sample.GradSampleModuleFastGradientClipping(model, max_grad_norm=spec.privacy.clip)
    optimizer = opacus.optimizers.DPOptimizerFastGradientClipping(
        torch.optim.SGD(model.parameters(), spec.training.learning_rate),
        noise_multiplier=noise,
        max_grad_norm=spec.privacy.clip,
        expected_batch_size=round(rate * len(y)),
    )
    loss = opacus.utils.fast_gradient_clipping_utils.DPLossFastGradientClipping(
        private, optimizer, nn.CrossEntropyLoss()
    )
    last = []
    for rows in opacus.utils.uniform_sampler.UniformWithReplacementSampler(
        num_samples=len(y), sample_rate=rate, steps=spec.rounds
    ):
        optimizer.zero_grad()
        loss(private(x[rows]), y[rows]).backward()
        optimizer.step()
        last.append(flat.weights_of(model))
    flat.load_weights(model, np.mean(last[-spec.aggregation.average_last :], axis=0))
    return float((model.eval()(torch.from_numpy(test[0])).argmax(dim=1).numpy() == test[1]).mean())


def accuracy(name: str, arm: str, seed: int, changes: list[str], train: Arrays, test: Arrays) -> float:
    kind, _, poisoner = arm.partition(":")
    width = train[0].shape[1]
    classes = int(train[1].max()) + 1
    job = read_mapping(EXAMPLES / "shared-noise.yaml")
    job |= {"classes": classes, "images": None, "model": {"name": "linear", "input": [width]}, "seed": seed}
    rate, averaged = TUNED[name][kind]
    changes = [f"training.learning_rate={rate}", f"aggregation.average_last={averaged}", *changes]
    torch.manual_seed(seed)
    model = head(width, classes)
    if kind == "opacus":
        return under_opacus(job, changes, model, train, test)
    summary = shieldwall.simulate(
        job,
        data=train,
        test_data=test,
        model=model,
        clients=SITES,
        partition="dirichlet:0.5",
        poison=[f"{poisoner}:2"] if poisoner else [],
        overrides=[*{"shared": [], "own": OWN, "groups": GROUPS}[kind], *changes],
        workers=1,
    )
    return float(summary["clean_accuracy"])


def main() -> None:
    warnings.filterwarnings("ignore", module="opacus")
    name, folder, features, part, seeds, *rest = sys.argv[1:]
    if name not in TUNED or part not in ("validation", "test"):
        sys.exit(__doc__)
    if not Path(features).exists():
        write_features(name, Path(folder), Path(features))
    train, test = read_features(Path(features), part)
    changes = [word for word in rest if "=" in word]
    for arm in (word for word in rest if "=" not in word):
        found = [100 * accuracy(name, arm, int(seed), changes, train, test) for seed in seeds.split(",")]
        print(f"{name} {part} {arm} {changes}: {np.mean(found):.1f} ± {np.std(found):.1f}%, worst {min(found):.1f}%")


if __name__ == "__main__":
    main()
