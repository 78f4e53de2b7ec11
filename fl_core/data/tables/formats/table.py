"""Tells a table's format by its first bytes, whatever its suffix."""

from collections.abc import Callable
from pathlib import Path

from fl_core.base.errors import InputError
from fl_core.data.description import Description
from fl_core.data.tables.formats import parquet, text, workbook
from fl_core.data.tables.grid import Grid, require_within_limit

GridReader = Callable[[Path, Description], Grid]

BY_FIRST_BYTES: dict[bytes, GridReader] = {
    b"PAR1": parquet.read,
    workbook.ZIP: workbook.read,
    workbook.OLD_EXCEL: workbook.read,
    b"\x1f\x8b": text.read_gzipped,
    # Text has no mark of its own. A file that is not text is refused there.
    b"": text.read,
}


def read_grid(path: Path, description: Description) -> Grid:
    require_within_limit(path, path.stat().st_size)
    with path.open("rb") as file:
        start = file.read(8)
    read = next(read for mark, read in BY_FIRST_BYTES.items() if start.startswith(mark))
    if description.sheet and read is not workbook.read:
        raise InputError(f"sheet is for a workbook, and {path} is not one. Remove it.")
    if read not in (text.read, text.read_gzipped) and (key := description.first_given("encoding", "separator")):
        raise InputError(f"{key} is for text, and {path} is not. Remove it.")
    return read(path, description)
