"""`ngpa.graph` at a site. The round's global model gives every image a target, once, before the first step."""

import numpy as np
import torch
from torch import Tensor, nn

from fl_client.protocol.effects import Train
from fl_client.training.records import Records
from fl_client.training.regularisers.batch import Batch, with_stand_ins
from fl_core.base.arrays import Integers, in_parts
from fl_core.base.randomness import derive_seed
from fl_core.data.streamed import in_memory
from fl_core.job.sections import learners
from fl_core.learning.augmentation import augment
from fl_core.learning.devices import mixed_precision
from fl_core.learning.few_samples import additions, graph
from fl_core.learning.few_samples.additions import Reading
from fl_core.learning.models.batch_norm import enter_training


class GraphPropagation:
    """For one round. `rows` are the labelled records that it may use."""

    def __init__(
        self,
        work: Train,
        settings: learners.Graph,
        model: nn.Module,
        labelled: tuple[Records, Integers],
        unlabelled: Records,
        micro_batch_size: int,
    ) -> None:
        self._job = work.job
        self._model = model
        self._unlabelled = unlabelled
        self._batch_size = min(settings.batch_size, micro_batch_size, len(unlabelled))
        self._rng = np.random.default_rng(derive_seed(work.seed, "unlabelled"))
        # An untrained model's guesses are noise.
        self._weight = settings.weight * min(1.0, work.version / settings.warm_up)

        records, rows = labelled
        rows = rows[with_stand_ins(records.known[rows])[0]]
        parts = [(unlabelled, some) for some in unlabelled.chunks(micro_batch_size)]
        parts += [(records, some) for some in in_parts(rows, micro_batch_size)]
        model.eval()
        with torch.no_grad():
            seen = [self._read(source.inputs(some)) for source, some in parts]
        guesses = torch.cat([reading.logits for reading in seen]).softmax(dim=1)
        labels = torch.from_numpy(in_memory(records.targets.values[rows])).to(records.device)
        guesses[len(unlabelled) :] = nn.functional.one_hot(labels, work.job.class_count).float()
        if settings.spread:
            likeness = graph.Graph.of(torch.cat([reading.code for reading in seen]), settings.neighbours)
            guesses = likeness.spread(guesses, settings.spread)
        self._targets = graph.evened_out(guesses)
        self._trust = graph.sureness(self._targets) * graph.evenness(guesses)

    @property
    def differentiates_inputs(self) -> bool:
        return False

    def loss(self, batch: Batch) -> Tensor:
        rows = self._rng.choice(len(self._unlabelled), self._batch_size, replace=False)
        inputs = augment(self._unlabelled.inputs(rows), self._job.images.augmentations, self._rng.random)
        enter_training(self._model, len(rows))
        losses = nn.functional.cross_entropy(self._read(inputs).logits, self._targets[rows], reduction="none")
        return self._weight * (losses * self._trust[rows]).mean()

    def step(self) -> None:
        """It has no weights of its own."""

    def _read(self, inputs: Tensor) -> Reading:
        with mixed_precision(self._unlabelled.device):
            return additions.read(self._model, inputs, self._job.class_count)
