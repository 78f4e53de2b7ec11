"""One round at the coordinator: plan, wait for the sites' work, sum each group. No I/O.

Groups are dealt only once training has ended, and each then moves on its own, so a slow one holds up no other. Every
wait has a deadline, so a round always ends. What a round asks for comes from `round_kinds`. `closing` and
`site_evaluation` say what its sums come to.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto
from typing import get_args

import numpy as np

from fl_core.base.errors import ProtocolError, Reason
from fl_core.base.randomness import derive_seed
from fl_core.job.files import spec_digest
from fl_core.job.schema import Job
from fl_core.privacy.calibration import expected_turns
from fl_core.secagg.group import Group, largest_group
from fl_core.wire.messages import NO_VERSION, Decrypted, Member, ModelRequest, Ready, Refusal, RoundMessage
from fl_core.wire.rounds import RoundId
from fl_server.protocol.effects import Send
from fl_server.protocol.encrypted_sum import EncryptedSum, Holder
from fl_server.protocol.group_sum import GroupSum
from fl_server.protocol.pacing import Pacing
from fl_server.protocol.plans import Held, Plans
from fl_server.protocol.progress import Progress
from fl_server.protocol.round_kinds import request_of, sum_width
from fl_server.protocol.waves import Waves
from fl_server.records.rounds import CONNECTION_LOST, Fault, Phase
from fl_server.strategy.record_counts import RecordCounts
from fl_server.strategy.selection import Selection, deal

_DOING = {"keys": "sending keys", "shares": "sending shares"}


class _Stage(Enum):
    """A round goes from the first to the second, and is done when no group is left summing."""

    TRAINING = auto()
    SUMMING = auto()


class Round:
    def __init__(
        self,
        job_id: str,
        job: Job,
        round_id: RoundId,
        progress: Progress,
        selection: Selection,
        pacing: Pacing,
        now: float,
        holder: Holder | None = None,
        full_tally: bool = True,
    ) -> None:
        self.id = round_id
        self.job = job
        self.model = progress.model
        self.opened = now
        self.client_scores = progress.client_scores
        self.fleet = len(progress.turns.keys() | {member.name for member in selection.eligible})
        """Every client that has taken part, or could."""
        self.selected = sorted(member.name for member in selection.clients)
        self._job_id = job_id
        self._selection = selection
        self._pacing = pacing
        self._holder = holder
        self.holder_left = False
        self.full_tally = full_tally

        self._turns = expected_turns(job, available=len(selection.eligible), rounds_left=job.rounds)
        link = self.client_scores.slow_link(self.selected)
        self._request = request_of(round_id.kind, job, self.model, link, self._turns, full_tally)
        self.codec = self._request.codec
        self._plans = Plans(job_id, job, round_id, self.model, self.codec, len(selection.eligible), full_tally)
        self._resent: set[str] = set()
        self._chained_hash = b""

        self._stage = _Stage.TRAINING
        self._faults: dict[tuple[str, Reason], Fault] = {}

        # Filled while the sites train.
        self._training = set(self.selected)
        self._ready: set[str] = set()
        self.declared: dict[str, Ready] = {}
        self._trained_at = now
        self.training_seconds: dict[str, float] = {}

        # Filled once they have.
        self.records = RecordCounts({}, {})
        self._sums: list[GroupSum] = []
        self._dealt_to: dict[str, GroupSum] = {}
        self._sum_of: dict[str, GroupSum] = {}
        """Once it has started."""
        self._waves = Waves()
        self._due: dict[int, float] = {}
        """The deadline of each group that is under way. Every message asks for the earliest."""
        self._due_under = pacing.deadline_seconds

    @property
    def done(self) -> bool:
        return self._stage is _Stage.SUMMING and not self._due and not self._waves.waiting

    @property
    def deadline(self) -> float:
        if self._stage is _Stage.TRAINING:
            return self.opened + self._pacing.deadline_seconds
        if self._due_under != self._pacing.deadline_seconds:
            self._due_under = self._pacing.deadline_seconds
            self._moved(*self._sums)
        return min([self._waves.deadline, *self._due.values()])

    @property
    def awaited(self) -> tuple[str, set[str]]:
        """The phase, and who holds it up."""
        if self._stage is _Stage.TRAINING:
            return self._request.doing, self._training
        return _DOING.get(self.phase, self.phase), set().union(*(group.awaited for group in self._sums))

    @property
    def phase(self) -> Phase:
        """That of the group which is furthest behind."""
        phases: list[Phase] = [group.phase for group in self._sums if not group.done]
        return min(phases, key=get_args(Phase).index) if phases else "training"

    @property
    def phase_seconds(self) -> dict[Phase, float]:
        seconds: dict[Phase, float] = {"training": self._trained_at - self.opened}
        began = self._trained_at
        for phase in get_args(Phase):
            if ends := [group.phase_ends[phase] for group in self._sums if phase in group.phase_ends]:
                ended = max(began, *ends)
                seconds[phase], began = ended - began, ended
        return seconds

    def plan(self, held: Mapping[str, Held]) -> list[Send]:
        """The hash is chained only where all hold the same, since a group's members must sign the same one."""
        holdings = {name: held.get(name, Held()) for name in self.selected}
        if len(alike := set(holdings.values())) == 1 and (chained := self._plans.chained_from(alike.pop())):
            self._chained_hash = chained.model_hash
            return [Send(name, chained) for name in self.selected]
        return [Send(name, self._plans.from_version(own.version)) for name, own in holdings.items()]

    def receive(self, name: str, message: RoundMessage, now: float) -> list[Send]:
        if name == self.job.keyholder:
            return self._receive_from_holder(name, message, now)
        if isinstance(message, Refusal):
            return self.lose(name, message.reason, message.detail, now)
        try:
            if name in self._training:
                return self._receive_while_training(name, message, now)
            return self._tell(self._sum_of.get(name), lambda group: group.receive(name, message, now), now)
        except ProtocolError as error:
            return self.lose(name, error.reason, str(error), now)

    def lose(self, name: str, reason: Reason, detail: str, now: float) -> list[Send]:
        if name == self.job.keyholder:
            return self._lose_holder(name, reason, detail)
        if name not in self._training and name not in self._ready:
            return []
        self.note(name, reason, detail)
        if name in self._training and reason is Reason.DEADLINE:
            self.training_seconds[name] = now - self.opened
        self._training.discard(name)
        self._ready.discard(name)
        if self._stage is _Stage.TRAINING:
            return self._start_sums_if_trained(now)
        return self._tell(self._sum_of.get(name), lambda group: group.lose(name, now), now)

    def discard_upload(self, name: str) -> None:
        """Its whole group goes: to take one upload out of a masked sum would be to unmask it."""
        if name in self._sum_of:
            self._sum_of[name].discard_if_holding(name)
            self._moved(self._sum_of[name])

    def note(self, name: str, reason: Reason, detail: str) -> None:
        self._faults.setdefault((name, reason), Fault(client=name, reason=reason, detail=detail))

    def tick(self, now: float, cut_off: Collection[str] = ()) -> list[Send]:
        """A site in `cut_off` has kept its place in case it came back. If it is late, that is the cause."""
        if self._stage is _Stage.TRAINING:
            late = sorted(self._training) if now >= self.deadline else []
        else:
            late = [name for group in self._sums if now >= group.deadline for name in sorted(group.awaited)]
        doing = self.awaited[0] if late else ""
        sends = []
        for name in late:
            if name in self._training:
                self.training_seconds[name] = now - self.opened
            if name in cut_off and name != self.job.keyholder:
                sends += self.lose(name, Reason.DISCONNECTED, f"{CONNECTION_LOST} while {doing}", now)
            else:
                sends += self.lose(name, Reason.DEADLINE, f"no answer in time while {doing}", now)
        if self._stage is _Stage.TRAINING and now >= self.deadline:
            # Everyone has trained or is out, so only the key holder can be what kept the sums from starting.
            self.holder_left = True
            self._stage = _Stage.SUMMING
        self._waves.tick(now)
        return sends + self._start_waiting(now)

    def interrupt(self, now: float, cut_off: Collection[str]) -> None:
        """Its job is ending, so it will not be closed. Notes what was known of it by then."""
        doing, awaited = self.awaited
        for name in sorted(awaited.intersection(cut_off)):
            self.note(name, Reason.DISCONNECTED, f"{CONNECTION_LOST} while {doing}")
        if self._stage is _Stage.TRAINING:
            self._trained_at = now

    def meet_holder(self, holder: Holder, now: float) -> list[Send]:
        if self._stage is _Stage.SUMMING:
            return []
        self._holder = holder
        return self._start_sums_if_trained(now)

    @property
    def sums(self) -> dict[int, GroupSum]:
        return {group.group.number: group for group in self._sums}

    @property
    def adding_whole_noise(self) -> set[str]:
        return {name for name, ready in self.declared.items() if ready.whole_noise}

    @property
    def bytes_per_second(self) -> dict[str, float]:
        return {name: speed for group in self._sums for name, speed in group.bytes_per_second.items()}

    @property
    def faults(self) -> list[Fault]:
        return sorted(self._faults.values(), key=lambda fault: fault.client)

    def _tell(self, group: GroupSum | None, event: Callable[[GroupSum], list[Send]], now: float) -> list[Send]:
        if group is None:
            return []
        sends = event(group)
        self._moved(group)
        return sends + self._start_waiting(now)

    def _moved(self, *groups: GroupSum) -> None:
        for group in groups:
            if (number := group.group.number) not in self._due:
                continue
            self._due[number] = group.deadline
            if group.done:
                del self._due[number]
                self._waves.note_end(group)

    def _start_waiting(self, now: float) -> list[Send]:
        sends = []
        while group := self._waves.next_to_start(now):
            self._due[group.group.number] = group.deadline
            names = [name for name in group.group.seats if name in self._ready and self._dealt_to.get(name) is group]
            self._sum_of |= dict.fromkeys(names, group)
            sends += group.start(names, now)
            self._moved(group)
        return sends

    def _receive_while_training(self, name: str, message: RoundMessage, now: float) -> list[Send]:
        if isinstance(message, ModelRequest) and name not in self._resent:
            self._resent.add(name)
            return [Send(name, self._plans.from_version(NO_VERSION))]
        if not isinstance(message, Ready):
            raise ProtocolError(Reason.BAD_MESSAGE, f"{type(message).__name__} came in place of Ready")
        if self.job.keyholder and self._request.agrees_on_noise:
            # Raises if no ring has room for that noise. Under masks the advert is checked so.
            sum_width(self.job, self.id.kind, self.codec, self._largest_group(name), message.noise_multiplier)
        self._training.remove(name)
        self.training_seconds[name] = now - self.opened
        self.declared[name] = message
        self._ready.add(name)
        return self._start_sums_if_trained(now)

    def _largest_group(self, name: str) -> int:
        """That this client could be in."""
        fixed = (len(group) for group in self._selection.fixed_groups if any(own.name == name for own in group))
        return max(fixed, default=largest_group(self.job, len(self._selection.clients)))

    def _receive_from_holder(self, name: str, message: RoundMessage, now: float) -> list[Send]:
        if not isinstance(message, Decrypted) or message.group not in self.sums:
            return []
        if message.detail:
            self.note(name, Reason.NOT_DECRYPTED, message.detail)
        return self._tell(self.sums[message.group], lambda group: group.receive(name, message, now), now)

    def _lose_holder(self, name: str, reason: Reason, detail: str) -> list[Send]:
        """Until the sums start it may come back, as the sites have paid for the round. Those that it opened count."""
        self._holder = None
        if self._stage is _Stage.TRAINING:
            return []
        self.note(name, reason, detail)
        self.holder_left = reason is not Reason.DEADLINE
        for group in self._sums:
            if isinstance(group, EncryptedSum):
                group.lose_holder()
        self._moved(*self._sums)
        self._waves.waiting.clear()
        return []

    def _start_sums_if_trained(self, now: float) -> list[Send]:
        """Keys are exchanged only after training, so that the window for a dropout is short."""
        if self._training or (self.job.keyholder and self._holder is None):
            return []
        self._plans.clear()
        self._trained_at = now
        selected = set(self._selection.clients)
        ready = {member for member in selected if member.name in self._ready}
        rng = np.random.default_rng(derive_seed(self.job.seed, "groups", self.id.serial))
        groups = self._selection.fixed_groups or deal(self.job, ready, rng)
        self.records = RecordCounts.of({own.name: self.declared[own.name].records for own in ready}, self.job)
        self._stage = _Stage.SUMMING
        for number, members in enumerate(groups):
            if selected.isdisjoint(members):
                continue
            # By key, not by name: a replaced device does not take its predecessor's seat.
            names = [member.name for member in members if member in ready]
            self._sums.append(group := self._group_sum(number, members, names))
            self._dealt_to |= dict.fromkeys(names, group)
            self._waves.waiting.append(group)
        return self._start_waiting(now)

    @functools.cached_property
    def _spec_digest(self) -> str:
        return spec_digest(self.job.to_json())

    def _group_sum(self, number: int, members: tuple[Member, ...], ready: list[str]) -> GroupSum:
        job, request = self.job, self._request
        full_weight = 0
        if request.weighs_records:
            full_weight = max((self.records.for_weights[name] for name in ready), default=0)
        # A site that was sent the whole model cannot check a chain.
        is_chain_broken = bool(self._chained_hash) and not self._resent.isdisjoint(ready)
        model_hash = self._chained_hash if self._chained_hash and not is_chain_broken else self.model.hash
        setting = (self._spec_digest, model_hash, self.codec.digest, full_weight, self.model.version)
        group = Group(self._job_id, self.id.serial, number, members, *setting)

        if self._holder:
            noise_multiplier = 0.0
            if request.agrees_on_noise:
                noise_multiplier = max((self.declared[name].noise_multiplier for name in ready), default=0)
            return EncryptedSum(job, group, self.codec, self._pacing, self._holder, noise_multiplier, is_chain_broken)

        own_count = 0
        if request.own_coordinates:
            own_count = self.model.next_count(job, self.client_scores.slow_link(ready), self._turns)
        return GroupSum(job, group, self.codec, self._pacing, own_count, is_chain_broken)
