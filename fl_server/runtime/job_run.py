"""One job under way: its state machine, and the carrying out of that machine's effects."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from typing_extensions import assert_never

from fl_core.base.arrays import Floats
from fl_core.base.errors import public_words
from fl_core.learning.backdoors.findings import Scan
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.frames import wire_size
from fl_core.wire.messages import Answer, Member, Message, Offer, Plan, RoundMessage
from fl_server.protocol.coordinator import Coordinator
from fl_server.protocol.effects import (
    CloseEvaluation,
    CloseRound,
    Effect,
    Evaluate,
    Finish,
    OpenEvaluation,
    OpenRound,
    Repair,
    Send,
)
from fl_server.records.rounds import EvaluationRecord, RoundRecord
from fl_server.runtime.examiner import Examiner
from fl_server.runtime.scoring import Scorer
from fl_server.store.jobs import JobStore
from fl_server.strategy.evidence import wants_descent

log = logging.getLogger(__name__)


class Link(Protocol):
    """One client's conversation."""

    @property
    def member(self) -> Member: ...

    def send(self, message: Message) -> None: ...


@dataclass
class JobRun:
    machine: Coordinator
    jobs: JobStore
    scorer: Scorer
    examiner: Examiner
    links: Mapping[str, Link]
    cut_off: Collection[str]
    keep_checkpoints: int
    finish: Callable[[Finish], object]
    later: Callable[["JobRun", Callable[[], None]], object]
    """Has the engine's thread do that, if this is still the job's run."""
    unstored_answers: dict[str, Answer | None]
    """The engine stores them together, since a write for each of a large fleet's would hold up the round."""
    upload_bytes: int = 0
    download_bytes: int = 0
    _undone: deque[Effect] = field(default_factory=deque)
    _unheard: set[str] = field(default_factory=set)
    """Those that have said nothing since they were sent a plan."""
    _behind: set[str] = field(default_factory=set)
    """Those that still had not when its round closed. They would pay for every plan that piled up, so get no more."""

    @property
    def holds_an_outcome(self) -> bool:
        """Sites have paid for it, and it is not on disk. `carry_out` tries again."""
        return bool(self._undone) and isinstance(self._undone[0], CloseRound | CloseEvaluation)

    def connect(self, member: Member) -> None:
        self.carry_out(self.machine.connect(member))
        self._unheard.discard(member.name)
        self._behind.discard(member.name)
        self.update_reach(member.name)

    def receive(self, name: str, message: Message, now: float) -> None:
        """Whichever job it is for, it shows that the client is reading what it is sent."""
        is_ours = self._is_about_this_job(name, message)
        self.upload_bytes += wire_size(message, ClientFrame) if is_ours else 0
        self._unheard.discard(name)
        if name in self._behind:
            self._behind.remove(name)
            self.update_reach(name)
        if is_ours and isinstance(message, Answer) and message.is_a_verdict and self.machine.job.concerns(name):
            self.unstored_answers[name] = message
        if is_ours:
            self.carry_out(self.machine.receive(name, message, now))

    def interrupt(self, now: float) -> RoundRecord | EvaluationRecord | None:
        record = self.machine.interrupt(now)
        return record and record.model_copy(update=self._traffic)

    def _is_about_this_job(self, name: str, message: Message) -> bool:
        if isinstance(message, Answer | RoundMessage):
            return message.job_id == self.machine.job_id
        return name in self.machine.in_its_round or name == self.machine.job.keyholder

    def update_reach(self, name: str) -> None:
        if name in self.links:
            self.machine.reach(name, reachable=name not in self.cut_off and name not in self._behind)

    def carry_out(self, effects: Iterable[Effect] = ()) -> None:
        """In order. If storing fails, nothing after it is done: that would announce what is not on disk."""
        self._undone += effects
        committed = False
        while self._undone:
            self._do(self._undone[0])
            committed |= isinstance(self._undone.popleft(), CloseRound)
        if committed:
            job_id = self.machine.job_id
            spared = self.scorer.pending(job_id) | self.examiner.scanning(job_id)
            self.jobs.models.prune(job_id, self.machine.job, latest=self.keep_checkpoints, spared=spared)

    def _do(self, effect: Effect) -> None:
        job_id = self.machine.job_id
        job = self.machine.job
        progress = self.machine.progress
        match effect:
            case Send(client, message):
                self._send(client, message)
            case OpenRound():
                self.jobs.require_room(job_id, progress.model.version)
                self.jobs.open_round(job_id, effect)
                if effect.record.selected and wants_descent(job, progress.model.layout):
                    self.examiner.probe(job_id, job, progress.model.version, self.machine.take_descent)
            case CloseRound(record, model):
                record = record.model_copy(update=self._traffic)
                self.jobs.close_round(job_id, job, CloseRound(record, model), progress.quarantine.suspicions)
                self._closed(record.describe())
            case OpenEvaluation():
                self.jobs.open_evaluation(job_id, effect)
            case CloseEvaluation(evaluation, score):
                self.jobs.close_evaluation(job_id, CloseEvaluation(evaluation.model_copy(update=self._traffic), score))
                self._closed(evaluation.describe())
            case Evaluate(version):
                self.scorer.add(job_id, job, version)
            case Repair(version):
                if repairing := self.examiner.repair(job_id, job, version):
                    repairing.add_done_callback(lambda done: self.later(self, lambda: self._take_repair(version, done)))
            case Finish() as ending:
                # Behind the evaluations, so that a job which has ended has its figures.
                self.scorer.afterwards(lambda: self.finish(self._with_doubts(ending)))
            case _:
                assert_never(effect)

    def _take_repair(self, version: int, done: Future[tuple[Floats, Scan]]) -> None:
        job_id = self.machine.job_id
        if error := done.exception():
            log.error("Job %s: repairing version %d failed: %s", job_id, version, error)
            self.carry_out(self.machine.fail_repair(public_words(error).rstrip(".")))
            return
        weights, before = done.result()
        self.jobs.scans.add(job_id, version, before)
        self.carry_out(self.machine.take_repair(weights, before, time.monotonic()))

    def _with_doubts(self, ending: Finish) -> Finish:
        machine = self.machine
        doubts = self.scorer.doubts(machine.job_id, machine.job, machine.progress.model.version)
        collapse = self.scorer.collapse(machine.job_id, machine.job)
        return ending.adding(collapse, *(doubt[0].lower() + doubt[1:].rstrip(".") for doubt in doubts))

    def _send(self, client: str, message: Message) -> None:
        if client not in self.links:
            return
        self.download_bytes += wire_size(message, CoordinatorFrame)
        self.links[client].send(message)
        if isinstance(message, Offer):
            self.unstored_answers.setdefault(client, None)
        if isinstance(message, Plan):
            self._unheard.add(client)

    @property
    def _traffic(self) -> dict[str, int]:
        return {"upload_bytes": self.upload_bytes, "download_bytes": self.download_bytes}

    def _closed(self, words: str) -> None:
        self.upload_bytes = self.download_bytes = 0
        self._behind |= self._unheard
        for name in self._unheard:
            self.update_reach(name)
        log.info("Job %s, %s", self.machine.job_id, words)
