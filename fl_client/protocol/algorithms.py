"""What FedNova and SCAFFOLD do to a trained update. FedProx and MOON change the training itself."""

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.job.sections.training import Training


def normalised(update: Floats, training: Training, records: int) -> Floats:
    """FedNova (Wang et al., 2020): the update for one step. The coordinator scales the mean back up."""
    return update / np.float32(training.effective_steps(records))


def control_change(one_step: Floats, control: Floats, *, rate: float) -> Floats:
    """SCAFFOLD's option II (Karimireddy et al., 2020): cᵢ⁺ − cᵢ = (x − y) / Kη − c.

    `one_step` is the normalised update, (y − x) / K. With momentum K is the effective count of steps, so
    that cᵢ⁺ is still a mean of the gradients.
    """
    return -one_step.astype(np.float64) / max(rate, 1e-30) - control
