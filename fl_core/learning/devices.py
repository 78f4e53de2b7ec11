"""Where torch computes, in what precision, and with how many threads."""

import functools
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import nn

from fl_core.base.errors import InputError

log = logging.getLogger(__name__)

_SMALL_MODEL = 1_000_000


def pick_device(wanted: str) -> str:
    """A GPU can report itself available while every operation on it fails, so it has to train first."""
    if wanted == "cpu":
        return "cpu"
    if not torch.cuda.is_available():
        if wanted == "cuda":
            raise InputError("--device cuda: torch finds no GPU here. Use --device cpu.")
        return "cpu"
    try:
        _probe("cuda")
    except Exception as error:  # drivers and their libraries fail in many ways
        problem = f"torch finds a GPU, but a trial step on it failed: {str(error).partition(chr(10))[0]:.200}"
        if wanted == "cuda":
            raise InputError(f"--device cuda: {problem}. On a Jetson, install NVIDIA's build of torch.") from None
        log.warning("Training on the CPU: %s.", problem)
        return "cpu"
    return "cuda"


def device_name(device: str) -> str:
    return torch.cuda.get_device_name() if device == "cuda" else "CPU"


def _probe(device: str) -> None:
    """A convolution and a product of matrices, forwards and backwards, must give what the CPU gives."""
    model, inputs = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(288, 4)), torch.rand(4, 3, 8, 8)
    gradients = []
    for where in ("cpu", device):
        with mixed_precision(where):
            outputs = model.to(where)(inputs.to(where))
        gradients.append(torch.autograd.grad(outputs.float().sum(), next(model.parameters()))[0].cpu())
    if not (gradients[0] - gradients[1]).norm() <= 0.1 * gradients[0].norm():
        raise RuntimeError("it gave a wrong gradient")


def mixed_precision(device: str) -> AbstractContextManager[object]:
    """bfloat16, on a GPU that has it. It has the range of float32, so no loss needs scaling."""
    return torch.autocast(device, torch.bfloat16, enabled=device == "cuda" and _has_bfloat16(), cache_enabled=False)


@functools.cache
def _has_bfloat16() -> bool:
    return torch.cuda.is_bf16_supported(including_emulation=False)


def suitable_threads(model_size: int) -> AbstractContextManager[None]:
    """A small model gains little from threads, and daemons that share a machine would starve each other."""
    return threads(1 if model_size < _SMALL_MODEL else torch.get_num_threads())


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def without_subnormals() -> Iterator[None]:
    """A CPU is many times slower on them, and a coordinator could pick weights under which one record gives them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
