"""The keys of a YAML file, from its schema: a table of the top level, and then one for each section."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from docgen.markdown import Row, code, table
from docgen.values import Schema, allowed, as_typed
from fl_core.base.meanings import Meaning, meanings_of


@dataclass(frozen=True)
class _Key:
    path: str
    field: FieldInfo
    values: Schema
    meaning: Meaning

    @property
    def section(self) -> type[BaseModel] | None:
        """The schema of the keys under it."""
        candidates: tuple[Any, ...] = (self.field.annotation, *get_args(self.field.annotation))
        return next(filter(_is_a_schema, candidates), None)

    @property
    def default(self) -> str:
        if self.meaning.default:
            return self.meaning.default
        if self.field.is_required():
            return "required"
        default = self.field.get_default(call_default_factory=True)
        if default in (None, (), {}):
            return ""
        return code(as_typed(default))


def key_blocks(schema: type[BaseModel], title: str) -> Iterator[str]:
    """`title` heads the keys that are in no section."""
    keys = _keys_of(schema, "")
    yield f"## {title}"
    yield from _described([key for key in keys if key.section is None])
    for key in keys:
        if key.section:
            yield f"## {key.path}"
            yield key.meaning.words
            yield from key.meaning.notes
            yield from _described(list(_all_under(key.section, "")))


def _is_a_schema(annotation: Any) -> bool:
    return hasattr(annotation, "model_fields")


def _keys_of(schema: type[BaseModel], prefix: str) -> list[_Key]:
    values = schema.model_json_schema()["properties"]
    meanings = meanings_of(schema)
    return [_Key(prefix + name, field, values[name], meanings[name]) for name, field in schema.model_fields.items()]


def _all_under(schema: type[BaseModel], prefix: str) -> Iterator[_Key]:
    for key in _keys_of(schema, prefix):
        yield key
        if key.section:
            yield from _all_under(key.section, f"{key.path}.")


def _described(keys: list[_Key]) -> Iterator[str]:
    yield table("Key", (Row(code(key.path), allowed(key.values), key.default, key.meaning.words) for key in keys))
    for key in keys:
        yield from key.meaning.notes
