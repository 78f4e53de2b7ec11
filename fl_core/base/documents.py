"""Reads the YAML that people type (job files, site policies) into validated, frozen values.

Scalars stay text until the schema gives them a type. YAML's own guesses would turn a class
named `no` into False and leave `1e-5` a string.
"""

import codecs
import copy
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, WrapValidator, model_validator
from pydantic import ValidatorFunctionWrapHandler as Handler

from fl_core.base import typography, yaml_faults
from fl_core.base.errors import InputError
from fl_core.base.yaml_loader import CommaList, TextLoader

MAX_DOCUMENT_BYTES = 1 << 20

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def expecting(description: str) -> WrapValidator:
    """One message for a key that takes several types, in place of one for each type."""

    def validate(value: Any, handler: Handler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {description}, not {_shown(value)}") from None

    return WrapValidator(validate)


def _shown(value: Any) -> str:
    """A value that was refused, and how to write it if it is meant as a number."""
    if isinstance(value, str) and (fix := typography.number_fix(value)):
        return f"{value!r:.60}; {fix}"
    return f"{value!r:.60}"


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
        raise refusal(source, list(_problems(schema, error, document))) from None


def refusal(source: str, problems: list[str]) -> InputError:
    return InputError("\n".join([f"{source} is refused:", *(f"  - {problem}" for problem in problems)]))


def _problems(schema: type[Section], error: ValidationError, document: Any) -> Iterator[str]:
    for item in error.errors():
        path = [str(part) for part in item["loc"]]
        message = _message(schema, path, item)
        if (listed := _comma_list_at(document, item["loc"])) is not None:
            message += f". {comma_words(listed)}"
        # A key may hold what cannot be seen.
        name = ".".join(part if part.isprintable() else repr(part) for part in path)
        yield f"{name}: {message}" if path else message


def _message(schema: type[Section], path: list[str], item: Mapping[str, Any]) -> str:
    given = item["input"]
    match item["type"]:
        case "extra_forbidden":
            known = _keys_at(schema, path[:-1])
            if close := difflib.get_close_matches(path[-1], known, n=1):
                return f"unknown key; did you mean '{close[0]}'?"
            return f"unknown key; the keys here are {', '.join(known)}"
        case "missing":
            return "this key is required; add it"
        case "tuple_type":
            return f"should be a list, as in [a, b], not {given!r:.60}"
        case "model_type":
            return f"should be a mapping of keys to values, as in {{key: value}}, not {given!r:.60}"
        case "value_error":
            return item["msg"].removeprefix("Value error, ")
        case "string_pattern_mismatch" if not given.isprintable():
            return f"{given!r:.60} holds a tab, a line break or another control character; remove that"
        case _:
            return f"{expectation(item['msg'])}, not {_shown(given)}"


def _comma_list_at(document: Any, path: Iterable[str | int]) -> CommaList | None:
    """The one that the path leads to, or into."""
    value = document
    for part in path:
        if isinstance(value, CommaList):
            break
        if isinstance(value, list) and isinstance(part, int) and part < len(value):
            value = value[part]
        else:
            value = value_in(value, str(part))
    return value if isinstance(value, CommaList) else None


def comma_words(listed: CommaList) -> str:
    return f"In a list, {listed.typed} is two values. If it is one number, {typography.number_fix(listed.typed)}"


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
    document = parse_yaml(content, str(path))
    if document is None:
        raise InputError(f"{path} is empty. It should hold lines of `key: value`.")
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold lines of `key: value`.")
    return document


def parse_yaml(content: bytes | str, source: str) -> Any:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.")
    text = content if isinstance(content, str) else _decoded(content, source)
    try:
        return yaml.load(text, TextLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(source + yaml_faults.syntax_words(error, text)) from None
    except yaml.reader.ReaderError as error:
        raise InputError(source + yaml_faults.control_words(error, text)) from None


def _decoded(content: bytes, source: str) -> str:
    has_utf16_mark = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if has_utf16_mark else "utf-8-sig")
    except UnicodeError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None


class _Dumper(yaml.SafeDumper):
    def choose_scalar_style(self) -> str:
        text = cast(yaml.ScalarEvent, self.event).value
        if text.startswith(tuple(typography.QUOTE_MARKS)) or not text.isprintable():
            return '"'
        return super().choose_scalar_style()


def as_yaml(document: Mapping[str, Any]) -> str:
    """It reads back the same, even where a name is itself in curly quotes."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)


def parse_override(override: str) -> tuple[str, Any]:
    # A shell takes off only straight quotes.
    path, _, text = typography.without_quote_marks(override).partition("=")
    names = [name.strip() for name in path.split(".")]
    if not (all(names) and text.strip()):
        raise InputError(f"--set {override}: write it as key.path=value, such as training.epochs=2 or privacy=null.")
    value = parse_yaml(text, f"--set {override}")
    if value is None and text.split()[0].lower() not in ("~", "null"):
        # It would switch a protection off.
        raise InputError(f"--set {override}: YAML reads that as nothing. Put quotes round it, or write null for none.")
    return ".".join(names), value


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
