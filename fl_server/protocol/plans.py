"""A round's plans. Clients that hold the same version of the model share one."""

import dataclasses
from dataclasses import dataclass, field

from fl_core.base.attachments import Attachment
from fl_core.job.schema import Job
from fl_core.privacy.calibration import expected_turns
from fl_core.vectors import low_rank_steps
from fl_core.vectors.codec import Codec
from fl_core.vectors.weights import chained_hash, encode_changes
from fl_core.wire.messages import NO_VERSION, EarlyModel, Plan
from fl_core.wire.rounds import RoundId, RoundKind
from fl_server.protocol.global_model import GlobalModel


@dataclass(frozen=True)
class Held:
    """The model that a client is taken to hold. If that is wrong, it asks for a whole one."""

    version: int = NO_VERSION
    hash: bytes = b""
    """From its last plan. Empty if it cannot chain another to that."""


@dataclass(frozen=True)
class Plans:
    job_id: str
    job: Job
    round_id: RoundId
    model: GlobalModel
    codec: Codec
    eligible: int
    full_tally: bool
    _made: dict[int, Plan] = field(default_factory=dict)

    def from_version(self, held: int) -> Plan:
        held = held if 0 <= held <= self.model.version else NO_VERSION
        if held not in self._made:
            self._made[held] = dataclasses.replace(self._unhashed(held), model_hash=self.model.hash)
        return self._made[held]

    def chained_from(self, held: Held) -> Plan | None:
        """It spares everyone a pass over the whole model. None unless the client can check it."""
        if not (held.hash and self.job.trains and 0 <= held.version <= self.model.version):
            return None
        plan = self._unhashed(held.version)
        chained = chained_hash(held.hash, plan.base_version, plan.steps, plan.changed, plan.values, plan.control)
        return dataclasses.replace(plan, model_hash=chained)

    def clear(self) -> None:
        """Each may be as large as the model."""
        self._made.clear()

    def _unhashed(self, held: int) -> Plan:
        model, whole = self.model, held == NO_VERSION
        changed = None if whole else model.changed_since(held)
        steps = () if whole else model.steps_since(held)
        values: Attachment
        if steps:
            bitmap, values = b"", low_rank_steps.encoded(steps, model.weights[: model.layout.moving])
        else:
            bitmap, values = encode_changes(model.weights if whole else model.weights[: model.layout.moving], changed)
        rounds_left = max(0, self.job.rounds - model.version)
        return Plan(
            self.job_id,
            self.round_id.serial,
            spec=self.job.to_json(),
            version=model.version,
            base_version=held,
            model_hash=b"",
            bits=self.codec.bits,
            step=self.codec.step,
            expected_rounds=expected_turns(self.job, available=self.eligible, rounds_left=rounds_left),
            coordinates=self.codec.coordinates,
            changed=bitmap,
            values=values,
            layout_digest=model.layout.digest,
            control_step=self.codec.control_step,
            control=b"" if model.control is None else encode_changes(model.control, changed)[1],
            full_tally=self.full_tally and self.round_id.kind is RoundKind.EVALUATION,
            steps=len(steps),
        )


def early_model(job_id: str, job: Job, model: GlobalModel) -> EarlyModel:
    _, values = encode_changes(model.weights, None)
    control = b"" if model.control is None else encode_changes(model.control, None)[1]
    return EarlyModel(job_id, job.to_json(), model.version, model.hash, values, control)
