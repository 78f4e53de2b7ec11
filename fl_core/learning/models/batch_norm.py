"""What becomes of a model's BatchNorm layers (frozen, shared, or replaced by GroupNorm), and which layers train."""

import math

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

_MOST_GROUPS = 32


def layers(model: nn.Module) -> dict[str, _BatchNorm]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, _BatchNorm)}


def _norms(model: nn.Module) -> dict[str, _NormBase]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, _NormBase)}


def freeze(model: nn.Module) -> None:
    """Its scale and shift too: the layer becomes a fixed function of each record."""
    for layer in layers(model).values():
        if layer.track_running_stats:
            layer.requires_grad_(False)


def share(model: nn.Module) -> None:
    """In the layers that train, InstanceNorm's among them. The statistics of the others stay as they are."""
    for layer in _norms(model).values():
        vars(layer)["shares_statistics"] = layer.track_running_stats and all(
            parameter.requires_grad for parameter in layer.parameters()
        )


def replace_with_group_norm(model: nn.Module) -> None:
    """Each keeps its name, scale and shift."""
    for name, layer in layers(model).items():
        channels, groups = layer.num_features, math.gcd(layer.num_features // 2 or 1, layer.num_features, _MOST_GROUPS)
        replacement: nn.GroupNorm = nn.GroupNorm(groups, channels, layer.eps, layer.affine)
        if hasattr(layer, "act"):  # timm folds the activation into the layer
            from timm.layers.norm_act import GroupNormAct

            replacement = GroupNormAct(channels, groups, layer.eps, layer.affine)
            replacement.drop, replacement.act = layer.drop, layer.act  # type: ignore[assignment]
        replacement.weight, replacement.bias = layer.weight, layer.bias
        parent, _, own = name.rpartition(".")
        setattr(model.get_submodule(parent), own, replacement)


def shared_layers(model: nn.Module) -> dict[str, _NormBase]:
    return {name: layer for name, layer in _norms(model).items() if getattr(layer, "shares_statistics", False)}


def shared_statistics(model: nn.Module) -> dict[str, Tensor]:
    shared = shared_layers(model).items()
    return {
        f"{name}.{kind}": getattr(layer, kind) for kind in ("running_mean", "running_var") for name, layer in shared
    }


def uses_batch_statistics(model: nn.Module) -> bool:
    """Whether, in training, some layer normalises each record by the others in its batch."""
    shared = shared_layers(model)
    return any(name in shared or not layer.track_running_stats for name, layer in layers(model).items())


def keep_frozen_blocks_in_eval(model: nn.Module) -> None:
    """A block in which nothing is trained drops nothing either, so that it is a fixed function of each record."""
    for block in model.modules():
        is_trained = [parameter.requires_grad for parameter in block.parameters()]
        if is_trained and not any(is_trained) and not shared_layers(block):
            vars(block)["stays_in_eval"] = True


def enter_training(model: nn.Module, records: int = 2) -> nn.Module:
    """Statistics that no round sends stay as they are. So do all of them for a batch of one, which has none."""
    model.train()
    for layer in model.modules():
        if getattr(layer, "track_running_stats", False):
            layer.train(records > 1 and getattr(layer, "shares_statistics", False))
        if layer.training and getattr(layer, "stays_in_eval", False):
            layer.eval()
    return model
