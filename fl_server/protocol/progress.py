"""All that a job needs in order to carry on after a restart. It is rebuilt from the stored records."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field

from typing_extensions import assert_never

from fl_core.job.schema import Job
from fl_core.wire.messages import Member
from fl_core.wire.rounds import RoundId, RoundKind
from fl_server.protocol.global_model import GlobalModel
from fl_server.records.rounds import NOBODYS_FAULT, EvaluationRecord, RepairRecord, RoundRecord
from fl_server.strategy.participation import Participation
from fl_server.strategy.quarantine import Quarantine


@dataclass
class Progress(Participation):
    model: GlobalModel
    _: KW_ONLY
    failures_running: int = 0
    quarantine: Quarantine = field(default_factory=Quarantine)
    last_evaluation: int = 0
    evaluation_tries: Counter[int] = field(default_factory=Counter)
    evaluated: set[int] = field(default_factory=set)
    latest_evaluation: EvaluationRecord | None = None
    """Of those that called any site."""
    warning: str = ""
    """What the last committed round had to say of itself."""
    repair: RepairRecord | None = None
    """Once there is one, the job trains no more."""
    earlier_groups: frozenset[frozenset[Member]] = frozenset()
    """The fixed groups of other jobs."""

    def replay(self, job: Job, rounds: Iterable[RoundRecord], evaluations: Iterable[EvaluationRecord]) -> "Progress":
        for record in rounds:
            self.count(record, job)
        for evaluation in evaluations:
            self.count_evaluation(evaluation)
        return self

    @property
    def has_begun(self) -> bool:
        """Whether any site has been called."""
        return bool(self.turns or self.latest_evaluation)

    def next_round(self, kind: RoundKind) -> RoundId:
        match kind:
            case RoundKind.TRAINING:
                return RoundId(kind, self.last_round + 1)
            case RoundKind.EVALUATION:
                return RoundId(kind, self.last_evaluation + 1)
            case _:
                assert_never(kind)

    def count(self, record: RoundRecord, job: Job) -> None:
        self.client_scores.observe(record, job.aggregation)
        self.last_round = record.round
        self.repair = record.repair or self.repair
        self.turns.update(record.selected)
        if record.status == "committed":
            self.failures_running = 0
            self.warning = record.detail and f"in its last round {record.detail}"
        elif record.reason not in NOBODYS_FAULT:
            self.failures_running += 1

    def count_evaluation(self, record: EvaluationRecord) -> None:
        self.last_evaluation = record.number
        if record.selected:
            self.latest_evaluation = record
        self.evaluation_tries[record.version] += 1
        if record.status == "committed":
            self.evaluated.add(record.version)
