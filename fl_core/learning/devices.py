"""Where torch computes, in what precision, and with how many threads."""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch
from torch import nn

from fl_core.base.errors import InputError

log = logging.getLogger(__name__)

_SMALL_MODEL = 1_000_000
_SIGNS_OF_A_GPU = ("dev/nvidia[0-9]*", "dev/nvgpu", "dev/nvhost-gpu", "etc/nv_tegra_release")
# On a Jetson the first two belong to the group `video`, and the third to `render`. CUDA needs all three.
_GPU_NODES = ("dev/nvmap", "dev/nvhost-gpu", "dev/dri/renderD*", "dev/nvidia[0-9]*", "dev/nvidiactl")
_NVIDIAS_BUILD = "On a Jetson, install NVIDIA's build of torch."
_OUT_OF_MEMORY = (
    "NVML_SUCCESS == r INTERNAL ASSERT FAILED",
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "DefaultCPUAllocator: can't allocate memory",
)


def pick_device(wanted: str) -> str:
    """A GPU can report itself available while every operation on it fails, so it has to train first."""
    if wanted not in ("auto", "cpu", "cuda"):
        raise InputError(f"device: '{wanted}' is not auto, cpu or cuda.")
    if wanted == "cpu":
        return "cpu"
    problem = gpu_problem()
    if problem is None and torch.cuda.is_available():
        return "cuda"
    if wanted == "cuda":
        raise InputError(f"--device cuda: {problem or 'torch finds no GPU here. Use --device cpu.'}")
    if problem:
        log.warning("Training on the CPU: %s", problem)
    return "cpu"


def gpu_problem(root: Path = Path("/")) -> str | None:
    """Why this machine's GPU cannot be used, and what to do. None if it can be, or if there is none."""
    if torch.cuda.is_available():
        try:
            _probe("cuda")
        except Exception as error:  # drivers and their libraries fail in many ways
            cause = f"{str(error).partition(chr(10))[0]:.200}"
            return f"torch finds a GPU, but a trial step on it failed: {cause}. {_NVIDIAS_BUILD}"
        return None
    if not any(any(root.glob(pattern)) for pattern in _SIGNS_OF_A_GPU):
        return None
    if torch.version.cuda is None:
        return f"this machine has a GPU, and this torch was built without CUDA. {_NVIDIAS_BUILD}"
    nodes = (node for pattern in _GPU_NODES for node in sorted(root.glob(pattern)))
    if closed := next((node for node in nodes if not os.access(node, os.R_OK | os.W_OK)), None):
        return (
            f"this machine has a GPU, and this user may not open {closed}. Add the user to that file's group, or give "
            f"the container --group-add {closed.stat().st_gid}."
        )
    return f"this machine has a GPU, and torch finds none. Check the driver and CUDA_VISIBLE_DEVICES. {_NVIDIAS_BUILD}"


def device_name(device: str) -> str:
    return torch.cuda.get_device_name() if device == "cuda" else "CPU"


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's own allocator raises OutOfMemoryError, and on a Jetson it fails while it words the message."""
    is_said = isinstance(error, RuntimeError) and any(words in str(error) for words in _OUT_OF_MEMORY)
    return is_said or isinstance(error, torch.cuda.OutOfMemoryError)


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
