"""The job's `task_options` and `task_package`, which go with a task that is not built in."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema

from fl_core.base.documents import expecting
from fl_core.base.yaml_loader import MAX_NESTING, Unquoted

_MAX_OPTIONS_BYTES = 1 << 16
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def _typed(value: Any, depth: int) -> Any:
    """No schema gives these a type, so what YAML left unquoted is read as JSON would read it."""
    if depth > MAX_NESTING:
        raise ValueError(f"they are nested deeper than {MAX_NESTING} levels")
    if isinstance(value, Mapping):
        return {str(key): _typed(own, depth + 1) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(own, depth + 1) for own in value]
    if isinstance(value, Unquoted) and (value.lower() in ("true", "false") or _JSON_NUMBER.fullmatch(value)):
        return json.loads(value.lower())
    return value


def _as_json(options: Any) -> str:
    if not isinstance(options, Mapping):
        raise ValueError("should be a mapping of keys to values")
    try:
        text = json.dumps(_typed(options, depth=1), allow_nan=False)
    except TypeError:
        raise ValueError("should hold only numbers, text, true, false, null, lists and mappings") from None
    if len(text) > _MAX_OPTIONS_BYTES:
        raise ValueError(f"they are over the limit of {_MAX_OPTIONS_BYTES:,} bytes")
    return text


TaskOptions = Annotated[
    str, PlainValidator(_as_json), PlainSerializer(lambda text: json.loads(text)), WithJsonSchema({"type": "object"})
]
"""A mapping. It is held as its JSON, so that the job stays frozen and can be hashed."""

TaskPackage = Annotated[
    str,
    Field(max_length=200, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*==[A-Za-z0-9][A-Za-z0-9._+!-]*$"),
    expecting("NAME==VERSION"),
]
