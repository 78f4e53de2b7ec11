"""What `--poison` asks for: which clients poison, when, and how."""

import dataclasses
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, cast, get_args

import numpy as np
from pydantic import Field

from fl_core.base.documents import Section, validate
from fl_core.base.errors import InputError
from fl_core.base.randomness import derive_seed
from shieldwall.trained.backdoor import Trigger

Backdoor = Literal["backdoor", "blended", "dba", "scaled", "neurotoxin", "adaptive"]
Kind = Literal["sign-flip", "label-flip", "noise", "junk", "nan", "alie", "ipm", Backdoor]
BACKDOORS: tuple[Backdoor, ...] = get_args(Backdoor)
KINDS: tuple[Kind, ...] = get_args(Kind)

_REQUEST = re.compile(r"([a-z-]+):([0-9]{1,9})(?:@([0-9]{1,9})(-[0-9]{0,9})?)?((?::[a-z]+=[a-z0-9.-]{1,20})*)")
_USUAL_TRIGGERS: dict[Kind, dict[str, object]] = {
    "blended": {"size": "all", "pattern": "random", "opacity": 0.2},
    "dba": {"size": 4},
    "adaptive": {"size": 6, "pattern": "random"},
}
_SCALED_KINDS: tuple[Kind, ...] = ("sign-flip", "noise")


class _Strength(Section):
    scale: float = Field(default=10, ge=0, le=1e6)


@dataclass(frozen=True)
class Poisoning:
    kind: Kind
    rounds: range = range(1, sys.maxsize)
    scale: float = _Strength().scale
    """For `sign-flip` and `noise`: how many times as long as its true update the false one is."""
    trigger: Trigger | None = None
    """For a backdoor."""
    place: int = 0
    accomplices: int = 1
    """It is number `place`, from 0, of so many that one request made."""


def assign_poisoners(requests: Iterable[str], clients: int, seed: int) -> dict[int, Poisoning]:
    """Which clients poison."""
    poisonings: list[Poisoning] = []
    for request in requests:
        first = poisoning_of(request)
        if len(poisonings) + first.accomplices > clients:
            raise InputError(f"--poison asks for more poisoners than the {clients} clients.")
        poisonings += [dataclasses.replace(first, place=place) for place in range(first.accomplices)]
    order = np.random.default_rng(derive_seed(seed, "poisoners")).permutation(clients)
    return dict(zip(order.tolist(), poisonings, strict=False))


def poisoning_of(request: str) -> Poisoning:
    """A request is KIND:COUNT, for every round, or KIND:COUNT@FIRST-LAST, and then any number of :KEY=VALUE."""
    match = _REQUEST.fullmatch(request.lower().replace(" ", "").replace("_", "-"))
    if not match or match[1] not in KINDS:
        raise InputError(
            f"--poison {request}: write KIND:COUNT or KIND:COUNT@FIRST-LAST, and then each option as :KEY=VALUE. "
            f"KIND is one of {', '.join(KINDS)}."
        )
    name, count, first, last, options = match.groups()
    kind = cast(Kind, name)
    end = sys.maxsize if first is None or last == "-" else abs(int(last or first)) + 1
    if not (rounds := range(int(first or 1), end)):
        raise InputError(f"--poison {request}: the last round is before the first.")
    return _with_options(Poisoning(kind, rounds, accomplices=int(count)), options, f"--poison {request}")


def _with_options(poisoning: Poisoning, options: str, source: str) -> Poisoning:
    pairs = [option.split("=") for option in options.split(":")[1:]]
    given = dict(pairs)
    if len(given) < len(pairs):
        raise InputError(f"{source}: an option is given twice. Keep one.")
    if poisoning.kind in BACKDOORS:
        trigger = validate(Trigger, _USUAL_TRIGGERS.get(poisoning.kind, {}) | given, source)
        return dataclasses.replace(poisoning, trigger=trigger)
    if given and poisoning.kind not in _SCALED_KINDS:
        raise InputError(f"{source}: {poisoning.kind} has no options. Remove them.")
    return dataclasses.replace(poisoning, scale=validate(_Strength, given, source).scale)
