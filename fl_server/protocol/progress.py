"""All that a job needs in order to carry on after a restart. It is rebuilt from the stored records."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from fl_core.job.schema import Job
from fl_core.wire.messages import Member
from fl_server.protocol.global_model import GlobalModel
from fl_server.records import NOBODYS_FAULT, EvaluationRecord, RoundRecord
from fl_server.strategy.client_scores import ClientScores
from fl_server.strategy.quarantine import Quarantine

Groups = tuple[tuple[Member, ...], ...]


@dataclass
class Progress:
    model: GlobalModel
    fixed_groups: Groups = ()
    last_round: int = 0
    failures_running: int = 0
    turns: Counter[str] = field(default_factory=Counter)
    quarantine: Quarantine = field(default_factory=Quarantine)
    client_scores: ClientScores = field(default_factory=ClientScores)
    last_evaluation: int = 0
    evaluation_tries: Counter[int] = field(default_factory=Counter)
    evaluated: set[int] = field(default_factory=set)

    def replay(self, job: Job, rounds: Iterable[RoundRecord], evaluations: Iterable[EvaluationRecord]) -> "Progress":
        for record in rounds:
            self.count(record, job)
        for evaluation in evaluations:
            self.count_evaluation(evaluation)
        return self

    def count(self, record: RoundRecord, job: Job) -> None:
        self.client_scores.observe(record, job.aggregation)
        self.last_round = record.round
        self.turns.update(record.selected)
        if record.status == "committed":
            self.failures_running = 0
        elif record.reason not in NOBODYS_FAULT:
            self.failures_running += 1

    def count_evaluation(self, record: EvaluationRecord) -> None:
        self.last_evaluation = record.number
        self.evaluation_tries[record.version] += 1
        if record.status == "committed":
            self.evaluated.add(record.version)
