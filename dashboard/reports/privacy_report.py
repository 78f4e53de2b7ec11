"""The privacy report: one document for a privacy officer, as Markdown or HTML."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone

from markdown_it import MarkdownIt

from dashboard.templating import templates
from fl_core.base.errors import printable
from fl_core.privacy.mechanisms.table import mechanism_for
from fl_core.privacy.statement import JobSpending, Statement, caveats, rounded_up


def as_markdown(statements: Sequence[Statement], *, from_site: bool, now: float) -> str:
    return templates.get_template("privacy_report.md").render(
        statements=statements,
        from_site=from_site,
        now=now,
        mechanism=mechanism_for,
        up=rounded_up,
        caveats=caveats,
        trust=_trust,
        day=_day,
        text=_as_text,
    )


def as_html(markdown: str) -> str:
    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(markdown)
    return templates.get_template("privacy_report.html").render(body=body)


def _trust(job: JobSpending) -> str:
    if not job.masked:
        return "No peer and no key holder"
    pins = {
        True: "Its peers were pinned",
        False: "Its peers were not pinned, so the coordinator could have made them up",
        None: "Whether its peers were pinned was not recorded",
    }
    holders = [f"It trusted the key holder {fingerprint}" for fingerprint in job.keyholders]
    if job.peers_pinned is None and not holders:
        holders = ["Nor was whether it trusted a key holder"]
    return ". ".join([pins[job.peers_pinned], *holders]) + "."


def _day(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, timezone.utc).strftime("%Y-%m-%d")


def _as_text(words: str) -> str:
    """A name stays a name: it cannot open a link, a tag or a table's cell."""
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", printable(words))
