"""`ngpa.graph` with a few labels at each of 20 sites: CIFAR10 FEATURES validation|test SEEDS [KEY=VALUE]...

It runs `examples/few-labels-pretrained.yaml` under masks. The encoder is run once, and its features are kept in
FEATURES, as `benchmarks.shared_noise` does. SEEDS is such as 0,1,2.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from torch import nn

import shieldwall
from benchmarks.shared_noise import EXAMPLES, SITES, head, read_features, write_features
from fl_core.base.documents import read_mapping

# NGPA takes images, so each row of features is laid out as one.
SHAPE = [1, 16, 32]
ARMS = {
    "labels alone": ["ngpa=null", "training.learning_rate=0.1"],
    "NGPA": [],
    "without propagation": ["ngpa.graph.spread=0"],
}


def main(folder: str, features: str, part: str, seeds: str, *changes: str) -> None:
    if not Path(features).exists():
        write_features("cifar10", Path(folder), Path(features))
    train, test = ((x.reshape(-1, *SHAPE), y) for x, y in read_features(Path(features), part))
    job = read_mapping(EXAMPLES / "few-labels-pretrained.yaml")
    job |= {"images": None, "model": {"name": "linear", "input": SHAPE}}
    model = nn.Sequential(nn.Flatten(), head(512, 10))
    for parameter in model.parameters():
        nn.init.zeros_(parameter)

    def accuracy(seed: int, partition: str, labelled: int, arm: str) -> float:
        summary = shieldwall.simulate(
            job | {"seed": seed},
            data=train,
            test_data=test,
            model=model,
            clients=SITES,
            partition=partition,
            labelled=labelled,
            overrides=[*changes, *ARMS[arm]],
            workers=1,
        )
        return 100 * float(summary["clean_accuracy"])

    for case in itertools.product(("iid", "dirichlet:0.5"), (2, 5), ARMS):
        found = np.array([accuracy(int(seed), *case) for seed in seeds.split(",")])
        print(*case, f"{found.mean():.1f} ± {found.std():.1f}", found.round(1), sep="\t", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
