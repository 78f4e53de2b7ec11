"""One option or argument of a command, as the reference shows it."""

import inspect
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

from typer.models import ParameterInfo

from docgen.markdown import Row, code, either
from docgen.values import allowed, as_typed

_PLAIN_TYPES = {bool: "flag", str: "text", Path: "path"}
_NUMBERS = {int: "integer", float: "number"}


@dataclass(frozen=True)
class Option:
    row: Row
    usage: str | None
    """How the command's usage shows it. None for an option that may be left out."""


def options_of(command: Any, name: str) -> list[Option]:
    """`command` is one that Typer has built. Their class differs between its releases."""
    hints = get_type_hints(inspect.unwrap(command.callback), include_extras=True)
    options = []
    for parameter in command.params:
        if not parameter.help:
            raise LookupError(f"{name} {parameter.opts[0]} has no meaning. Give it a help.")
        annotation, declared = get_args(hints[parameter.name])
        options.append(_option(parameter, _bare(annotation), declared))
    return options


def _option(parameter: Any, kind: Any, declared: ParameterInfo) -> Option:
    values = _values(kind, declared)
    default = _default(parameter.default)
    if parameter.param_type_name == "argument":
        usage = declared.metavar or parameter.name.upper()
        return Option(Row(code(usage.strip("[]")), values, default, parameter.help), usage)
    if declared.metavar and kind not in _NUMBERS:
        values = either(list(map(code, declared.metavar.split("|"))))
    row = Row(", ".join(map(code, parameter.opts)), values, default, parameter.help)
    if parameter.required:
        return Option(row, parameter.opts[0])
    return Option(row, None)


def _bare(annotation: Any) -> Any:
    """The type of one value, whether it may be left out or repeated."""
    while get_origin(annotation):
        (annotation,) = (own for own in get_args(annotation) if own is not type(None))
    return annotation


def _values(kind: Any, declared: ParameterInfo) -> str:
    if issubclass(kind, Enum):
        return allowed({"enum": [member.value for member in kind]})
    if kind in _NUMBERS:
        bounds = {"minimum": declared.min, "maximum": declared.max}
        return allowed({"type": _NUMBERS[kind]} | {name: end for name, end in bounds.items() if end is not None})
    return _PLAIN_TYPES[kind]


def _default(value: object) -> str:
    if value is None or value is False:
        return ""
    if isinstance(value, Enum):
        return code(value.value)
    if isinstance(value, Path):
        return code(value)
    return code(as_typed(value))
