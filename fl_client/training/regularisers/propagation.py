"""NGPA at a site (Paper B, Eq. 26, 30 and 33).

Targets come from the round's global model, which sees each unlabelled image as it is and searches all of the site's
labelled ones. The terms that shape the embedding need a gradient, so they search the step's own labelled batch.
"""

import numpy as np
import torch
from torch import Tensor, nn

from fl_client.protocol.effects import Train
from fl_client.training.records import Records
from fl_client.training.regularisers.batch import Batch, with_stand_ins
from fl_core.base.arrays import Integers, in_parts
from fl_core.base.randomness import derive_seed
from fl_core.data.streamed import in_memory
from fl_core.job.sections.learners import Ngpa
from fl_core.learning.augmentation import augment
from fl_core.learning.devices import mixed_precision
from fl_core.learning.few_samples import additions, ngpa
from fl_core.learning.few_samples.additions import Reading
from fl_core.learning.models.batch_norm import enter_training
from fl_core.learning.models.copying import copy_of

# Embeddings have length 1, so a stand-in this far off is nobody's neighbour while there are real ones.
_FAR = 100.0


class Propagation:
    """For one round. `rows` are the labelled records that it may use."""

    def __init__(
        self,
        work: Train,
        settings: Ngpa,
        model: nn.Module,
        labelled: tuple[Records, Integers],
        unlabelled: Records | None,
        micro_batch_size: int,
    ) -> None:
        self._job, self._settings, self._model, self._micro_batch_size = work.job, settings, model, micro_batch_size
        self._rng = np.random.default_rng(derive_seed(work.seed, "unlabelled"))
        self._noise = ngpa.noise_at(settings.noise, settings.noise_decay, work.version)
        self._ramp = min(1.0, (work.version + 1) / max(1, min(settings.warm_up, work.job.rounds)))
        self._teacher = copy_of(model).eval().requires_grad_(False)
        records, rows = labelled
        places, self._real = with_stand_ins(records.known[rows])
        rows, self._unlabelled = rows[places], unlabelled
        self._labels = torch.from_numpy(in_memory(records.targets.values[rows])).to(records.device)
        if self._unlabelled and settings.propagation:
            batches = (records.batch(some)[0] for some in in_parts(rows, micro_batch_size))
            self._bank = torch.cat([self._embedding(self._read(self._teacher, inputs)) for inputs in batches])
            self._bank[self._real :] += _FAR

    @property
    def differentiates_inputs(self) -> bool:
        return self._settings.gradient > 0

    def loss(self, batch: Batch) -> Tensor:
        answers, loss = batch.reading.logits.float().softmax(dim=1), batch.inputs.new_zeros(())
        if self._settings.gradient:
            loss += self._settings.gradient * ngpa.gradient_penalty(answers, batch.inputs)
        if self._unlabelled is None:
            return loss
        count = min(self._settings.batch_size, self._micro_batch_size, len(self._unlabelled))
        images = self._unlabelled.batch(self._rng.choice(len(self._unlabelled), count, replace=False))[0]
        enter_training(self._model, count)
        own = self._read(self._model, augment(images, self._job.images.augmentations, self._rng.random))
        return loss + self._ramp * (self._targets_loss(images, own.logits) + self._embedding_loss(batch, answers, own))

    def step(self) -> None:
        """It has no weights of its own."""

    def _targets_loss(self, images: Tensor, logits: Tensor) -> Tensor:
        weights, loss = self._settings, logits.new_zeros(())
        if not (weights.teacher or weights.propagation):
            return loss
        taught = self._read(self._teacher, images)
        if weights.teacher:
            loss += weights.teacher * ngpa.teacher_loss(logits, taught.logits, weights.confidence)
        if weights.propagation:
            soft_labels = self._propagated(self._embedding(taught), self._bank, self._labels)[2]
            weight = weights.propagation * self._can_meet_the_cap(self._real)
            loss += weight * ngpa.propagation_loss(logits, ngpa.smoothed(soft_labels, weights.smoothing))
        return loss

    def _embedding_loss(self, batch: Batch, answers: Tensor, own: Reading) -> Tensor:
        weights = self._settings
        if not (weights.alignment or weights.leakage or weights.entropy):
            return answers.new_zeros(())
        images, labelled = self._embedding(own), self._embedding(batch.reading)
        labelled[batch.real :] += _FAR
        near, shares, soft_labels = self._propagated(images, labelled, batch.targets)
        return self._can_meet_the_cap(batch.real) * (
            weights.alignment * ngpa.alignment(near, batch.targets[near.places], soft_labels.detach())
            + weights.leakage * ngpa.leakage(shares, answers[near.places], soft_labels)
            + weights.entropy * ngpa.entropy(soft_labels)
        )

    def _propagated(self, images: Tensor, labelled: Tensor, labels: Tensor) -> tuple[ngpa.Neighbours, Tensor, Tensor]:
        near = ngpa.nearest(images, labelled, self._settings.neighbours, self._settings.temperature)
        shares = ngpa.influence(near, self._settings.influence_cap)
        return near, shares, ngpa.propagated(shares, labels[near.places], self._job.class_count)

    def _can_meet_the_cap(self, labelled: int) -> bool:
        return labelled * self._settings.influence_cap >= 1

    def _read(self, model: nn.Module, images: Tensor) -> Reading:
        with mixed_precision(images.device.type):
            return additions.read(model, images, self._job.class_count)

    def _embedding(self, reading: Reading) -> Tensor:
        return ngpa.embedding(reading.code, self._noise)
