"""The page that sets chosen jobs side by side."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from dashboard import charts
from dashboard.context import TheServer
from dashboard.pages.rendering import render
from dashboard.views.comparison import compare
from dashboard.views.models import curve
from fl_core.base.metrics import is_robust, wording_of

router = APIRouter()


@router.get("/compare")
def comparison_page(request: Request, server: TheServer, job: Annotated[tuple[str, ...], Query()] = ()) -> Response:
    comparison = compare(server, job)
    views = [own.job for own in comparison.jobs]
    curves = [(f"{view.name} ({view.id})", curve(server, server.jobs.get(view.id))) for view in views]
    leading = [name for view in views for name in (view.main_metric, view.robust_metric) if name in view.metrics]
    return render(
        request,
        "comparison",
        comparison=comparison,
        colours=charts.COLOURS,
        plots={name: charts.overlaid(name, curves) for name in dict.fromkeys(leading)},
        wording_of=wording_of,
        is_robust=is_robust,
    )
