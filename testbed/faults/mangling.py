"""What a hostile peer makes of a message: one that still fits the wire, with one field changed."""

import dataclasses
import math

from fl_core.base.attachments import ArrayBytes
from fl_core.base.errors import Reason

_INTEGERS = (0, 1, 2, 3, 31, 2**31, 2**32 - 1)
_FLOATS = (0.0, -1.0, 5e-324, 1e-30, 0.1, 1e6, 1e29, 1e308, math.inf, -math.inf, math.nan)
_TEXTS = ("", "c00", "c01", "holder", "job", "\x00", "é" * 300, "{}", "[" * 2000)


def mangled(value, rng):
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        # One with another address is only discarded, so that is seldom changed.
        names = [name for name in names if name not in ("job_id", "round") or rng.random() < 0.1] or names
        name = rng.choice(names)
        return dataclasses.replace(value, **{name: mangled(getattr(value, name), rng)})
    if isinstance(value, tuple):
        at = rng.randrange(len(value) or 1)
        changed = (*value[:at], *(mangled(item, rng) for item in value[at : at + 1]), *value[at + 1 :])
        return rng.choice([(), value[1:], value + value[:1], value[::-1], changed, changed])
    if isinstance(value, bytes | ArrayBytes):
        size, value = len(value), value[:]
        return rng.choice([b"", value[1:], value + b"\0", bytes(size), b"\xff" * size, rng.randbytes(size)])
    if isinstance(value, bool):
        return not value
    if isinstance(value, Reason) or value is None:
        return rng.choice(list(Reason))
    if isinstance(value, int):
        return rng.choice([*_INTEGERS, min(value + 1, 2**32 - 1)])
    return rng.choice(_FLOATS if isinstance(value, float) else _TEXTS)
