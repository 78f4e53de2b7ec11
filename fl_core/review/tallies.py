"""The tally that a job has its sites send, whatever its kind."""

from fl_core.base.errors import refuse_unknown
from fl_core.job.schema import Job
from fl_core.learning.tallies.tally import Tally
from fl_core.learning.tasks.table import task_of
from fl_core.statistics.census import Census, census_of


def tally_of(job: Job, *, full: bool = True) -> Tally | Census:
    """Raises InputError if the job can have none. Only a job that trains may have to suit daemons of 0.1.0."""
    match job.kind:
        case "train":
            return task_of(job).tally(job, full=full)
        case "evaluate":
            return task_of(job).tally(job)
        case "statistics":
            return census_of(job)
        case _:
            refuse_unknown("kind", job.kind)
