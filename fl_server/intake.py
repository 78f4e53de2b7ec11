"""Takes jobs in. Checking one and submitting it go through the same tests, so that the two cannot disagree."""

import asyncio
import difflib
import secrets
from dataclasses import dataclass

from fl_core.base import documents
from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.learning.tasks.packages import with_task_package
from fl_core.review.advice import advise, require_workable, with_advice
from fl_core.review.assessment import Assessment, assess
from fl_core.review.feasibility import require_feasible
from fl_core.review.remedies import any_of, to_need_fewer_clients
from fl_core.review.vetting import Vetting
from fl_core.wire.messages import Offer
from fl_server.runtime.engine import Engine
from fl_server.runtime.first_models import FirstModels
from fl_server.runtime.worker import Worker
from fl_server.store.job_sites import Answers
from fl_server.store.jobs import JobStore, Submitted
from fl_server.store.registry import Registry
from fl_server.strategy.tables import require_built
from fl_server.transport.sessions import Sessions

_UNMEASURED = (
    "No metric will be reported, since the coordinator was started without test data. "
    "For the sites to measure the model, set evaluation.where: clients."
)
_NO_CLEAN_RECORDS = (
    "backdoor_defence repairs the model on the coordinator's test data, and the coordinator was started without any. "
    "Start it with --eval-data, or remove backdoor_defence."
)


@dataclass(frozen=True)
class Checked:
    clients: int
    """The size of fleet that it was assessed for."""
    assessment: Assessment
    vetting: Vetting
    warnings: list[str]
    refusal: InputError | None
    """What submitting it now would be refused with."""


@dataclass(frozen=True)
class Intake:
    jobs: JobStore
    registry: Registry
    first_models: FirstModels
    worker: Worker
    engine: Engine
    sessions: Sessions

    async def submit(self, job: Job, submitter: str, file: str | None) -> tuple[str, Answers, list[str]]:
        """The new job's id, what each connected client says of it, and what else its submitter should know."""
        job = await asyncio.to_thread(self._runnable, job)
        await asyncio.to_thread(self._require_enough_clients, job)
        vetting = await asyncio.to_thread(self._vet, job)
        if refusal := _misfit(job, vetting):
            raise refusal
        must_wait = await asyncio.to_thread(self.first_models.must_wait, job)
        job, model = await asyncio.to_thread(self.first_models.build, job, stand_in=must_wait)
        await asyncio.to_thread(require_feasible, job, parameters=model.layout.parameters)
        job_id = secrets.token_hex(6)
        answers = await self.sessions.poll(Offer(job_id, job.to_json(), submitter), job.concerns)
        refusers = [name for name, answer in answers.items() if answer and answer.reason]
        notes = [*vetting.misfit_words(besides=refusers), *vetting.doubt_words(), *self._unmeasured(job)]
        members = await asyncio.to_thread(self.registry.members)
        open_to = [*(job.clients.names or ()), *(own.name for own in members if job.concerns(own.name))]
        submitted = Submitted(submitter, file, notes, open_to, answers)
        await asyncio.to_thread(self.jobs.add, job_id, job, model, submitted, awaits_model=must_wait)
        del model  # before the engine reads its own copy
        self.engine.look_at_queue()
        return job_id, answers, notes

    def check(self, job: Job, *, clients: int | None, dropout: float) -> Checked:
        """For that many clients. Without a number it is for the fleet as it is, or for the quorum if that is more."""
        job = self._runnable(job)
        vetting = self._vet(job)
        refusal = _misfit(job, vetting)
        try:
            self._require_enough_clients(job)
        except InputError as error:
            if clients is None:
                raise
            refusal = error
        joined = self._joined(job)
        warnings = self._unmeasured(job)
        if joined < job.quorum and refusal is None:
            needed = counted(job.quorum, "client")
            warnings.append(f"A round needs {needed}, and {_have_joined(joined)}. The job will wait.")
        clients = clients or max(joined, job.quorum)
        require_workable(job, clients, dropout)
        job, model = self.first_models.build(job, stand_in=self.first_models.must_wait(job))
        require_feasible(job, parameters=model.layout.parameters)
        feature_cache = self.worker.cache_words(job) if job.trains else None
        found = assess(job, model.layout, clients=clients, dropout=dropout, feature_cache=feature_cache)
        return Checked(clients, found, vetting, warnings, refusal)

    def _runnable(self, job: Job) -> Job:
        """Refuses a job that no fleet could run here."""
        job = with_task_package(job)
        self._require_known_names(job)
        require_feasible(job)
        require_built(job)
        if job.backdoor_defence and not self.worker.evaluation_data:
            raise documents.refusal(f"The job '{job.name}'", [_NO_CLEAN_RECORDS])
        return job

    def _require_enough_clients(self, job: Job) -> None:
        """More clients may still be invited, unless the job itself says that this few would do."""
        if "minimum" not in job.clients.model_fields_set or job.clients.names:
            return
        joined = self._joined(job)
        fleet = max(joined, job.clients.minimum)
        if fleet >= job.quorum:
            require_workable(job, fleet, 0)
            return
        fixes = any_of("raise clients.minimum, so that the job waits for more", *to_need_fewer_clients(job))
        problem = (
            f"too few groups: a round needs {job.quorum} clients, but clients.minimum is {job.clients.minimum} and "
            f"{_have_joined(joined)}. {fixes}"
        )
        refusal = documents.refusal(f"The job '{job.name}'", [problem])
        raise with_advice(refusal, advise(job, joined, 0) if joined else None)

    def _unmeasured(self, job: Job) -> list[str]:
        return [] if self.worker.evaluation_data or job.evaluates_at_clients else [_UNMEASURED]

    def _vet(self, job: Job) -> Vetting:
        """Against the cards that each client last sent, whether it is connected or not."""
        return Vetting.of(job, {name: own for name, own in self.registry.cards().items() if _has_data_for(job, name)})

    def _joined(self, job: Job) -> int:
        """Of those that could take part in it."""
        return sum(_has_data_for(job, member.name) for member in self.registry.members())

    def _require_known_names(self, job: Job) -> None:
        """A misspelt site would be left out with no word said."""
        known = {member.name for member in self.registry.members()}
        known |= {own.name for own in self.registry.invitations.unused() if not own.expired}
        for name in job.clients.names or ():
            if name in known:
                continue
            unknown = f"clients.names: '{name}' has neither joined nor been invited."
            by_folded = {folded(own): own for own in sorted(known)}
            if close := difflib.get_close_matches(folded(name), by_folded, n=1):
                raise InputError(f"{unknown} Did you mean '{by_folded[close[0]]}'?")
            raise InputError(f"{unknown} See `shieldwall fleet list`.", on_a_page=f"{unknown} See the Fleet page.")


def _misfit(job: Job, vetting: Vetting) -> InputError | None:
    return documents.refusal(f"The job '{job.name}'", list(vetting.misfit_words())) if vetting.fits_no_site else None


def _has_data_for(job: Job, name: str) -> bool:
    return job.clients.includes(name) and name != job.keyholder


def _have_joined(count: int) -> str:
    return f"{count or 'none'} {'has' if count < 2 else 'have'} joined"
