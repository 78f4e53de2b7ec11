"""`report.html`: one run, in one file that needs no network."""

from collections.abc import Mapping, Sequence
from typing import Any

from dashboard.pages import templates
from fl_core.protections import Protection
from fl_server.records import RoundRecord

Series = Mapping[str, Sequence[tuple[int, float | None]]]


def render_run_report(
    summary: Mapping[str, Any], rounds: Sequence[RoundRecord], protections: Sequence[Protection]
) -> str:
    accuracy = {
        "Clean": [(record.round, record.clean_accuracy) for record in rounds],
        "Robust": [(record.round, record.robust_accuracy) for record in rounds],
    }
    dense = 4 * summary["parameters"]
    traffic = {
        "Uploaded": [(record.round, record.upload_bytes) for record in rounds],
        "Downloaded": [(record.round, record.download_bytes) for record in rounds],
        "Dense float32, each way": [(record.round, dense * len(record.selected)) for record in rounds],
    }
    charts = {
        "Accuracy": _chart("accuracy", accuracy, {"tickformat": ".0%", "range": [0, 1]}, with_script=True),
        "Bytes a round": _chart("traffic", traffic, {"tickformat": "~s", "rangemode": "tozero"}, with_script=False),
    }
    page = templates.get_template("run_report.html")
    return page.render(summary=summary, rounds=rounds, protections=protections, charts=charts)


def _chart(name: str, series: Series, axis: dict[str, Any], *, with_script: bool) -> str:
    import plotly.graph_objects as go

    figure = go.Figure()
    for label, points in series.items():
        known = [(number, value) for number, value in points if value is not None]
        figure.add_scatter(
            x=[number for number, _ in known], y=[value for _, value in known], name=label, mode="lines+markers"
        )
    figure.update_layout(
        template="plotly_white",
        height=320,
        margin={"l": 50, "r": 10, "t": 10, "b": 40},
        xaxis={"title": "Round"},
        yaxis=axis,
        legend={"orientation": "h", "y": 1.12},
    )
    return figure.to_html(full_html=False, include_plotlyjs=with_script, div_id=name, config={"displayModeBar": False})
