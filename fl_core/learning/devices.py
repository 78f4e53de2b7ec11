"""Where torch computes, and with how many threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fl_core.errors import InputError

_SMALL_MODEL = 1_000_000


def pick_device(wanted: str) -> str:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda: torch finds no GPU here. Use --device cpu.")
    return "cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu"


@contextmanager
def suitable_threads(model_size: int) -> Iterator[None]:
    """A small model gains little from threads, and daemons that share a machine would starve each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if model_size < _SMALL_MODEL else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
