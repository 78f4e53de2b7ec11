"""Runs the queue of jobs. One thread owns their state machines, fires their deadlines and carries out their effects.

So heavy work stays off the event loop, and whatever is stored is on disk before the next send. `schedule` says which
jobs may run side by side.
"""

import functools
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress

from fl_core.base.errors import InputError, Reason, StorageError
from fl_core.review.uploads import largest_upload
from fl_core.wire.messages import Member, Message, RoundClosed
from fl_server.protocol.coordinator import Coordinator, is_evaluated
from fl_server.protocol.effects import Effect, Evaluate, Finish, Send
from fl_server.protocol.one_tally import coordinator_for
from fl_server.protocol.schedule import Demand, Queued, places
from fl_server.records.rounds import JobStatus
from fl_server.runtime.activity import Activity
from fl_server.runtime.examiner import Examiner
from fl_server.runtime.first_models import FirstModels, source_of
from fl_server.runtime.job_run import JobRun, Link
from fl_server.runtime.scoring import Scorer
from fl_server.runtime.slot import RETRY_SECONDS, Slot
from fl_server.runtime.worker import Worker
from fl_server.store.jobs import JobStore
from fl_server.store.registry import Registry

log = logging.getLogger(__name__)

_NAP_SECONDS = 0.1
_ALLOT_SECONDS = 0.25
_ANSWERS_SECONDS = 0.5
# With no commit between them. Each may cost the sites a round of their budget.
MAX_MISHAPS = 3


class _Sparingly:
    """For work that every event asks for, and that grows with the fleet. It gets a tenth of the thread at most."""

    def __init__(self) -> None:
        self._not_before = 0.0

    def run(self, work: Callable[[], None]) -> None:
        if time.monotonic() >= self._not_before:
            began = time.thread_time()
            work()
            self._not_before = time.monotonic() + min(9 * (time.thread_time() - began), 1)


