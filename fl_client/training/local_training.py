"""One round of local training: plain SGD or DP-SGD, on mixed clean and attacked batches.

Plain training does work that follows from the job and the count of records. `private_steps` has DP-SGD's.
"""

import functools
import logging
import math
import os
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from fl_client.protocol.effects import Train
from fl_client.training.objectives import LocalObjective
from fl_client.training.private_steps import PrivateSteps
from fl_client.training.records import Records, full_batches, shuffled_batches
from fl_client.training.regularisers.batch import Batch, Regulariser
from fl_client.training.step_noise import begin_draw
from fl_client.training.units import Units
from fl_core.base.arrays import Floats, Integers, in_parts
from fl_core.learning.attacks import evasion
from fl_core.learning.attacks.evasion import Attack, Uniform
from fl_core.learning.attacks.overfitting_guard import OverfittingGuard
from fl_core.learning.augmentation import Moves
from fl_core.learning.cudnn import differentiable_in_eval, reproducible
from fl_core.learning.devices import mixed_precision
from fl_core.learning.few_samples import additions
from fl_core.learning.models.batch_norm import enter_training, uses_batch_statistics
from fl_core.learning.models.buffers import Snapshot
from fl_core.learning.optimizers import optimizer_of
from fl_core.learning.tasks.table import task_of
from fl_core.learning.tasks.task import CompleteTask, Objective
from fl_core.privacy.gaussian import DpSgd
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.shared_step import SharedStep

log = logging.getLogger(__name__)

Steps = Generator[None, None, None]


