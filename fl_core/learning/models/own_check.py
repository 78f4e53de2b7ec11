"""Tries a user's own model on made-up records in each way that the job will use it, so that it fails before round 1."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fl_core.base.errors import InputError
from fl_core.job.schema import Job
from fl_core.learning.few_samples import additions
from fl_core.learning.models import batch_norm, buffers, flat, own
from fl_core.learning.models.copying import copy_of
from fl_core.learning.models.trials import made_up_inputs
from fl_core.learning.optimizers import optimizer_of
from fl_core.learning.tasks.outputs import named
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.trial import described

# The last batch may have one record, and `predict` gives one at a time.
_BATCHES = {2: "two records", 1: "one record"}


def require_usable(job: Job, make: Callable[[], nn.Module]) -> None:
    """`make` gives the job's model afresh."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        first = copy_of(make())
        second = copy_of(make())
        weights = flat.weights_of(first)
        flat.load_weights(first, weights)
        flat.load_weights(second, weights)
        unlike = _differing(_plain_values(first), _plain_values(second))
        at_first = _plain_values(second)

        snapshot = buffers.Snapshot(second, _untrained)
        answers = _answers(job, second)
        if unlike and not _are_same(answers, _answers(job, first)):
            raise _not_a_buffer(unlike[0], "differs each time that the model is built", "Use register_buffer for it.")
        _try_scoring(job, second)
        if job.trains:
            _try_training(job, second)
        if written := snapshot.written():
            raise changes_in_use(second, written[0])

        flat.load_weights(second, weights)
        changed = _differing(at_first, _plain_values(second))
        if changed and not _are_same(answers, _answers(job, second)):
            raise _not_a_buffer(changed[0], "changes as the model runs", "Keep it fixed, or make it a parameter.")
        if key := _needs_input_gradient(job):
            _try_input_gradient(job, second, key)


def changes_in_use(model: nn.Module, name: str) -> InputError:
    layer, _, last = name.rpartition(".")
    kind = "frozen parameter" if name in dict(model.named_parameters()) else "buffer"
    fix = "Keep it fixed, make it a trained parameter, or use BatchNorm."
    if last in ("_u", "weight_u"):
        fix = "Use weight_norm in place of spectral_norm."
    elif getattr(model.get_submodule(layer), "track_running_stats", False):
        fix = "Give its layer track_running_stats=False, or start from learnt statistics with model.batch_norm: frozen."
    return InputError(
        f"model: the {kind} '{name}' changes as the model runs, and the change would never leave a site. {fix}"
    )


def _not_a_buffer(name: str, fault: str, fix: str) -> InputError:
    return InputError(f"model: the attribute '{name}' {fault}, and the model file would lack it. {fix}")


def _untrained(model: nn.Module) -> buffers.Named:
    frozen = {name: parameter for name, parameter in model.named_parameters() if not parameter.requires_grad}
    return buffers.fixed(model) | frozen


def _plain_values(model: nn.Module) -> dict[str, Tensor]:
    """A copy of each attribute that is a number, or an array or a list of numbers."""
    values = {}
    for name, value in own.attributes(model).items():
        if isinstance(value, Tensor) and value.layout == torch.strided:
            values[name] = value.detach().clone()
        elif _is_numeric(value):
            values[name] = torch.from_numpy(np.array(value, np.float64))
    return values


def _is_numeric(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    items = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(item, Real) for item in items)


def _differing(one: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> list[str]:
    return [name for name in {**one, **other} if not buffers.are_equal(one.get(name), other.get(name))]


@torch.no_grad()
def _answers(job: Job, model: nn.Module) -> Any:
    """With the same draws each time, for a model that is random in eval mode too."""
    torch.default_generator.manual_seed(0)
    with _explained("in eval mode, on a batch of three records"):
        return model.eval()(made_up_inputs(model, 3, job.model.input))


def _are_same(outputs: Any, others: Any) -> bool:
    return not _differing(named(outputs), named(others))


@torch.no_grad()
def _try_scoring(job: Job, model: nn.Module) -> None:
    shapes = {name: output.shape[1:] for name, output in named(_answers(job, model)).items()}
    for count, words in _BATCHES.items():
        inputs = made_up_inputs(model, count, job.model.input, seed=count)
        with _explained(f"in eval mode, on a batch of {words}"):
            found = {name: output.shape for name, output in named(model(inputs)).items()}
        if found != {name: (count, *shape) for name, shape in shapes.items()}:
            raise InputError(
                f"model: for a batch of {words}, its outputs lack a row for each. If it calls squeeze(), name the axis."
            )


def _try_training(job: Job, model: nn.Module) -> None:
    task = task_of(job)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optimizer_of(job.training)(trainable, lr=0)
    for count, words in _BATCHES.items():
        inputs = made_up_inputs(model, count, job.model.input, seed=count)
        batch_norm.enter_training(model, count)
        if job.model.batch_norm_mode != "frozen":
            _wake_unshared_statistics(model)
        with _explained(f"in training, on a batch of {words}"):
            losses = task.objective(model, inputs, torch.from_numpy(task.made_up_targets(count)))
            if not losses.requires_grad:
                raise InputError(
                    "model: its outputs have no gradient for any parameter that is trained. "
                    "Take the layers that should learn out of no_grad(), and do not detach the outputs."
                )
            losses.sum().backward()
            optimizer.step()
            if job.pirf or job.ngpa:
                additions.read(model, inputs, task.outputs)


def _wake_unshared_statistics(model: nn.Module) -> None:
    """Training keeps these layers in eval mode, so their statistics would never be learnt, and nobody would be told."""
    shared = batch_norm.shared_layers(model)
    for name, layer in model.named_modules():
        if not getattr(layer, "track_running_stats", False) or isinstance(layer, _BatchNorm) or name in shared:
            continue
        if all(parameter.requires_grad for parameter in layer.parameters()):
            layer.train()


def _needs_input_gradient(job: Job) -> str | None:
    """The key of the job that does, if any."""
    keys = {
        "adversarial": job.adversarial,
        "backdoor_defence": job.backdoor_defence,
        "pirf.jacobian": job.pirf and job.pirf.jacobian,
        "ngpa.gradient": job.ngpa and job.ngpa.gradient,
        "evaluation.attack": job.evaluation.attack,
    }
    return next((key for key, is_used in keys.items() if is_used), None)


def _try_input_gradient(job: Job, model: nn.Module, key: str) -> None:
    """An attack without a gradient would find nothing, and the model would pass for robust."""
    inputs = made_up_inputs(model, 2, job.model.input).requires_grad_()
    with _explained(f"where {key} takes the gradient of its input"):
        sums = [output.sum() for output in named(model.eval()(inputs)).values() if output.requires_grad]
        if sums and torch.autograd.grad(sums, inputs, allow_unused=True)[0] is not None:
            return
    otherwise = "set evaluation.attack to null" if key == "evaluation.attack" else f"remove {key}"
    raise InputError(
        f"model: {key} needs the gradient of the input, and none reaches it. "
        f"Freeze layers with requires_grad_(False) in place of no_grad() or detach(), or {otherwise}."
    )


@contextmanager
def _explained(when: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a site's own model can fail in any way
        raise InputError(f"model: it fails {when}: {described(error)}") from None
