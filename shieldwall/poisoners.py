"""Clients that corrupt training, for simulations and the demo."""

from collections.abc import Callable, Iterable

import numpy as np

from fl_client.effects import Learner, Profile, Train
from fl_core.arrays import Floats
from fl_core.errors import InputError
from fl_core.job import Job
from fl_core.randomness import derive_seed

_CORRUPTIONS: dict[str, Callable[[Floats], Floats]] = {
    "sign-flip": lambda update: -10 * update,
    "nan": lambda update: np.full_like(update, np.nan),
}


class Poisoner:
    """Trains honestly, then corrupts the update. It follows the protocol, so only the sums can give it away."""

    def __init__(self, honest: Learner, kind: str) -> None:
        self._honest, self._corrupt = honest, _CORRUPTIONS[kind]

    def profile(self, job: Job) -> Profile:
        return self._honest.profile(job)

    def train(self, task: Train, stopped: Callable[[], bool]) -> Floats:
        return self._corrupt(self._honest.train(task, stopped))


def assign_poisoners(requests: Iterable[str], clients: int, seed: int) -> dict[int, str]:
    """From requests of the form KIND:COUNT, which clients poison, and how."""
    kinds: list[str] = []
    for request in requests:
        kind, _, count = request.strip().lower().partition(":")
        if kind not in _CORRUPTIONS or not count.isdecimal():
            raise InputError(f"--poison {request}: write KIND:COUNT, where KIND is {' or '.join(_CORRUPTIONS)}.")
        if len(kinds) + int(count) > clients:
            raise InputError(f"--poison asks for more poisoners than the {clients} clients.")
        kinds += [kind] * int(count)
    order = np.random.default_rng(derive_seed(seed, "poisoners")).permutation(clients)
    return dict(zip(order.tolist(), kinds, strict=False))
