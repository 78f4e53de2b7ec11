"""The values that a key or an option takes, in words, from their JSON Schema."""

import math
from collections.abc import Mapping
from typing import Any

from docgen.markdown import code, either

Schema = Mapping[str, Any]

_SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_ITEMS = {"string": "names", "integer": "integers", "number": "numbers"}
_LARGEST_SPELT_OUT = 10**6


def allowed(schema: Schema) -> str:
    """Without `null`, which the meaning explains where it differs from leaving the key out."""
    return either(_choices(schema))


def _choices(schema: Schema) -> list[str]:
    match schema:
        case {"anyOf": options}:
            return [choice for option in options for choice in _choices(option)]
        case {"type": "null"}:
            return []
        case {"const": word}:
            return [code(word)]
        case {"enum": words}:
            return list(map(code, words))
        case {"$ref": _}:
            return ["section"]
        case {"type": "boolean"}:
            return ["boolean"]
        case {"type": "integer" | "number" as kind}:
            return [f"{kind} {_range(schema)}".strip()]
        case {"type": "string"}:
            return ["text"]
        case {"type": "object"}:
            return ["mapping"]
        case {"type": "array", "prefixItems": [_, _]}:
            return ["pair"]
        case {"type": "array", "items": items}:
            return [_list_of(items)]
        case _:
            raise ValueError(f"There are no words for the values of {schema}.")


def _list_of(items: Schema) -> str:
    if "$ref" in items:
        return "list"
    if "enum" in items:
        return f"list of {', '.join(_choices(items))}"
    return f"list of {_ITEMS[items['type']]} {_range(items)}".strip()


def _range(schema: Schema) -> str:
    match schema:
        case {"minimum": lowest, "maximum": highest} if lowest == highest:
            return number(lowest)
        case {"minimum": lowest, "maximum": highest}:
            return f"{number(lowest)}–{number(highest)}"
        case _:
            return ", ".join(sign + number(schema[bound]) for bound, sign in _SIGNS.items() if bound in schema)


def number(value: float) -> str:
    """As it would be typed, but for a huge power of two."""
    if value > _LARGEST_SPELT_OUT and (power := math.log2(value)).is_integer():
        return f"2^{power:.0f}"
    if float(f"{value:g}") != value:
        return repr(value)
    return f"{value:g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def as_typed(value: object) -> str:
    """A default."""
    match value:
        case bool():
            return str(value).lower()
        case int() | float():
            return number(value)
        case str():
            return value
        case tuple():
            return f"[{', '.join(map(as_typed, value))}]"
        case _:
            raise ValueError(f"There are no words for the default {value!r}.")
