"""The coordinator's state machine for one job. Messages and the time go in, and effects come out.

The gRPC driver and the simulator both drive this object. Each must call `tick` once the time reaches `deadline`;
rounds only ever open from there. `states` names the states and the legal moves.

It guarantees that a round's number is stored before any client hears it, and that the outcome is stored before any
client is told. All that it needs after a restart is in `Progress`. A client that vanishes, stalls or breaks the
protocol costs only its own place in the round or, under masks, its group's sum. What a false update can do depends on
the job's rule.
"""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from typing_extensions import assert_never

from fl_core.base.arrays import Floats
from fl_core.base.errors import ProtocolError, Reason
from fl_core.base.identity import fingerprint
from fl_core.base.plurals import counted
from fl_core.base.randomness import derive_seed
from fl_core.job.schema import Job
from fl_core.learning.backdoors.findings import Scan
from fl_core.secagg import vouchers
from fl_core.secagg.homomorphic import PublicKey
from fl_core.wire.messages import Answer, HolderKey, Member, Message, Offer, Plan, RoundClosed, RoundMessage, Upload
from fl_core.wire.rounds import RoundKind
from fl_server.protocol import waiting
from fl_server.protocol.closing import close_round, round_record
from fl_server.protocol.effects import Effect, Evaluate, Finish, OpenEvaluation, OpenRound, Repair, Send
from fl_server.protocol.encrypted_sum import Holder
from fl_server.protocol.fleet import Fleet
from fl_server.protocol.pacing import Pacing
from fl_server.protocol.plans import early_model
from fl_server.protocol.progress import Progress
from fl_server.protocol.repair import ending_after, repair_round
from fl_server.protocol.round import Round
from fl_server.protocol.site_evaluation import close_evaluation, evaluation_record
from fl_server.protocol.states import BetweenRounds, Finished, Gathering, InRound, Repairing, State, Waiting, moved
from fl_server.protocol.waiting import some_names
from fl_server.records.rounds import EvaluationRecord, RoundRecord
from fl_server.strategy.cohorts import with_cohorts
from fl_server.strategy.participation import Groups
from fl_server.strategy.selection import Selection, select, select_evaluators

MAX_FAILURES_RUNNING = 10
# Once a job could start, it gives enrolled clients this long to arrive. Groups and noise are set from who is there.
GATHER_SECONDS = 30
_EVALUATION_TRIES = 3
_AT_ONCE = -math.inf


