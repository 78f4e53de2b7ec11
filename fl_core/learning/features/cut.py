"""Finds where a job's model can be cut into a frozen front and a back that trains. It reads no record.

The model is run once on made-up records, to see the order of its layers. The latest layer before the first trained one
whose input decides the outputs is the place. Each is tried, and none is taken on trust.
"""

import copy
import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from fl_core.job.schema import Job
from fl_core.learning.features.halves import Back, Outline, as_rows, front, is_batch
from fl_core.learning.models import batch_norm, factory
from fl_core.learning.models.trials import made_up_inputs
from fl_core.learning.tasks.outputs import named
from fl_core.learning.tasks.table import task_of

# Of a record's multiplications. Less would save too little to be worth the disk.
_LEAST_SHARE = 0.25
_MOST_TRIED = 64
_RECORDS = 3


@dataclass(frozen=True)
class Cut:
    layer: str
    """The first of the back."""
    share: float
    """The front's, of the multiplications that one record takes to pass through the model."""
    back: Back


@dataclass
class _Call:
    name: str
    began: int
    """How many calls had begun before it."""
    work_before: int
    given: Tensor | None
    """Its first argument, if that could be the features: a batch, from before any trained layer."""
    ended: int = 0
    """How many calls had begun when it ended."""
    outline: Outline | None = None


def obstacle(job: Job) -> str | None:
    """What in the job changes the front's input, or reads more than the back. It completes "..., since"."""
    if job.adversarial:
        return "the attack changes each record"
    if job.images.augmentations:
        return "images.augment changes each record"
    if job.pirf or (job.ngpa and not job.ngpa.graph):
        return "pirf, and ngpa without graph, work on the images themselves"
    return None


def cut_of(job: Job, builder: factory.Builder = factory.build) -> Cut | None:
    return None if obstacle(job) else _cut_of(job, builder, task_of(job).outputs)


@functools.lru_cache(maxsize=4)
def _cut_of(job: Job, builder: factory.Builder, outputs: int) -> Cut | None:
    """`outputs` is in the key since a simulation's own task may size the head."""
    with torch.random.fork_rng(devices=[]):
        model = factory.of_job(job, builder).eval()
        if all(parameter.requires_grad for parameter in model.parameters()):
            return None
        try:
            return next(_cuts(model, made_up_inputs(model, _RECORDS, job.model.input)), None)
        except Exception:  # a site's own model may not bear being traced, and trains as it is
            return None


def _cuts(model: nn.Module, inputs: Tensor) -> Iterator[Cut]:
    calls, outputs, work = _traced(model, inputs)
    times_called = Counter(call.name for call in calls)
    once = [call for call in calls if times_called[call.name] == 1]
    candidates = ((call, call.given) for call in reversed(once) if call.given is not None)
    for call, features in itertools.islice(candidates, _MOST_TRIED):
        if call.work_before <= _LEAST_SHARE * work:
            return
        idle = _idle_layers(model, [earlier for earlier in once if earlier.ended <= call.began])
        rows = as_rows(model, features, inputs)
        try:
            back = Back(model, call.name, idle, tuple(inputs.shape[1:]), tuple(features.shape[1:]))
            is_sound = _back_agrees(back, rows, outputs) and _front_is_fixed(model, call.name, inputs, rows)
        except Exception:  # a model may fail in any way without its front
            continue
        if is_sound:
            yield Cut(call.name, call.work_before / work, back)


@torch.no_grad()
def _traced(model: nn.Module, inputs: Tensor) -> tuple[list[_Call], Any, int]:
    """Each call of a layer in the order in which they began, the model's outputs, and its whole work."""
    calls: list[_Call] = []
    under_way: list[_Call] = []
    names = {layer: name for name, layer in model.named_modules()}
    counter = FlopCounterMode(display=False)
    is_in_front = True

    def begin(layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        nonlocal is_in_front
        # A copy, since the layer may change its input.
        given = arguments[0].clone() if is_in_front and arguments and is_batch(arguments[0], len(inputs)) else None
        is_in_front = is_in_front and not _moves(layer, recurse=False)
        calls.append(_Call(names[layer], len(calls), counter.get_total_flops(), given))
        under_way.append(calls[-1])

    def end(layer: nn.Module, arguments: object, outputs: Any) -> None:
        call = under_way.pop()
        call.ended = len(calls)
        call.outline = Outline.of(outputs, len(inputs))

    with ExitStack() as stack:
        for layer in names:
            stack.enter_context(layer.register_forward_pre_hook(begin))
            stack.enter_context(layer.register_forward_hook(end))
        with counter:
            outputs = model(inputs.clone())
    return calls, outputs, counter.get_total_flops()


def _moves(layer: nn.Module, *, recurse: bool) -> bool:
    shares = batch_norm.shared_layers(layer)
    return any(own.requires_grad for own in layer.parameters(recurse)) or bool(shares if recurse else "" in shares)


def _idle_layers(model: nn.Module, finished: list[_Call]) -> dict[str, Outline]:
    """The outermost of those that NaN can stand in for."""
    idle: dict[str, Outline] = {}
    skipped_until = 0
    for call in finished:
        if call.began >= skipped_until and call.outline and not _moves(model.get_submodule(call.name), recurse=True):
            idle[call.name] = call.outline
            skipped_until = call.ended
    return idle


@torch.no_grad()
def _back_agrees(back: Back, rows: Tensor, outputs: Any) -> bool:
    """On all but one of the records, so that nothing may depend on the size of the batch."""
    pairs = zip(named(back.eval()(rows[1:])).values(), named(outputs).values(), strict=True)
    if not all(_are_close(ours, theirs[1:]) for ours, theirs in pairs):
        return False
    in_training = batch_norm.enter_training(copy.deepcopy(back))(rows)
    return all(own.isfinite().all() for own in named(in_training).values())


def _front_is_fixed(model: nn.Module, layer: str, inputs: Tensor, rows: Tensor) -> bool:
    """In training too, a record's features must depend on no trained weight, no other record and no chance."""
    others_changed = torch.cat([inputs[:1], made_up_inputs(model, len(inputs), inputs.shape[1:], seed=1)])
    try:
        with torch.enable_grad():
            again = front(batch_norm.enter_training(model), layer, others_changed)
    finally:
        model.eval()
    return not again.requires_grad and _are_close(again[0], rows[0])


def _are_close(ours: Tensor, theirs: Tensor) -> bool:
    """Against their own size, since the features of a deep network with random weights may be tiny."""
    return ours.shape == theirs.shape and bool((ours.double() - theirs).norm() <= 1e-4 * theirs.double().norm())
