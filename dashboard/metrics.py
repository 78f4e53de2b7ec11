"""The coordinator's Prometheus metrics. They are read from the store at each scrape, so counters outlast a restart."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import get_args

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dashboard.schemas import ClientView
from dashboard.views.clients import client_views
from dashboard.views.jobs import collapse_of, current_jobs, job_view
from fl_core.wire.messages import GPU_UNUSABLE
from fl_server.records.rounds import JobStatus
from fl_server.server import Server
from fl_server.store.account import Account
from fl_server.store.jobs import StoredJob

Samples = Iterable[tuple[Sequence[str], float | None]]

_LATEST_JOBS = 20
_ALARM_SECONDS = 3600


class Metrics(Collector):
    def __init__(self, server: Server) -> None:
        self._server = server

    def collect(self) -> Iterator[Metric]:
        yield from _of_fleet(client_views(self._server))
        yield from _of_privacy(self._server.accounts.page())
        free: Samples = [([], self._server.storage.free_bytes())]
        yield _family("disk_free_bytes", "On the disk of the state folder.", [], free)
        current = current_jobs(self._server)
        yield from _alarms(self._server, current)
        # A family may come only once, so it takes the samples of each job.
        for first, *others in zip(*(_of_job(self._server, own) for own in current), strict=True):
            first.samples += [sample for other in others for sample in other.samples]
            yield first


def _family(name: str, words: str, labels: Sequence[str], samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"shieldwall_{name}", words, labels=labels)
    for values, value in samples:
        if value is not None:
            family.add_metric(values, value)
    return family


def _of_job(server: Server, stored: StoredJob) -> Iterator[Metric]:
    view, totals = job_view(server, stored), server.history.totals(stored.id)
    yield _family(
        "job_info",
        "Each job that is under way, or else the next or the latest.",
        ["job_id", "name"],
        [([view.id, view.name], 1)],
    )
    statuses = [([view.id, status], status == view.status) for status in get_args(JobStatus)]
    yield _family("job_status", "1 for the job's status.", ["job_id", "status"], statuses)
    outcomes = [([view.id, "committed"], totals.committed), ([view.id, "abandoned"], totals.abandoned)]
    yield _family("rounds_total", "Rounds that have closed.", ["job_id", "outcome"], outcomes)
    accuracies = [([view.id, "clean"], view.clean_accuracy), ([view.id, "robust"], view.robust_accuracy)]
    yield _family("accuracy_ratio", "The latest accuracy measured.", ["job_id", "kind"], accuracies)
    ends = [
        ([view.id, name, end], value)
        for name, interval in view.intervals.items()
        for end, value in zip(("low", "high"), interval, strict=True)
    ]
    yield _family(
        "metric_interval", "Where a noised metric truly lies, 19 times in 20.", ["job_id", "metric", "end"], ends
    )
    for name, words, value in (
        ("mean_squared_error", "The latest measured, in a regression.", view.mse),
        ("job_planned_rounds", "Rounds that the job asks for.", view.rounds),
        ("job_quorum_clients", "Clients needed for a round to open.", view.quorum),
        ("job_deadline_seconds", "Time allowed for training, and for an upload.", view.deadline_seconds),
        ("round_seconds_total", "Time spent in closed rounds.", totals.seconds),
        ("upload_bytes_total", "Bytes received in closed rounds.", totals.upload_bytes),
        ("download_bytes_total", "Bytes sent in closed rounds.", totals.download_bytes),
        ("dense_upload_bytes_total", "The summed updates as whole float32 models.", totals.dense_upload_bytes),
    ):
        yield _family(name, words, ["job_id"], [([view.id], value)])


def _just_ended(server: Server) -> list[StoredJob]:
    """How a job ended is known only when the next one takes its place in the other metrics."""
    latest = server.jobs.all(limit=_LATEST_JOBS, newest_first=True)
    return [own for own in latest if own.ended_at and time.time() - own.ended_at < _ALARM_SECONDS]


def _alarms(server: Server, current: Sequence[StoredJob]) -> Iterator[Metric]:
    jobs = {own.id: own for own in (*current, *_just_ended(server))}
    failed = [([job_id], own.status == "failed") for job_id, own in jobs.items()]
    yield _family("job_failed", "1 if it has failed. It stays for an hour after a job.", ["job_id"], failed)
    wrecked = [([job_id], collapse_of(server, own) is not None) for job_id, own in jobs.items()]
    yield _family("job_collapsed", "1 if the model is wrecked. It stays for an hour after a job.", ["job_id"], wrecked)


def _of_fleet(everyone: list[ClientView]) -> Iterator[Metric]:
    states = Counter("revoked" if one.revoked_at else "connected" if one.connected else "away" for one in everyone)
    counts = [([state], states[state]) for state in ("connected", "away", "revoked")]
    yield _family("clients", "Clients that have joined.", ["state"], counts)

    def each(name: str, words: str, value: Callable[[ClientView], float | None]) -> Metric:
        samples = [([one.name], value(one)) for one in everyone if not one.revoked_at]
        return _family(f"client_{name}", words, ["client"], samples)

    yield each("connected", "1 while it is connected.", lambda one: one.connected)
    yield each("quarantined", "1 while it is in quarantine.", lambda one: one.quarantined)
    yield each(
        "refusing", "1 while it refuses an open job, or has yet to approve one.", lambda one: one.refusal is not None
    )
    yield each("copied", "1 while a copy of its folder is turned away.", lambda one: one.turned_away is not None)
    yield each("gpu_unusable", "1 if it has a GPU that it cannot use.", lambda one: one.device == GPU_UNUSABLE)
    yield each("temperature_celsius", "As it reports.", lambda one: one.temperature_celsius)
    yield each(
        "certificate_expiry_timestamp_seconds", "When it must be replaced.", lambda one: one.certificate_expires_at
    )


def _of_privacy(accounts: list[Account]) -> Iterator[Metric]:
    spent = [
        ([one.client, one.unit], math.inf if one.unbounded or not one.computed else one.epsilon_spent)
        for one in accounts
    ]
    yield _family("client_epsilon_spent", "Over all jobs. +Inf where no bound is known.", ["client", "unit"], spent)
    caps = [([one.client, one.unit], one.lifetime_epsilon) for one in accounts if one.budget_known]
    yield _family("client_epsilon_cap", "The site's lifetime cap, if it has one.", ["client", "unit"], caps)
    pending: Samples = [([], sum(one.pending for one in accounts))]
    yield _family("pending_accounts", "Clients whose newest spending is not added up yet.", [], pending)
