"""From what the coordinator sent to the model that the site holds. No I/O.

A group's members sign the hash of their model, so that a coordinator cannot single one out with a model of its own. The
site always works that hash out itself: from the whole model, or from the last hash and the changes that it applied.
"""

import dataclasses

import numpy as np

from fl_client.protocol.contributions import HeldModel
from fl_client.protocol.effects import Profile
from fl_core.base.arrays import Floats
from fl_core.base.errors import ProtocolError, Reason
from fl_core.job.schema import Job
from fl_core.review.uploads import factoring_of
from fl_core.vectors import low_rank_steps
from fl_core.vectors.weights import apply_changes, chained_hash, is_chained, model_hash
from fl_core.wire.messages import EarlyModel, Plan


def whole_model(sent: Plan | EarlyModel, profile: Profile, earlier: HeldModel | None) -> HeldModel:
    """`earlier` is what the site held of that job. Its residual and its own control variate carry over."""
    weights = apply_changes(np.zeros(profile.size, np.float32), b"", sent.values, profile.size)
    control = None
    if sent.control:
        control = apply_changes(np.zeros(profile.moving, np.float32), b"", sent.control, profile.moving)
    held = earlier or HeldModel(sent.job_id, sent.version, weights)
    return _checked(held, sent, weights, control, model_hash(weights, control))


def caught_up(base: HeldModel, plan: Plan, job: Job, profile: Profile) -> HeldModel:
    """Raises ProtocolError if the plan's changes do not give the model that it announces."""
    if len(base.weights) != profile.size:
        raise _mismatch()
    weights = _changed_weights(base, plan, job, profile)
    control = base.control
    if plan.control:
        before = np.zeros(profile.moving, np.float32) if control is None else control
        control = apply_changes(before, plan.changed, plan.control, profile.moving)
    if is_chained(plan.model_hash) and base.hash:
        found = chained_hash(base.hash, plan.base_version, plan.steps, plan.changed, plan.values, plan.control)
    else:
        found = model_hash(weights, control)
    return _checked(base, plan, weights, control, found)


def _changed_weights(base: HeldModel, plan: Plan, job: Job, profile: Profile) -> Floats:
    if not plan.steps:
        return apply_changes(base.weights, plan.changed, plan.values, profile.moving)
    if (factoring := factoring_of(job, profile.shapes)) is None or plan.steps != plan.version - plan.base_version:
        raise _mismatch()
    return low_rank_steps.replayed(
        base.weights, plan.values, factoring, version=plan.base_version, count=plan.steps, moving=profile.moving
    )


def _checked(
    held: HeldModel, sent: Plan | EarlyModel, weights: Floats, control: Floats | None, found: bytes
) -> HeldModel:
    if found != sent.model_hash:
        raise _mismatch()
    return dataclasses.replace(held, version=sent.version, weights=weights, control=control, hash=found)


def _mismatch() -> ProtocolError:
    return ProtocolError(Reason.WRONG_MODEL, "the model does not match its hash")
