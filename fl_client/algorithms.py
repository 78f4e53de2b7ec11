"""What FedNova and SCAFFOLD do to a trained update. FedProx and MOON change the training itself."""

import numpy as np

from fl_core.arrays import Floats
from fl_core.job_sections import Training


def normalised(update: Floats, training: Training, records: int) -> Floats:
    """FedNova (Wang et al., 2020): the update for one step. The coordinator scales the mean back up."""
    return update / np.float32(training.effective_steps(records))


def control_change(update: Floats, control: Floats, *, rate: float, steps: float) -> Floats:
    """SCAFFOLD's option II (Karimireddy et al., 2020): cᵢ⁺ − cᵢ = (x − y) / Kη − c.

    With momentum, K is the effective count of steps, so that cᵢ⁺ is still a mean of the gradients.
    """
    return -update.astype(np.float64) / max(steps * rate, 1e-30) - control