@dataclass(frozen=True)
class LocalTraining:
    model: nn.Module
    records: Records
    work: Train
    attack: Attack | None
    micro_batch_size: int
    """A larger batch is taken in parts, whose gradients add up."""
    regularisers: Sequence[Regulariser] = ()
    pads: bool = True
    """The padding changes no result, so a simulation leaves it out."""
    trials: dict[Hashable, int] = field(default_factory=dict)
    """What earlier rounds of the job found to be DP-SGD's micro-batch size."""

    def gradient_sum(self, step: SharedStep, stopped: Callable[[], bool]) -> Floats:
        """Of one sample's clipped gradients, with no noise."""
        with reproducible(self.records.device), differentiable_in_eval(self.model):
            steps = self._private_steps(step, self._task.objective)
            for _ in steps.sums(stopped):
                return steps.gradient.total()
        return np.zeros(0)

    def run(self, rows: Integers, stopped: Callable[[], bool]) -> None:
        job = self.work.job
        trainable = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        optimizer = optimizer_of(job.training)(trainable, lr=job.training.rate_at(self.work.version, job.rounds))
        objective = LocalObjective(self.work, self.model, trainable)
        with closing(self._gradients(rows, objective.losses, stopped)) as steps:
            for _ in steps:
                if stopped():
                    return
                objective.add_gradient_terms()
                optimizer.step()
                for regulariser in self.regularisers:
                    regulariser.step()

    @functools.cached_property
    def _task(self) -> CompleteTask:
        return task_of(self.work.job)

    @functools.cached_property
    def _weights(self) -> Floats:
        return self._task.record_weights(self.records.targets, self.work.job.training)

    @property
    def _clean_fraction(self) -> float:
        return self.work.job.adversarial.clean_fraction if self.work.job.adversarial else 1.0

    def _gradients(self, rows: Integers, objective: Objective, stopped: Callable[[], bool]) -> Steps:
        """Leaves each step's gradient on the model's parameters."""
        if self.work.dp_sgd:
            return self._private_gradients(self.work.dp_sgd, objective, stopped)
        if mechanism_of(self.work.job).clips_records:
            raise ValueError("DP-SGD without a charge")
        return self._plain_gradients(rows, objective)

    def _plain_gradients(self, rows: Integers, objective: Objective) -> Steps:
        training = self.work.job.training
        rng = np.random.default_rng(self.work.seed)
        if uses_batch_statistics(self.model):
            # The variance of two or three records can be next to nothing, and one step on them can undo a round.
            batches = full_batches(rows, training.batch_for(len(rows)), rng)
        else:
            batches = shuffled_batches(rows, training.batch_for(len(rows)), rng)
        owed = 0.0
        guard = OverfittingGuard(self.attack) if self.attack and self.attack.noise else None
        craft = functools.partial(guard.craft, self.model) if guard else self._craft
        for _ in range(training.steps_for(len(rows))):
            batch = next(batches)
            whole_weight = float(self._weights[batch].sum()) or 1.0
            self.model.zero_grad()
            for some in in_parts(batch, self.micro_batch_size):
                inputs, targets, weights = self._augmented(some, rng.random)
                # The remainder carries over, so that the share holds for batches of any size.
                owed += len(inputs) * self._clean_fraction
                clean = min(math.floor(owed + 0.5), len(inputs))
                owed -= clean
                if clean < len(inputs):
                    self.model.eval()
                    with mixed_precision(self.records.device):
                        inputs[clean:] = craft(inputs[clean:], targets[clean:], rng.random)
                enter_training(self.model, len(inputs))
                losses, extra = self._losses(objective, some, inputs, targets)
                ((losses * weights).sum() / whole_weight + extra * len(some) / len(batch)).backward()
            yield
        if guard:
            with mixed_precision(self.records.device):
                guard.finish(self.model.eval())

    def _losses(
        self, objective: Objective, rows: Integers, inputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor | float]:
        """Each record's, and the regularisers' for all of them together."""
        device = self.records.device
        if not self.regularisers:
            with mixed_precision(device):
                return objective(self.model, inputs, targets), 0.0
        twice = any(regulariser.differentiates_inputs for regulariser in self.regularisers)
        # The fused kernels of a transformer have no second derivative.
        with sdpa_kernel(SDPBackend.MATH) if twice else nullcontext():
            with additions.readings(self.model, self.work.job.class_count) as readings, mixed_precision(device):
                losses = objective(self.model, inputs.requires_grad_(twice), targets)
            batch = Batch.of(self.records.known[rows], rows, inputs, targets, readings[0])
            return losses, bool(batch.real) * sum(regulariser.loss(batch) for regulariser in self.regularisers)

    def _private_gradients(self, dp_sgd: DpSgd, objective: Objective, stopped: Callable[[], bool]) -> Steps:
        device = self.records.device
        # While a GPU trains, the CPU's cores have nothing else to do.
        threads = torch.get_num_threads() if device == "cpu" else os.cpu_count()
        with reproducible(device), differentiable_in_eval(self.model), ThreadPoolExecutor(threads) as pool:
            steps = self._private_steps(dp_sgd, objective)
            draw = functools.partial(begin_draw, dp_sgd, steps.gradient.size, self.work.rng.fork(), pool)
            noise = draw()()
            for done, _ in enumerate(steps.sums(stopped), start=1):
                following = draw() if done < dp_sgd.event.steps else None
                steps.gradient.release(len(steps.units), noise)
                yield
                if following:
                    noise = following()

    def _private_steps(self, dp_sgd: DpSgd, objective: Objective) -> PrivateSteps:
        from fl_core.learning.dp.private_gradient import PrivateGradient  # Opacus takes a second to import

        units = Units.of(self.records.data, self.work.job)
        trial = (self.records.input_shape, self.micro_batch_size, bool(self.attack), len(self.work.terms))
        gradient = PrivateGradient(
            self.model,
            self.records.input_shape,
            dp_sgd,
            objective,
            self._task.example_target,
            largest_micro_batch=self.micro_batch_size,
            attack_goal=self.attack.goal if self.attack else None,
            slots=units.slots,
            proven_size=self.trials.get(trial),
        )
        if trial not in self.trials and self.records.device != "cpu" and gradient.micro_batch_size == 1:
            log.warning("Under DP this model is trained one record at a time, which leaves most of the GPU idle.")
        self.trials[trial] = gradient.micro_batch_size
        attacked_share = 1 - self._clean_fraction if self.attack else 0
        return PrivateSteps(
            self.model,
            gradient,
            dp_sgd,
            units,
            self.work.rng,
            self._augmented,
            self._craft,
            attacked_share,
            self.pads,
            Snapshot(self.model),
        )

    def _augmented(self, rows: Integers, uniform: Uniform) -> tuple[Tensor, Tensor, Tensor]:
        """Inputs, targets and weights."""
        inputs, targets = self.records.batch(rows)
        weights = torch.from_numpy(self._weights[rows]).to(inputs.device)
        moves = Moves.drawn(inputs, self.work.job.images.augmentations, uniform)
        return moves(inputs), self._task.moved(targets, moves), weights

    def _craft(self, inputs: Tensor, targets: Tensor, uniform: Uniform) -> Tensor:
        return evasion.crafted_by(self.attack, self.model.eval(), inputs, targets, uniform) if self.attack else inputs
