"""All that the daemon does about a job outside its rounds: it files the offer, and collects the finished model."""

import logging
from collections.abc import Callable, Iterable

from typing_extensions import assert_never

from fl_client.protocol.collector import Collecting, Collector, DiscardModel, StoreEnding, StoreFinishedModel
from fl_client.protocol.effects import Profile, Send
from fl_client.protocol.participant import Participant
from fl_client.store.folder import ClientFolder
from fl_client.store.inbox import MAX_OFFERS_A_DAY, Fit
from fl_core.base.errors import InputError, Reason, ShieldwallError, printable
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_core.review.uploads import update_length
from fl_core.wire.messages import Answer, FinishedModel, JobEnded, Message, Offer

log = logging.getLogger(__name__)

_FITS_THE_SITE = (None, Reason.AWAITING_APPROVAL, Reason.DECLINED, Reason.BUDGET_SPENT)


class Correspondence:
    def __init__(
        self,
        folder: ClientFolder,
        participant: Participant,
        profile: Callable[[Job], Profile],
        send: Callable[[Message], None],
    ) -> None:
        self._inbox = folder.inbox()
        self._models = folder.finished_models()
        self._participant = participant
        self._profile = profile
        self._send = send
        self._collector = Collector(participant.budget.has_trained_in)
        self._listed = self._inbox.open_offers()
        self._ended: set[str] = set()
        self._unstored: list[Collecting] = []
        """An effect that failed, and all that follow it."""
        participant.site.listed = self._listed
        participant.site.decisions = self._inbox.decisions()

    def begin(self) -> None:
        """A new conversation, in which the site asks again for whatever it lacks."""
        self._unstored = []
        budget = self._participant.budget
        self._collector = Collector(budget.has_trained_in)
        if self._participant.protocol >= 2:
            open_jobs = self._inbox.open_jobs(charge.job_id for charge in budget.charges)
            self._carry_out(self._collector.begin(open_jobs, list(self._inbox.models())))

    def file(self, offer: Offer) -> None:
        if digest := self._inbox.add(offer):
            self._listed[offer.job_id] = digest
            self._ended.discard(offer.job_id)
            self._collector.note_offer(offer.job_id)
        else:
            log.warning(
                "Job %s is refused. Its id is malformed, or today's offers are over %d or too large.",
                printable(offer.job_id, 64),
                MAX_OFFERS_A_DAY,
            )

    def has_ended(self, job_id: str) -> bool:
        return job_id in self._ended

    def note_answer(self, offer: Offer, answer: Answer) -> None:
        fit = Fit(reason=answer.reason, detail=answer.detail)
        if answer.reason in _FITS_THE_SITE:
            try:
                job = job_from_json(offer.spec)
                profile = self._profile(job)
            except InputError:  # the data has just changed
                return
            fit.records = profile.records
            fit.parameters = update_length(job, profile.shapes, profile.parameters)
            fit.max_records_per_person = profile.max_records_per_person
        self._inbox.note_fit(offer, fit)

    def newly_decided(self) -> list[Offer]:
        """Takes up what has been approved or declined since the last call."""
        site = self._participant.site
        before = site.decisions
        site.decisions = self._inbox.decisions()
        changed = [job_id for job_id, decision in site.decisions.items() if before.get(job_id) != decision]
        # A decline outlasts a list that is lost, so its job may have no entry.
        return [entry.offer for entry in self._inbox.entries_of(changed) if entry.status is None]

    def receive(self, message: JobEnded | FinishedModel) -> None:
        self._carry_out(self._collector.receive(message))

    @property
    def awaits_room(self) -> bool:
        return bool(self._unstored)

    def store_again(self) -> None:
        """The coordinator sends each thing once in a conversation, so what could not be stored is kept in memory."""
        effects = self._unstored
        self._unstored = []
        self._carry_out(effects, is_a_retry=True)

    def _carry_out(self, effects: Iterable[Collecting], *, is_a_retry: bool = False) -> None:
        """No round rests on these, so a failure does not end the daemon."""
        remaining = list(effects)
        try:
            while remaining:
                self._do(remaining[0])
                del remaining[0]
        except ShieldwallError as error:
            self._unstored += remaining
            if not is_a_retry:
                log.error("A job's end or its model cannot be stored yet. %s", error)

    def _do(self, effect: Collecting) -> None:
        match effect:
            case Send(message):
                self._send(message)
            case StoreEnding(job_id, status, model_sha256):
                self._listed.pop(job_id, None)
                self._ended.add(job_id)
                self._inbox.note_ending(job_id, status, model_sha256)
                log.info("Job %s is %s.", job_id, status)
            case StoreFinishedModel(job_id, sha256, file):
                self._models.add(job_id, sha256, file[:])
                log.info("The model of job %s is here. `shieldwall client model %s` writes it out.", job_id, job_id)
            case DiscardModel(job_id):
                log.error("The model of job %s does not match its hash, and is asked for again on a restart.", job_id)
            case _:
                assert_never(effect)
