"""Finds what parts the cells of a text table, from its first lines."""

import statistics

from fl_core.data.tables.formats.lines import LineParser

# Of two that suit a file equally well, the earlier is the less likely to be inside a cell.
SEPARATORS = "|\t;,"
_NEARLY = 0.7


def found_separator(lines: list[str]) -> str:
    """The one under which the most rows are equally wide. Spaces part the cells only if nothing else does."""
    alike = {separator: _rows_alike(lines, separator) for separator in SEPARATORS}
    best = max(alike, key=alike.__getitem__)
    if best == ",":
        # Decimal commas and the commas of a title can line up by chance.
        rivals = [own for own in "\t;" if alike[own] >= _NEARLY * alike[","]]
        best = next((own for own in rivals if usual_width(lines, own) > usual_width(lines, ",")), best)
    filled = [f"{line.strip()}\n" for line in lines if line.strip()]
    if alike[best] <= 1 and _rows_alike(filled, " ") > max(1, len(filled) / 2):
        return " "
    return best


def usual_width(lines: list[str], separator: str) -> int:
    """0 if no row has several cells."""
    return max(statistics.multimode(_widths(lines, separator)), default=0)


def _rows_alike(lines: list[str], separator: str) -> int:
    """How many have the usual width. Below the first of them, so do those that lack their last cells."""
    widths = _widths(lines, separator)
    if not widths:
        return 0
    usual = usual_width(lines, separator)
    return sum(width <= usual for width in widths[widths.index(usual) :])


def _widths(lines: list[str], separator: str) -> list[int]:
    return [len(cells) for _, cells in LineParser(separator, 0, iter(())).rows(lines) if len(cells) > 1]
