"""Sets one client's attack for a round, from its speed and its own validation split (Paper A, §3.1).

Under DP the split is not used: what it says would shape the update uncharged. Without DP it may shape the masked
update, but not the time: an attack that takes fewer steps than it might works out the rest and throws them away.
"""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fl_core.base.arrays import Integers
from fl_core.base.randomness import SecureRandom
from fl_core.job.schema import Job
from fl_core.job.sections.attacks import Adversarial
from fl_core.learning.attacks import evasion
from fl_core.learning.attacks.evasion import Attack
from fl_core.learning.tasks.goals import AttackGoal
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.mechanisms.table import mechanism_of

# Training is planned to take this share of the deadline. The rest is for the download, and for error.
_DEADLINE_SHARE = 0.5
# A training step, in passes of an attack.
_PLAIN_STEP_PASSES, _PRIVATE_STEP_PASSES = 1.5, 4.0
_HOLDING_UP, _DROPPED = 0.02, 0.05
_REACHES = (evasion.AUTO_REACH, 1.0, 2.5)
_MOST_HELD_OUT = 256
_MOST_NOISE_TIMED = 1 << 18

Batch = tuple[Tensor, Tensor, Tensor]
"""Inputs, targets, and which records count. The others are worked on all the same."""


def split_for_validation(job: Job, records: int) -> tuple[Integers, Integers]:
    """The rows to train on and the rows to hold out: a tenth, and only if the job's attack adapts."""
    adapts = job.adversarial and "adaptive" in (job.adversarial.steps, job.adversarial.step_size)
    count = min(records // 10, _MOST_HELD_OUT) if adapts and job.privacy is None else 0
    order = np.random.default_rng(0).permutation(records)
    return np.sort(order[count:]), order[:count]


@dataclass
class AttackTuner:
    """One for each job. It is kept in memory, so after a restart it starts from the middle again."""

    job: Job
    adversarial: Adversarial
    clock: Callable[[], float] = time.perf_counter
    _wanted_steps: int | None = None
    _best_accuracy: float = 0.0

    def tune(
        self,
        model: nn.Module,
        radius: float,
        records: int,
        validation: Batch | None,
        micro_batch_size: int | None = None,
    ) -> Attack:
        steps = most = self.adversarial.most_steps
        if self.adversarial.steps == "adaptive":
            steps = most = min(most, self._steps_affordable(model, radius, records, micro_batch_size or 64))
            if validation:
                steps = min(most, self._steps_by_accuracy(model, validation))
            self._wanted_steps = steps

        def attack(reach: float) -> Attack:
            chosen = evasion.training_attack(self._goal, self.adversarial, radius, steps, reach)
            return dataclasses.replace(chosen, idle_steps=most - steps)

        if self.adversarial.step_size != "adaptive" or validation is None:
            return attack(evasion.AUTO_REACH)
        return max(map(attack, _REACHES), key=lambda candidate: _loss_under(model, candidate, validation))

    @property
    def _goal(self) -> AttackGoal:
        return task_of(self.job).attack_goal()

    def _steps_by_accuracy(self, model: nn.Module, validation: Batch) -> int:
        """One more while clean accuracy holds up near its best; one fewer once it has dropped."""
        inputs, targets, known = validation
        with torch.no_grad():
            accuracy = float((self._goal.successes(model(inputs), targets) * known).sum() / known.sum().clamp(min=1))
        fall = self._best_accuracy - accuracy
        self._best_accuracy = max(self._best_accuracy, accuracy)
        if self._wanted_steps is None:
            return -(-self.adversarial.max_steps // 2)
        return max(1, min(self._wanted_steps + (fall <= _HOLDING_UP) - (fall > _DROPPED), self.adversarial.max_steps))

    def _steps_affordable(self, model: nn.Module, radius: float, records: int, micro_batch_size: int) -> int:
        """Timed on grey images, so that the figure says nothing of the data."""
        training, device = self.job.training, next(model.parameters()).device
        batch = min(training.batch_for(records), records)
        inputs = torch.full((min(batch, micro_batch_size), *self.job.model.input), 0.5, device=device)
        targets = torch.from_numpy(task_of(self.job).made_up_targets(len(inputs))).to(device)
        seconds = []
        for _ in range(3):
            started = self.clock()
            evasion.pgd(model, inputs, targets, evasion.fgsm(self._goal, radius, self.adversarial.norm), np.zeros).cpu()
            seconds.append(self.clock() - started)
        one_pass = float(np.median(seconds)) / len(inputs) * batch * training.steps_for(records)
        one_pass *= self.job.privacy.records_per_person if self.job.privacy else 1
        allowed = _DEADLINE_SHARE * self.job.clients.deadline_seconds
        allowed -= training.steps_for(records) * self._noise_seconds(model)
        passes = allowed / max(one_pass, 1e-9)
        spare = passes - (_PRIVATE_STEP_PASSES if mechanism_of(self.job).clips_records else _PLAIN_STEP_PASSES)
        return max(1, int(spare / (1 - self.adversarial.clean_fraction)))

    def _noise_seconds(self, model: nn.Module) -> float:
        """For one step of DP-SGD. It is counted in full, since there may be no idle core to draw it on."""
        if not mechanism_of(self.job).clips_records:
            return 0
        parameters = sum(own.numel() for own in model.parameters() if own.requires_grad)
        timed = min(parameters, _MOST_NOISE_TIMED)
        rng = SecureRandom()
        # The first draw may load a compiled kernel.
        rng.normal(timed, 1)
        started = self.clock()
        rng.normal(timed, 1)
        return (self.clock() - started) * parameters / timed


def _loss_under(model: nn.Module, attack: Attack, validation: Batch) -> float:
    inputs, targets, known = validation
    crafted = evasion.pgd(model, inputs, targets, attack, np.random.default_rng(0).random)
    with torch.no_grad():
        return float((attack.goal.losses(model(crafted), targets) * known).sum())
