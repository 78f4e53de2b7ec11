"""What became of a job at each site that it was open to."""

from collections import Counter
from collections.abc import Mapping
from typing import get_args

from dashboard.schemas import REFUSALS, SiteInJob, SiteOutcome
from fl_core.base.errors import Reason
from fl_core.base.names import natural_key
from fl_server.server import Server
from fl_server.store.job_sites import JobSite
from fl_server.store.jobs import StoredJob

_URGENCY = {outcome: place for place, outcome in enumerate(get_args(SiteOutcome))}
_BY_REASON: dict[str, SiteOutcome] = {
    Reason.BUDGET_SPENT.value: "out_of_budget",
    Reason.DECLINED.value: "declined",
    Reason.AWAITING_APPROVAL.value: "awaiting_approval",
}


class SitesOfJob:
    """With those that need attention first."""

    def __init__(self, server: Server, stored: StoredJob) -> None:
        held = {name: one.why for one in stored.suspicions if one.quarantined for name in one.clients}
        judged = [(*_outcome(site, stored, held), site) for site in server.jobs.sites.of_job(stored.id)]
        self._judged = sorted(judged, key=lambda own: (_URGENCY[own[0]], natural_key(own[2].client)))
        self.counts = Counter(outcome for outcome, _, _ in self._judged)

    def __len__(self) -> int:
        return len(self._judged)

    def refusers(self) -> dict[str, list[str]]:
        """By their reason."""
        found: dict[str, list[str]] = {}
        for outcome, why, site in self._judged:
            if outcome in REFUSALS:
                found.setdefault(why, []).append(site.client)
        return found

    def page(self, offset: int, limit: int) -> list[SiteInJob]:
        return [
            SiteInJob(outcome=outcome, why=why, **site._asdict())
            for outcome, why, site in self._judged[offset : offset + limit]
        ]


def _outcome(site: JobSite, stored: StoredJob, quarantined: Mapping[str, str]) -> tuple[SiteOutcome, str]:
    if site.client in quarantined:
        return "quarantined", quarantined[site.client]
    if site.revoked:
        return "revoked", "an operator revoked it"
    # A site looks ahead, and may find in the job's last round that it could not afford another.
    is_done = site.reason == Reason.BUDGET_SPENT.value and site.summed >= stored.job.rounds
    if is_done:
        return "took_part", site.detail
    if site.reason:
        return _BY_REASON.get(site.reason, "refused"), site.detail or site.reason.replace("_", " ")
    if site.dropped:
        return "dropped", site.last_fault or ""
    if site.summed:
        return "took_part", site.detail
    if site.called:
        return "left_out", "no sum that it was called to was finished"
    if site.answered_at:
        return "agreed", "it holds the job's key" if site.client == stored.job.keyholder else site.detail
    if site.offered:
        return "no_answer", "it has not said whether it would take part"
    return "not_offered", "it has not been connected while the job was on offer"
