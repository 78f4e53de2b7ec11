"""The coordinator's state machine for one job. Messages and the time go in, and effects come out.

The gRPC driver and the simulator both drive this object. Each must call `tick` once the time
reaches `deadline`; rounds only ever open from there.
"""

import functools
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from typing_extensions import assert_never

from fl_core.base.errors import ProtocolError, Reason
from fl_core.base.identity import fingerprint
from fl_core.base.randomness import derive_seed
from fl_core.job.schema import Job
from fl_core.secagg import vouchers
from fl_core.secagg.homomorphic import PublicKey
from fl_core.wire.messages import Answer, HolderKey, Member, Message, Offer, RoundClosed, RoundMessage, Upload
from fl_core.wire.rounds import RoundId, RoundKind
from fl_server.protocol.closing import close_round, round_record
from fl_server.protocol.effects import Effect, Evaluate, Finish, OpenEvaluation, OpenRound, Send
from fl_server.protocol.encrypted_sum import Holder
from fl_server.protocol.pacing import Pacing
from fl_server.protocol.progress import Progress
from fl_server.protocol.round import Round
from fl_server.protocol.site_evaluation import close_evaluation, evaluation_record
from fl_server.strategy.quarantine import Suspicion
from fl_server.strategy.selection import Selection, select, select_evaluators

MAX_FAILURES_RUNNING = 10
# Once a job could start, it gives enrolled clients this long to arrive. Groups and noise are set from who is there.
GATHER_SECONDS = 30
_EVALUATION_TRIES = 3


