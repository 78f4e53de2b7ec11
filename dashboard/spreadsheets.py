"""CSV files in which users' text stays text."""

import csv
import io
from collections.abc import Iterable


def csv_file(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons cannot start a cell inside a user's text.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, row) for row in rows)
    # The byte-order mark is how a spreadsheet knows that it is UTF-8.
    return text.getvalue().encode("utf-8-sig")


def _inert(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
