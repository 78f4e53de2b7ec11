"""The commands, from the command line's own help. An option that several take alike stands once."""

import inspect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import typer

from docgen.markdown import Row, code, table
from docgen.options import Option, options_of


@dataclass(frozen=True)
class _Command:
    name: str
    meaning: str
    options: list[Option]


def command_blocks(app: typer.Typer, program: str) -> Iterator[str]:
    root = typer.main.get_command(app)
    commands = list(_commands(root, program))
    shared = _shared_rows(commands)
    yield "## Shared options"
    yield table("Option", shared)
    yield f"## {program}"
    yield table("Option", (option.row for option in options_of(root, program)))
    for command in commands:
        yield f"## {command.name}"
        yield command.meaning
        yield _usage(command, shared)
        if own := [_shortened(option.row, shared) for option in command.options if option.row not in shared]:
            yield table("Option", own)


def _commands(command: Any, name: str) -> Iterator[_Command]:
    if not command.help:
        raise LookupError(f"{name} has no meaning. Give it a docstring.")
    if not hasattr(command, "commands"):
        yield _Command(name, inspect.cleandoc(command.help), options_of(command, name))
        return
    for word, own in command.commands.items():
        yield from _commands(own, f"{name} {word}")


def _shared_rows(commands: list[_Command]) -> list[Row]:
    """A name stands there once, with its commonest meaning."""
    counts = Counter(option.row for command in commands for option in command.options)
    by_name: dict[str, Row] = {}
    for row, count in counts.most_common():
        if count > 1:
            by_name.setdefault(row.name, row)
    return sorted(by_name.values())


def _shortened(row: Row, shared: list[Row]) -> Row:
    """For an option that differs from the shared one only in its values, its default or a further sentence."""
    for usual in shared:
        if usual.name == row.name:
            return row._replace(meaning=row.meaning.replace(usual.meaning, "See the shared option."))
    return row


def _usage(command: _Command, shared: list[Row]) -> str:
    needed = [option.usage for option in command.options if option.usage]
    optional = [option.row.name for option in command.options if option.usage is None and option.row in shared]
    sentences = []
    if needed:
        sentences.append(f"Takes {', '.join(map(code, needed))}.")
    if optional:
        sentences.append(f"Optional: {', '.join(optional)}.")
    return " ".join(sentences)
