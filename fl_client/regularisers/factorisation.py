"""PIRF at a site (Paper B, Eq. 11, 14 and 18).

The shared model holds the task code's encoder. The private code's encoder, both heads that read the attribute and the
decoder are the site's own, and are no part of any update.
"""

import logging
import math
from collections import deque

import numpy as np
import torch
from torch import Tensor, nn

from fl_client.regularisers.batch import Batch
from fl_core.arrays import Floats, Integers
from fl_core.job import Job
from fl_core.job_learners import Pirf
from fl_core.learning import additions, flat, pirf
from fl_core.learning.additions import Encoder
from fl_core.learning.dataset import UNKNOWN_LABEL

log = logging.getLogger(__name__)

_HIDDEN, _RATE = 64, 0.01
# Before each batch, the adversary trains on the codes of the last few.
_ADVERSARY_STEPS, _BATCHES_RECALLED = 2, 8
_LARGEST_REBUILT = 32


def _network(given: int, made: int) -> nn.Module:
    return nn.Sequential(nn.Linear(given, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, made))


def _standardised(codes: Tensor) -> Tensor:
    """Or the encoder could hide the attribute from this adversary, and from no other, by making it faint."""
    return (codes - codes.mean(dim=0)) * (codes.var(dim=0, correction=0) + 1e-6).rsqrt()


class PrivateHeads(nn.Module):
    def __init__(self, settings: Pirf, features: int, values: int, pixels: int) -> None:
        super().__init__()
        self.encoder = Encoder(features, settings.private_code, stochastic=settings.stochastic)
        self.reader = _network(settings.private_code, values)
        self.decoder = _network(settings.task_code + settings.private_code, pixels)
        self.adversary = _network(settings.task_code, values)


class Factorisation:
    """For one round. `attribute` has a category for each of the site's records, and `kept` is last round's heads."""

    def __init__(self, job: Job, settings: Pirf, model: nn.Module, attribute: Integers, kept: Floats | None) -> None:
        self._settings, self._encoder = settings, additions.task_encoder(model, job.class_count)
        device, (channels, *sides) = self._encoder.mean.weight.device, job.model.input
        self._rebuilt_size = (min(sides[0], _LARGEST_REBUILT), min(sides[1], _LARGEST_REBUILT))
        counts = torch.from_numpy(np.bincount(attribute[attribute != UNKNOWN_LABEL], minlength=1)).to(device)
        self._attribute, self._prior = torch.from_numpy(attribute).to(device), counts / counts.sum().clamp(min=1)
        pixels = channels * math.prod(self._rebuilt_size)
        self._heads = heads = PrivateHeads(settings, self._encoder.mean.in_features, len(counts), pixels).to(device)
        if kept is not None:
            flat.load_weights(heads, kept)
        helpers = [*heads.encoder.parameters(), *heads.reader.parameters(), *heads.decoder.parameters()]
        self._helpers = torch.optim.Adam(helpers, _RATE, foreach=True)
        self._opponent = torch.optim.Adam(heads.adversary.parameters(), _RATE, foreach=True)
        self._recalled: deque[tuple[Tensor, Tensor]] = deque(maxlen=_BATCHES_RECALLED)
        self._estimates: list[Tensor] = []

    @property
    def differentiates_inputs(self) -> bool:
        return self._settings.jacobian > 0

    def loss(self, batch: Batch) -> Tensor:
        weights, heads = self._settings, self._heads
        features, task = batch.reading.features.float(), batch.reading.code.float()
        private, task_mean, private_mean = heads.encoder(features), *self._means(features)
        released, attribute = self._released(private), self._attribute[batch.rows]
        known, loss = attribute != UNKNOWN_LABEL, features.new_zeros(())
        if weights.adversary and known.sum() > 1:
            loss += weights.adversary * self._opposition(_standardised(task_mean[known]), attribute[known])
        if weights.private_head and known.any():
            loss += weights.private_head * pirf.attribute_loss(heads.reader(released[known]), attribute[known])
        if weights.independence:
            loss += weights.independence * pirf.independence(task, pirf.clipped(private, weights.clip))
        if weights.jacobian:
            loss += weights.jacobian * pirf.jacobian_overlap(task_mean, private_mean, batch.inputs)
        if weights.reconstruction:
            images = nn.functional.adaptive_avg_pool2d(batch.images, self._rebuilt_size).flatten(1)
            rebuilt = heads.decoder(torch.cat([task, released], dim=1)).sigmoid()
            loss += weights.reconstruction * pirf.reconstruction(rebuilt, images)
        for encoder, mean in ((self._encoder, task_mean), (heads.encoder, private_mean)):
            if weights.kl and (log_variance := encoder.log_variance(features)) is not None:
                loss += weights.kl * pirf.kl_from_prior(mean, log_variance)
        return loss

    def step(self) -> None:
        self._helpers.step()
        self._helpers.zero_grad()

    def finish(self) -> Floats | None:
        """The heads, for the next round. One round that diverges must not spoil the rest."""
        if self._estimates:
            log.info(
                "The private code's Rényi estimate of leakage, of order %g, is %.2f. It is not differential privacy.",
                self._settings.renyi_order,
                torch.cat(self._estimates).mean(),
            )
        return heads if np.isfinite(heads := flat.weights_of(self._heads)).all() else None

    def _means(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self._encoder.mean(features), self._heads.encoder.mean(features)

    def _released(self, private: Tensor) -> Tensor:
        """All that any head sees of the private code."""
        own = self._settings
        private = pirf.clipped(private, own.clip)
        if own.renyi_cap:
            private = pirf.within_cap(private, own.noise, own.renyi_order, own.renyi_cap)
        if own.noise:
            self._estimates.append(pirf.renyi_estimates(private.detach(), own.noise, own.renyi_order))
        return pirf.noised(private, own.noise)

    def _opposition(self, codes: Tensor, attribute: Tensor) -> Tensor:
        """The adversary reads the mean code, as the finished model gives it, of records that it has not just fitted."""
        adversary = self._heads.adversary
        if self._recalled:
            seen, truth = map(torch.cat, zip(*self._recalled, strict=True))
            for _ in range(_ADVERSARY_STEPS):
                self._opponent.zero_grad()
                pirf.attribute_loss(adversary(seen), truth).backward()
                self._opponent.step()
        self._recalled.append((codes.detach(), attribute))
        return pirf.confusion(adversary(codes), self._prior)
