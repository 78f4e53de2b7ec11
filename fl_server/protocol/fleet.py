"""Who is there for one job: who has enrolled, who is connected, and what each answered to the job's offer."""

from collections import Counter
from collections.abc import Iterable

from fl_core.base.errors import Reason
from fl_core.job.schema import Job
from fl_core.wire.messages import Answer, Member, Plan
from fl_server.protocol.encrypted_sum import Holder
from fl_server.protocol.plans import Held
from fl_server.strategy.quarantine import Quarantine

# So that a site cannot have the model sent without end, by refusing the job and asking again.
_MOST_EARLY_MODELS = 4


class Fleet:
    def __init__(self, job: Job, quarantine: Quarantine, enrolled: Iterable[Member]) -> None:
        self._job = job
        self._quarantine = quarantine
        self.enrolled = {member.name: member for member in enrolled if self.concerns(member.name)}
        self.connected: set[str] = set()
        self.out_of_reach: set[str] = set()
        """Those whose sessions are open, and that are called to no new round. They do not count as connected."""
        self.busy: frozenset[str] = frozenset()
        """Those that are working on another job."""
        self.answers: dict[str, Answer] = {}
        self.held: dict[str, Held] = {}
        self.with_full_tally: set[str] = set()
        """Those that have said that they can send one. A daemon of 0.1.0 cannot."""
        self._chaining: set[str] = set()
        self.holder: Holder | None = None
        self._given_the_model: set[str] = set()
        self._early_models: Counter[str] = Counter()

    def concerns(self, name: str) -> bool:
        return self._job.concerns(name)

    def connect(self, member: Member) -> None:
        self.enrolled[member.name] = member
        self.reach(member.name, reachable=True)
        self.forget_answer(member.name)

    def forget_answer(self, name: str) -> None:
        self.answers.pop(name, None)
        self.with_full_tally.discard(name)
        self._chaining.discard(name)
        self._early_models.pop(name, None)
        self._given_the_model.discard(name)

    def disconnect(self, name: str) -> None:
        self.connected.discard(name)
        self.out_of_reach.discard(name)
        if name == self._job.keyholder:
            self.holder = None

    def reach(self, name: str, *, reachable: bool) -> None:
        if reachable:
            self.connected.add(name)
            self.out_of_reach.discard(name)
        else:
            self.connected.discard(name)
            self.out_of_reach.add(name)

    def expel(self, name: str) -> None:
        self.enrolled.pop(name, None)
        self.answers.pop(name, None)

    def note_answer(self, name: str, answer: Answer) -> None:
        # A job is offered twice, and the later answer may have crossed a plan that brought the model.
        if name not in self.answers:
            self.held[name] = Held(answer.held_version)
        self.answers[name] = answer
        if answer.reason and self._early_models[name] < _MOST_EARLY_MODELS:
            # A site keeps no model that arrives while it refuses the job, and it may yet take the job up.
            self._given_the_model.discard(name)
        if answer.full_tally:
            self.with_full_tally.add(name)
        if answer.chains_hashes:
            self._chaining.add(name)

    def note_plan(self, name: str, plan: Plan) -> None:
        self.held[name] = Held(plan.version, plan.model_hash if name in self._chaining else b"")

    def grant_model(self, name: str, version: int) -> bool:
        """Whether to send it the model ahead of a round: if it has asked, and a round could call it.

        Only once, unless it has refused the job since.
        """
        has_asked = name in self.answers and self.answers[name].wants_model and name not in self._given_the_model
        if not (has_asked and name in self.enrolled and self._willing({name} - self.busy)):
            return False
        self._given_the_model.add(name)
        self._early_models[name] += 1
        self.held[name] = Held(version)
        return True

    @property
    def lacks_holder(self) -> bool:
        name = self._job.keyholder
        return name is not None and (self.holder is None or name not in self.connected)

    @property
    def quarantined(self) -> set[str]:
        return set(self._quarantine.quarantined)

    @property
    def preparing(self) -> set[str]:
        """Connected, and yet to say that their data is ready."""
        return {name for name in self.connected if name not in self.answers or self.answers[name].preparing}

    @property
    def refusals(self) -> dict[str, str]:
        return {name: answer.detail or answer.reason.value for name, answer in self.answers.items() if answer.reason}

    @property
    def undecided(self) -> set[str]:
        """Those at which someone has yet to approve the job."""
        return {name for name, answer in self.answers.items() if answer.reason is Reason.AWAITING_APPROVAL}

    @property
    def spent(self) -> set[str]:
        """Those whose budget allows no more training."""
        return {name for name, answer in self.answers.items() if answer.reason is Reason.BUDGET_SPENT}

    @property
    def cohorts(self) -> dict[Member, tuple[str, ...]]:
        """The peers of each site that keeps to a cohort."""
        if not self._job.fixed_groups:
            return {}
        wishes = ((name, answer.cohort) for name, answer in self.answers.items() if answer.cohort)
        return {self.enrolled[name]: peers for name, peers in wishes if name in self.enrolled}

    def available(self) -> set[Member]:
        """Those that a round could call now."""
        return self._willing(self.connected - self.preparing - self.busy)

    def here(self) -> set[Member]:
        """Those that a round could call once they are ready, and are done with other jobs."""
        return self._willing(self.connected | self.out_of_reach)

    def hopeful(self) -> set[Member]:
        """Those that a round could call if they were here."""
        return self._willing(set(self.enrolled))

    def evaluators(self) -> set[Member]:
        """A site that can afford no more training has kept enough to evaluate."""
        return self.available() | self.members((self.connected & self.spent) - self.quarantined - self.busy)

    def members(self, names: Iterable[str]) -> set[Member]:
        return {self.enrolled[name] for name in names}

    def _willing(self, names: set[str]) -> set[Member]:
        # The key holder has no data, and is in no sum.
        return self.members(names - self.quarantined - self.refusals.keys() - {self._job.keyholder})
