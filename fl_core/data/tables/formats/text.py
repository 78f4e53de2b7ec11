"""Text with a separator between its cells, plain or gzipped. It is read as a stream."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import webencodings

from fl_core.data.description import Description
from fl_core.data.listing import DamagedFileError
from fl_core.data.notation import Notation
from fl_core.data.tables.formats.lines import LineParser
from fl_core.data.tables.formats.separators import SEPARATORS, found_separator, usual_width
from fl_core.data.tables.grid import Grid, require_within_limit
from fl_core.data.tables.header import renamed
from fl_core.data.tables.rows import header_among, rows_looked_at

_LONGEST_LINE = 1 << 24
_READ_BYTES = 1 << 20
_MOST_FIRST_LINES = 20_000


def read(path: Path, description: Description) -> Grid:
    return _grid(path, _lines(path, open, description.encoding), description)


def read_gzipped(path: Path, description: Description) -> Grid:
    return _grid(path, _lines(path, gzip.open, description.encoding), description)


def _grid(path: Path, lines: Iterator[str], description: Description) -> Grid:
    first = _first_lines(lines, rows_looked_at(description))
    if any("\x00" in line for line in first[:1]):
        raise _not_text(path, description.encoding)
    from_the_header = first[(description.header_row or 1) - 1 :]
    separator = description.separator or found_separator(from_the_header)
    parser = LineParser(separator, usual_width(from_the_header, separator), lines)
    first_rows = list(parser.rows(first))
    header = header_among(path, first_rows, description)
    below = parser.chunks_of((row for row in first_rows if row[0] > header.line), header.titles)
    notation = Notation.of(description.decimal, separator)
    return Grid(path, renamed(header.titles, description), notation, chain(below, parser.chunks(header.titles)))


def _first_lines(lines: Iterator[str], filled: int) -> list[str]:
    first = []
    for line in islice(lines, _MOST_FIRST_LINES):
        first.append(line)
        filled -= bool(line.strip(f"{SEPARATORS} \r\n"))
        if not filled:
            break
    return first


def _lines(path: Path, opener: Callable[..., Any], encoding: str | None) -> Iterator[str]:
    """With their ends."""
    unfinished = ""
    try:
        with opener(path, "rb") as file:
            stored = iter(lambda: file.read(_READ_BYTES), b"")
            pieces, _ = webencodings.iter_decode(stored, encoding or "utf-8", errors="strict")
            for piece in pieces:
                require_within_limit(path, file.tell())
                *lines, unfinished = io.StringIO(unfinished + piece, newline="").readlines()
                if len(unfinished) > _LONGEST_LINE:
                    raise DamagedFileError(f"{path} has a line over the limit of {_LONGEST_LINE:,} characters.")
                yield from lines
    except UnicodeError:
        raise _not_text(path, encoding) from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise DamagedFileError(f"{path} is cut short or damaged. Get it again.") from None
    if unfinished:
        yield unfinished


def _not_text(path: Path, encoding: str | None) -> DamagedFileError:
    return DamagedFileError(
        f"{path} is not {encoding or 'UTF-8'} text, Parquet, Excel or an .npz. If it is an image, give the folder of "
        "its class's folder. Save it as CSV UTF-8 if it is a table, or give its `encoding` in a data description, "
        "such as windows-1252."
    )
