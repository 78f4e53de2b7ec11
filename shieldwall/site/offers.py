"""`client jobs`: each job that the site has been offered, in plain words. It needs no daemon, and reads no record."""

from typing import Literal

from pydantic import BaseModel

from fl_client.protocol.effects import Profile
from fl_client.store.folder import ClientFolder
from fl_client.store.inbox import Entry
from fl_core.base.errors import ConflictError, InputError, Reason
from fl_core.job.files import job_from_json, spec_digest
from fl_core.job.schema import Job
from fl_core.learning.tallies.tally import Tally
from fl_core.privacy.statement import rounded_up
from fl_core.privacy.totals import Totals, spent
from fl_core.review import disclosure
from fl_core.review.protections import protections
from fl_core.review.tallies import tally_of
from fl_core.statistics.summary import Summary
from shieldwall.site.forecast import forecast

State = Literal["awaiting_approval", "approved", "accepted", "declined", "refused", "completed", "cancelled", "failed"]
_ENDED: dict[str | None, State] = {"completed": "completed", "cancelled": "cancelled", "failed": "failed"}


class SiteJob(BaseModel):
    id: str
    name: str
    kind: str | None
    """None for a job that this release cannot read."""
    state: State
    detail: str = ""
    sha256: str
    """Of the job's text. An approval holds for that text alone."""
    submitter: str
    """On the coordinator's word."""
    offered_at: float
    terms: dict[str, str] = {}
    """By topic, in plain words."""
    model_sha256: str | None = None
    """Of the finished model, once it is here."""
    samples: int | None = None
    metrics: dict[str, float] = {}
    statistics: Summary | None = None
    """These three are the site's own exact figures, which have no noise, and stay here."""
    job: dict[str, object] | None = None


class Offers:
    def __init__(self, folder: ClientFolder) -> None:
        self._inbox = folder.inbox()
        self._ledger = folder.ledger()
        self._policy = self._ledger.policy()
        self._charges = self._ledger.charges()
        self._totals = Totals(self._charges)
        self._models = self._inbox.models()

    def all(self) -> list[SiteJob]:
        return list(map(self._described, self._inbox.entries()))

    def one(self, job_id: str) -> SiteJob:
        return self._described(self._inbox.entry(job_id))

    def decide(self, job_id: str, *, is_approved: bool) -> SiteJob:
        found = self.one(job_id)
        # A coordinator could offer a job again after saying that it had ended, so one can always be declined.
        if is_approved and found.state in _ENDED.values():
            raise ConflictError(f"Job {job_id} is {found.state} already.")
        if is_approved and found.kind is None:
            raise ConflictError(f"Job {job_id} cannot be shown, so it cannot be approved. {found.detail}")
        self._inbox.decide(job_id, is_approved=is_approved)
        return self.one(job_id)

    def _described(self, entry: Entry) -> SiteJob:
        offer = entry.offer
        state, detail = self._state(entry)
        found = SiteJob(
            id=offer.job_id,
            name="",
            kind=None,
            state=state,
            detail=detail,
            sha256=spec_digest(offer.spec),
            submitter=offer.submitter,
            offered_at=entry.offered_at,
            model_sha256=self._models.get(offer.job_id),
        )
        try:
            job = job_from_json(offer.spec)
            found.terms = self._terms(job, entry)
            self._add_own_figures(found, job)
        except InputError as error:
            found.detail = str(error)
            return found
        found.name = job.name
        found.kind = job.kind
        found.job = job.model_dump(mode="json", exclude_unset=True)
        return found

    def _state(self, entry: Entry) -> tuple[State, str]:
        if entry.status in _ENDED:
            return _ENDED[entry.status], ""
        if entry.decision and not entry.decision.is_approved:
            return "declined", ""
        if entry.fit and entry.fit.reason not in (None, Reason.AWAITING_APPROVAL, Reason.DECLINED):
            return "refused", entry.fit.detail
        if entry.decision:
            return "approved", ""
        return ("awaiting_approval" if self._policy.asks_first else "accepted"), ""

    def _terms(self, job: Job, entry: Entry) -> dict[str, str]:
        by_name = {own.name: own.words for own in protections(job)}
        seen = by_name["Secure aggregation"]
        if self._policy.shows_own_figures(job):
            seen = "This site sets allow_own_figures, so the coordinator may see its counts apart from any group's."
        elif job.masked and self._policy.peers is None:
            seen += " This site has pinned no peers, so it cannot tell whether the others are real."
        return {
            "Purpose": disclosure.purpose(job),
            "Sites": ", ".join(job.clients.names) if job.clients.names else "Any that the coordinator has.",
            "Reads": disclosure.what_is_read(job),
            "What leaves": disclosure.what_leaves(job),
            "Who sees it": seen,
            "Privacy": by_name["Differential privacy"],
            "Cost": self._cost(job, entry),
        }

    def _cost(self, job: Job, entry: Entry) -> str:
        """A job that is under way is priced whole, against the ledger without it."""
        job_id, fit, policy = entry.offer.job_id, entry.fit, self._policy
        words = []
        if (paid := self._totals.of_job(job_id)).entries:
            epsilon = rounded_up(spent(paid, policy.unit, policy.delta))
            words.append(f"This site has spent ε = {epsilon} a {policy.unit} on it.")
        if entry.status is None and fit and fit.records and (job.trains or not paid.entries):
            size = fit.parameters
            profile = Profile(
                fit.records, size, size, lambda: (0.0, 0.0), max_records_per_person=fit.max_records_per_person
            )
            others = [charge for charge in self._charges if charge.job_id != job_id]
            words.append(forecast(job, profile, policy, others).words)
        if not words and entry.status is None and fit is None:
            return "Not known until the running daemon has looked at the job."
        return " ".join(words) or "Nothing has been spent on it."

    def _add_own_figures(self, found: SiteJob, job: Job) -> None:
        if (kept := self._ledger.tally(found.id)) is None or kept.exact is None:
            return
        tally = tally_of(job)
        if not isinstance(tally, Tally):
            found.statistics = tally.read(kept.exact, None, 1)
        elif reading := tally.read(kept.exact, None, 1, attacked=job.evaluation.attack is not None):
            found.samples = reading.samples
            found.metrics = {metric.name: metric.value for metric in reading.metrics}
