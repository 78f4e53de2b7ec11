"""FedNova (Wang et al., 2020): a site that takes more steps does not pull the model further."""

from collections.abc import Iterator

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.learning.algorithms.algorithm import Algorithm


class FedNova(Algorithm):
    normalises_updates = True

    def problems(self) -> Iterator[str]:
        training = self.job.training
        if training.optimizer != "sgd":
            yield (
                f"{training.algorithm} takes an update to be a sum of SGD's steps, and training.optimizer is "
                f"{training.optimizer}. Use sgd, or another algorithm."
            )

    def to_send(self, update: Floats, records: int) -> Floats:
        return update / np.float32(self.job.training.effective_steps(records))
