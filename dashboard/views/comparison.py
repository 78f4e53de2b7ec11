"""Several jobs side by side: their figures, their costs, and the settings in which they differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dashboard.schemas import ComparedJob, Comparison
from dashboard.views.bases import NOT_RECORDED
from dashboard.views.jobs import job_view
from dashboard.views.models import kept_models
from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_server.server import Server
from fl_server.store.jobs import StoredJob

MOST_JOBS = 8
_LONGEST_VALUE = 200


def compare(server: Server, job_ids: Sequence[str]) -> Comparison:
    job_ids = list(dict.fromkeys(job_ids))
    if not 2 <= len(job_ids) <= MOST_JOBS:
        raise InputError(f"Choose from 2 to {MOST_JOBS} different jobs to compare.")
    stored = list(map(server.jobs.get, job_ids))
    jobs = [_compared(server, own) for own in stored]
    return Comparison(jobs=jobs, settings=_differences([own.job for own in stored]), warnings=list(_warnings(jobs)))


def _compared(server: Server, stored: StoredJob) -> ComparedJob:
    privacy = stored.job.privacy
    epsilon, is_pending = server.accounts.most_spent_on(stored.id)
    best = server.jobs.models.best(stored.id, stored.job)
    return ComparedJob(
        job=job_view(server, stored),
        best=None if best is None else next(iter(kept_models(server, stored, [best])), None),
        totals=server.history.totals(stored.id),
        epsilon=epsilon,
        epsilon_pending=is_pending and privacy is not None,
        delta=privacy.delta if privacy else None,
        unit=stored.job.unit,
    )


def _warnings(jobs: Sequence[ComparedJob]) -> Iterator[str]:
    bases = {_name(own): own.job.basis for own in jobs if own.job.basis}
    if apart := _kept_apart({name: basis.attack for name, basis in bases.items() if basis.attack}):
        yield (
            f"Robust figures under different attacks cannot be ranked: {apart}. "
            "To put the models under one attack, score each with a job of the kind evaluate."
        )
    if apart := _kept_apart({name: basis.data for name, basis in bases.items()}):
        yield f"Figures on different data cannot be ranked: {apart}."
    if unknown := [name for name, basis in bases.items() if NOT_RECORDED in basis.data]:
        yield f"It was not recorded which data measured {', '.join(unknown)}, so it may not have been the same."
    if noised := [_name(own) for own in jobs if own.job.intervals]:
        yield f"There is DP's noise in the figures of {', '.join(noised)}. Where ranges overlap, either may be better."
    if apart := _kept_apart({_name(own): f"per {own.unit} at δ = {own.delta:g}" for own in jobs if own.unit}):
        yield f"An ε can be ranked only against one for the same unit and δ: {apart}."
    for own in jobs:
        if own.job.detail:
            yield f"{_name(own)} ended with a note: {own.job.detail}."


def _name(own: ComparedJob) -> str:
    return f"{own.job.name} ({own.job.id})"


def _kept_apart(terms: Mapping[str, str]) -> str | None:
    """The jobs, in sets that have the same terms. None if they all do."""
    alike: dict[str, list[str]] = {}
    for name, own in terms.items():
        alike.setdefault(own, []).append(name)
    return " against ".join(map(" and ".join, alike.values())) if len(alike) > 1 else None


def _differences(jobs: Sequence[Job]) -> dict[str, list[str]]:
    documents = [job.model_dump(mode="json", exclude={"name"}) for job in jobs]
    given = [job.model_dump(mode="json", exclude_unset=True) for job in jobs]
    return dict(_differing(documents, given, ()))


def _differing(values: Sequence[Any], given: Sequence[Any], path: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """Of a section that only some jobs have, it shows the keys that their files give, and not every default."""
    if all(value == values[0] for value in values):
        return
    sections = [value for value in values if isinstance(value, Mapping)]
    if not sections or any(not isinstance(value, Mapping | None) for value in values):
        yield ".".join(path), list(map(_as_typed, values))
        return
    if len(sections) < len(values):
        yield ".".join(path), ["off" if value is None else "on" for value in values]
    for key in dict.fromkeys(key for section in sections for key in section):
        inner_given = _at(key, given)
        is_given = any(value is not None for value in inner_given)
        if is_given or any(section.get(key) != sections[0].get(key) for section in sections):
            yield from _differing(_at(key, values), inner_given, (*path, key))


def _at(key: str, sections: Sequence[Any]) -> list[Any]:
    return [section.get(key) if isinstance(section, Mapping) else None for section in sections]


def _as_typed(value: Any) -> str:
    if value is None:
        return "not set"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
