"""What a job's figures were measured on: the data, the noise and the attack."""

from dashboard.schemas import Basis
from fl_core.job.schema import Job
from fl_core.review.protections import attack_words
from fl_server.records.scores import Score
from fl_server.runtime.first_models import source_of
from fl_server.server import Server

NOT_RECORDED = "not recorded"


class Bases:
    def __init__(self, server: Server, job: Job) -> None:
        self._job = job
        self._is_held_out = job.reads_held_out and _first_to_hold_nothing_out(server, job) is None

    def of(self, score: Score) -> Basis:
        attack = self._job.evaluation.attack
        is_noised = self._job.evaluates_at_clients and self._job.privacy is not None
        return Basis(
            data=self._data_words(score.source),
            noise="measured with DP's noise" if is_noised else "measured without noise",
            attack=attack_words(attack.model_dump()) if attack else None,
        )

    def _data_words(self, source: str) -> str:
        job = self._job
        if not job.evaluates_at_clients:
            return f"the coordinator's test data ({source or f'its name was {NOT_RECORDED}'})"
        where = f"at {source or f'sites that were {NOT_RECORDED}'}"
        if job.dataset:
            where = f"of '{job.dataset}' {where}"
        if self._is_held_out:
            return f"held-out records {where}"
        if job.reads_held_out:
            return f"records {where}, which the model may have been trained on"
        return f"training records {where}"


def caveats_of(server: Server, job: Job) -> list[str]:
    """A score on the records that a model was trained on is too good."""
    if not job.evaluates_at_clients or (source := source_of(job)) is None:
        return []
    if not job.reads_held_out:
        return [f"A site that took part in job {source} is scored on records that the model was trained on."]
    if earlier := _first_to_hold_nothing_out(server, job):
        return [
            f"Job {earlier} held no records out. A site that took part in it, and has no test part, is scored on "
            "records that the model was trained on. To hold them out, train with evaluation.where: clients."
        ]
    return []


def _first_to_hold_nothing_out(server: Server, job: Job) -> str | None:
    """Going back through the jobs that its model came from."""
    while earlier := source_of(job):
        job = server.jobs.get(earlier).job
        if not job.reads_held_out:
            return earlier
    return None
