"""A daemon's answers to offers: it vets each job, readies the records for it, and says when its answer changes.

The slow steps run on threads of their own, and come back as events on the daemon's.
"""

import dataclasses
import importlib
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from typing_extensions import assert_never

from fl_client.protocol.effects import (
    Learner,
    Work,
)
from fl_client.protocol.participant import CANNOT_READ, Participant
from fl_client.runtime.correspondence import Correspondence
from fl_client.runtime.datasets import Datasets
from fl_client.runtime.preparer import Preparer
from fl_client.runtime.said import Said
from fl_client.runtime.trainer import Derivation, Trainer
from fl_core.base.errors import InputError, Reason
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_core.wire.messages import (
    Answer,
    Offer,
)

_PREPARED_KEPT = 2

Post = Callable[[object], None]


@dataclass(frozen=True)
class _Vetted:
    """The offer's model has been built and tried, so the participant can answer at once."""

    offer: Offer


@dataclass(frozen=True)
class _Prepared:
    """The records are ready for the offer's job, unless the site's machine has failed it."""

    offer: Offer
    has_failed: bool


@dataclass(frozen=True)
class _Reviewed:
    """An offer that has been answered has been vetted again, unasked."""

    offer: Offer


Progress = _Vetted | _Prepared | _Reviewed


