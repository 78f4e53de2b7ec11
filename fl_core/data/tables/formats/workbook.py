"""Excel's .xlsx, .xlsb and .xls, and OpenDocument's .ods. A formula gives the value that was saved with it."""

import zipfile
from itertools import chain, islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fl_core.base.errors import InputError, printable
from fl_core.base.names import folded
from fl_core.data.card import listed
from fl_core.data.description import Description
from fl_core.data.listing import DamagedFileError
from fl_core.data.notation import Notation, spelt
from fl_core.data.tables.grid import Grid, require_within_limit
from fl_core.data.tables.header import renamed
from fl_core.data.tables.rows import chunks_of, header_among, rows_looked_at

ZIP = b"PK\x03\x04"
OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def read(path: Path, description: Description) -> Grid:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                require_within_limit(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file:
            sheet = _chosen(path, CalamineWorkbook.from_filelike(file), description.sheet)
        values = sheet.to_python(skip_empty_area=False)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DamagedFileError(f"{path} cannot be read as a workbook: {printable(str(error))}.") from None
    notation = Notation.of(description.decimal, None)
    rows = ((line, [_as_text(value, notation) for value in row]) for line, row in enumerate(values, 1))
    filled = (row for row in rows if any(map(str.strip, row[1])))
    first = list(islice(filled, rows_looked_at(description)))
    header = header_among(path, first, description)
    below = chain((row for row in first if row[0] > header.line), filled)
    return Grid(path, renamed(header.titles, description), notation, chunks_of(below, header.titles))


def _chosen(path: Path, workbook: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    worksheets = [own for own in workbook.sheets_metadata if own.typ == SheetTypeEnum.WorkSheet]
    if wanted:
        names = [own.name for own in worksheets]
        if name := next((name for name in names if folded(name) == folded(wanted)), None):
            return workbook.get_sheet_by_name(name)
        raise InputError(printable(f"sheet: {path} has no '{wanted}'. It has {listed(names)}.", 2000))
    shown = (workbook.get_sheet_by_name(own.name) for own in worksheets if own.visible == SheetVisibleEnum.Visible)
    filled = [sheet for sheet in shown if sheet.height]
    if not filled:
        raise InputError(f"{path} has no header, and no rows.")
    if len(filled) > 1:
        sheets = printable(listed([sheet.name for sheet in filled]))
        raise InputError(f"{path} has several sheets: {sheets}. Choose one with `sheet` in a data description.")
    return filled[0]


def _as_text(value: Any, notation: Notation) -> str:
    """A number is written in the notation of the cells that were typed as text."""
    if isinstance(value, float):
        return spelt(value).replace(".", notation.decimal)
    return str(value)
