"""What the daemon has last told the coordinator of each job, so that it can say when that is no longer so. No I/O."""

import logging
from dataclasses import dataclass

from fl_core.base.errors import Reason, printable
from fl_core.wire.messages import Answer, Offer, Refusal

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 300.0
# Over the number of jobs that a coordinator offers at once.
_MOST_JOBS = 256
# The site is doing as it was told to, and nobody there has anything to mend.
_ORDINARY_STOPS = (Reason.BUDGET_SPENT, Reason.DECLINED)


@dataclass
class _Job:
    offer: Offer
    answer: Answer | None = None
    logged: tuple[Reason, str] | None = None
    """The refusal that the log has, until the site is ready."""
    pause_seconds: float = _FIRST_PAUSE_SECONDS
    retry_at: float | None = None


class Said:
    """In one conversation.

    Nothing reports that a package has been installed, or that a disk has room. So a job that does not suit the site is
    tried again, after a pause that doubles.
    """

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}

    @property
    def offers(self) -> list[Offer]:
        return [job.offer for job in self._jobs.values()]

    def note_offer(self, offer: Offer) -> None:
        job = self._jobs.pop(offer.job_id, None) or _Job(offer)
        job.offer = offer
        self._jobs[offer.job_id] = job
        if len(self._jobs) > _MOST_JOBS:
            del self._jobs[next(iter(self._jobs))]

    def forget(self, job_id: str) -> None:
        self._jobs.pop(job_id, None)

    def last(self, job_id: str) -> Answer | None:
        return job.answer if (job := self._jobs.get(job_id)) else None

    def is_news(self, answer: Answer) -> bool:
        """Whether it accepts what was refused, refuses what was accepted, or gives another reason."""
        if (last := self.last(answer.job_id)) is None:
            return False
        if last.reason is None:
            return answer.reason is not None
        return (answer.reason, answer.detail) != (last.reason, last.detail)

    def note(self, answer: Answer, now: float) -> None:
        """It logs a refusal once, however often that is repeated."""
        job = self._jobs.get(answer.job_id) or _Job(Offer(answer.job_id, ""))
        job.answer = answer
        job.retry_at = now + job.pause_seconds if answer.reason is Reason.UNSUITABLE_JOB else None
        if answer.reason:
            if job.logged != (answer.reason, answer.detail):
                _log_refused_job(answer, answer.reason)
            job.logged = (answer.reason, answer.detail)
        elif not answer.preparing:
            if job.logged:
                log.info("Taking up job %s.", printable(answer.job_id))
            job.logged = None
            job.pause_seconds = _FIRST_PAUSE_SECONDS

    def due(self, now: float) -> list[Offer]:
        """The refused offers that are to be tried again now."""
        due = [job for job in self._jobs.values() if job.retry_at is not None and job.retry_at <= now]
        for job in due:
            job.pause_seconds = min(2 * job.pause_seconds, _LONGEST_PAUSE_SECONDS)
            job.retry_at = now + job.pause_seconds
        return [job.offer for job in due]


def _level_of(reason: Reason) -> int:
    return logging.INFO if reason in _ORDINARY_STOPS else logging.WARNING


def _log_refused_job(answer: Answer, reason: Reason) -> None:
    job_id = printable(answer.job_id)
    if reason is Reason.AWAITING_APPROVAL:
        log.warning("Job %s awaits this site's approval. See `shieldwall client jobs`.", job_id)
    elif answer.has_paid_in_full:
        log.info("The site has paid the whole epsilon of job %s, and takes no later round.", job_id)
    else:
        # This may come while a round is still under way, since that round is paid for in advance.
        words = "Taking no new round of job %s, beyond any that is under way: %s"
        log.log(_level_of(reason), words, job_id, printable(answer.detail))


def log_refused_round(refusal: Refusal) -> None:
    log.log(_level_of(refusal.reason), "Leaving %s: %s", refusal.round_id, printable(refusal.detail))
