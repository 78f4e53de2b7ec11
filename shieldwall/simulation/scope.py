"""What a simulation makes of the keys that are about real sites."""

from fl_core.base.errors import InputError
from fl_core.data.partition import client_name
from fl_core.job.schema import Job


def as_simulated(job: Job, clients: int | None) -> Job:
    """The simulated clients stand in for those that the job names, unless it names some of them."""
    if not job.trains:
        raise InputError(
            f"A simulation runs only training, and the job has kind: {job.kind}. Submit it to a coordinator. "
            "For data on this machine, use `shieldwall data check` or `shieldwall evaluate`."
        )
    if set(job.clients.names or ()) <= set(map(client_name, range(clients or 0))):
        return job
    return job.model_copy(update={"clients": job.clients.model_copy(update={"names": None})})
