"""The gradient of DP-SGD: clip each unit's, sum them, add noise.

A unit is one record, or the mean of a person's records, each of which fills a *slot* of a micro-batch.

Opacus's optimiser is not used. Its secure noise needs the unmaintained torchcsprng, and it lets
one record's NaN through to the whole sum.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from fl_core.base.arrays import Floats
from fl_core.learning.attacks.evasion import loss_gradient
from fl_core.learning.dp.record_gradients import RecordGradients, formulas_hold, lone_gradient, record_gradients
from fl_core.learning.models.batch_norm import enter_training
from fl_core.learning.models.trials import Damped, made_up_inputs, with_made_up_weights
from fl_core.learning.tasks.goals import AttackGoal
from fl_core.learning.tasks.task import Objective
from fl_core.privacy.gaussian import DpSgd

# Per-record gradients are held for this many values at a time, or for one record if that is more.
_MAX_MICRO_BATCH_VALUES = 50_000_000
_MAX_MICRO_BATCH = 32
# Covers rounding, so that no clipped gradient is over the bound.
_CLIP_MARGIN = 1 - 1e-5


class PrivateGradient:
    def __init__(
        self,
        model: nn.Module,
        input_shape: tuple[int, ...],
        dp_sgd: DpSgd,
        objective: Objective,
        example_target: ArrayLike,
        *,
        largest_micro_batch: int | None = None,
        attack_goal: AttackGoal | None = None,
        slots: int = 1,
        proven_size: int | None = None,
    ) -> None:
        """`proven_size` is the micro-batch size that an earlier one found for the same model, and saves the trials."""
        self._slots = slots
        self._model = model
        self._dp_sgd = dp_sgd
        self._objective = objective
        trainable = (parameter for parameter in model.parameters() if parameter.requires_grad)
        self._sums: dict[Tensor, Tensor] = {
            parameter: parameter.new_zeros(parameter.numel(), dtype=torch.float64) for parameter in trainable
        }
        wanted = max(1, min(_MAX_MICRO_BATCH, _MAX_MICRO_BATCH_VALUES // self.size))
        wanted = min(wanted, largest_micro_batch or wanted)
        if wanted > slots:
            wanted -= wanted % slots
        self.micro_batch_size = proven_size or 1
        if (
            proven_size is None
            and wanted > 1
            and _takes_batches(model, (wanted, *input_shape), objective, example_target, attack_goal)
        ):
            self.micro_batch_size = wanted

    @property
    def units_at_once(self) -> int:
        return max(1, self.micro_batch_size // self._slots)

    def add_units(self, micro_batches: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Inputs, targets and weights, for the slots of `units_at_once` units. Each unit's slots stand together."""
        if self._slots == 1:
            for micro_batch in micro_batches:
                self.add(*micro_batch)
        else:
            self._add_means(micro_batches)

    def _add_means(self, micro_batches: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        """Clips each unit's weighted mean, and scales it by the largest of those weights.

        The mean is written out before its norm is taken. A formula for the norm would be wrong where gradients cancel.
        """
        units = self.units_at_once
        totals = {parameter: total.new_zeros(units, len(total)) for parameter, total in self._sums.items()}
        all_weights = []
        for inputs, targets, counted in micro_batches:
            gradients = self._gradients(inputs, targets)
            weights = torch.where(_norms(gradients).isfinite(), counted.double().clamp(0, 1), 0).view(units, -1)
            for parameter, gradient in gradients.items():
                gradient.add_by_unit(totals[parameter], weights)
            all_weights.append(weights)
        weights = torch.cat(all_weights, dim=1)
        norms = torch.stack([total.norm(dim=1) for total in totals.values()]).norm(dim=0)
        scales = torch.minimum(1 / weights.sum(dim=1), self._bound / norms) * weights.amax(dim=1)
        for parameter, total in totals.items():
            self._sums[parameter] += torch.where(scales.isfinite(), scales, 0) @ total

    @property
    def _bound(self) -> float:
        return self._dp_sgd.record_clip * _CLIP_MARGIN

    def _gradients(self, inputs: Tensor, targets: Tensor) -> dict[Tensor, RecordGradients]:
        gradients_of = record_gradients if self.micro_batch_size > 1 else lone_gradient
        return gradients_of(self._model, inputs, targets, self._objective)

    def add(self, inputs: Tensor, targets: Tensor, counted: Tensor) -> None:
        """Clips each record's gradient as one vector, not a tensor at a time.

        It is then scaled by how much it is `counted`, from 0 to 1. One that is not counted, or whose gradient is
        not finite, adds nothing, and takes as long as any other.
        """
        for _, (some_inputs, some_targets, wanted) in even_chunks(self.micro_batch_size, inputs, targets, counted):
            gradients = self._gradients(some_inputs, some_targets)
            norms = _norms(gradients)
            clipping = (self._bound / norms).clamp(max=1)
            weights = torch.where(norms.isfinite(), clipping * wanted.double().clamp(0, 1), 0)
            for parameter, gradient in gradients.items():
                self._sums[parameter] += gradient.weighted_sum(weights)

    def total(self) -> Floats:
        """The sum so far, with no noise. It stays in double precision, whose rounding the clip's margin covers."""
        return torch.cat(list(self._sums.values())).cpu().numpy()

    @property
    def size(self) -> int:
        return sum(map(len, self._sums.values()))

    def release(self, records: int, noise: Floats) -> None:
        """Sets each parameter's `grad`, at a site of that many units. An empty sample is noised like any other.

        `noise` is a new `DpSgd.draw` of `size` values.
        """
        batch_size = self._dp_sgd.expected_batch_size(records)
        parts = torch.from_numpy(noise).split(list(map(len, self._sums.values())))
        for (parameter, total), part in zip(self._sums.items(), parts, strict=True):
            total += part.to(total.device)
            parameter.grad = (total / batch_size).to(parameter.dtype).view(parameter.shape)
            total.zero_()


def _norms(gradients: dict[Tensor, RecordGradients]) -> Tensor:
    return torch.stack([gradient.norms() for gradient in gradients.values()]).norm(dim=0)


def _takes_batches(
    model: nn.Module,
    shape: tuple[int, ...],
    objective: Objective,
    example_target: ArrayLike,
    attack_goal: AttackGoal | None,
) -> bool:
    device = next(model.parameters()).device

    def batch(count: int) -> tuple[Tensor, Tensor]:
        targets = torch.from_numpy(np.stack([np.asarray(example_target)] * count))
        return made_up_inputs(model, count, shape[1:]).to(device), targets.to(device)

    trial = Damped(with_made_up_weights(model), batch(2)[0])
    with torch.random.fork_rng(devices=[]):
        # At two sizes, since an axis of tokens may be as long as one batch. Taken for the records, it would mix them.
        if not all(formulas_hold(enter_training(trial), *batch(count), objective) for count in (2, 3)):
            return False
    return _every_slot_rounds_alike(trial.eval(), *batch(shape[0]), objective, attack_goal)


def _every_slot_rounds_alike(
    trial: nn.Module, records: Tensor, targets: Tensor, objective: Objective, attack_goal: AttackGoal | None
) -> bool:
    """Whether a record's gradients are the same, to the bit, wherever in a chunk it stands.

    At some widths they are not, and sampling one record would move the gradients of those after it.
    Only an attack takes the input's gradient, which goes back through every frozen layer.
    """

    def gradients(shift: int) -> list[Tensor]:
        inputs = records.roll(shift, 0)
        found = [loss_gradient(trial, inputs, targets, attack_goal)] if attack_goal else []
        for gradient in record_gradients(trial, inputs, targets, objective).values():
            found += [part for part in (gradient.rows, gradient.factor) if part is not None]
        return [part.roll(-shift, 0) for part in found]

    return all(map(torch.equal, gradients(0), gradients(1)))


def even_chunks(size: int, *tensors: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
    """Chunks of exactly `size` records, padded with zeros, each with its count of real ones.

    Kernels add in an order that depends on the batch's shape. With weights chosen to cancel, a
    coordinator could turn that rounding into one record changing the gradients of all the others.
    """
    for start in range(0, len(tensors[0]), size):
        parts = [tensor[start : start + size] for tensor in tensors]
        count = len(parts[0])
        yield count, [torch.cat([part, part.new_zeros(size - count, *part.shape[1:])]) for part in parts]
