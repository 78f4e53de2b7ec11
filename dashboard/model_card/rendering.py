"""A card for people: as Markdown, and as the values of its page. Users' words stay text in both."""

import re
from datetime import datetime, timezone
from typing import Any

from typing_extensions import assert_never

from dashboard.model_card.card import Epsilon, ModelCard
from dashboard.templating import templates
from fl_core.base.documents import as_yaml
from fl_core.base.errors import printable
from fl_core.base.metrics import wording_of

# What opens a link, a tag, an entity, a table's cell, emphasis or mathematics, and what makes a bare address a link.
_MARKUP = re.compile(r"[\\`*_\[\]<>|&!#~$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)


def as_markdown(card: ModelCard) -> str:
    values = template_values(card)
    longest_run = max(map(len, re.findall("`+", values["job_file"])), default=0)
    fence = "`" * max(3, longest_run + 1)
    return templates.get_template("model_card.md").render(**values, fence=fence, text=_as_text) + "\n"


def template_values(card: ModelCard) -> dict[str, Any]:
    return {
        "card": card,
        "ended": datetime.fromtimestamp(card.ended_at, timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        "job_file": as_yaml(card.job).rstrip(),
        "caveats": _sites_by_caveat(card),
        "wording_of": wording_of,
        "epsilon_words": epsilon_words,
    }


def _sites_by_caveat(card: ModelCard) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for site in card.sites:
        for caveat in site.caveats:
            found.setdefault(caveat, []).append(site.name)
    return found


def epsilon_words(epsilon: Epsilon) -> str:
    if epsilon.unit is None:
        return "unbounded (no differential privacy)"
    unit = "site" if epsilon.unit == "client" else epsilon.unit
    match epsilon.status:
        case "bounded":
            replaced = "unbounded" if epsilon.if_replaced is None else f"{epsilon.if_replaced:.2f}"
            return f"{epsilon.value:.2f} per {unit} at δ = {epsilon.delta:g} ({replaced} if replaced)"
        case "unbounded":
            return f"unbounded per {unit}"
        case "unknown":
            return "not known"
        case _:
            assert_never(epsilon.status)


def _as_text(words: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(words, len(words)))