class Engine:
    """Public methods may be called from any thread. Their futures complete once it has acted, or has stopped."""

    def __init__(
        self, jobs: JobStore, registry: Registry, worker: Worker, first_models: FirstModels, keep_checkpoints: int
    ) -> None:
        self.activities: dict[str, Activity] = {}
        """Of each job that has not ended, in the queue's order."""
        self.on_end: Callable[[str], object] = lambda job_id: None
        # Never lowered, so that a late upload for an earlier, larger job is discarded and not taken for an attack.
        self.upload_limit_bytes = 0
        self._jobs = jobs
        self._registry = registry
        self._first_models = first_models
        self._keep_checkpoints = keep_checkpoints
        self._scorer = Scorer(jobs.models, worker)
        self.examiner = Examiner(jobs, worker, self._scorer)
        self._events: queue.Queue[tuple[float, Callable[[], None], Future[None]]] = queue.Queue()
        self._stopping = threading.Event()
        self._links: dict[str, Link] = {}
        self._cut_off: set[str] = set()
        self._publishing = _Sparingly()
        self._looking = _Sparingly()
        self._slots: dict[str, Slot] = {}
        self._read_queue_at = -math.inf
        self._allot_at = -math.inf
        self._store_answers_at = -math.inf

    def connect(self, link: Link) -> Future[None]:
        return self._post(lambda: self._connect(link))

    def reach(self, link: Link, *, reachable: bool) -> Future[None]:
        return self._post(lambda: self._reach(link, reachable))

    def disconnect(self, link: Link, reason: Reason, detail: str) -> Future[None]:
        return self._post(lambda: self._disconnect(link, reason, detail))

    def receive(self, link: Link, message: Message) -> Future[None]:
        return self._post(lambda: self._receive(link, message))

    def enrol(self, member: Member) -> Future[None]:
        return self._post(lambda: self._enrol(member))

    def look_at_queue(self) -> Future[None]:
        return self._post(self._read_queue)

    def cancel(self, job_id: str) -> Future[None]:
        return self._post(lambda: self._end(job_id, "cancelled", ""))

    def repace(self, job_id: str) -> Future[None]:
        """Takes up the job's stored pacing."""
        return self._post(lambda: self._repace(job_id))

    def expel(self, name: str) -> Future[None]:
        return self._post(lambda: self._expel(name))

    def release(self, name: str) -> Future[None]:
        """From the quarantine of each job that has not ended."""
        return self._post(lambda: self._in_each(functools.partial(self._release, name)))

    def evaluating(self, job_id: str) -> list[int]:
        versions = self._scorer.pending(job_id)
        if (slot := self._slots.get(job_id)) and (run := slot.run) and run.machine.awaits_evaluation:
            versions.add(run.machine.progress.model.version)
        return sorted(versions)

    def in_use(self, job_id: str) -> set[int]:
        """The versions of its model that are being measured or scanned."""
        return self._scorer.pending(job_id) | self.examiner.scanning(job_id)

    def stop(self) -> None:
        self._stopping.set()
        self._events.put((time.monotonic(), lambda: None, Future()))

    def run(self) -> None:
        """Returns on `stop`."""
        try:
            while not self._stopping.is_set():
                self._step()
        finally:
            self._scorer.stop()
            while not self._events.empty():
                self._events.get()[2].set_result(None)

    def _post(self, action: Callable[[], None]) -> Future[None]:
        done: Future[None] = Future()
        # Running, so that a caller who stops waiting cannot cancel it.
        done.set_running_or_notify_cancel()
        if self._stopping.is_set():
            done.set_result(None)
        else:
            self._events.put((time.monotonic(), action, done))
        return done

    def _step(self) -> None:
        self._keep_house()
        deadline = min((slot.deadline for slot in self._slots.values()), default=math.inf)
        if deadline > time.monotonic():
            self._publishing.run(self._publish)
        try:
            arrived, action, done = self._events.get(timeout=min(max(0, deadline - time.monotonic()), _NAP_SECONDS))
        except queue.Empty:
            self._tick(self._due_by(time.monotonic()))
            return
        # By arrival: a message that came in time counts, however busy this thread was.
        due = self._due_by(arrived)
        self._tick([slot for slot in due if slot.deadline > -math.inf])
        if any(slot.deadline == -math.inf for slot in due):
            self._looking.run(lambda: self._tick(self._due_by(-math.inf)))
        try:
            action()
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    def _keep_house(self) -> None:
        if time.monotonic() >= self._read_queue_at:
            with suppress(Exception):
                self._read_queue()
        if time.monotonic() >= self._allot_at:
            self._allot()
        if time.monotonic() >= self._store_answers_at:
            self._store_answers_at = time.monotonic() + _ANSWERS_SECONDS
            for slot in self._slots.values():
                # They are only ever shown, so no job is held up for them. They wait for the next try.
                with suppress(StorageError):
                    self._store_answers(slot)

    def _store_answers(self, slot: Slot) -> None:
        if slot.unstored_answers:
            self._jobs.sites.note(slot.stored.id, slot.unstored_answers)
            slot.unstored_answers.clear()

    def _due_by(self, moment: float) -> list[Slot]:
        return [slot for slot in self._slots.values() if slot.deadline <= moment]

    def _tick(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            if slot.run and slot.run.machine.round is None:
                # It may open a round, so its sites must be its own at this very moment.
                self._allot()
            with suppress(Exception):
                self._in(slot, lambda run: run.carry_out(run.machine.tick(time.monotonic())))

    def _in(self, slot: Slot, action: Callable[[JobRun], object]) -> None:
        """An error sets that job back, and is raised again."""
        try:
            if slot.run:
                action(slot.run)
        except Exception as error:
            slot.set_back(error)
            self.activities = self.activities | {slot.stored.id: slot.activity()}
            raise

    def _in_each(self, action: Callable[[JobRun], object]) -> None:
        """An error in one job keeps no other from hearing of it."""
        errors = []
        for slot in list(self._slots.values()):
            try:
                self._in(slot, action)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _tell(self, event: Callable[[Coordinator, float], list[Effect]]) -> None:
        self._in_each(lambda run: run.carry_out(event(run.machine, time.monotonic())))

    def _publish(self) -> None:
        activities = {}
        for job_id, slot in self._slots.items():
            try:
                activities[job_id] = slot.activity()
            except Exception as error:
                slot.set_back(error)
                activities[job_id] = slot.activity()
        self.activities = activities

    def _enrol(self, member: Member) -> None:
        self._in_each(lambda run: run.machine.enrol(member))
        for job_id, slot in self._slots.items():
            if slot.stored.job.concerns(member.name):
                self._jobs.sites.add(job_id, member.name)

    def _connect(self, link: Link) -> None:
        self._links[link.member.name] = link
        self._cut_off.discard(link.member.name)
        self._in_each(lambda run: run.connect(link.member))

    def _reach(self, link: Link, reachable: bool) -> None:
        if self._links.get(name := link.member.name) is link:
            (self._cut_off.discard if reachable else self._cut_off.add)(name)
            self._in_each(lambda run: run.update_reach(name))

    def _disconnect(self, link: Link, reason: Reason, detail: str) -> None:
        if self._links.get(name := link.member.name) is link:
            del self._links[name]
            self._tell(lambda machine, now: machine.disconnect(name, now, reason, detail))

    def _receive(self, link: Link, message: Message) -> None:
        if self._links.get(link.member.name) is link:
            # The sender is not at fault for the disk.
            with suppress(StorageError):
                self._in_each(lambda run: run.receive(link.member.name, message, time.monotonic()))

    def _repace(self, job_id: str) -> None:
        if slot := self._slots.get(job_id):
            self._in(slot, lambda run: run.machine.pace(self._jobs.get(job_id).pacing))
            self._publish()

    def _expel(self, name: str) -> None:
        self._links.pop(name, None)
        self._tell(lambda machine, now: machine.expel(name, now))

    def _release(self, name: str, run: JobRun) -> None:
        if name in (machine := run.machine).progress.quarantine.quarantined:
            self._jobs.add_release(machine.job_id, name, machine.progress.last_round)
            run.carry_out(machine.release(name))
            log.info("Job %s: %s is released from quarantine.", machine.job_id, name)

    def _end(self, job_id: str, status: JobStatus, detail: str) -> None:
        slot = self._slots.get(job_id)
        try:
            so_far = None
            if slot:
                with suppress(StorageError):
                    self._store_answers(slot)
                so_far = slot.run.interrupt(time.monotonic()) if slot.run else None
            has_just_ended = self._jobs.end(job_id, status, detail, so_far, lambda: self.on_end(job_id))
        except Exception as error:
            if slot:
                slot.set_back(error)
            raise
        if has_just_ended:
            log.info("Job %s is %s%s.", job_id, status, detail and f": {detail}")
        self._slots.pop(job_id, None)
        if slot and slot.run and (open_round := slot.run.machine.round):
            news = RoundClosed(job_id, open_round.id.serial, committed=False)
            slot.run.carry_out(Send(name, news) for name in open_round.selected)
        self._allot_at = -math.inf

    def _read_queue(self) -> None:
        try:
            self._slots = {
                stored.id: self._slots.get(stored.id) or Slot(stored, self._jobs.has_begun(stored.id))
                for stored in self._jobs.queue()
            }
        except Exception:
            log.exception("The queue of jobs cannot be read.")
            self._read_queue_at = time.monotonic() + RETRY_SECONDS
            raise
        self._read_queue_at = math.inf
        self._allot()
        self._publish()

    def _allot(self) -> None:
        """A job that is offered here has no turn until the next call, by which time it counts in the schedule."""
        self._allot_at = time.monotonic() + _ALLOT_SECONDS
        slots = list(self._slots.values())
        found = places(list(map(self._queued, slots)), self._links)
        for slot in slots:
            slot.place = place = found[slot.stored.id]
            try:
                if slot.run:
                    slot.run.carry_out(slot.run.machine.allot(has_turn=place.has_turn, busy=place.busy))
                elif not slot.is_resting:
                    self._carry_on(slot)
            except Exception as error:
                slot.set_back(error)

    def _queued(self, slot: Slot) -> Queued:
        stored = slot.stored
        source = source_of(stored.job) if stored.awaits_model else None
        demand = None
        try:
            if slot.run:
                slot.has_begun = slot.run.machine.is_under_way
                # Working it out takes as long as to select a round, and a job on its own has nobody to give way to.
                is_alone = len(self._slots) == 1
                demand = Demand(set(), True) if is_alone else Demand.of(slot.run.machine, time.monotonic())
        except Exception as error:
            slot.set_back(error)
        return Queued(stored.id, stored.job, slot.has_begun, demand, source if source in self._slots else None)

    def _carry_on(self, slot: Slot) -> None:
        """With a job that has no state machine."""
        if slot.unstored:
            slot.unstored.carry_out()
            slot.unstored = None
        if slot.setback and max(slot.mishaps.values(), default=0) >= MAX_MISHAPS:
            self._end(slot.stored.id, "failed", f"the coordinator failed {MAX_MISHAPS} times: {slot.setback.why}")
        elif slot.stored.awaits_model:
            self._fetch_model(slot)
        elif slot.place.is_offered:
            self._start(slot)
        slot.setback = None

    def _fetch_model(self, slot: Slot) -> None:
        """Building a model is slow, so it is done on the scorer's thread."""
        if slot.is_fetching_model or source_of(slot.stored.job) in self._slots:
            return
        slot.is_fetching_model = True
        fetching = self._scorer.afterwards(lambda: self._first_models.take_up(slot.stored))
        fetching.add_done_callback(lambda done: self._post(lambda: self._take_model(slot, done)))

    def _take_model(self, slot: Slot, fetching: Future[None]) -> None:
        slot.is_fetching_model = False
        try:
            fetching.result()
            slot.stored = self._jobs.get(slot.stored.id)
        except InputError as error:
            self._end(slot.stored.id, "failed", str(error).rstrip("."))
        except Exception as error:
            slot.set_back(error)

    def _start(self, slot: Slot) -> None:
        slot.stored = stored = self._jobs.get(slot.stored.id)

        def finish(ending: Finish) -> None:
            self._post(lambda: self._end(stored.id, ending.status, ending.detail))

        def later(run: JobRun, action: Callable[[], None]) -> None:
            def if_it_still_runs() -> None:
                if slot.run is run and stored.id in self._slots:
                    self._in(slot, lambda _: action())

            self._post(if_it_still_runs)

        job, progress = stored.job, self._jobs.resume(stored.id)
        log.info("Job %s starts from version %d of %d.", stored.id, progress.model.version, job.rounds)
        self.upload_limit_bytes = max(self.upload_limit_bytes, largest_upload(job, progress.model.layout))
        machine = coordinator_for(stored.id, job, progress, self._registry.members(), stored.submitter)
        machine.pace(stored.pacing)
        machine.allot(has_turn=False, busy=slot.place.busy)
        slot.run = JobRun(
            machine,
            self._jobs,
            self._scorer,
            self.examiner,
            self._links,
            self._cut_off,
            self._keep_checkpoints,
            finish,
            later,
            slot.unstored_answers,
        )
        slot.run.carry_out(
            Evaluate(version)
            for version in self._jobs.models.unscored(stored.id)
            if version and is_evaluated(job, version)
        )
        for link in self._links.values():
            slot.run.connect(link.member)
        self._allot_at = -math.inf
