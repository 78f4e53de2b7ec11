"""The charts of the dashboard and of the reports. Plotly reads some tags in its labels, so users' words are escaped."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from dashboard.templating import asset_text
from fl_core.base.metrics import TRAINING_LOSS, Interval, robust_name, wording_of
from fl_core.statistics.summary import Description
from fl_server.records.scores import Measured

Figure = dict[str, Any]
Series = Mapping[str, Sequence[tuple[int, float | None]]]

COLOURS = ["#2457c5", "#d9730d", "#13795b", "#a23bb5", "#6b7688", "#b3261e", "#0b87a3", "#7a6a00"]
_DASHES = ["solid", "dash", "dot", "dashdot"]
_MOST_MARKERS = 60
_MOST_BARS = 100


def inline_scripts() -> str:
    """For the end of a report, which then needs no other file."""
    return "".join(f"<script>{asset_text(name)}</script>" for name in ("plotly.js", "charts.js"))


def quality(by_version: Mapping[int, Measured]) -> Figure:
    """The main metric, clean and under attack. Others on the same scale show once they are picked in the legend."""
    names = list(dict.fromkeys(name for own in by_version.values() for name in own.metrics if name != TRAINING_LOSS))
    leading = [name for name in names if name in (names[0], robust_name(names[0]))]
    others = [
        name for name in names if name not in leading and wording_of(name).is_share == wording_of(names[0]).is_share
    ]
    figure = _metric_lines(by_version, leading + others)
    for trace in figure["data"][len(leading) :]:
        trace["visible"] = "legendonly"
    return figure


def training_loss(by_version: Mapping[int, Measured]) -> Figure | None:
    """None unless the sites have measured it."""
    is_measured = any(TRAINING_LOSS in own.metrics for own in by_version.values())
    return _metric_lines(by_version, [TRAINING_LOSS]) if is_measured else None


def overlaid(name: str, jobs: Sequence[tuple[str, Mapping[int, Measured]]]) -> Figure:
    """One metric of several jobs. Each keeps the colour of its place, and the page has the legend."""
    traces = []
    for place, (label, by_version) in enumerate(jobs):
        if trace := _metric_line(label, by_version, name):
            line = {"color": COLOURS[place], "dash": _DASHES[place % len(_DASHES)]}
            traces.append(trace | {"line": line})
    figure = _over_versions(traces, _metric_axis([name]))
    figure["layout"]["showlegend"] = False
    return figure


def _metric_lines(by_version: Mapping[int, Measured], names: Sequence[str]) -> Figure:
    traces = [_metric_line(wording_of(name).short, by_version, name) for name in names]
    return _over_versions([trace for trace in traces if trace], _metric_axis(names))


def _metric_axis(names: Sequence[str]) -> dict[str, Any]:
    if all(wording_of(name).is_share for name in names):
        return {"tickformat": ".0%", "hoverformat": ".1%", "range": [0, 1.02]}
    return {"rangemode": "tozero"}


def _metric_line(label: str, by_version: Mapping[int, Measured], name: str) -> dict[str, Any] | None:
    """With a bar for each interval."""
    trace = _line(label, [(version, own.metrics.get(name)) for version, own in by_version.items()])
    if trace and any(name in own.intervals for own in by_version.values()):
        trace["error_y"] = _error_bars(trace["y"], [by_version[version].intervals.get(name) for version in trace["x"]])
    return trace


def _error_bars(values: Sequence[float], intervals: Sequence[Interval | None]) -> dict[str, Any]:
    ends = [(value, *(interval or (value, value))) for value, interval in zip(values, intervals, strict=True)]
    return {
        "symmetric": False,
        "array": [high - value for value, _, high in ends],
        "arrayminus": [value - low for value, low, _ in ends],
        "thickness": 1,
    }


def distribution(description: Description) -> Figure:
    """The histogram of numbers, or the count of each category. Of many categories, it has the commonest."""
    if histogram := description.histogram:
        counts = list(zip(histogram.names, histogram.counts, strict=True))
    else:
        counts = list((description.values or {}).items())
        if len(counts) > _MOST_BARS:
            counts = sorted(counts, key=lambda pair: -pair[1].value)[:_MOST_BARS]
    figure = _bars_with_intervals(
        [(name, own.value, own.interval) for name, own in counts], {"title": {"text": "Records"}}
    )
    figure["layout"]["bargap"] = 0.04 if histogram else 0.3
    return figure


def by_site(pooled: Measured, sites: Mapping[str, Measured]) -> Figure | None:
    """The main metric. None unless a site has let its own be seen."""
    name = pooled.main_metric
    measured = [(site, own) for site, own in [("All sites", pooled), *sites.items()] if name in own.metrics]
    if len(measured) < 2:
        return None
    axis = {"tickformat": ".0%", "hoverformat": ".1%", "range": [0, 1.02]} if wording_of(name).is_share else {}
    return _bars_with_intervals([(site, own.metrics[name], own.intervals.get(name)) for site, own in measured], axis)


def _bars_with_intervals(bars: Sequence[tuple[str, float, Interval | None]], axis: Mapping[str, Any]) -> Figure:
    values = [value for _, value, _ in bars]
    trace: dict[str, Any] = {"type": "bar", "x": [html.escape(name, quote=False) for name, _, _ in bars], "y": values}
    if any(interval for _, _, interval in bars):
        trace["error_y"] = _error_bars(values, [interval for _, _, interval in bars])
    figure = _figure([trace], {"type": "category"}, {"rangemode": "tozero", **axis})
    figure["layout"]["showlegend"] = False
    return figure


def traffic(series: Series) -> Figure:
    traces = [_line(label, points) for label, points in series.items()]
    axis = {"tickformat": "~s", "hoverformat": ".3s", "ticksuffix": "B", "rangemode": "tozero"}
    return _over_versions([trace for trace in traces if trace], axis)


def bars(
    series: Mapping[str, Mapping[str, tuple[float, float | None]]], *, across: str, up: str, legend: str
) -> Figure:
    """For each series, each category's mean and deviation. The last three are titles."""
    traces = [
        {
            "type": "bar",
            "name": html.escape(label, quote=False),
            "x": [html.escape(category, quote=False) for category in values],
            "y": [mean for mean, _ in values.values()],
            "error_y": {"array": [deviation for _, deviation in values.values()], "thickness": 1},
        }
        for label, values in series.items()
    ]
    figure = _figure(traces, {"type": "category", **_title(across)}, _title(up))
    figure["layout"]["legend"] |= _title(legend)
    figure["layout"]["showlegend"] = bool(legend)
    return figure


