"""What an operator may change while a job runs. No site's guarantee rests on any of it."""

from dataclasses import dataclass

from fl_core.job.schema import Job


@dataclass
class Pacing:
    """The round in progress shares this object, so a longer deadline can still save it."""

    deadline_seconds: float
    minimum: int
    paused: bool = False

    @classmethod
    def of(cls, job: Job) -> "Pacing":
        return cls(job.clients.deadline_seconds, job.clients.minimum)

    def quorum(self, job: Job) -> int:
        return job.quorum_with(self.minimum)
