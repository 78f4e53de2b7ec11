"""A job in MLflow's terms: its parameters, and the points of each round."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dashboard.model_card.card import ModelCard
from dashboard.model_card.rendering import epsilon_words
from fl_core.job.schema import Job
from fl_core.review.protections import protections
from fl_server.records.rounds import RoundRecord

_LONGEST_PARAMETER = 6000


class Point(NamedTuple):
    key: str
    step: int
    """The model: the number of rounds committed, as in `job download --round`."""
    value: float


def parameters_of(job: Job) -> dict[str, str]:
    """Every key with its defaults filled in, so that runs can be compared, and whether each protection was on."""
    document = job.model_dump(mode="json") | {"task": job.task_spec.name}
    # Its keys are the user's own, and MLflow refuses most signs in a key.
    document["task_options"] = job.task_options
    found = dict(_flattened(document))
    for protection in protections(job):
        found[f"protection.{protection.name.lower().replace(' ', '_')}"] = "on" if protection.on else "off"
    return found


def _flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _as_parameter(value)


def _as_parameter(value: Any) -> str:
    """One that is too long ends in an ellipsis. The model card has the whole job."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > _LONGEST_PARAMETER:
        return text[: _LONGEST_PARAMETER - 1] + "…"
    return text


def points_of(record: RoundRecord, job: Job) -> Iterator[Point]:
    """An abandoned round made no model, so it has no step.

    A noised figure follows its interval, so that a failure halfway never leaves it in the store alone.
    """
    step = record.version
    if record.status != "committed" or step is None:
        return
    is_noised = job.privacy is not None and job.evaluates_at_clients
    for name, value in record.metrics.items():
        if interval := record.intervals.get(name):
            yield Point(f"{name}.low", step, interval[0])
            yield Point(f"{name}.high", step, interval[1])
        if interval or not is_noised:
            yield Point(name, step, value)
    yield Point("round.number", step, record.round)
    yield Point("round.sites_called", step, len(record.selected))
    yield Point("round.sites_summed", step, len(record.summed))
    yield Point("round.groups_screened", step, sum(group.screened for group in record.groups))
    yield Point("round.seconds", step, record.seconds)
    yield Point("round.upload_bytes", step, record.upload_bytes)
    yield Point("round.download_bytes", step, record.download_bytes)


def tags_of(card: ModelCard) -> dict[str, str]:
    """ε is a tag, which can be replaced, since a site's ledger may reach the coordinator after the job has ended."""
    return {
        "shieldwall.model_sha256": card.model.sha256,
        "shieldwall.release": card.release or "not recorded",
        "shieldwall.largest_epsilon": _largest_epsilon(card),
    }


def _largest_epsilon(card: ModelCard) -> str:
    spending = [site.epsilon for site in card.sites]
    without_figure = [epsilon for epsilon in spending if epsilon.value is None]
    if without_figure:
        words = epsilon_words(without_figure[0])
    else:
        words = epsilon_words(max(spending, key=lambda epsilon: epsilon.value or 0))
    if card.model.started_from:
        words += ", without what was spent on the model that it started from"
    if any(site.caveats for site in card.sites):
        words += "; the model card has caveats"
    return words
