"""Markdown that GitHub and Python-Markdown read alike."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Row(NamedTuple):
    name: str
    values: str
    default: str
    meaning: str


def code(text: object) -> str:
    return f"`{text}`"


def either(choices: Sequence[str]) -> str:
    *others, last = choices
    if not others:
        return last
    return f"{', '.join(others)} or {last}"


def table(title: str, rows: Iterable[Row]) -> str:
    """`title` heads the column of names."""
    lines = [_line(Row(title, "Values", "Default", "Meaning")), "|---|---|---|---|", *map(_line, rows)]
    return "\n".join(lines)


def _line(row: Row) -> str:
    if any("|" in cell for cell in row):
        raise ValueError(f"{row.name}: the two renderers differ on a | in a cell. Word it without one.")
    return f"|{'|'.join(row)}|"
