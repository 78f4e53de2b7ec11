"""One round at the coordinator: plan, wait for training, sum each group, combine. No I/O."""

import math
from collections.abc import Mapping

import numpy as np

from fl_core.codec import norm
from fl_core.errors import ProtocolError, Reason
from fl_core.job import Job, spec_digest
from fl_core.messages import NO_VERSION, ModelRequest, Plan, Ready, Refusal, RoundMessage
from fl_core.privacy.calibration import expected_turns
from fl_core.randomness import derive_seed
from fl_core.secagg.group import Group
from fl_core.weights import encode_changes
from fl_server.aggregation import combine
from fl_server.effects import CloseRound, Send
from fl_server.global_model import GlobalModel
from fl_server.group_sum import GroupSum
from fl_server.records import Fault, GroupRecord, RoundRecord
from fl_server.screening import Screening, screen
from fl_server.selection import Selection, deal


class Round:
    def __init__(
        self, job_id: str, job: Job, number: int, model: GlobalModel, selection: Selection, now: float
    ) -> None:
        self.number = number
        self._job_id, self._job, self._model, self._selection = job_id, job, model, selection
        self._codec = model.next_codec(job)
        self._opened = now
        self._training = {member.name for member in selection.clients}
        self._training_deadline = now + job.clients.deadline_seconds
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
            coordinates=self._codec.count,
            bits=self._codec.bits,
        )

    @property
    def done(self) -> bool:
        return self._sums is not None and all(group.done for group in self._sums)

    @property
    def deadline(self) -> float:
        if self._sums is None:
            return self._training_deadline
        return min((group.deadline for group in self._sums if not group.done), default=math.inf)

    @property
    def awaited(self) -> tuple[str, set[str]]:
        """The phase, and who holds it up."""
        if self._sums is None:
            return "training", self._training
        return "uploading", set().union(*(group.awaited for group in self._sums))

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

    def note(self, name: str, reason: Reason, detail: str) -> None:
        self._faults.setdefault((name, reason), Fault(client=name, reason=reason, detail=detail))

    def tick(self, now: float) -> list[Send]:
        if self._sums is None:
            late = sorted(self._training) if now >= self._training_deadline else []
        else:
            late = [name for group in self._sums if now >= group.deadline for name in sorted(group.awaited)]
        detail = f"no answer in time while {self.awaited[0]}" if late else ""
        return [send for name in late for send in self.lose(name, Reason.DEADLINE, detail, now)]

    def close(self, now: float) -> CloseRound:
        """With too few sums to trim as the job asks, the round is abandoned, never averaged plainly."""
        sums = {group.group.number: group for group in self._sums or []}
        sizes = {number: len(group.survivors) for number, group in sums.items()}
        means = {
            number: (group.total * (self._codec.step / sizes[number])).astype(np.float32)
            for number, group in sums.items()
            if group.total is not None
        }
        norms = {number: norm(mean) for number, mean in means.items()}
        screening = screen(norms, self._job, self._model.typical_norm) if means else None
        record = self.record.model_copy()
        record.groups = [_group_record(group, screening) for group in sums.values()]
        record.faults = sorted(self._faults.values(), key=lambda fault: fault.client)
        record.status, record.seconds = "abandoned", now - self._opened
        rule = self._job.aggregation
        if screening is None or len(means) < rule.groups_needed or not rule.can_withstand(len(means)):
            needed = max(rule.groups_needed, len(means) + 1)
            record.reason, record.detail = (
                Reason.TOO_FEW_GROUPS,
                f"{len(means)} sums arrived, and the job needs {needed}",
            )
            return CloseRound(record, None)
        combination = combine(means, sizes, self._job.aggregation, screening)
        model = self._model.stepped(self._codec, combination.update, screening.typical_norm)
        if not np.isfinite(model.weights).all():
            record.reason, record.detail = Reason.NON_FINITE, "the step would overflow the model"
            return CloseRound(record, None)
        record.status, record.version, record.trimmed = "committed", model.version, combination.trimmed
        for group_record in record.groups:
            group_record.outvoted = group_record.number in combination.outvoted
        return CloseRound(record, model)

    def _plan_from(self, held: int) -> Plan:
        model = self._model
        held = held if 0 <= held <= model.version else NO_VERSION
        if held not in self._plans:
            changed = None if held == NO_VERSION else model.changed_since(held)
            if changed is None and held != NO_VERSION:
                return self._plan_from(NO_VERSION)
            bitmap, values = encode_changes(model.weights, changed)
            rounds_left = self._job.rounds - model.version
            self._plans[held] = Plan(
                self._job_id,
                self.number,
                spec=self._job.to_json(),
                version=model.version,
                base_version=held,
                model_hash=model.hash,
                bits=self._codec.bits,
                step=self._codec.step,
                expected_rounds=expected_turns(self._job, available=self._selection.eligible, rounds_left=rounds_left),
                coordinates=self._codec.bitmap,
                changed=bitmap,
                values=values,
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
        selected = set(self._selection.clients)
        ready = {member for member in selected if member.name in self._ready}
        rng = np.random.default_rng(derive_seed(self._job.seed, "groups", self.number))
        groups = self._selection.fixed_groups or deal(self._job, ready, rng)
        setting = (spec_digest(self._job.to_json()), self._model.hash, self._codec.digest)
        self._sums, sends = [], []
        for number, members in enumerate(groups):
            if selected.isdisjoint(members):
                continue
            group = GroupSum(self._job, Group(self._job_id, self.number, number, members, *setting), self._codec)
            # By key, not by name: a replaced device does not take its predecessor's seat.
            names = [member.name for member in members if member in ready]
            self._sums.append(group)
            self._sum_of |= dict.fromkeys(names, group)
            sends += group.start(names, now)
        return sends


def _group_record(group: GroupSum, screening: Screening | None) -> GroupRecord:
    number = group.group.number
    return GroupRecord(
        number=number,
        members=list(group.group.seats),
        survivors=list(group.survivors),
        left_out=group.left_out,
        norm=screening.norms.get(number) if screening else None,
        screened=screening is not None and number in screening.screened,
    )
