"""A sweep's `report.html`."""

from collections.abc import Iterator

from dashboard import charts
from dashboard.templating import templates
from shieldwall.sweep.tables import Table, Terms


def render_sweep_report(name: str, table: Table) -> str:
    header, *rows = table.rows()
    winners = table.winners(table.main_measure)
    return templates.get_template("sweep_report.html").render(
        name=name,
        header=header,
        rows=[(row, cell in winners) for row, cell in zip(rows, table.cells, strict=True)],
        notes=table.notes(),
        charts=[chart for measure in table.measures for chart in _charts(table, measure)],
        script=charts.inline_scripts(),
    )


def _charts(table: Table, measure: str) -> Iterator[tuple[str, charts.Figure]]:
    """One for each set of terms. The first axis runs along a chart, and the others are its series."""
    by_terms: dict[Terms, dict[str, dict[str, tuple[float, float | None]]]] = {}
    for cell in table.cells:
        if spread := table.spread(cell, measure):
            series = by_terms.setdefault(table.terms[cell].for_measure(measure), {})
            series.setdefault(" / ".join(cell[1:]), {})["".join(cell[:1])] = (spread.mean, spread.deviation)
    for terms, series in by_terms.items():
        title = f"{measure} on {terms.data}" + (f", under {terms.attack}" if terms.attack else "")
        yield title, charts.bars(series, across="".join(table.axes[:1]), up=measure, legend=" / ".join(table.axes[1:]))
