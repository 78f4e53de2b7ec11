"""For a fleet that is too small or too flaky for its job: the settings that would serve it best."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from pydantic import BaseModel
from scipy.special import bdtr

from fl_core.base.errors import InputError
from fl_core.job.files import load_job
from fl_core.job.schema import Job
from fl_core.job.sections.secure_aggregation import MIN_GROUP
from fl_core.review.feasibility import require_feasible
from fl_core.secagg.group import group_sizes, threshold

# An abandoned round is tried again, and a job fails after ten running. At this rate that is under 1 in 1,000 a round.
WORKABLE = 0.5
_LARGEST_TRIED = 16


class Advice(BaseModel):
    settings: list[str]
    """For --set."""
    group_sizes: list[int]
    round_success: float
    gives_up: str | None

    def describe(self, *, as_flags: bool = True) -> str:
        if as_flags:
            changes = " ".join(f"--set {setting}" for setting in self.settings)
        else:
            changes = " and ".join(setting.replace("=", " set to ") for setting in self.settings)
        groups = " and ".join(map(str, self.group_sizes[:4])) + " …" * (len(self.group_sizes) > 4)
        words = f"With {changes}, the groups are of {groups}, and {self.round_success:.0%} of rounds commit."
        return f"{words} It gives up {self.gives_up}." if self.gives_up else words


def round_success(job: Job, clients: int, dropout: float) -> float:
    """The chance that enough groups reach their thresholds, if clients drop out independently."""
    sums = np.ones(1)
    for size in group_sizes(job, job.selected_of(clients)):
        survives = float(bdtr(size - threshold(size), size, dropout))
        sums = np.convolve(sums, [1 - survives, survives])
    return float(sums[job.aggregation.groups_needed :].sum())


def require_workable(job: Job, clients: int, dropout: float) -> None:
    """Refuses as `require_feasible` does, and says what would work."""
    try:
        require_feasible(job, clients=clients)
    except InputError as error:
        raise with_advice(error, advise(job, clients, dropout)) from None


def with_advice(refusal: InputError, advice: Advice | None) -> InputError:
    if advice is None:
        return refusal
    return InputError(
        f"{refusal}\nRecommended: {advice.describe()}",
        on_a_page=f"{refusal}\nRecommended: {advice.describe(as_flags=False)}",
    )


def advise(job: Job, clients: int, dropout: float) -> Advice | None:
    """Masks are never given up, and the robust rule only where it cannot work. None if the job does well as it is."""
    if job.clients.names:
        clients = min(clients, len(job.clients.names))
    try:
        require_feasible(job, clients=clients)
        own = round_success(job, clients, dropout)
    except InputError:
        own = 0.0
    stalls = dropout > 0 and job.clients.minimum >= clients > 1
    if own >= 0.9 and not stalls:
        return None
    candidates = list(_candidates(job, clients, dropout))
    keeping = [advice for advice in candidates if advice.gives_up is None and advice.round_success >= WORKABLE]
    best = max(keeping or candidates, key=lambda advice: round(advice.round_success, 2), default=None)
    if best is None or (best.gives_up and own >= WORKABLE):
        return None
    return best if stalls or best.round_success > own + 0.05 else None


def _candidates(job: Job, clients: int, dropout: float) -> Iterator[Advice]:
    """The larger groups first, since they hide more."""
    sizes = range(min(clients, _LARGEST_TRIED), MIN_GROUP - 1, -1) if job.masked else [1]
    rules = [[], ["aggregation=null"]] if job.aggregation.groups_needed > 1 else [[]]
    for rule in rules:
        for size in sizes:
            settings = [f"secure_aggregation.group_size={size}"] * job.masked + rule
            # The job's own quorum still applies, and a higher one only makes it wait.
            settings += ["clients.minimum=1"] * (job.clients.minimum > 1)
            with suppress(InputError):
                other = load_job(job.model_dump(mode="json", exclude_unset=True), settings)
                require_feasible(other, clients=clients)
                yield Advice(
                    settings=settings,
                    group_sizes=group_sizes(other, other.selected_of(clients)),
                    round_success=round_success(other, clients, dropout),
                    gives_up="resistance to poisoning, which needs more sites" if rule else None,
                )
