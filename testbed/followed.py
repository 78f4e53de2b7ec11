"""A site's data on disk, followed as a daemon follows it."""

import functools

import numpy as np

from fl_client.protocol.policy import Policy
from fl_client.runtime.reloading import ReloadingLearner
from fl_client.training.learner import TorchLearner
from shieldwall.site.followed import Followed


def write_rows(path, count=20, width=4, seed=0):
    """They fit `toy.make_job`."""
    np.savez(path, x=np.random.default_rng(seed).random((count, width), np.float32), y=np.arange(count) % 2)
    return path


def following(data, cache, policy=Policy, learner=TorchLearner, **options):
    """As a daemon has it once it has started. Nothing watches the files, so a test says when they are looked at."""
    files = Followed(data, cache, policy, b"secret")
    first = files.read()
    files.sweep(first.holdings)
    return ReloadingLearner(files, first, functools.partial(learner, clock=None, **options))
