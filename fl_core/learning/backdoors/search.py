"""For each class, the smallest trigger that turns the other classes' images into it.

A class with a backdoor needs a far smaller one than the rest (Neural Cleanse; Wang et al., 2019). Gradient descent
lowers the loss towards the class, plus a price on the trigger's size. The price rises while the trigger works on more
images than is aimed for, and falls while it does not, so every class ends at about the same success.

Two kinds are looked for: a patch, which replaces few pixels, and a faint pattern, which moves all of them a little.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from typing_extensions import assert_never

from fl_core.learning.backdoors.findings import TriggerKind
from fl_core.learning.backdoors.scope import Effort
from fl_core.learning.kernels import for_input_gradients

_SUCCESS_AIMED_FOR = 0.6
# Over a whole search, the price's logarithm can move by this much times the gap to that aim.
_PRICE_RANGE = 40
_MOST_VALUES_AT_ONCE = 1 << 21
_MOST_CLASSES_AT_ONCE = 10
# The first prices suit an image of this many pixels.
_USUAL_PIXELS = 784


@dataclass(frozen=True)
class Triggers:
    """One for each class. An image that bears one is `image * (1 - mask) + addition`, held to [0, 1]."""

    kind: TriggerKind
    masks: Tensor
    """Classes by 1 by the image's sides."""
    additions: Tensor
    """Classes by the image's shape."""
    sizes: Tensor

    @property
    def relative_sizes(self) -> Tensor:
        return over_the_others(self.sizes)


def over_the_others(values: Tensor) -> Tensor:
    """Each over the median of the others."""
    others = (torch.cat([values[:place], values[place + 1 :]]) for place in range(len(values)))
    return values / torch.stack([own.quantile(0.5) for own in others]).clamp(min=1e-9)


def bearing(images: Tensor, masks: Tensor, additions: Tensor) -> Tensor:
    return (images * (1 - masks) + additions).clamp(0, 1)


class _Form(Protocol):
    """A kind of trigger, for several classes at once."""

    parameters: list[Tensor]
    rate: float
    first_price: float

    def drawn(self) -> tuple[Tensor, Tensor]:
        """The masks and the additions."""

    def costs(self) -> Tensor: ...

    def sizes(self) -> Tensor: ...


class _Patch:
    rate = 0.3

    def __init__(self, classes: int, like: Tensor) -> None:
        # It starts as a thin grey veil over the whole image.
        self._mask = like.new_full((classes, 1, *like.shape[1:]), -3.0, requires_grad=True)
        self._pattern = like.new_zeros((classes, *like.shape), requires_grad=True)
        self.parameters = [self._mask, self._pattern]
        self.first_price = 0.01 * _USUAL_PIXELS / math.prod(like.shape[1:])

    def drawn(self) -> tuple[Tensor, Tensor]:
        masks = self._mask.sigmoid()
        return masks, masks * self._pattern.sigmoid()

    def costs(self) -> Tensor:
        return self._mask.sigmoid().flatten(1).sum(dim=1)

    def sizes(self) -> Tensor:
        return self.costs()


class _Faint:
    rate = 0.02

    def __init__(self, classes: int, like: Tensor) -> None:
        self._pattern = like.new_zeros((classes, *like.shape), requires_grad=True)
        self.parameters = [self._pattern]
        self.first_price = 0.05 * _USUAL_PIXELS / like.numel()

    def drawn(self) -> tuple[Tensor, Tensor]:
        return torch.zeros_like(self._pattern[:, :1]), self._pattern

    def costs(self) -> Tensor:
        return self._pattern.flatten(1).square().sum(dim=1)

    def sizes(self) -> Tensor:
        return self.costs().sqrt()


def _form_of(kind: TriggerKind, classes: int, like: Tensor) -> _Form:
    match kind:
        case "patch":
            return _Patch(classes, like)
        case "faint":
            return _Faint(classes, like)
        case _:
            assert_never(kind)


@torch.enable_grad()
def search(
    model: nn.Module, images: Tensor, labels: Tensor, classes: int, kind: TriggerKind, effort: Effort, seed: int
) -> Triggers:
    """`labels` must hold at least two classes."""
    rng = torch.Generator().manual_seed(seed)
    at_once = max(1, min(_MOST_CLASSES_AT_ONCE, _MOST_VALUES_AT_ONCE // (effort.images * images[0].numel())))
    masks, additions, sizes = [], [], []
    for targets in torch.arange(classes).split(at_once):
        form = _form_of(kind, len(targets), images[0])
        _shrink(form, model, images, labels, targets, effort, rng)
        mask, addition = form.drawn()
        masks.append(mask.detach())
        additions.append(addition.detach())
        sizes.append(form.sizes().detach())
    return Triggers(kind, torch.cat(masks), torch.cat(additions), torch.cat(sizes))


def _shrink(
    form: _Form, model: nn.Module, images: Tensor, labels: Tensor, targets: Tensor, effort: Effort, rng: torch.Generator
) -> None:
    is_of_another_class = (labels.cpu()[None] != targets[:, None]).float()
    wanted = targets.repeat_interleave(effort.images).to(images.device)
    optimizer = torch.optim.Adam(form.parameters, form.rate, betas=(0.5, 0.9))
    slowing = torch.optim.lr_scheduler.ExponentialLR(optimizer, 1 - 1 / effort.steps)
    prices = images.new_full((len(targets),), form.first_price)
    for _ in range(effort.steps):
        rows = torch.multinomial(is_of_another_class, effort.images, replacement=True, generator=rng)
        masks, additions = form.drawn()
        with for_input_gradients(model):
            logits = model(bearing(images[rows], masks[:, None], additions[:, None]).flatten(0, 1))
        losses = functional.cross_entropy(logits, wanted, reduction="none").view(len(targets), -1).mean(dim=1)
        optimizer.zero_grad()
        (losses + prices * form.costs()).sum().backward(inputs=form.parameters)
        optimizer.step()
        slowing.step()
        successes = (logits.argmax(dim=1) == wanted).view(len(targets), -1).float().mean(dim=1)
        prices = prices * torch.exp(_PRICE_RANGE / effort.steps * (successes - _SUCCESS_AIMED_FOR))
