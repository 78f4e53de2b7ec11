"""Which release of Shieldwall this is."""

import functools
from importlib import metadata


@functools.cache
def version() -> str:
    try:
        return metadata.version("shieldwall")
    except metadata.PackageNotFoundError:
        return "source"
