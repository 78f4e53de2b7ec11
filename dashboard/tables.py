"""The pages' tables as rows, each with its header first. Columns are only ever added, and at the end."""

from collections.abc import Iterable, Iterator, Sequence

from dashboard.schemas import Comparison
from dashboard.views.bases import Bases
from dashboard.views.clients import client_views
from dashboard.views.jobs import job_view, metric_names
from dashboard.views.models import kept_models
from dashboard.views.sites import SitesOfJob
from dashboard.views.spending import account_views
from fl_core.base.names import in_natural_order
from fl_server.records.rounds import RoundRecord
from fl_server.records.scores import FIXED_KEYS
from fl_server.server import Server
from fl_server.store.jobs import StoredJob

Rows = Iterator[Sequence[object]]
_ENDS = ("low", "high")
_BASIS = ("basis.data", "basis.noise", "basis.attack")
_OF_A_CLOSED_ROUND = ("called", "summed", "groups", "screened_groups", "dropped", "why_dropped", "quarantined")
_NOT_RECORDED = dict.fromkeys(("seconds", "upload_bytes", "download_bytes", *_OF_A_CLOSED_ROUND[1:]))


def rounds_table(server: Server, stored: StoredJob) -> Rows:
    columns = "round status version detail seconds upload_bytes download_bytes clean_accuracy robust_accuracy mse"
    names = metric_names(stored.job, job_view(server, stored))
    others = [f"metrics.{name}" for name in names if name not in FIXED_KEYS]
    if stored.job.privacy and stored.job.evaluates_at_clients:
        others += _interval_columns(names)
    return _table(_rounds(server, stored), [*columns.split(), *others, *_OF_A_CLOSED_ROUND, *_BASIS])


def _rounds(server: Server, stored: StoredJob) -> Iterator[dict[str, object]]:
    after = 0
    wording = Bases(server, stored.job)
    while page := server.jobs.rounds(stored.id, after=after, limit=100):
        versions = [record.version for record in page if record.version] or [0]
        scores = server.jobs.models.scores(stored.id, between=(min(versions), max(versions)))
        bases = {score.version: wording.of(score) for score in scores}
        for record in page:
            yield _round(record) | {"basis": bases.get(record.version or -1)}
        after = page[-1].round


def _round(record: RoundRecord) -> dict[str, object]:
    row = vars(record) | {
        "called": len(record.selected),
        "summed": len(record.summed),
        "groups": len(record.groups),
        "screened_groups": record.screened_groups,
        "dropped": in_natural_order({fault.client for fault in record.faults}),
        "why_dropped": "; ".join(f"{fault.client}: {fault.words}" for fault in record.faults),
    }
    return row if record.is_recorded else row | _NOT_RECORDED


def models_table(server: Server, stored: StoredJob) -> Rows:
    names = metric_names(stored.job, job_view(server, stored))
    figures = [*(f"metrics.{name}" for name in names), *_interval_columns(names)]
    return _table(
        kept_models(server, stored), ["version", "round", "best", "latest", "sha256", *figures, *_BASIS, "note"]
    )


def sites_table(server: Server, stored: StoredJob) -> Rows:
    sites = SitesOfJob(server, stored)
    columns = ["client", "outcome", "why", "answered_at", "called", "summed", "last_fault"]
    return _table(sites.page(0, len(sites)), columns)


def comparison_table(comparison: Comparison) -> Rows:
    names = list(dict.fromkeys(name for own in comparison.jobs for name in own.job.metrics))
    of_the_job = ["id", "name", "status", "rounds_completed", "measured_version"]
    of_the_job += [*(f"metrics.{name}" for name in names), *_interval_columns(names), *_BASIS]
    costs = "epsilon epsilon_pending delta unit totals.upload_bytes totals.download_bytes totals.seconds"
    columns = [*(f"job.{column}" for column in of_the_job), "best.version", *costs.split()]
    header, *rows = _table(comparison.jobs, columns)
    yield [*header, "warnings", *comparison.settings]
    for place, row in enumerate(rows):
        yield [*row, " ".join(comparison.warnings), *(values[place] for values in comparison.settings.values())]


def fleet_table(server: Server) -> Rows:
    columns = (
        "name fingerprint connected revoked_at last_contact certificate_expires_at version device temperature_celsius "
        "attendance.called attendance.summed attendance.screened attendance.last_fault refusal quarantined "
        "default_policy replaced_at cap_used has_lifted_a_cap out_of_budget last_refusal.job_id last_refusal.detail"
    )
    clients = client_views(server)
    cards = server.registry.cards([client.name for client in clients])
    rows = (vars(own) | {"data": "; ".join(card.describe() for card in cards.get(own.name, []))} for own in clients)
    return _table(rows, [*columns.split(), "data", "turned_away.cause"])


def privacy_table(server: Server) -> Rows:
    columns = (
        "client unit delta epsilon_spent unbounded pending lifetime_epsilon job.name job.unit job.delta "
        "job.epsilon_spent job.epsilon_target job.rounds_left caveats standing budget_known notes"
    )
    return _table(account_views(server), columns.split())


def audit_table(server: Server) -> Rows:
    return _table(server.audit.newest(), ["time", "token_id", "token_name", "action", "subject", "detail"])


def _interval_columns(names: Iterable[str]) -> list[str]:
    return [f"intervals.{name}.{end}" for name in names for end in _ENDS]


def _table(rows: Iterable[object], columns: Sequence[str]) -> Rows:
    yield columns
    for row in rows:
        yield [_cell(row, column) for column in columns]


def _cell(row: object, column: str) -> object:
    value = row
    for name in column.split("."):
        if isinstance(value, dict):
            value = value.get(name)
        elif isinstance(value, tuple):
            value = value[_ENDS.index(name)]
        elif value is not None:
            value = getattr(value, name)
    return " ".join(value) if isinstance(value, list) else value
