"""The part of a job that follows from the data, and how its values are written."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from fl_core.base.errors import InputError, printable, refuse_unknown
from fl_core.base.names import folded
from fl_core.data.notation import Notation, spelt
from fl_core.job.tasks import TaskName

# A label with more different numbers than this is taken for a measurement.
_MOST_NUMBERED_CLASSES = 20
_MOST_CLASSES = 1000
_PLAIN = re.compile(r"\w([\w .+-]*[\w+])?")


@dataclass
class Draft:
    lines: list[str] = field(default_factory=list)
    """Of YAML."""
    remarks: list[str] = field(default_factory=list)
    """The guesses that its author should check."""
    protects_records: bool = True
    is_attacked: bool = False


def quoted(text: str) -> str:
    """As one YAML value, whatever it holds."""
    if _PLAIN.fullmatch(text) and text.lower() != "null":
        return text
    return json.dumps(printable(text), ensure_ascii=False)


def in_brackets(names: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted, names))}]"


def rounded_outwards(lowest: float, highest: float) -> tuple[str, str]:
    """To round figures, which hide the sample's own extremes unless those are round too."""
    span = highest - lowest or abs(highest) or 1
    step = Decimal(10) ** math.floor(math.log10(span))
    low = math.floor(Decimal(str(lowest)) / step) * step
    high = math.ceil(Decimal(str(highest)) / step) * step
    if low == high:
        high += step
    return spelt(float(low)), spelt(float(high))


def distinct(names: Iterable[str]) -> list[str]:
    """Each once, whatever its letter case, and in an order that says nothing of how common it is."""
    once = {folded(name): name for name in sorted(set(names))}
    numbers = {name: Notation().number(name) for name in once.values()}
    if any(map(math.isnan, numbers.values())):
        return sorted(once.values(), key=folded)
    return sorted(once.values(), key=numbers.__getitem__)


def task_lines(labels: Sequence[str], numbers: Sequence[float] | None, wanted: TaskName | None) -> list[str]:
    """`numbers` has the labels' values, if they are numbers."""
    classes = distinct(labels)
    has_many_numbers = numbers is not None and len(set(numbers)) > _MOST_NUMBERED_CLASSES
    match wanted or ("regression" if has_many_numbers else "classification"):
        case "classification":
            if not 2 <= len(classes) <= _MOST_CLASSES:
                raise InputError(
                    f"The sample has {len(classes):,} different labels, and a first job needs 2 to {_MOST_CLASSES:,}. "
                    "Check --label, or give a sample that has every class."
                )
            return ["# Add any class that only other sites hold.", f"classes: {in_brackets(classes)}"]
        case "regression":
            if numbers is None:
                raise InputError("--task regression needs labels that are numbers, and these are not.")
            low, high = rounded_outwards(min(numbers), max(numbers))
            return ["# The label is a number in this range.", f"regression: {{range: [{low}, {high}]}}"]
        case "next_token":
            raise InputError("--task next_token needs text, and the data is not.")
        case unknown:
            refuse_unknown("--task", unknown)
