"""Reads the YAML that people type (job files, site policies) into validated, frozen values.

Scalars stay text until the schema gives them a type. YAML's own guesses would turn a class
named `no` into False and leave `1e-5` a string.
"""

import copy
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, WrapValidator, model_validator
from pydantic import ValidatorFunctionWrapHandler as Handler

from fl_core.base.errors import InputError

MAX_DOCUMENT_BYTES = 1 << 20
MAX_NESTING = 16
_HINTS = {
    "but found ','": 'Put quotes round a comma that is a value: ",".',
    "'\\t'": "Indent with spaces, not tabs.",
    "mapping values": "On this line or the one above, check the indent, and that a plain space follows the colon.",
}

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def expecting(description: str) -> WrapValidator:
    """One message for a key that takes several types, in place of one for each type."""

    def validate(value: Any, handler: Handler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {description}, not {value!r:.60}") from None

    return WrapValidator(validate)


class Section(BaseModel):
    """A mapping whose keys may be in any letter case, and must all be known."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        folded = {}
        for key, value in given.items():
            if (name := str(key).lower()) in folded:
                raise ValueError(f"the key '{name}' is given twice; keep one")
            folded[name] = value
        return folded


S = TypeVar("S", bound=Section)


def validate(schema: type[S], document: Any, source: str) -> S:
    """Reports every problem at once."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise refusal(source, list(_problems(schema, error))) from None


def refusal(source: str, problems: list[str]) -> InputError:
    return InputError("\n".join([f"{source} is refused:", *(f"  - {problem}" for problem in problems)]))


def _problems(schema: type[Section], error: ValidationError) -> Iterator[str]:
    for item in error.errors():
        path = [str(part) for part in item["loc"]]
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] == "extra_forbidden":
            known = _keys_at(schema, path[:-1])
            close = difflib.get_close_matches(path[-1], known, n=1)
            fix = f"did you mean '{close[0]}'?" if close else f"the keys here are {', '.join(known)}"
            message = f"unknown key; {fix}"
        elif item["type"] == "missing":
            message = "this key is required; add it"
        elif item["type"] == "tuple_type":
            message = f"should be a list, as in [a, b], not {item['input']!r:.60}"
        elif item["type"] == "model_type":
            message = "should be a mapping of keys to values"
        elif item["type"] != "value_error":
            message = f"{expectation(item['msg'])}, not {item['input']!r:.60}"
        yield f"{'.'.join(path)}: {message}" if path else message


def expectation(message: str) -> str:
    """Pydantic's message, to follow a key's name: without its own name for the value, or its account of parsing it."""
    return re.sub(r"^\w+ (?=should)|, unable to .*", "", message)


def _keys_at(schema: type[Section], path: list[str]) -> list[str]:
    for key in (key for key in path if not key.isdigit()):
        annotation: Any = schema.model_fields[key].annotation
        schema = getattr(annotation, "__args__", [annotation])[0]
    return list(schema.model_fields)


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if path.suffix.lower() == ".json":
        # YAML reads JSON, but for tabs. In JSON a bare one can only be white space.
        content = content.replace(b"\t", b" ")
    document = parse_yaml(content, str(path))
    if document is None:
        raise InputError(f"{path} is empty. It should hold lines of `key: value`.")
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold lines of `key: value`.")
    return document


def parse_yaml(content: bytes | str, source: str) -> Any:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.")
    try:
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = next((f" {fix}" for sign, fix in _HINTS.items() if sign in str(error.problem)), "")
        raise InputError(f"{source}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None


def parse_override(override: str) -> tuple[str, Any]:
    path, equals, value = override.partition("=")
    if not (equals and path.strip() and value.strip()):
        raise InputError(f"--set {override}: write it as key.path=value, such as training.epochs=2 or privacy=null.")
    return path.strip(), parse_yaml(value, f"--set {override}")


def changed(document: Mapping[str, Any], changes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A copy with a value set at each dotted path."""
    result = copy.deepcopy(dict(document))
    for path, value in changes:
        section, (*names, key) = result, path.split(".")
        for name in names:
            name = key_in(section, name) or name
            if section.get(name) is None:
                section[name] = {}
            section = section[name]
            if not isinstance(section, dict):
                raise InputError(f"--set {path}: '{name}' is a value, and has no keys.")
        section[key_in(section, key) or key] = copy.deepcopy(value)
    return result


def key_in(section: Mapping[Any, Any], name: str) -> Any:
    """As it is spelt there, or None."""
    return next((key for key in section if str(key).lower() == name.lower()), None)


def value_in(section: Any, name: str) -> Any:
    return section.get(key_in(section, name)) if isinstance(section, Mapping) else None


class Unquoted(str):
    """A scalar that was written without quotes, and so may be meant as a number."""


class _TextLoader(yaml.BaseLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not allowed; write the value", problem_mark=mark)
        if self._depth >= MAX_NESTING:
            raise yaml.MarkedYAMLError(problem=f"nested deeper than {MAX_NESTING} levels", problem_mark=mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_scalar(self, node: Any) -> Any:
        is_null = node.style is None and node.value.lower() in ("~", "null")
        if is_null:
            return None
        return Unquoted(node.value) if node.style is None else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, value in node.value:
            # YAML reads a forgotten value as null, which would switch a protection off.
            if value.value == "" and value.style is None:
                problem = f"{key.value}: the value is empty; give one, or write null for none, or {{}} for defaults"
                if key.value == "":
                    problem = 'a ? or a : stands alone; if it is a value, put quotes round it: "?"'
                elif ":" in key.value:
                    problem = f"{key.value}: put a space after the colon"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value in seen:
                problem = f"the key '{key.value}' is repeated; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping
