"""Refuses a model that record-level DP cannot train, and names the layer.

The guarantee needs each record's gradient to depend on that record alone. Known offenders are
refused by type; the rest is found by trying, on made-up data.
"""

import secrets
from collections.abc import Iterator
from typing import Any

import torch
from opacus.validators import ModuleValidator
from torch import Tensor, nn

from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.learning.models import batch_norm, buffers
from fl_core.learning.models.trials import made_up_inputs, with_made_up_weights
from fl_core.learning.tasks.outputs import named
from fl_core.learning.tasks.task import CompleteTask
from fl_core.learning.tasks.trial import described

# Two passes must drop the same units. The generator is shared with training, so the seed is no known one.
_DROPOUT_SEED = secrets.randbits(63)


def require_private_trainable(model: nn.Module, input_shape: tuple[int, ...], task: CompleteTask) -> None:
    """Takes a model in training mode, and uses it up: it is left with hooks on it."""
    with torch.random.fork_rng(devices=[]):
        inputs = made_up_inputs(model, 3, input_shape)
        problems = (
            list(_known_offenders(model))
            or list(_batch_mixers(model, inputs))
            or list(_failed_step(model, inputs, task))
        )
    if problems:
        raise InputError(f"model: record-level DP cannot train it: {'; '.join(problems[:5])}.")


def require_records_apart(model: nn.Module, job: Job) -> None:
    """For a user's own model, in each mode that a site runs it in.

    It is tried with made-up weights, since a gate that starts at 0 would hide a path between the records. Its integer
    and boolean buffers stay as they are, so a site tries it again with those that the coordinator sends.
    """
    with torch.random.fork_rng(devices=[]):
        trial = with_made_up_weights(model)
        inputs = made_up_inputs(trial, 3, job.model.input)
        problems: list[str] = []
        try:
            if job.trains:
                problems += _batch_mixers(batch_norm.enter_training(trial), inputs)
            if job.evaluates_at_clients or job.adversarial:
                problems += _batch_mixers(trial.eval(), inputs)
        except Exception as error:  # a site's own model can fail in any way
            problems.append(f"it fails when it is tried with made-up weights and buffers: {described(error)}")
    if problems:
        raise InputError(f"model: record-level DP cannot use it: {problems[0]}.")


def _label(name: str, layer: nn.Module) -> str:
    return f"layer '{name}' ({type(layer).__name__})" if name else f"the forward() of {type(layer).__name__}"


def _known_offenders(model: nn.Module) -> Iterator[str]:
    """Opacus also objects to attention and to recurrent layers, which are trained here a record at a time."""
    for name, layer in model.named_modules():
        validator = ModuleValidator.VALIDATORS.get(type(layer))
        is_trained = any(parameter.requires_grad for parameter in layer.parameters())
        if validator and is_trained and "Norm" in type(layer).__name__ and validator(layer):
            yield f"{_label(name, layer)} gives no gradient for each record; use GroupNorm, or freeze it"
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and (layer.max_norm or layer.scale_grad_by_freq):
            yield f"{_label(name, layer)} depends on the rows that a batch reads; drop max_norm or scale_grad_by_freq"


def _batch_mixers(model: nn.Module, inputs: Tensor) -> Iterator[str]:
    """Changes the other records, and names the first layer whose output for the first record moves."""
    snapshot = buffers.Snapshot(model, _buffers_and_trained)
    others_changed = torch.cat([inputs[:1], made_up_inputs(model, len(inputs) - 1, inputs.shape[1:], seed=1)])
    first, second = _first_record_outputs(model, inputs), _first_record_outputs(model, others_changed)
    for (label, before), (_, after) in zip(first, second, strict=False):
        if before.shape != after.shape or not torch.allclose(before, after, rtol=1e-5, atol=1e-7, equal_nan=True):
            yield f"{label} mixes the records of a batch; use a layer that treats each alone"
            return
    for name in snapshot.changed():
        kind = "buffer" if name in dict(model.named_buffers()) else "parameter"
        yield f"the {kind} '{name}' changes in a pass, and would carry records past the noise; keep it fixed there"


def _buffers_and_trained(model: nn.Module) -> buffers.Named:
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    return dict(model.named_buffers()) | trained


@torch.no_grad()
def _first_record_outputs(model: nn.Module, inputs: Tensor) -> list[tuple[str, Tensor]]:
    outputs = []
    labels = {layer: _label(name, layer) for name, layer in model.named_modules()}

    def keep(layer: nn.Module, _: Any, output: Any) -> None:
        for own in named(output).values():
            if isinstance(own, Tensor) and own.shape[:1] == inputs.shape[:1] and (own is output or layer is model):
                outputs.append((labels[layer], own[0].clone()))

    handles = [layer.register_forward_hook(keep) for layer in labels]
    torch.manual_seed(_DROPOUT_SEED)
    model(inputs)
    for handle in handles:
        handle.remove()
    return outputs


def _failed_step(model: nn.Module, inputs: Tensor, task: CompleteTask) -> Iterator[str]:
    """On one record, which is what training falls back to."""
    targets = torch.from_numpy(task.made_up_targets(1))
    trainable = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    entered = [_label("", model)]
    for name, layer in model.named_modules():
        layer.register_forward_pre_hook(lambda layer, _, name=name: entered.append(_label(name, layer)))
    try:
        (loss,) = task.objective(model, inputs[:1], targets)
        gradients = torch.autograd.grad(loss, list(trainable.values()), allow_unused=True)
    except InputError:
        raise
    except Exception as error:  # a site's own model can fail in any way
        yield f"a trial step on one record failed at or after {entered[-1]}: {str(error).partition(chr(10))[0]:.200}"
        return
    if unused := [name for name, gradient in zip(trainable, gradients, strict=True) if gradient is None]:
        yield f"the parameter '{unused[0]}' is never used; remove it, or freeze it"
