"""What each key of a schema means, read from the string that follows the key in its class.

The string's first paragraph is the meaning. A paragraph that starts with "Default:" says what holds when the key is
left out, where the field's own default does not tell. Any others are notes, in Markdown.

Pydantic can read these strings too, but it would parse the source of every schema at each import.
"""

import ast
import inspect
import itertools
import textwrap
from dataclasses import dataclass

from pydantic import BaseModel

_DEFAULT = "Default: "


@dataclass(frozen=True)
class Meaning:
    words: str
    default: str | None
    notes: tuple[str, ...]


def meanings_of(schema: type[BaseModel]) -> dict[str, Meaning]:
    """In the order of its keys. Raises LookupError if a key has none."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(schema))).body
    found = {}
    for statement, following in itertools.pairwise(ast.iter_child_nodes(definition)):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))) if text.strip():
                found[key] = _parsed(text)
    if lacking := [key for key in schema.model_fields if key not in found]:
        raise LookupError(f"{schema.__name__}.{lacking[0]} has no meaning. Put one in a string under it.")
    return {key: found[key] for key in schema.model_fields}


def _parsed(text: str) -> Meaning:
    first, *rest = inspect.cleandoc(text).split("\n\n")
    default = None
    if rest and rest[0].startswith(_DEFAULT):
        default = _on_one_line(rest.pop(0).removeprefix(_DEFAULT))
    return Meaning(_on_one_line(first), default, tuple(rest))


def _on_one_line(paragraph: str) -> str:
    return " ".join(paragraph.split())
