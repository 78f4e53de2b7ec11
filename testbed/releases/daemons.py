"""Runs several daemons by the command line of whichever release is on the path: `python daemons.py ROOT NAME...`.

Each has the folder ROOT/NAME and the data ROOT/NAME.npz. They are forked once torch is in, which saves most of their
start. While the file ROOT/hold exists, none takes more than two steps of training.
"""

import itertools
import multiprocessing
import sys
import time
from pathlib import Path

import opacus  # noqa: F401
import torch._dynamo
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shieldwall.cli import main


def run(root, name):
    steps = itertools.count(1)

    def hold(*_):
        if next(steps) > 2:
            while (root / "hold").exists():
                time.sleep(0.02)

    torch.set_num_threads(1)
    register_optimizer_step_pre_hook(hold)
    flags = {"--client-dir": root / name, "--data": root / f"{name}.npz", "--policy": root / "policy.yaml"}
    main(["client", "run", "--device", "cpu", *(str(word) for pair in flags.items() for word in pair)])


if __name__ == "__main__":
    for name in sys.argv[2:]:
        multiprocessing.get_context("fork").Process(target=run, args=(Path(sys.argv[1]), name)).start()