class Coordinator:
    """Of a job that trains. `one_tally` has that of the other kinds."""

    def __init__(
        self, job_id: str, job: Job, progress: Progress, enrolled: Iterable[Member], submitter: str = ""
    ) -> None:
        self.job_id = job_id
        self._offer = Offer(job_id, job.to_json(), submitter)
        self._has_turn = True
        self._first_asked = math.inf
        """When the queue first asked whether it could go on."""
        self.job = job
        self.progress = progress
        self.pacing = Pacing.of(job)
        self.state: State = Waiting()
        self._fleet = Fleet(job, progress.quarantine, enrolled)
        self._next_look = _AT_ONCE
        self._last_call = math.inf
        """When a job that has ended stops waiting for sites to evaluate its last model."""
        self._last_failure = ""
        self._descent: tuple[int, Floats | None] = (0, None)

    @property
    def round(self) -> Round | None:
        state = self.state
        return state.round if isinstance(state, InRound) else None

    @property
    def finished(self) -> bool:
        return isinstance(self.state, Finished)

    @property
    def deadline(self) -> float:
        match state := self.state:
            case Waiting() | Gathering() | BetweenRounds():
                return self._next_look
            case InRound():
                return state.round.deadline
            case Repairing() | Finished():
                return math.inf
            case _:
                assert_never(state)

    @property
    def waiting_for(self) -> str:
        fleet = self._fleet
        if isinstance(self.state, Repairing):
            return "the coordinator to repair the model on its test data (--eval-data)"
        if self.job.keyholder and fleet.lacks_holder and not self.pacing.paused:
            return waiting.for_holder(self.job.keyholder, fleet)
        if opened := self.round:
            return waiting.for_round(opened, fleet)
        if self.pacing.paused:
            return "an operator to resume it"
        available = fleet.available()
        if fleet.preparing:
            return f"{some_names(fleet.preparing)} to prepare their data ({len(available)} are ready)"
        if self._last_call < math.inf:
            return "enough sites to evaluate the last model"
        if self._select(available):
            return waiting.for_latecomers(len(available), GATHER_SECONDS, fleet)
        without_cohort = {member.name for member in available - self._with_cohorts(available)[0]}
        return waiting.for_clients(self.job, self.pacing.quorum(self.job), fleet, without_cohort)

    @property
    def awaits_evaluation(self) -> bool:
        """Whether the sites have yet to evaluate the latest model. May be read from any thread."""
        is_last = self.progress.repair is not None or self.progress.model.version >= self.job.last_version
        return not isinstance(self.state, Repairing) and self._evaluation_is_due(
            Finish("completed", "") if is_last else None
        )

    @property
    def refusals(self) -> dict[str, str]:
        return self._fleet.refusals

    @property
    def undecided(self) -> set[str]:
        return self._fleet.undecided

    @property
    def is_under_way(self) -> bool:
        return bool(self.round or self.progress.has_begun)

    @property
    def in_its_round(self) -> list[str]:
        return self.round.selected if self.round else []

    @property
    def awaited_and_cut_off(self) -> set[str]:
        return self.round.awaited[1] & self._fleet.out_of_reach if self.round and self._fleet.out_of_reach else set()

    def wanted(self) -> set[str]:
        """The sites that are here, and that it may yet call."""
        fleet = self._fleet
        last_evaluators = fleet.spent & fleet.connected if self._ending() else set()
        return {member.name for member in fleet.here()} | last_evaluators

    def can_go_on(self, now: float) -> bool:
        """False if it waits for something that may never come, such as an approval or a site."""
        self._first_asked = min(self._first_asked, now)
        if isinstance(self.state, Repairing):
            # It needs no site meanwhile, and may be waiting for test data.
            return False
        if self.round or self.finished or self.pacing.paused or self._ending():
            return True
        if self._select(self._fleet.here()) and not self._fleet.lacks_holder:
            return True
        # Sites come back one by one after a restart, and that must not change the order of the jobs.
        is_patient = self.is_under_way or now < self._first_asked + min(GATHER_SECONDS, self.pacing.deadline_seconds)
        return is_patient and self._select(self._fleet.hopeful()) is not None

    def allot(self, *, has_turn: bool, busy: frozenset[str]) -> list[Effect]:
        """Says whether it may open rounds, and which sites it must leave to other jobs."""
        fleet = self._fleet
        if (has_turn, busy) == (self._has_turn, fleet.busy):
            return []
        freed = (fleet.busy - busy) & (fleet.connected | fleet.out_of_reach) - fleet.refusals.keys()
        self._has_turn = has_turn
        fleet.busy = busy
        self._next_look = _AT_ONCE
        effects: list[Effect] = []
        for name in sorted(freed):
            # A site holds one job's model and records at a time, so it has to get ready again.
            fleet.forget_answer(name)
            effects.append(Send(name, self._offer))
        return [*effects, *(effect for name in sorted(fleet.connected) for effect in self._model_if_wanted(name))]

    def take_descent(self, version: int, descent: Floats | None) -> None:
        """The way in which that model's loss on the coordinator's data falls. May be called from any thread.

        No round waits for it. One that closes before it has come is judged without it.
        """
        self._descent = (version, descent)

    def take_repair(self, weights: Floats, before: Scan, now: float) -> list[Effect]:
        """The answer to `Repair`."""
        if not isinstance(state := self.state, Repairing):
            return []
        if not np.isfinite(weights[: self.progress.model.layout.moving]).all():
            return self.fail_repair("its weights were no longer finite")
        opening, closing = repair_round(self.progress, weights, before, state.ending, now - state.since)
        self.progress.count(closing.record, self.job)
        self.progress.model = closing.model or self.progress.model
        self._move(BetweenRounds())
        self._next_look = _AT_ONCE
        return [opening, closing]

    def fail_repair(self, why: str) -> list[Effect]:
        """The job fails, so that no site is given a model which lacks the protection that it asked for."""
        if not isinstance(state := self.state, Repairing):
            return []
        ending = Finish("failed", state.ending.detail)
        return self._finish(ending.adding(f"backdoor_defence could not repair the model: {why}"))

    def release(self, name: str) -> list[Effect]:
        """The driver stores the release first."""
        self.progress.quarantine.release(name)
        self._next_look = _AT_ONCE
        return self._model_if_wanted(name)

    def pace(self, pacing: Pacing) -> None:
        """A pause lets the round in progress finish, as its sites have paid for it."""
        vars(self.pacing).update(vars(pacing))
        self._next_look = _AT_ONCE
        self._last_call = math.inf

    def expel(self, name: str, now: float) -> list[Effect]:
        self._fleet.expel(name)
        if self.round:
            self.round.discard_upload(name)
        return self.disconnect(name, now, Reason.REVOKED, "an operator revoked it")

    def enrol(self, member: Member) -> None:
        if self._fleet.concerns(member.name):
            self._fleet.enrolled[member.name] = member

    def connect(self, member: Member) -> list[Effect]:
        if not self._fleet.concerns(member.name):
            return []
        self._fleet.connect(member)
        return [Send(member.name, self._offer)]

    def disconnect(self, name: str, now: float, reason: Reason = Reason.DISCONNECTED, detail: str = "") -> list[Effect]:
        self._fleet.disconnect(name)
        self._next_look = _AT_ONCE
        if self.round is None:
            return []
        return self._settle(self.round.lose(name, reason, detail, now), now)

    def reach(self, name: str, *, reachable: bool) -> None:
        """A client that is out of reach keeps its place in the open round, and is called to no other."""
        if self._fleet.concerns(name):
            self._fleet.reach(name, reachable=reachable)
            self._next_look = _AT_ONCE

    def receive(self, name: str, message: Message, now: float) -> list[Effect]:
        if not self._fleet.concerns(name):
            return []
        if isinstance(message, HolderKey) and name == self.job.keyholder:
            return self._take_key(self._fleet.enrolled[name], message, now)
        if isinstance(message, Answer) and message.job_id == self.job_id:
            self._fleet.note_answer(name, message)
            self._next_look = _AT_ONCE
            return self._model_if_wanted(name)
        if self.round is None or not isinstance(message, RoundMessage):
            return []
        if (message.job_id, message.round_id) == (self.job_id, self.round.id):
            return self._settle(self.round.receive(name, message, now), now)
        if isinstance(message, Upload):
            self.round.note(name, Reason.WRONG_ROUND, f"an update for {message.round_id} was discarded")
        return []

    def tick(self, now: float) -> list[Effect]:
        if now < self.deadline:
            return []
        match state := self.state:
            case Waiting() | Gathering() | BetweenRounds():
                return self._look(now)
            case InRound():
                return self._settle(state.round.tick(now, self._fleet.out_of_reach), now)
            case Repairing() | Finished():
                return []
            case _:
                assert_never(state)

    def interrupt(self, now: float) -> RoundRecord | EvaluationRecord | None:
        """For a job that is being ended from outside: its open round, as far as it has come."""
        if (opened := self.round) is None:
            return None
        opened.interrupt(now, self._fleet.out_of_reach)
        match opened.id.kind:
            case RoundKind.TRAINING:
                so_far = {
                    "faults": opened.faults,
                    "seconds": now - opened.opened,
                    "phase_seconds": opened.phase_seconds,
                }
                return round_record(opened).model_copy(update=so_far)
            case RoundKind.EVALUATION:
                return evaluation_record(opened).model_copy(update={"faults": opened.faults})
            case _:
                assert_never(opened.id.kind)

    def _model_if_wanted(self, name: str) -> list[Effect]:
        model = self.progress.model
        if self.finished or not self._has_turn or not self._fleet.grant_model(name, model.version):
            return []
        return [Send(name, early_model(self.job_id, self.job, model))]

    def _move(self, following: State) -> None:
        self.state = moved(self.state, following)

    def _look(self, now: float) -> list[Effect]:
        """With no round open: end the job, open a round, or go on waiting."""
        self._next_look = math.inf
        ending = self._ending()
        if ending and self.job.backdoor_defence and self.progress.model.version and self.progress.repair is None:
            self._move(Repairing(ending, since=now))
            return [Repair(self.progress.model.version)]
        if self._evaluation_is_due(ending):
            kind = RoundKind.EVALUATION
        elif ending:
            return self._finish(ending)
        else:
            kind = RoundKind.TRAINING
        if self.pacing.paused or self._fleet.lacks_holder:
            return []
        if not self._has_turn or (selection := self._selection_for(kind)) is None:
            self._move(Waiting())
            return self._wait_for_evaluators(ending, now) if ending else []
        if isinstance(self.state, Waiting):
            self._move(Gathering(since=now))
        if isinstance(self.state, Gathering) and now < (until := self.state.since + self._patience()):
            self._next_look = until
            return []
        return self._open(kind, selection, now)

    def _take_key(self, member: Member, key: HolderKey, now: float) -> list[Effect]:
        try:
            vouchers.check_key(key, fingerprint(member.public_key))
            self._fleet.holder = Holder(member.name, key, PublicKey(key.encryption_key))
            self._next_look = _AT_ONCE
        except ProtocolError as error:
            self._fleet.answers[member.name] = Answer(self.job_id, error.reason, str(error))
        if self.round is None or self._fleet.holder is None:
            return []
        return self._settle(self.round.meet_holder(self._fleet.holder, now), now)

    def _patience(self) -> float:
        if self._fleet.preparing:
            # A client may be decoding its photos, which takes longer than to connect.
            return self.pacing.deadline_seconds
        if self._fleet.enrolled.keys() - self._fleet.connected or self._fleet.undecided:
            return min(GATHER_SECONDS, self.pacing.deadline_seconds)
        return 0

    def _evaluation_is_due(self, ending: Finish | None) -> bool:
        version = self.progress.model.version
        if not (self.job.evaluates_at_clients and version) or version in self.progress.evaluated:
            return False
        # Under DP a second try would be paid for out of the rounds still to come.
        allowed = 1 if self.job.privacy and not ending else _EVALUATION_TRIES
        return bool(ending or is_evaluated(self.job, version)) and self.progress.evaluation_tries[version] < allowed

    def _wait_for_evaluators(self, ending: Finish, now: float) -> list[Effect]:
        self._last_call = min(self._last_call, now + self.pacing.deadline_seconds)
        self._next_look = self._last_call
        return self._finish(ending) if now >= self._last_call else []

    def give_up(self) -> list[Effect]:
        return self._finish(Finish("failed", f"it would wait for ever for {self.waiting_for}"))

    def _finish(self, ending: Finish) -> list[Effect]:
        self._move(Finished())
        version = self.progress.model.version
        if version == 0:
            return [ending]
        if not self.job.evaluates_at_clients:
            return [Evaluate(version), ending]
        if version in self.progress.evaluated:
            return [ending]
        return [ending.adding("the sites could not evaluate the last model")]

    def _select(self, available: set[Member]) -> Selection | None:
        if len(available) < self.pacing.minimum:
            return None
        # The first fixed groups do not depend on the round's number, so that a restore deals the same ones again.
        first_deal = self.job.fixed_groups and not self.progress.fixed_groups
        number = 1 if first_deal else self.progress.last_round + 1
        rng = np.random.default_rng(derive_seed(self.job.seed, "selection", number))
        callable_now, fixed = self._with_cohorts(available)
        return select(self.job, callable_now, self.progress, rng, fixed)

    def _with_cohorts(self, available: set[Member]) -> tuple[set[Member], Groups]:
        progress = self.progress
        return with_cohorts(
            available, self._fleet.cohorts, progress.fixed_groups, progress.earlier_groups, self.job.smallest_group
        )

    def _selection_for(self, kind: RoundKind) -> Selection | None:
        match kind:
            case RoundKind.TRAINING:
                return self._select(self._fleet.available())
            case RoundKind.EVALUATION:
                rng = np.random.default_rng(derive_seed(self.job.seed, "evaluators", self.progress.last_evaluation))
                return select_evaluators(self.job, *self._with_cohorts(self._fleet.evaluators()), rng)
            case _:
                assert_never(kind)

    def _ending(self) -> Finish | None:
        version = self.progress.model.version
        if self.progress.repair:
            return ending_after(self.progress.repair)
        if isinstance(self.state, Repairing):
            return self.state.ending
        if version >= self.job.rounds:
            return Finish("completed", self.progress.warning)
        if self.progress.failures_running >= MAX_FAILURES_RUNNING:
            return Finish("failed", f"{MAX_FAILURES_RUNNING} rounds running were abandoned{self._last_failure}")
        spent = self._fleet.spent
        if not (spent and self.job.privacy):
            return None
        # Clients that are away may come back, and others may approve, but a spent budget does not.
        hopeful = self._fleet.hopeful() | self._fleet.members(self._fleet.undecided)
        if self._select(hopeful) or not self._select(hopeful | self._fleet.members(spent)):
            return None
        rounds = counted(self.job.rounds, "round")
        detail = f"the privacy budget of {some_names(spent)} ran out after {version} of {rounds}"
        return Finish("completed" if version else "failed", detail)

    def _open(self, kind: RoundKind, selection: Selection, now: float) -> list[Effect]:
        progress = self.progress
        progress.fixed_groups = selection.fixed_groups
        round_id = progress.next_round(kind)
        fleet = self._fleet
        full_tally = {member.name for member in selection.clients} <= fleet.with_full_tally
        opened = Round(self.job_id, self.job, round_id, progress, selection, self.pacing, now, fleet.holder, full_tally)
        self._move(InRound(opened))
        plans = self._noting_plans(opened.plan(fleet.held))
        match kind:
            case RoundKind.TRAINING:
                return [OpenRound(round_record(opened), selection.fixed_groups), *plans]
            case RoundKind.EVALUATION:
                return [OpenEvaluation(evaluation_record(opened), selection.fixed_groups), *plans]
            case _:
                assert_never(kind)

    def _noting_plans(self, sends: Sequence[Send]) -> list[Effect]:
        for send in sends:
            if isinstance(send.message, Plan):
                self._fleet.note_plan(send.client, send.message)
        return list(sends)

    def _settle(self, sends: Sequence[Send], now: float) -> list[Effect]:
        done = self.round
        if done is None or not done.done:
            return self._noting_plans(sends)
        self._move(BetweenRounds())
        self._next_look = _AT_ONCE
        match done.id.kind:
            case RoundKind.TRAINING:
                return self._conclude_round(done, now)
            case RoundKind.EVALUATION:
                return self._conclude_evaluation(done)
            case _:
                assert_never(done.id.kind)

    def _conclude_evaluation(self, done: Round) -> list[Effect]:
        closing = close_evaluation(done)
        self.progress.count_evaluation(closing.record)
        news = RoundClosed(self.job_id, done.id.serial, committed=closing.record.status == "committed")
        return [closing, *(Send(name, news) for name in closing.record.selected)]

    def _conclude_round(self, done: Round, now: float) -> list[Effect]:
        version, descent = self._descent
        closing = close_round(done, now, descent if version == done.model.version else None)
        record = closing.record
        model = closing.model
        held_before = self._fleet.quarantined
        self.progress.count(record, self.job)
        self.progress.quarantine.observe(record, self.job)
        record.quarantined = sorted(self._fleet.quarantined - held_before)
        # No other job tells a client whether it passed the screen: that would help a poisoner to tune its attack.
        counted = set(record.counted if done.codec.control_step else [])
        news = functools.partial(RoundClosed, self.job_id, done.id.serial, committed=model is not None)
        effects: list[Effect] = [closing, *(Send(name, news(counted=name in counted)) for name in record.selected)]
        if model is None:
            self._last_failure = f"; the last was {record.describe()}"
            return effects
        self.progress.model = model
        is_due = is_evaluated(self.job, model.version) and model.version < self.job.last_version
        # So that what the repair has cost can be seen.
        precedes_the_repair = model.version == self.job.rounds < self.job.last_version
        if not self.job.evaluates_at_clients and (is_due or precedes_the_repair):
            effects.append(Evaluate(model.version))
        return effects


def is_evaluated(job: Job, version: int) -> bool:
    return job.evaluation.every is not None and version % job.evaluation.every == 0
