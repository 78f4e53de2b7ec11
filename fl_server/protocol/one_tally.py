"""The state machine of a job that does not train: it asks each site for one tally, and ends once it has their sum.

A round that fails is tried again. That costs the sites nothing, since each sends what it sent before. They hold the job
to its first groups and its first list of survivors, and so the selection here keeps to those too.
"""

from collections.abc import Iterable

import numpy as np

from fl_core.base.randomness import derive_seed
from fl_core.job.schema import Job
from fl_core.wire.messages import Member
from fl_core.wire.rounds import RoundKind
from fl_server.protocol.coordinator import MAX_FAILURES_RUNNING, Coordinator
from fl_server.protocol.effects import Finish
from fl_server.protocol.progress import Progress
from fl_server.protocol.waiting import some_names
from fl_server.strategy.selection import Selection, select_evaluators
from fl_server.strategy.tally_groups import as_first_summed, with_groups_of_one


class TallyCoordinator(Coordinator):
    @property
    def awaits_evaluation(self) -> bool:
        return False

    def _evaluation_is_due(self, ending: Finish | None) -> bool:
        return ending is None

    def _selection_for(self, kind: RoundKind) -> Selection | None:
        return self._select(self._fleet.available())

    def _select(self, available: set[Member]) -> Selection | None:
        job = self.job
        answers = {member: own for member in available if (own := self._fleet.answers.get(member.name))}
        # Once sites have paid, the job makes do with any that can finish a sum.
        if not self.progress.has_begun and len(available) < self.pacing.quorum(job):
            return None
        available, fixed = self._with_cohorts(available)
        if job.masked:
            willing = {member for member, answer in answers.items() if answer.own_figures}
            fixed = with_groups_of_one(available, willing, fixed, job.smallest_group)
            pins = {member: answer.summed_with for member, answer in answers.items() if answer.summed_with}
            available = as_first_summed(available, pins, fixed)
        selection = select_evaluators(job, available, fixed, np.random.default_rng(derive_seed(job.seed, "evaluators")))
        latest = self.progress.latest_evaluation
        if selection and latest and not latest.would_do_with(len(selection.clients)):
            return None
        return selection

    def _ending(self) -> Finish | None:
        latest = self.progress.latest_evaluation
        if latest and latest.status == "committed":
            return Finish("completed", latest.detail)
        if latest and latest.would_do_with(len(latest.summed)):
            # The sum was whole, and another round would give the same.
            return Finish("failed", latest.detail)
        if latest and self.progress.evaluation_tries[0] >= MAX_FAILURES_RUNNING:
            faults = "".join(f", {fault.describe()}" for fault in latest.faults[:3])
            return Finish(
                "failed", f"{MAX_FAILURES_RUNNING} rounds were abandoned; in the last, {latest.detail}{faults}"
            )
        spent = self._fleet.spent
        hopeful = self._fleet.hopeful() | self._fleet.members(self._fleet.undecided)
        if spent and not self._select(hopeful) and self._select(hopeful | self._fleet.members(spent)):
            return Finish("failed", f"the privacy budget of {some_names(spent)} does not allow it")
        return None


def coordinator_for(
    job_id: str, job: Job, progress: Progress, enrolled: Iterable[Member], submitter: str = ""
) -> Coordinator:
    machine = Coordinator if job.trains else TallyCoordinator
    return machine(job_id, job, progress, enrolled, submitter)