class Answering:
    """`poster` gives what takes an event from any thread to the daemon's, as one of the present conversation."""

    def __init__(
        self,
        participant: Participant,
        correspondence: Correspondence,
        learner: Learner,
        trainer: Trainer,
        *,
        prepare: Callable[[Job], None] | None,
        data: Datasets | None,
        send: Callable[[Answer], None],
        poster: Callable[[], Post],
    ) -> None:
        self._participant = participant
        self._correspondence = correspondence
        self._learner = learner
        self._trainer = trainer
        self._data = data
        self._send = send
        self._poster = poster
        self._changes_seen = data.changes if data else 0
        policy = participant.site.policy
        # A thread each, so that no answer waits for another job's photos.
        self._vetter = Preparer(policy, learner.profile) if prepare else None
        self._preparer = Preparer(policy, prepare) if prepare else None
        self._rereader = Preparer(policy, self._look_and_vet) if data else None
        self._prepared: deque[Offer] = deque(maxlen=_PREPARED_KEPT)
        self._derived: Offer | None = None
        self._said = Said()

    @property
    def is_preparing(self) -> bool:
        return self._preparer is not None and self._preparer.busy

    def close(self) -> None:
        for preparer in filter(None, (self._vetter, self._preparer, self._rereader)):
            preparer.close()

    def begin(self) -> None:
        """A new conversation has heard nothing yet."""
        self._participant.barred.clear()
        self._said = Said()

    def receive(self, offer: Offer) -> None:
        self.follow_decisions()
        self._correspondence.file(offer)
        self._said.note_offer(offer)
        self._participant.barred.discard(offer.job_id)
        self._consider(offer)

    def forget(self, job_id: str) -> None:
        self._said.forget(job_id)

    def handle(self, progress: Progress, *, is_current: bool) -> None:
        """Prepared records outlast the conversation that asked for them. An answer does not."""
        if isinstance(progress, _Prepared) and not progress.has_failed:
            self._prepared.append(progress.offer)
        if not is_current:
            return
        match progress:
            case _Vetted(offer):
                self.answer(offer)
            case _Reviewed(offer):
                self._answer_if_changed(offer)
            case _Prepared(offer, has_failed):
                self.answer(offer, cannot_prepare=has_failed)
            case _:
                assert_never(progress)

    def keep_up(self, now: float) -> None:
        if self._data and (changes := self._data.changes) != self._changes_seen:
            self._changes_seen = changes
            for offer in self._said.offers:
                self._review(offer)
        # Vetting builds a model, which would slow the work and draw from its random numbers.
        if self._trainer.work is None:
            for offer in self._said.due(now):
                self._try_again(offer)

    def reread(self, offer: Offer, event: object) -> None:
        """Posts the event once the job's files have been read again."""
        if self._rereader is None:
            raise RuntimeError("this daemon has no files")
        post = self._poster()
        self._rereader.add(offer, lambda _: post(event))

    def is_awaited(self, job_id: str) -> bool:
        """Whether the coordinator was last told that the site is preparing."""
        last = self._said.last(job_id)
        return last is not None and last.preparing

    def say(self, answer: Answer) -> None:
        self._said.note(answer, time.monotonic())
        if answer.reason is Reason.UNSUITABLE_JOB:
            # If the site takes the job up again, it will be with other records.
            others = (offer for offer in self._prepared if offer.job_id != answer.job_id)
            self._prepared = deque(others, maxlen=_PREPARED_KEPT)
            if self._derived and self._derived.job_id == answer.job_id:
                self._derived = None
        self._send(answer)

    def follow_decisions(self) -> None:
        for offer in self._correspondence.newly_decided():
            self._consider(offer)

    def _consider(self, offer: Offer) -> None:
        if self._vetter:
            post = self._poster()
            self._vetter.add(offer, lambda _: post(_Vetted(offer)))
        else:
            self.answer(offer)

    def answer(self, offer: Offer, *, cannot_prepare: bool = False) -> None:
        if self._correspondence.has_ended(offer.job_id):
            return
        answer = self._participant.answer(offer.job_id, offer.spec)
        if cannot_prepare and answer.reason is None:
            # No record can cause that. It is said now, so that no peer pays for a round that this site would leave.
            answer = dataclasses.replace(answer, reason=Reason.UNSUITABLE_JOB, detail=CANNOT_READ)
        self._give(offer, answer)

    def _give(self, offer: Offer, answer: Answer) -> None:
        """The records are prepared only for a job that the site has accepted."""
        self._correspondence.note_answer(offer, answer)
        if answer.reason is None and self._preparer and offer not in self._prepared:
            if self._participant.protocol >= 2:
                self.say(dataclasses.replace(answer, preparing=True))
            post = self._poster()
            self._preparer.add(offer, lambda has_failed: post(_Prepared(offer, has_failed)))
        elif answer.reason is None and self._awaits_derivation(offer):
            has_the_model = self._begin_derivation(offer)
            self.say(dataclasses.replace(answer, preparing=True, wants_model=not has_the_model))
        else:
            self.say(answer)

    def _answer_if_changed(self, offer: Offer) -> None:
        """A job that only a round can tell about stays refused, since each try would cost its sites a round."""
        if offer.job_id in self._participant.barred or self._correspondence.has_ended(offer.job_id):
            return
        answer = self._participant.answer(offer.job_id, offer.spec)
        if self._said.is_news(answer):
            self._give(offer, answer)
        elif answer.reason is None:
            self._correspondence.note_answer(offer, answer)

    def _review(self, offer: Offer) -> None:
        if self._vetter:
            post = self._poster()
            self._vetter.add(offer, lambda _: post(_Reviewed(offer)))
        else:
            self._answer_if_changed(offer)

    def _try_again(self, offer: Offer) -> None:
        post = self._poster()

        def then(has_failed: bool) -> None:
            if not has_failed:
                post(_Reviewed(offer))

        if offer.job_id in self._participant.barred:
            return
        if self._rereader:
            self._rereader.add(offer, then)
        else:
            self._answer_if_changed(offer)

    def _look_and_vet(self, job: Job) -> None:
        if self._data:
            self._data.look(job)
        # Python remembers what each folder held, and a package may have been installed since.
        importlib.invalidate_caches()
        self._learner.profile(job)

    def say_preparing(self, job_id: str) -> None:
        """The site keeps its place in an open round, and no other is planned around it."""
        last = self._said.last(job_id)
        if last and last.reason is None and not last.preparing and self._participant.protocol >= 2:
            self.say(dataclasses.replace(last, preparing=True))

    def _awaits_derivation(self, offer: Offer) -> bool:
        """A round derives whatever it lacks, so one that is under way is not stopped for this."""
        if not self._trainer.derives or self._participant.protocol < 2 or offer == self._derived:
            return False
        if isinstance(self._trainer.work, Work) and self._participant.held_of(offer.job_id):
            return False
        try:
            return self._learner.profile(job_from_json(offer.spec)).derives
        except InputError:  # the data has just changed, and the first plan is refused
            return False

    def _begin_derivation(self, offer: Offer) -> bool:
        """False if the model has yet to come."""
        if (held := self._participant.held_of(offer.job_id)) is None:
            return False
        if (derivation := Derivation(offer, held.weights)) != self._trainer.work:
            self._trainer.start(derivation, "preparing")
        return True

    def finish_derivation(self, derivation: Derivation, problem: str | None) -> None:
        offer = derivation.offer
        if self._trainer.work is derivation:
            self._trainer.work = None
            if problem:
                self.say(Answer(offer.job_id, Reason.UNSUITABLE_JOB, problem))
                return
            self._derived = offer
        # One that was stopped begins again, unless other work has taken its place.
        if self._trainer.work is None:
            self.answer(offer)
