"""Runs the queue of jobs. One thread owns the state machine, fires its deadlines and carries out its effects.

So heavy work stays off the event loop, and whatever is stored is on disk before the next send.
"""

import functools
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal, Protocol

from fl_core.errors import Reason, ShieldwallError
from fl_core.job import Job
from fl_core.messages import Member, Message, RoundClosed
from fl_core.sizes import largest_upload
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.frames import wire_size
from fl_server.coordinator import Coordinator, is_evaluated
from fl_server.effects import CloseEvaluation, CloseRound, Effect, Evaluate, Finish, OpenEvaluation, OpenRound, Send
from fl_server.records import JobStatus, Phase, Score
from fl_server.store.jobs import JobStore
from fl_server.store.registry import Registry
from fl_server.worker import Worker

log = logging.getLogger(__name__)


class Link(Protocol):
    """One client's live connection."""

    @property
    def member(self) -> Member: ...

    def send(self, message: Message) -> None: ...


@dataclass(frozen=True)
class Activity:
    job_id: str
    running: bool
    waiting_for: str
    refusals: Mapping[str, str] = field(default_factory=dict)
    round: int | None = None
    phase: Phase | Literal["evaluating"] | None = None
    deadline: float | None = None
    """On the monotonic clock."""


class Engine:
    """Public methods may be called from any thread. Their futures complete once the engine has acted."""

    def __init__(self, jobs: JobStore, registry: Registry, worker: Worker) -> None:
        self.activity: Activity | None = None
        # Never lowered, so that a late upload for an earlier, larger job is discarded and not taken for an attack.
        self.upload_limit_bytes = 0
        self._jobs, self._registry, self._worker = jobs, registry, worker
        self._events: queue.Queue[tuple[float, Callable[[], None], Future[None]]] = queue.Queue()
        self._evaluations = ThreadPoolExecutor(1, "evaluation")
        self._unscored: set[tuple[str, int]] = set()
        self._stopping = threading.Event()
        self._links: dict[str, Link] = {}
        self._current: Coordinator | None = None
        self._bytes = {"upload_bytes": 0, "download_bytes": 0}

    def connect(self, link: Link) -> Future[None]:
        return self._post(lambda: self._connect(link))

    def disconnect(self, link: Link, reason: Reason, detail: str) -> Future[None]:
        return self._post(lambda: self._disconnect(link, reason, detail))

    def receive(self, link: Link, message: Message) -> Future[None]:
        return self._post(lambda: self._receive(link, message))

    def enrol(self, member: Member) -> Future[None]:
        return self._post(lambda: self._enrol(member))

    def look_at_queue(self) -> Future[None]:
        return self._post(self._start_next)

    def cancel(self, job_id: str) -> Future[None]:
        return self._post(lambda: self._end(job_id, "cancelled", ""))

    def repace(self, job_id: str) -> Future[None]:
        """Takes up the job's stored pacing."""
        return self._post(lambda: self._repace(job_id))

    def expel(self, name: str) -> Future[None]:
        return self._post(lambda: self._expel(name))

    def release(self, name: str) -> Future[None]:
        """Does nothing unless the running job has that client in quarantine."""
        return self._post(lambda: self._release(name))

    def evaluating(self, job_id: str) -> list[int]:
        versions = {version for job, version in self._unscored.copy() if job == job_id}
        if (current := self._current) and current.job_id == job_id and current.awaits_evaluation:
            versions.add(current.progress.model.version)
        return sorted(versions)

    def stop(self) -> None:
        self._stopping.set()
        self._post(lambda: None)

    def run(self) -> None:
        """Returns on `stop`. A failure to store raises: going on would announce what is not on disk."""
        try:
            self._start_next()
            while not self._stopping.is_set():
                self._step()
        finally:
            self._evaluations.shutdown(wait=False, cancel_futures=True)

    def _post(self, action: Callable[[], None]) -> Future[None]:
        done: Future[None] = Future()
        # Running, so that a caller who stops waiting cannot cancel it.
        done.set_running_or_notify_cancel()
        self._events.put((time.monotonic(), action, done))
        return done

    def _step(self) -> None:
        deadline = self._current.deadline if self._current else math.inf
        if self._events.empty() and deadline > time.monotonic():
            self._publish()
        try:
            arrived, action, done = self._events.get(timeout=min(max(0, deadline - time.monotonic()), 3600))
        except queue.Empty:
            self._tick()
            return
        # By arrival: a message that came in time counts, however busy this thread was.
        if arrived >= deadline:
            self._tick()
        action()
        done.set_result(None)

    def _tick(self) -> None:
        if self._current:
            self._carry_out(self._current, self._current.tick(time.monotonic()))

    def _publish(self) -> None:
        if (current := self._current) is None:
            self.activity = None
        elif current.finished:
            self.activity = Activity(current.job_id, True, "the last evaluation")
        elif (active := current.round) is None:
            self.activity = Activity(current.job_id, False, current.waiting_for, current.refusals)
        else:
            self.activity = Activity(
                current.job_id,
                True,
                current.waiting_for,
                current.refusals,
                round=None if active.evaluates else active.number,
                phase="evaluating" if active.evaluates else active.phase,
                deadline=active.deadline,
            )

    def _connect(self, link: Link) -> None:
        if earlier := self._links.get(link.member.name):
            self._disconnect(earlier, Reason.DISCONNECTED, "it connected again")
        self._links[link.member.name] = link
        if self._current:
            self._carry_out(self._current, self._current.connect(link.member))

    def _disconnect(self, link: Link, reason: Reason, detail: str) -> None:
        if self._links.get(link.member.name) is link:
            del self._links[link.member.name]
            if self._current:
                self._carry_out(
                    self._current, self._current.disconnect(link.member.name, time.monotonic(), reason, detail)
                )

    def _receive(self, link: Link, message: Message) -> None:
        if self._current and self._links.get(link.member.name) is link:
            self._bytes["upload_bytes"] += wire_size(message, ClientFrame)
            self._carry_out(self._current, self._current.receive(link.member.name, message, time.monotonic()))

    def _enrol(self, member: Member) -> None:
        if (link := self._links.get(member.name)) and link.member != member:
            self._disconnect(link, Reason.DISCONNECTED, "another device replaced it")
        if self._current:
            self._current.enrol(member)

    def _repace(self, job_id: str) -> None:
        if self._current and self._current.job_id == job_id:
            self._current.pace(self._jobs.get(job_id).pacing)
            self._publish()

    def _expel(self, name: str) -> None:
        self._links.pop(name, None)
        if self._current:
            self._carry_out(self._current, self._current.expel(name, time.monotonic()))

    def _release(self, name: str) -> None:
        if (current := self._current) and name in current.progress.reliability.quarantined:
            self._jobs.add_release(current.job_id, name, current.progress.last_round)
            current.release(name)
            log.info("Job %s: %s is released from quarantine.", current.job_id, name)

    def _end(self, job_id: str, status: JobStatus, detail: str) -> None:
        if self._jobs.end(job_id, status, detail):
            log.info("Job %s is %s%s.", job_id, status, detail and f": {detail}")
        if self._current and self._current.job_id == job_id:
            if open_round := self._current.round:
                news = RoundClosed(job_id, open_round.number, committed=False)
                self._carry_out(self._current, [Send(name, news) for name in open_round.record.selected])
            self._current = None
        self._start_next()

    def _start_next(self) -> None:
        if self._current or (stored := self._jobs.first_in_queue()) is None:
            return
        try:
            progress = self._jobs.resume(stored.id)
        except ShieldwallError as error:
            self._end(stored.id, "failed", str(error))
            return
        log.info("Job %s starts from round %d of %d.", stored.id, progress.model.version, stored.job.rounds)
        self.upload_limit_bytes = max(self.upload_limit_bytes, largest_upload(stored.job, progress.model.layout))
        self._current = current = Coordinator(stored.id, stored.job, progress, self._registry.members())
        current.pace(stored.pacing)
        self._take_bytes()
        effects: list[Effect] = [
            Evaluate(version) for version in range(1, progress.model.version + 1) if is_evaluated(stored.job, version)
        ]
        self._carry_out(
            current, effects + [effect for link in self._links.values() for effect in current.connect(link.member)]
        )

    def _carry_out(self, current: Coordinator, effects: list[Effect]) -> None:
        for effect in effects:
            match effect:
                case Send(client, message) if client in self._links:
                    self._bytes["download_bytes"] += wire_size(message, CoordinatorFrame)
                    self._links[client].send(message)
                case OpenRound():
                    self._jobs.open_round(current.job_id, effect)
                case CloseRound(record, model):
                    record = record.model_copy(update=self._take_bytes())
                    self._jobs.close_round(
                        current.job_id, current.job, CloseRound(record, model), current.progress.reliability.suspicions
                    )
                    log.info("Job %s, %s", current.job_id, record.describe())
                case OpenEvaluation():
                    self._jobs.open_evaluation(current.job_id, effect)
                case CloseEvaluation(evaluation):
                    self._jobs.close_evaluation(current.job_id, evaluation.model_copy(update=self._take_bytes()))
                    log.info("Job %s, %s", current.job_id, evaluation.describe())
                case Evaluate(version) if self._worker.evaluation_data and not current.job.evaluates_at_clients:
                    self._unscored.add((current.job_id, version))
                    self._evaluations.submit(self._evaluate, current.job_id, current.job, version)
                case Finish(status, detail):
                    # Behind the evaluations, so that a job which has ended has its figures.
                    self._evaluations.submit(self._post, functools.partial(self._end, current.job_id, status, detail))

    def _take_bytes(self) -> dict[str, int]:
        counted, self._bytes = self._bytes, dict.fromkeys(self._bytes, 0)
        return counted

    def _evaluate(self, job_id: str, job: Job, version: int) -> None:
        """On the evaluation thread. Training goes on whatever happens here."""
        try:
            if not self._jobs.scores(job_id, between=(version, version)):
                self._jobs.add_score(
                    job_id, Score(version, *self._worker.evaluate(job, self._jobs.model_path(job_id, version)))
                )
        except Exception as error:
            if not self._stopping.is_set():
                log.error("Job %s: evaluating round %d failed: %s", job_id, version, error)
        finally:
            self._unscored.discard((job_id, version))
