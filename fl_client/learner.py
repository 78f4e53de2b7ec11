"""The site's data and torch, as the participant sees them."""

import functools
import logging
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import nn

from fl_client import contrast
from fl_client.attack_tuning import AttackTuner, split_for_validation
from fl_client.effects import Profile, Train
from fl_client.training import LocalTraining, Records
from fl_core.arrays import Floats, Integers
from fl_core.errors import InputError
from fl_core.job import Job
from fl_core.learning import flat, models
from fl_core.learning.attacks import Attack
from fl_core.learning.dataset import UNKNOWN_LABEL, Dataset
from fl_core.learning.devices import suitable_threads

log = logging.getLogger(__name__)

_RECORDS_AT_ONCE = 1024


class TorchLearner:
    def __init__(
        self,
        data: Dataset,
        *,
        label_map: Mapping[str, str] | None = None,
        device: str = "cpu",
        build: models.Builder = models.build,
    ) -> None:
        self._data, self._label_map, self._device, self._build = data, label_map or {}, device, build
        self._tuner: AttackTuner | None = None
        self.profile = functools.lru_cache(maxsize=8)(self._profile)

    def _profile(self, job: Job) -> Profile:
        self._data.require_shape(job.model.input)
        labels = self._data.labels(job.classes, self._label_map)
        layout = flat.layout_of(models.build_checked(job, self._build))
        # A record of an unknown class is worked on like any other, and given no weight. A refusal, or a
        # quicker answer, would tell the coordinator what classes this site holds, outside any charge.
        known = labels != UNKNOWN_LABEL
        if not known.all():
            log.warning("%s They add nothing to '%s'.", self._data.describe_unknown(labels), job.name)
        sums = np.zeros(2)
        for rows in np.array_split(np.arange(len(labels)), -(-len(labels) // _RECORDS_AT_ONCE)):
            sums += known[rows] @ contrast.moments(self._data.pixels(rows))
        return Profile(len(labels), layout.parameters, layout.size, (float(sums[0]), float(sums[1])))

    def train(self, task: Train, stopped: Callable[[], bool]) -> Floats:
        job = task.job
        records = Records(self._data, self._data.labels(job.classes, self._label_map), job.model.input, self._device)
        if job.privacy is None and (records.labels == UNKNOWN_LABEL).all():
            raise InputError("No record has a label that the job knows. Map them with the policy's label_map.")
        model = self._build(job.model, job.class_count).to(self._device)
        flat.load_weights(model, task.weights)
        torch.manual_seed(task.seed)
        rows, held_out = split_for_validation(job, len(self._data))
        with suitable_threads(len(task.weights)):
            attack = self._attack(model.eval(), records, task, len(rows), held_out)
            LocalTraining(model, records, task, attack).run(rows, stopped)
        count = flat.layout_of(model).parameters
        return flat.weights_of(model)[:count] - task.weights[:count]

    def _attack(self, model: nn.Module, records: Records, task: Train, count: int, held_out: Integers) -> Attack | None:
        if task.job.adversarial is None or task.radius is None:
            return None
        if self._tuner is None or self._tuner.job != task.job:
            self._tuner = AttackTuner(task.job, task.job.adversarial)
        held_out = held_out[records.labels[held_out] != UNKNOWN_LABEL]
        attack = self._tuner.tune(model, task.radius, count, records.batch(held_out)[:2] if len(held_out) else None)
        log.debug("Round %d is attacked with %s.", task.round, attack)
        return attack
