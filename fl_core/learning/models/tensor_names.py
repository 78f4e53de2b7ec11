"""Finds a model's tensors among those of a file, which may spell them in other ways."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from torch import nn

from fl_core.learning.models import backbones, lora
from fl_core.learning.models.normalised import Normalised
from fl_core.learning.models.text import TextClassifier

# What DataParallel and torch.compile put in the names of all that they wrap.
_WRAPPERS = ("module", "_orig_mod")


def is_preprocessing(model: nn.Module, name: str) -> bool:
    """Whether it is one of the buffers that we put around a library's network."""
    return isinstance(model, Normalised | TextClassifier) and "." not in name


def aliases_of(model: nn.Module) -> dict[str, list[str]]:
    """Each parameter's and buffer's names, by the first of them. One that is tied has several."""
    names: dict[int, list[str]] = defaultdict(list)
    parameters = model.named_parameters(remove_duplicate=False)
    for name, tensor in itertools.chain(parameters, model.named_buffers(remove_duplicate=False)):
        names[id(tensor)].append(name)
    return {own[0]: own for own in names.values()}


def matched(model: nn.Module, aliases: Mapping[str, Sequence[str]], offered: Collection[str]) -> dict[str, list[str]]:
    """For each key of `aliases`, those of the offered names that stand for it."""
    taken = {alias for own in aliases.values() for alias in own if not is_preprocessing(model, alias)}
    unwrapped = defaultdict(list)
    for name in offered:
        if name not in taken:
            unwrapped[_without_wrappers(name)].append(name)

    def find(alias: str) -> list[str]:
        if alias in offered:
            return [alias]
        plain = _without_wrappers(lora.without_wrapper(alias))
        found = unwrapped.get(plain) or unwrapped.get(plain.removeprefix(backbones.PREFIX), [])
        return found if len(found) == 1 else []

    return {name: [found for alias in own for found in find(alias)] for name, own in aliases.items()}


def _without_wrappers(name: str) -> str:
    *layers, last = name.split(".")
    return ".".join([*(layer for layer in layers if layer not in _WRAPPERS), last])


def unmatched(offered: Iterable[str], matches: Mapping[str, Sequence[str]]) -> list[str]:
    used = set(itertools.chain.from_iterable(matches.values()))
    return [name for name in offered if name not in used]


def with_another_prefix(name: str, others: Iterable[str]) -> str | None:
    short = name.removeprefix(backbones.PREFIX)
    return next((other for other in others if other.endswith(f".{short}") or short.endswith(f".{other}")), None)
