"""PIRF at a site (Paper B, Eq. 11, 14 and 18).

The shared model holds the task code's encoder. The private code's encoder, both heads that read the attribute and the
decoder are the site's own, and are no part of any update.
"""

import logging
import math

import numpy as np
import torch
from torch import Tensor, nn

from fl_client.training.records import Records
from fl_client.training.regularisers.adversary import RECALLED, Adversary
from fl_client.training.regularisers.batch import Batch, with_stand_ins
from fl_core.base.arrays import Floats, Integers, in_parts
from fl_core.data.dataset import UNKNOWN_LABEL
from fl_core.data.sensitive import MOST_VALUES
from fl_core.job.schema import Job
from fl_core.job.sections.learners import Pirf
from fl_core.learning.devices import mixed_precision
from fl_core.learning.few_samples import additions, pirf
from fl_core.learning.few_samples.additions import Encoder
from fl_core.learning.models import flat

log = logging.getLogger(__name__)

_HIDDEN, _RATE = 64, 0.01
_LARGEST_REBUILT = 32


def _network(given: int, made: int) -> nn.Module:
    return nn.Sequential(nn.Linear(given, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, made))


class PrivateHeads(nn.Module):
    def __init__(self, settings: Pirf, features: int, values: int, pixels: int) -> None:
        super().__init__()
        self.encoder = Encoder(features, settings.private_code, stochastic=settings.stochastic)
        self.reader = _network(settings.private_code, values)
        self.decoder = _network(settings.task_code + settings.private_code, pixels)
        self.adversary = _network(settings.task_code, values)


class Factorisation:
    """For one round. `attribute` has a category for each of the site's records, and `kept` is last round's heads."""

    def __init__(
        self,
        job: Job,
        settings: Pirf,
        model: nn.Module,
        labelled: tuple[Records, Integers],
        attribute: Integers,
        kept: Floats | None,
        micro_batch_size: int,
    ) -> None:
        self._settings, self._encoder = settings, additions.task_encoder(model, job.class_count)
        device, (channels, *sides) = self._encoder.mean.weight.device, job.model.input
        self._rebuilt_size = (min(sides[0], _LARGEST_REBUILT), min(sides[1], _LARGEST_REBUILT))
        counts = torch.from_numpy(np.bincount(attribute[attribute != UNKNOWN_LABEL], minlength=MOST_VALUES)).to(device)
        self._attribute, prior = torch.from_numpy(attribute).to(device), counts / counts.sum().clamp(min=1)
        pixels = channels * math.prod(self._rebuilt_size)
        self._heads = heads = PrivateHeads(settings, self._encoder.mean.in_features, len(counts), pixels).to(device)
        if kept is not None:
            flat.load_weights(heads, kept)
        helpers = [*heads.encoder.parameters(), *heads.reader.parameters(), *heads.decoder.parameters()]
        self._helpers = torch.optim.Adam(helpers, _RATE, foreach=True)
        self._estimates: list[Tensor] = []
        if settings.adversary:
            records, rows = labelled
            rows = rows[torch.randperm(len(rows))[:RECALLED].numpy()]
            rows = rows[with_stand_ins(records.known[rows])[0]]
            with torch.no_grad(), mixed_precision(records.device):
                batches = (records.batch(some)[0] for some in in_parts(rows, micro_batch_size))
                codes = torch.cat([additions.read(model.eval(), own, job.class_count).code for own in batches])
            self._adversary = Adversary(heads.adversary, prior, codes, self._attribute[rows])

    @property
    def differentiates_inputs(self) -> bool:
        return self._settings.jacobian > 0

    def loss(self, batch: Batch) -> Tensor:
        weights, heads = self._settings, self._heads
        features, task = batch.reading.features.float(), batch.reading.code.float()
        # Detached, or the private heads would teach the shared layers the very attribute that they should lose.
        private, task_mean = heads.encoder(features.detach()), self._encoder.mean(features)
        released, attribute = self._released(private), self._attribute[batch.rows]
        loss = features.new_zeros(())
        if weights.adversary:
            loss += weights.adversary * self._adversary.loss(task_mean, attribute)
        if weights.private_head:
            loss += weights.private_head * pirf.attribute_loss(heads.reader(released), attribute)
        if weights.independence:
            loss += weights.independence * pirf.independence(task, pirf.clipped(private, weights.clip))
        if weights.jacobian:
            loss += weights.jacobian * pirf.jacobian_overlap(task_mean, heads.encoder.mean(features), batch.inputs)
        if weights.reconstruction:
            images = nn.functional.adaptive_avg_pool2d(batch.images, self._rebuilt_size).flatten(1)
            rebuilt = heads.decoder(torch.cat([task, released], dim=1)).sigmoid()
            loss += weights.reconstruction * pirf.reconstruction(rebuilt, images)
        for encoder, given in ((self._encoder, features), (heads.encoder, features.detach())):
            if weights.kl and (log_variance := encoder.log_variance(given)) is not None:
                loss += weights.kl * pirf.kl_from_prior(encoder.mean(given), log_variance)
        return loss

    def step(self) -> None:
        self._helpers.step()
        self._helpers.zero_grad()

    def finish(self) -> Floats | None:
        """The heads, for the next round. One round that diverges must not spoil the rest."""
        if self._estimates:
            log.info(
                "The private code's Rényi estimate, of order %g, is %.2f. It is not differential privacy.",
                self._settings.renyi_order,
                torch.cat(self._estimates).mean(),
            )
        return heads if np.isfinite(heads := flat.weights_of(self._heads)).all() else None

    def _released(self, private: Tensor) -> Tensor:
        """All that any head sees of the private code."""
        own = self._settings
        private = pirf.clipped(private, own.clip)
        if own.renyi_cap:
            private = pirf.within_cap(private, own.noise, own.renyi_order, own.renyi_cap)
        if own.noise:
            self._estimates.append(pirf.renyi_estimates(private.detach(), own.noise, own.renyi_order))
        return pirf.noised(private, own.noise)
