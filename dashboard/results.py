"""The result of a job that does not train, as the rows of a table."""

from collections.abc import Iterator

from dashboard.schemas import JobView
from fl_core.base.errors import ConflictError
from fl_server.records.scores import Measured


def result_rows(view: JobView) -> list[tuple[object, ...]]:
    """With a header. An exact figure has no `low` and no `high`."""
    if view.statistics:
        return list(view.statistics.rows())
    if not view.summed:
        raise ConflictError(f"The job is {view.status}, and has no result.")
    rows: list[tuple[object, ...]] = [("site", "metric", "value", "low", "high"), *_figures("", view)]
    return rows + [row for site, own in view.sites.items() for row in _figures(site, own)]


def _figures(site: str, measured: Measured) -> Iterator[tuple[object, ...]]:
    for name, value in measured.metrics.items():
        yield site, name, value, *measured.intervals.get(name, (None, None))
