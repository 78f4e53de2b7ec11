"""One round at the coordinator: plan, wait for the sites' work, sum each group. No I/O.

An evaluation at the sites is such a round too. `closing` says what the sums come to.
"""

import math
from collections.abc import Mapping
from typing import get_args

import numpy as np

from fl_core import tally
from fl_core.errors import ProtocolError, Reason
from fl_core.job import Job, spec_digest
from fl_core.messages import NO_VERSION, ModelRequest, Plan, Ready, Refusal, RoundMessage
from fl_core.privacy.calibration import expected_turns
from fl_core.randomness import derive_seed
from fl_core.secagg.group import Group
from fl_core.weights import encode_changes
from fl_server.effects import Send
from fl_server.global_model import GlobalModel
from fl_server.group_sum import GroupSum
from fl_server.pacing import Pacing
from fl_server.records import Fault, Phase, RoundRecord
from fl_server.selection import Selection, deal


class Round:
    def __init__(
        self, job_id: str, job: Job, number: int, model: GlobalModel, selection: Selection, pacing: Pacing, now: float
    ) -> None:
        self.number = number
        self._job_id, self.job, self.model, self._selection = job_id, job, model, selection
        self.evaluates = tally.is_evaluation(number)
        self.codec = tally.codec_of(job) if self.evaluates else model.next_codec(job)
        self.opened = now
        self._training = {member.name for member in selection.clients}
        self._pacing, self._trained_at = pacing, now
        self._ready: set[str] = set()
        self._sums: list[GroupSum] | None = None
        self._sum_of: dict[str, GroupSum] = {}
        self._faults: dict[tuple[str, Reason], Fault] = {}
        self._plans: dict[int, Plan] = {}
        self._resent: set[str] = set()
        self.record = RoundRecord(
            round=number,
            status="running",
            selected=sorted(self._training),
            coordinates=self.codec.count,
            bits=self.codec.bits,
        )

    @property
    def done(self) -> bool:
        return self._sums is not None and all(group.done for group in self._sums)

    @property
    def deadline(self) -> float:
        if self._sums is None:
            return self.opened + self._pacing.deadline_seconds
        return min((group.deadline for group in self._sums if not group.done), default=math.inf)

    @property
    def awaited(self) -> tuple[str, set[str]]:
        """The phase, and who holds it up."""
        if self._sums is None:
            return "evaluating" if self.evaluates else "training", self._training
        return "uploading", set().union(*(group.awaited for group in self._sums))

    @property
    def phase(self) -> Phase:
        """That of the group which is furthest behind."""
        phases: list[Phase] = [group.phase for group in self._sums or [] if not group.done]
        return min(phases, key=get_args(Phase).index) if phases else "training"

    @property
    def phase_seconds(self) -> dict[Phase, float]:
        seconds: dict[Phase, float] = {"training": self._trained_at - self.opened}
        began = self._trained_at
        for phase in get_args(Phase):
            if ends := [group.phase_ends[phase] for group in self._sums or [] if phase in group.phase_ends]:
                ended = max(began, *ends)
                seconds[phase], began = ended - began, ended
        return seconds

    def plan(self, held_versions: Mapping[str, int]) -> list[Send]:
        return [Send(name, self._plan_from(held_versions.get(name, NO_VERSION))) for name in self.record.selected]

    def receive(self, name: str, message: RoundMessage, now: float) -> list[Send]:
        if isinstance(message, Refusal):
            return self.lose(name, message.reason, message.detail, now)
        try:
            if name in self._training:
                return self._receive_while_training(name, message, now)
            return self._sum_of[name].receive(name, message, now) if name in self._sum_of else []
        except ProtocolError as error:
            return self.lose(name, error.reason, str(error), now)

    def lose(self, name: str, reason: Reason, detail: str, now: float) -> list[Send]:
        if name not in self._training and name not in self._ready:
            return []
        self.note(name, reason, detail)
        self._training.discard(name)
        self._ready.discard(name)
        if self._sums is None:
            return self._start_sums_if_trained(now)
        return self._sum_of[name].lose(name, now) if name in self._sum_of else []

    def discard_upload(self, name: str) -> None:
        """Its whole group goes: to take one upload out of a masked sum would be to unmask it."""
        if name in self._sum_of:
            self._sum_of[name].discard_if_holding(name)

    def note(self, name: str, reason: Reason, detail: str) -> None:
        self._faults.setdefault((name, reason), Fault(client=name, reason=reason, detail=detail))

    def tick(self, now: float) -> list[Send]:
        if self._sums is None:
            late = sorted(self._training) if now >= self.deadline else []
        else:
            late = [name for group in self._sums if now >= group.deadline for name in sorted(group.awaited)]
        detail = f"no answer in time while {self.awaited[0]}" if late else ""
        return [send for name in late for send in self.lose(name, Reason.DEADLINE, detail, now)]

    @property
    def sums(self) -> dict[int, GroupSum]:
        return {group.group.number: group for group in self._sums or []}

    @property
    def faults(self) -> list[Fault]:
        return sorted(self._faults.values(), key=lambda fault: fault.client)

    def _plan_from(self, held: int) -> Plan:
        model = self.model
        held = held if 0 <= held <= model.version else NO_VERSION
        if held not in self._plans:
            if held == NO_VERSION:
                bitmap, values = encode_changes(model.weights, None)
            else:
                bitmap, values = encode_changes(model.weights[: model.layout.moving], model.changed_since(held))
            rounds_left = self.job.rounds - model.version
            self._plans[held] = Plan(
                self._job_id,
                self.number,
                spec=self.job.to_json(),
                version=model.version,
                base_version=held,
                model_hash=model.hash,
                bits=self.codec.bits,
                step=self.codec.step,
                expected_rounds=expected_turns(self.job, available=self._selection.eligible, rounds_left=rounds_left),
                coordinates=self.codec.bitmap,
                changed=bitmap,
                values=values,
                layout_digest=model.layout.digest,
            )
        return self._plans[held]

    def _receive_while_training(self, name: str, message: RoundMessage, now: float) -> list[Send]:
        if isinstance(message, ModelRequest) and name not in self._resent:
            self._resent.add(name)
            return [Send(name, self._plan_from(NO_VERSION))]
        if not isinstance(message, Ready):
            raise ProtocolError(Reason.BAD_MESSAGE, f"{type(message).__name__} came in place of Ready")
        self._training.remove(name)
        self._ready.add(name)
        return self._start_sums_if_trained(now)

    def _start_sums_if_trained(self, now: float) -> list[Send]:
        """Keys are exchanged only after training, so that the window for a dropout is short."""
        if self._training:
            return []
        self._plans.clear()
        self._trained_at = now
        selected = set(self._selection.clients)
        ready = {member for member in selected if member.name in self._ready}
        rng = np.random.default_rng(derive_seed(self.job.seed, "groups", self.number))
        groups = self._selection.fixed_groups or deal(self.job, ready, rng)
        setting = (spec_digest(self.job.to_json()), self.model.hash, self.codec.digest)
        self._sums, sends = [], []
        for number, members in enumerate(groups):
            if selected.isdisjoint(members):
                continue
            group = GroupSum(
                self.job, Group(self._job_id, self.number, number, members, *setting), self.codec, self._pacing
            )
            # By key, not by name: a replaced device does not take its predecessor's seat.
            names = [member.name for member in members if member in ready]
            self._sums.append(group)
            self._sum_of |= dict.fromkeys(names, group)
            sends += group.start(names, now)
        return sends
