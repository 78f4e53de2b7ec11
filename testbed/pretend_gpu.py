"""A GPU that is not there. Its tensors live on the CPU with a tag, and may be mixed with others only as in CUDA."""

import contextlib

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
# CUDA lets these take an index, or a source, from the CPU. The last ones only look at a tensor, or pair tensors up.
_MAY_MIX = {"__getitem__", "__setitem__", "copy_", "__set__", "_has_compatible_shallow_copy_type", "grad", "backward"}


def is_tagged(tensor):
    return getattr(tensor.untyped_storage(), "is_on_the_gpu", False)


def _tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor) and not leaf.is_meta]


def _is_gpu(device):
    return str(device).startswith("cuda")


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.convolutions = set()
        """How cuDNN was set for each one on the GPU: (deterministic, TF32 allowed)."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        name = function.__name__
        given = _tensors_in((arguments, keywords))
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in ("to", "cpu", "cuda") and given:
            return self._moved(name, arguments, keywords)
        is_there = any(map(is_tagged, given))
        if is_there:
            self._check(name, given, arguments)
        if keywords.get("device") is not None and name != "_parse_to":
            is_there = _is_gpu(keywords["device"])
            keywords["device"] = "cpu" if is_there else keywords["device"]
        if name == "lstm" and is_there and torch.backends.cudnn.enabled and not arguments[6]:
            return self._without_backward(_tagged(function(*arguments, **keywords)))
        result = function(*arguments, **keywords)
        return _tagged(result) if is_there and name != "copy_" else result

    def _check(self, name, given, arguments):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a tensor on the GPU to numpy")
        if name == "conv2d":
            self.convolutions.add((torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32))
        is_indexed_from_the_gpu = name in ("__getitem__", "__setitem__") and not is_tagged(arguments[0])
        is_mixed = any(tensor.dim() and tensor.numel() and not is_tagged(tensor) for tensor in given)
        if is_indexed_from_the_gpu or (is_mixed and name not in _MAY_MIX):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")

    def _attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if not (isinstance(tensor, Tensor) and not tensor.is_meta and is_tagged(tensor)):
            return value
        return {"device": GPU, "is_cpu": False, "is_cuda": True}.get(name, _tagged(value))

    def _moved(self, name, arguments, keywords):
        tensor, *rest = arguments
        device, kind = name, None
        if name == "to" and rest and isinstance(rest[0], Tensor):
            device, kind = "cuda" if is_tagged(rest[0]) else "cpu", rest[0].dtype
        elif name == "to":
            device, kind, *_ = torch._C._nn._parse_to(*rest, **keywords)
        is_there = is_tagged(tensor) if device is None else _is_gpu(device)
        moved = tensor.to(dtype=kind or tensor.dtype, copy=is_there != is_tagged(tensor))
        return _tagged(moved) if is_there else moved

    def _without_backward(self, outputs):
        def refuse(_):
            raise RuntimeError("cudnn RNN backward can only be called in training mode")

        if outputs[0].requires_grad:
            outputs[0].register_hook(refuse)
        return outputs


def _tagged(value):
    for tensor in _tensors_in(value):
        tensor.untyped_storage().is_on_the_gpu = True
    return value


@contextlib.contextmanager
def pretend_gpu(monkeypatch):
    from fl_core.learning import devices

    monkeypatch.setattr(devices, "_has_bfloat16", lambda: False)
    monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", lambda _: None)
    with PretendGpu() as mode:
        yield mode
