"""The reports' charts, as HTML. Plotly reads some tags in its labels, so users' words are escaped."""

import html
from collections.abc import Mapping, Sequence
from typing import Any


def script() -> str:
    """Once in a page, which then needs no network."""
    from plotly.offline import get_plotlyjs

    return f"<script>{get_plotlyjs()}</script>"


def lines(series: Mapping[str, Sequence[tuple[int, float | None]]], axis: Mapping[str, Any]) -> str:
    traces = []
    for label, points in series.items():
        known = {number: value for number, value in points if value is not None}
        traces.append(
            {"type": "scatter", "mode": "lines+markers", "name": label, "x": list(known), "y": list(known.values())}
        )
    return _figure(traces, {"xaxis": {"title": "Round"}, "yaxis": axis})


def bars(series: Mapping[str, Mapping[str, tuple[float, float | None]]]) -> str:
    """For each series, each category's mean and deviation."""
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
    return _figure(traces, {"xaxis": {"type": "category"}, "showlegend": len(series) > 1})


def _figure(traces: Sequence[Mapping[str, Any]], layout: Mapping[str, Any]) -> str:
    from plotly.graph_objects import Figure

    margin, legend = {"l": 50, "r": 10, "t": 10, "b": 40}, {"orientation": "h", "y": 1.14}
    figure = Figure(traces, {"template": "plotly_white", "height": 340, "margin": margin, "legend": legend, **layout})
    return figure.to_html(full_html=False, include_plotlyjs=False, config={"displayModeBar": False})
