"""The part of a job that follows from the data, and how its values are written."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from typing_extensions import assert_never

from fl_core.base.errors import InputError, printable
from fl_core.base.names import folded
from fl_core.data.card import listed
from fl_core.data.fitting import WHERE_MASKS_GO
from fl_core.data.matching import JOINER
from fl_core.data.notation import Notation, spelt

DraftedTask = Literal["classification", "multilabel", "regression", "segmentation", "survival", "next_token"]
"""The tasks for which a job can be drafted. Another task needs no change here."""

# A label with more different numbers than this is taken for a measurement.
_MOST_NUMBERED_CLASSES = 20
_MOST_CLASSES = 1000
_FEW_CLASSES = 5
_HIDDEN_UNITS = 128
_FURTHEST = 1e29
MULTILABEL = "# A record may have any number of the classes.\ntask: multilabel"
_SECOND_IS_POSITIVE = "Sensitivity is for the second class, so put the one that you look for second."
_PLAIN = re.compile(r"\w([\w .+-]*[\w+])?")


@dataclass
class Draft:
    lines: list[str] = field(default_factory=list)
    """Of YAML."""
    remarks: list[str] = field(default_factory=list)
    """The guesses that its author should check."""
    protects_records: bool = True
    is_regression: bool = False
    learning_rate: float = 0.2
    optimizer: str = "sgd"


def quoted(text: str) -> str:
    """As one YAML value, whatever it holds."""
    if _PLAIN.fullmatch(text) and text.lower() != "null":
        return text
    return json.dumps(printable(text), ensure_ascii=False)


def in_brackets(names: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, names))}]"


def rounded_outwards(lowest: float, highest: float) -> tuple[str, str]:
    """To round figures, which hide the sample's own extremes unless those are round too."""
    lowest, highest = (max(-_FURTHEST, min(_FURTHEST, end)) for end in (lowest, highest))
    span = highest - lowest or abs(highest) or 1
    step = Decimal(10) ** math.floor(math.log10(span))
    low = math.floor(Decimal(str(lowest)) / step) * step
    high = math.ceil(Decimal(str(highest)) / step) * step
    if low == high:
        high += step
    return spelt(float(low)), spelt(float(high))


def stable_rate(inputs: int) -> float:
    """On a squared error, a linear layer whose inputs lie in [-1, 1] cannot diverge below 1 / (inputs + 1)."""
    return float(f"{0.6 / (inputs + 1):.1g}")


def distinct(names: Iterable[str]) -> list[str]:
    """Each once, whatever its letter case, and in an order that says nothing of how common it is."""
    once = {folded(name): name for name in sorted(set(names))}
    numbers = {name: Notation().number(name) for name in once.values()}
    if any(map(math.isnan, numbers.values())):
        return sorted(once.values(), key=folded)
    return sorted(once.values(), key=numbers.__getitem__)


def seen_once(counts: Mapping[str, int]) -> list[str]:
    totals: Counter[str] = Counter()
    for name, count in counts.items():
        totals[folded(name)] += count
    return [name for name in distinct(counts) if totals[folded(name)] == 1]


def draft_task(
    labels: Mapping[str, int], numbers: Sequence[float] | None, wanted: DraftedTask | None, mapped: Iterable[str] = ()
) -> Draft:
    """`labels` counts the records of each, and `numbers` has their values, if they are numbers.

    `mapped` has the classes that a description gives, in its author's order.
    """
    has_many_numbers = numbers is not None and len(set(numbers)) > _MOST_NUMBERED_CLASSES
    guessed: DraftedTask = "regression" if has_many_numbers else "classification"
    if any(JOINER in label for label in labels):
        guessed = "multilabel"
    match wanted or guessed:
        case "classification":
            draft = _draft_classes(labels, mapped)
            if len(distinct(labels)) == 2:
                draft.lines.insert(0, f"# {_SECOND_IS_POSITIVE}")
                draft.remarks.append(_SECOND_IS_POSITIVE)
            return draft
        case "multilabel":
            names: Counter[str] = Counter()
            for label, count in labels.items():
                names.update(dict.fromkeys(filter(None, map(str.strip, label.split(JOINER))), count))
            draft = _draft_classes(names, mapped)
            draft.lines.insert(0, MULTILABEL)
            return draft
        case "segmentation":
            raise InputError(f"--task segmentation needs masks, and the data has none. {WHERE_MASKS_GO}")
        case "survival":
            raise InputError("--task survival needs a time and an event for each record, and the data has none.")
        case "regression":
            if numbers is None:
                raise InputError("--task regression needs labels that are numbers, and these are not.")
            low, high = rounded_outwards(min(numbers), max(numbers))
            lines = ["# The label is a number in this range.", f"regression: {{range: [{low}, {high}]}}"]
            return Draft(lines, is_regression=True, learning_rate=stable_rate(_HIDDEN_UNITS))
        case "next_token":
            raise InputError("--task next_token needs text, and the data is not.")
        case unknown:
            assert_never(unknown)


def _draft_classes(labels: Mapping[str, int], mapped: Iterable[str]) -> Draft:
    places = {name: place for place, name in enumerate(dict.fromkeys(map(folded, mapped)))}
    classes = sorted(distinct(labels), key=lambda name: places.get(folded(name), len(places)))
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise InputError(
            f"The sample has {len(classes):,} different labels, and a first job needs 2 to {_MOST_CLASSES:,}. "
            "Check --label, or give a sample that has every class."
        )
    rare = seen_once(labels)
    if len(classes) > _FEW_CLASSES and 2 * len(rare) > len(classes):
        raise InputError(
            "Most of the labels belong to one record each, so they may be names, and none is written. "
            "Give a table's --label, or put images in a folder for each class, and not for each patient."
        )
    lines = ["# Add any class that only other sites hold.", f"classes: {in_brackets(classes)}"]
    draft = Draft(lines, [rare_words("classes", rare)] if rare else [])
    if joined := [name for name in classes if re.search("[,;]", name) and re.split("[,;]", name)[0] in classes]:
        draft.remarks.append(printable(f"'{joined[0]}' is taken for one class. If it is several, join them with |."))
    return draft


def rare_words(what: str, rare: Sequence[str]) -> str:
    return printable(f"Among the {what}, only one record has {listed(rare)}. Check that it gives nobody away.", 2000)
