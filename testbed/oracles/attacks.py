"""The Adversarial Robustness Toolbox's PGD, as an independent answer."""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}


def art_pgd(model, attack, classes):
    # Its first import writes a file of settings, which another process of tests could find half written.
    with FileLock(Path(tempfile.gettempdir()) / f"shieldwall-art-{os.getuid()}.lock"):
        from art.attacks.evasion import ProjectedGradientDescent
        from art.estimators.classification import PyTorchClassifier

    def craft(inputs, targets):
        np.random.seed(0)
        classifier = PyTorchClassifier(
            model, torch.nn.CrossEntropyLoss(), inputs.shape[1:], classes, clip_values=(0, 1), device_type="cpu"
        )
        theirs = ProjectedGradientDescent(
            classifier,
            ORDERS[attack.norm],
            attack.radius,
            attack.step_size,
            max_iter=attack.steps,
            num_random_init=1,
            batch_size=len(inputs),
            verbose=False,
        )
        return torch.from_numpy(theirs.generate(inputs.numpy(), targets.numpy()))

    return craft
