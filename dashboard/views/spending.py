"""What each client has spent, together with its standing today. The store adds up the ledgers and knows no more."""

from collections.abc import Iterable

from dashboard.views.clients import Conditions
from fl_core.privacy.statement import Statement
from fl_server.server import Server
from fl_server.store.account import Account, Engagement
from fl_server.store.jobs import StoredJob


def statements(server: Server, names: Iterable[str]) -> list[Statement]:
    """Added up now, which may be slow."""
    quarantined = Conditions(server).quarantined
    found = server.registry.statements(names)
    return [own.model_copy(update={"quarantined": own.client in quarantined}) for own in found]


def account_views(server: Server, *, offset: int = 0, limit: int | None = None, containing: str = "") -> list[Account]:
    accounts = server.accounts.page(offset=offset, limit=limit, containing=containing)
    conditions = Conditions(server)
    open_jobs = {stored.id: stored for stored in server.jobs.queue()}
    for account in accounts:
        if account.standing == "active" and account.client in conditions.quarantined:
            account.standing = "quarantined"
        elif account.standing == "active" and conditions.is_out_of_budget(account.client):
            account.standing = "out_of_budget"
        if job := account.job:
            job.rounds_left = _rounds_left(account, job, open_jobs.get(job.id))
            account.notes = _why_the_figures_differ(account, job)
    return accounts


def _rounds_left(account: Account, job: Engagement, still_open: StoredJob | None) -> int:
    if still_open is None or account.standing == "revoked":
        return 0
    if any(one.quarantined and account.client in one.clients for one in still_open.suspicions):
        return 0
    return min(job.rounds_left, still_open.job.rounds - still_open.rounds_completed)


def _why_the_figures_differ(account: Account, job: Engagement) -> list[str]:
    """The ε of all jobs can come out below that of one of them."""
    notes = []
    if job.delta and job.delta != account.delta:
        notes.append(
            f"The job counts ε at δ = {job.delta:g}, and the site at δ = {account.delta:g}. "
            "The same noise gives a smaller ε at a larger δ, so the two figures differ."
        )
    if job.unit and job.unit != account.unit:
        notes.append(f"The job counts ε per {job.unit}, and the site per {account.unit}, so the two figures differ.")
    return notes
