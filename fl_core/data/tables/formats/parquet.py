"""Parquet. Its typed values are spelt out, so that they are read by the same rules as any other table's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from fl_core.base.errors import InputError, printable
from fl_core.data.description import MAX_COLUMNS, Description
from fl_core.data.listing import DamagedFileError
from fl_core.data.notation import Notation
from fl_core.data.tables.grid import Chunk, Grid, chunk_rows, require_within_limit
from fl_core.data.tables.header import renamed
from fl_core.data.tables.rows import of_records

# What the shortest cell takes in memory.
_CELL_BYTES = 4
_READ_BYTES = 1 << 16
_LONGEST_BYTES = 2000
_NO_TEXT = "(not a single value)"


def read(path: Path, description: Description) -> Grid:
    if key := description.first_given("header", "header_row"):
        raise InputError(f"{key}: {path} is Parquet, which names its own columns. Use `rename`.")
    with _explained(path):
        file = ParquetFile(path, pre_buffer=False, buffer_size=_READ_BYTES)
        titles = file.schema_arrow.names
    if not 0 < len(titles) <= MAX_COLUMNS:
        raise DamagedFileError(f"{path} has no columns, or over the limit of {MAX_COLUMNS:,}.")
    require_within_limit(path, file.metadata.num_rows * len(titles) * _CELL_BYTES)
    notation = Notation.of(description.decimal, None)
    return Grid(path, renamed(titles, description), notation, _chunks(path, file, notation))


def _chunks(path: Path, file: ParquetFile, notation: Notation) -> Iterator[Chunk]:
    done = 0
    unpacked_bytes = 0
    with _explained(path), file:
        for batch in file.iter_batches(chunk_rows(len(file.schema_arrow)), use_threads=False):
            columns = [_as_text(column, notation) for column in batch.columns]
            unpacked_bytes += sum(column.nbytes for column in columns)
            require_within_limit(path, unpacked_bytes)
            lines = done + 1 + np.arange(len(batch))
            yield of_records(Chunk(lines, columns, np.zeros(len(lines), np.int8)), batch.schema.names)
            done += len(batch)


def _as_text(column: pa.Array, notation: Notation) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    try:
        text = column.cast(pa.string())
    except pa.ArrowNotImplementedError:
        # Lists do no harm in a column that no job names.
        return pa.repeat(_NO_TEXT, len(column))
    except pa.ArrowInvalid:
        # Some of its bytes are not text, which must not spoil the other cells.
        cells = column.cast(pa.binary()).to_pylist()
        text = pa.array([(cell or b"")[:_LONGEST_BYTES].decode(errors="replace") for cell in cells])
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return pc.replace_substring(text.fill_null(""), ".", notation.decimal)
    return pc.utf8_trim_whitespace(text.fill_null(""))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DamagedFileError(f"{path} cannot be read as Parquet: {printable(str(error), 200)}") from None
