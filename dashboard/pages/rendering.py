"""Fills a page's template, and words its figures."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Annotated, Any

from fastapi import Query, Request
from fastapi.responses import HTMLResponse

from dashboard.templating import templates
from fl_core.base.durations import exact_duration, plain_number
from fl_core.base.names import in_natural_order
from fl_core.privacy.statement import rounded_up

ROWS = 25
PageNumber = Annotated[int, Query(ge=1, le=10**9)]
Search = Annotated[str, Query(max_length=63)]


@dataclass(frozen=True)
class Pager:
    asked: int
    total: int

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / ROWS))

    @property
    def number(self) -> int:
        return min(self.asked, self.last)

    @property
    def offset(self) -> int:
        return (self.number - 1) * ROWS


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    token, login = request.state.token, request.state.login
    common = {"token": token, "csrf": login.csrf if login else "", "operator": token and token.role == "operator"}
    common["shortage"] = request.app.state.server.storage.shortage() if token else None
    return HTMLResponse(templates.get_template(f"pages/{template}.html").render(**common, **values), status)


def _size(count: float) -> str:
    power = min(4, int(math.log10(max(1, count)) // 3))
    return f"{count / 1000**power:,.{1 if power else 0}f} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.{0 if seconds >= 10 else 1 if seconds >= 1 else 2}f} s"


def _ago(moment: float | None) -> str:
    if moment is None:
        return "never"
    return "just now" if (seconds := time.time() - moment) < 10 else f"{_duration(seconds)} ago"


def _until(moment: float) -> str:
    return f"in {_duration(max(0, moment - time.time()))}"


def _date(moment: float, form: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(moment, timezone.utc).strftime(form)


def _polyline(curve: Sequence[tuple[int, float]]) -> str:
    """In a box of 100 by 30."""
    across, up = max(1, curve[-1][0]), max(value for _, value in curve) or 1
    return " ".join(f"{100 * count / across:.1f},{29 - 28 * value / up:.1f}" for count, value in curve)


templates.filters.update(
    size=_size,
    duration=_duration,
    ago=_ago,
    date=_date,
    polyline=_polyline,
    epsilon=rounded_up,
    percent=lambda share: "–" if share is None else f"{share:.1%}",
    number="{:,}".format,
    short="{:g}".format,
    words=lambda reason: reason.value.replace("_", " "),
    exact_duration=exact_duration,
    plain_number=plain_number,
    natural=in_natural_order,
    until=_until,
)
