"""What a statistics job would count of one data set, for the site's own eyes."""

from fl_client.training.describing import described
from fl_core.base.errors import InputError
from fl_core.data.holdings import Holdings
from fl_core.job.schema import Job
from fl_core.review.vetting import vet
from fl_core.statistics.census import census_of
from fl_core.statistics.summary import Summary


def own_statistics(holdings: Holdings, job: Job) -> Summary:
    """With no noise."""
    if misfit := vet(job, holdings.card).misfit:
        raise InputError(misfit)
    return census_of(job).read(described(holdings, job), None, 1)


def unusable_words(own: Summary) -> str | None:
    counts = [f"{one.unusable} in '{name}'" for _, name, one in own.descriptions() if one.unusable.value]
    if not counts:
        return None
    return f"Some values are no number, or none of the job's, or in a column that is not here: {', '.join(counts[:8])}."