class Coordinator:
    def __init__(self, job_id: str, job: Job, progress: Progress, enrolled: Iterable[Member]) -> None:
        self.job_id, self.job, self.progress = job_id, job, progress
        self.pacing = Pacing.of(job)
        self.round: Round | None = None
        self.finished = False
        self._enrolled = {member.name: member for member in enrolled}
        self._connected: set[str] = set()
        self._out_of_reach: set[str] = set()
        self._answers: dict[str, Answer] = {}
        self._held_versions: dict[str, int] = {}
        self._next_look = -math.inf
        self._gathering_since: float | None = None
        self._last_call = math.inf
        self._last_failure = ""
        self._holder: Holder | None = None

    @property
    def deadline(self) -> float:
        if self.finished:
            return math.inf
        return self.round.deadline if self.round else self._next_look

    @property
    def waiting_for(self) -> str:
        if self._lacks_holder and not self.pacing.paused:
            why = self.refusals.get(self.job.keyholder or "", "it is not running `shieldwall keyholder run`")
            return f"the key holder '{self.job.keyholder}': {why}"
        if self.round:
            phase, names = self.round.awaited
            what = _round_words(self.round.id)
            away = names & self._out_of_reach
            return f"{what}: {_some(names)} still {phase}" + (f"; out of reach: {_some(away)}" if away else "")
        if self.pacing.paused:
            return "an operator to resume it"
        available = len(self._available())
        if preparing := self._connected - self._answers.keys():
            return f"{_some(preparing)} to prepare their data ({available} are ready)"
        if self._last_call < math.inf:
            return "enough sites to evaluate the last model"
        if self._select(self._available()):
            return f"the other enrolled clients, for up to {GATHER_SECONDS} s ({available} are here)"
        if available >= self.pacing.quorum(self.job):
            need = f"{self.job.aggregation.groups_needed} of its fixed groups to have enough members present"
        else:
            need = f"{self.pacing.quorum(self.job)} clients"
        refusers: dict[str, list[str]] = {}
        for name, why in self.refusals.items():
            refusers.setdefault(why, []).append(name)
        refusals = [f"refused by {_some(names)}: {detail}" for detail, names in sorted(refusers.items())[:3]]
        held = [f"in quarantine: {_some(self._quarantined)}"] if self._quarantined else []
        far = [f"out of reach: {_some(self._out_of_reach)}"] if self._out_of_reach else []
        return "; ".join([f"{need}; {available} available", *refusals, *held, *far])

    @property
    def awaits_evaluation(self) -> bool:
        """Whether the sites have yet to evaluate the latest model. May be read from any thread."""
        return self._evaluation_is_due(
            Finish("completed", "") if self.progress.model.version >= self.job.rounds else None
        )

    @property
    def refusals(self) -> dict[str, str]:
        return {name: answer.detail or answer.reason.value for name, answer in self._answers.items() if answer.reason}

    @property
    def _lacks_holder(self) -> bool:
        return self.job.keyholder is not None and (self._holder is None or self.job.keyholder not in self._connected)

    @property
    def _quarantined(self) -> dict[str, Suspicion]:
        return self.progress.quarantine.quarantined

    def release(self, name: str) -> None:
        """The driver stores the release first."""
        self.progress.quarantine.release(name)
        self._next_look = -math.inf

    def pace(self, pacing: Pacing) -> None:
        """A pause lets the round in progress finish, as its sites have paid for it."""
        vars(self.pacing).update(vars(pacing))
        self._next_look, self._last_call = -math.inf, math.inf

    def expel(self, name: str, now: float) -> list[Effect]:
        self._enrolled.pop(name, None)
        self._answers.pop(name, None)
        if self.round:
            self.round.discard_upload(name)
        return self.disconnect(name, now, Reason.REVOKED, "an operator revoked it")

    def enrol(self, member: Member) -> None:
        self._enrolled[member.name] = member

    def connect(self, member: Member) -> list[Effect]:
        self.enrol(member)
        self._connected.add(member.name)
        self._out_of_reach.discard(member.name)
        self._answers.pop(member.name, None)
        return [Send(member.name, Offer(self.job_id, self.job.to_json()))]

    def disconnect(self, name: str, now: float, reason: Reason = Reason.DISCONNECTED, detail: str = "") -> list[Effect]:
        self._connected.discard(name)
        self._out_of_reach.discard(name)
        self._holder = None if name == self.job.keyholder else self._holder
        self._next_look = -math.inf
        return self._settle(self.round.lose(name, reason, detail, now), now) if self.round else []

    def reach(self, name: str, *, reachable: bool) -> None:
        """A client that is out of reach keeps its place in the open round, and is called to no other."""
        (self._connected.add if reachable else self._connected.discard)(name)
        (self._out_of_reach.discard if reachable else self._out_of_reach.add)(name)
        self._next_look = -math.inf

    def receive(self, name: str, message: Message, now: float) -> list[Effect]:
        if isinstance(message, HolderKey) and name == self.job.keyholder:
            self._take_key(self._enrolled[name], message)
            return self._settle(self.round.meet_holder(self._holder, now), now) if self.round and self._holder else []
        if isinstance(message, Answer) and message.job_id == self.job_id:
            # A job is offered twice, and the later answer may have crossed a plan that brought the model.
            if name not in self._answers:
                self._held_versions[name] = message.held_version
            self._answers[name] = message
            self._next_look = -math.inf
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
        if self.round:
            return self._settle(self.round.tick(now), now)
        self._next_look, ending = math.inf, self._ending()
        evaluates = self._evaluation_is_due(ending)
        if ending and not evaluates:
            return self._finish(ending)
        if self.pacing.paused or self._lacks_holder:
            return []
        if (selection := self._select_evaluators() if evaluates else self._select(self._available())) is None:
            self._gathering_since = None
            return self._wait_for_evaluators(ending, now) if ending else []
        self._gathering_since = now if self._gathering_since is None else self._gathering_since
        if now < (until := self._gathering_since + self._patience()):
            self._next_look = until
            return []
        self._gathering_since = -math.inf
        return self._open(RoundKind.EVALUATION if evaluates else RoundKind.TRAINING, selection, now)

    def _take_key(self, holder: Member, key: HolderKey) -> None:
        try:
            vouchers.check_key(key, fingerprint(holder.public_key))
            self._holder, self._next_look = Holder(holder.name, key, PublicKey(key.encryption_key)), -math.inf
        except ProtocolError as error:
            self._answers[holder.name] = Answer(self.job_id, error.reason, str(error))

    def _patience(self) -> float:
        """A client that is connected but has not answered is decoding its photos, which takes longer."""
        if self._connected - self._answers.keys():
            return self.pacing.deadline_seconds
        return min(GATHER_SECONDS, self.pacing.deadline_seconds) if self._enrolled.keys() - self._connected else 0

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
        self.finished = True
        version = self.progress.model.version
        if version and self.job.evaluates_at_clients and version not in self.progress.evaluated:
            detail = "; ".join(filter(None, [ending.detail, "the sites could not evaluate the last model"]))
            return [Finish(ending.status, detail)]
        return [Evaluate(version), ending] if version and not self.job.evaluates_at_clients else [ending]

    def _available(self) -> set[Member]:
        answered = (self._connected & self._answers.keys()) - self._quarantined.keys()
        return {self._enrolled[name] for name in answered if not self._refuses(name)}

    def _select(self, available: set[Member]) -> Selection | None:
        if len(available) < self.pacing.minimum:
            return None
        # The first fixed groups do not depend on the round's number, so that a restore deals the same ones again.
        first_deal = self.job.fixed_groups and not self.progress.fixed_groups
        number = 1 if first_deal else self.progress.last_round + 1
        rng = np.random.default_rng(derive_seed(self.job.seed, "selection", number))
        return select(self.job, available, self.progress, rng)

    def _select_evaluators(self) -> Selection | None:
        """A site that can afford no more training has kept enough for this."""
        spent = (self._connected & self._spent()) - self._quarantined.keys()
        available = self._available() | {self._enrolled[name] for name in spent}
        rng = np.random.default_rng(derive_seed(self.job.seed, "evaluators", self.progress.last_evaluation))
        return select_evaluators(self.job, available, self.progress.fixed_groups, rng)

    def _spent(self) -> set[str]:
        return {name for name, answer in self._answers.items() if answer.reason is Reason.BUDGET_SPENT}

    def _ending(self) -> Finish | None:
        version = self.progress.model.version
        if version >= self.job.rounds:
            return Finish("completed", "")
        if self.progress.failures_running >= MAX_FAILURES_RUNNING:
            return Finish("failed", f"{MAX_FAILURES_RUNNING} rounds running were abandoned{self._last_failure}")
        spent = self._spent()
        # Clients that are away may come back, but a spent budget does not.
        hopeful = {
            member for name, member in self._enrolled.items() if not (self._refuses(name) or name in self._quarantined)
        }
        if not (spent and self.job.privacy):
            return None
        if self._select(hopeful) or not self._select(hopeful | {self._enrolled[name] for name in spent}):
            return None
        detail = f"the privacy budget of {_some(spent)} ran out after {version} of {self.job.rounds} rounds"
        return Finish("completed" if version else "failed", detail)

    def _refuses(self, name: str) -> bool:
        """The key holder has no data, and is in no sum."""
        return name == self.job.keyholder or (name in self._answers and self._answers[name].reason is not None)

    def _open(self, kind: RoundKind, selection: Selection, now: float) -> list[Effect]:
        progress = self.progress
        progress.fixed_groups = selection.fixed_groups
        round_id = progress.next_round(kind)
        opened = Round(self.job_id, self.job, round_id, progress, selection, self.pacing, now, self._holder)
        self.round = opened
        plans = opened.plan(self._held_versions)
        self._held_versions |= dict.fromkeys(opened.selected, progress.model.version)
        match kind:
            case RoundKind.TRAINING:
                return [OpenRound(round_record(opened), selection.fixed_groups), *plans]
            case RoundKind.EVALUATION:
                return [OpenEvaluation(evaluation_record(opened), selection.fixed_groups), *plans]
            case _:
                assert_never(kind)

    def _settle(self, sends: Sequence[Send], now: float) -> list[Effect]:
        if self.round is None or not self.round.done:
            return list(sends)
        done, self.round, self._next_look = self.round, None, -math.inf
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
        closing = close_round(done, now)
        record, model = closing.record, closing.model
        held_before = set(self._quarantined)
        self.progress.count(record, self.job)
        self.progress.quarantine.observe(record, self.job)
        record.quarantined = sorted(self._quarantined.keys() - held_before)
        # No other job tells a client whether it passed the screen: that would help a poisoner to tune its attack.
        counted = set(record.counted if done.codec.control_step else [])
        news = functools.partial(RoundClosed, self.job_id, done.id.serial, committed=model is not None)
        effects: list[Effect] = [closing, *(Send(name, news(counted=name in counted)) for name in record.selected)]
        if model is None:
            self._last_failure = f"; the last was {record.describe()}"
            return effects
        self.progress.model = model
        if (
            not self.job.evaluates_at_clients
            and is_evaluated(self.job, model.version)
            and model.version < self.job.rounds
        ):
            effects.append(Evaluate(model.version))
        return effects


def is_evaluated(job: Job, version: int) -> bool:
    return job.evaluation.every is not None and version % job.evaluation.every == 0


def _some(names: Collection[str]) -> str:
    shown = sorted(names)[:4]
    return ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(names) > len(shown) else "")


def _round_words(round_id: RoundId) -> str:
    match round_id.kind:
        case RoundKind.TRAINING:
            return str(round_id)
        case RoundKind.EVALUATION:
            return "the sites' evaluation"
        case _:
            assert_never(round_id.kind)