def _title(words: str) -> dict[str, Any]:
    return {"title": {"text": html.escape(words, quote=False)}}


def _line(label: str, points: Sequence[tuple[int, float | None]]) -> dict[str, Any] | None:
    known = {version: value for version, value in points if value is not None}
    if not known:
        return None
    mode = "lines+markers" if len(known) <= _MOST_MARKERS else "lines"
    name = html.escape(label, quote=False)
    return {"type": "scatter", "mode": mode, "name": name, "x": list(known), "y": list(known.values())}


def _over_versions(traces: Sequence[Mapping[str, Any]], axis: Mapping[str, Any]) -> Figure:
    """An abandoned round makes no version, and so has no point."""
    last = max((max(trace["x"]) for trace in traces), default=1)
    whole_numbers = {"dtick": 1} if last < 8 else {}
    return _figure(traces, {**_title("Version"), **whole_numbers}, axis)


def _figure(traces: Sequence[Mapping[str, Any]], across: Mapping[str, Any], up: Mapping[str, Any]) -> Figure:
    axis = {"gridcolor": "#e8ecf2", "zerolinecolor": "#cfd6e1", "fixedrange": True, "automargin": True}
    layout = {
        "height": 280,
        "margin": {"l": 40, "r": 10, "t": 30, "b": 40},
        "font": {"family": "system-ui, sans-serif", "color": "#4a5568"},
        "colorway": COLOURS,
        "hovermode": "x unified",
        "showlegend": True,
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom"},
        "xaxis": {**axis, **across},
        "yaxis": {**axis, **up},
    }
    return {"data": traces, "layout": layout, "config": {"displayModeBar": False, "responsive": True}}
