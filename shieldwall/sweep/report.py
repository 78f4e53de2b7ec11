"""A sweep's `report.html`."""

from dashboard import charts
from dashboard.templating import templates
from shieldwall.sweep.tables import Table


def render_sweep_report(name: str, table: Table) -> str:
    plots = {measure: charts.bars(_series(table, measure)) for measure in table.measures}
    page = templates.get_template("sweep_report.html")
    return page.render(
        name=name, rows=table.rows(), attacks=table.attacks(), charts=plots, script=charts.inline_scripts()
    )


def _series(table: Table, measure: str) -> dict[str, dict[str, tuple[float, float | None]]]:
    """The first axis runs along the chart, and the others are its series."""
    series: dict[str, dict[str, tuple[float, float | None]]] = {}
    for cell in table.cells:
        if spread := table.spread(cell, measure):
            series.setdefault(" / ".join(cell[1:]), {})["".join(cell[:1])] = (spread.mean, spread.deviation)
    return series
