"""The privacy report: one document for a privacy officer, as Markdown or HTML."""

import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from typing_extensions import assert_never

from dashboard.templating import templates
from fl_core.base.errors import printable
from fl_core.privacy.mechanisms.table import mechanism_for
from fl_core.privacy.statement import JobSpending, Statement, caveats, day_of, rounded_up


def as_markdown(statements: Sequence[Statement], *, from_site: bool, now: float) -> str:
    return templates.get_template("privacy_report.md").render(
        statements=statements,
        from_site=from_site,
        now=now,
        mechanism=mechanism_for,
        up=rounded_up,
        caveats=caveats,
        trust=_trust,
        what_left=_what_left,
        day=day_of,
        standing=_standing,
        cap=_cap,
        shielding=_shielding,
        text=_as_text,
    )


def as_html(markdown: str) -> str:
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    # On a narrow screen a table scrolls by itself, and the keyboard must be able to reach it.
    parser.add_render_rule("table_open", lambda *_: '<div class="wide" tabindex="0"><table>')
    parser.add_render_rule("table_close", lambda *_: "</table></div>")
    return templates.get_template("privacy_report.html").render(body=parser.render(markdown))


def _standing(own: Statement) -> str:
    if own.revoked_at:
        return f"Revoked on {day_of(own.revoked_at)}"
    if own.quarantined:
        return "In quarantine"
    return "Enrolled" if own.budget_known else "Not yet connected"


def _cap(own: Statement) -> str:
    if not own.budget_known:
        return "not known"
    now = "none" if own.lifetime_epsilon is None else f"{own.lifetime_epsilon:g}"
    return "; it was ".join([now, *(f"{cap.epsilon:g} per {cap.unit}" for cap in own.former_caps)])


def _shielding(job: JobSpending) -> str:
    if job.unit:
        return "noised and masked" if job.masked else "noised but not masked"
    return "masked but not noised" if job.masked else "neither noised nor masked"


def _what_left(job: JobSpending) -> str:
    match job.kind:
        case "train":
            return f"{job.rounds} model updates of {job.values:,} numbers in all"
        case "evaluate":
            return "One table that counts a model's answers"
        case "statistics":
            return "One table of counts and sums over its records"
        case _:
            assert_never(job.kind)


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


def _as_text(words: str) -> str:
    """A name stays a name: it cannot open a link, a tag or a table's cell."""
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", printable(words))
