"""SCAFFOLD (Karimireddy et al., 2020): control variates correct each site's drift.

The paper gives all clients the same count of steps. With different counts, the sums of their updates and of their
control variates could be solved for one member's. So updates are normalised here, as FedNova's are.
"""

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.learning.algorithms.algorithm import SiteState
from fl_core.learning.algorithms.fednova import FedNova
from fl_core.learning.algorithms.terms import Correction, Term


class Scaffold(FedNova):
    sends_control = True

    def terms(self, state: SiteState, parameters: int) -> tuple[Term, ...]:
        shared, own = state.controls(parameters)
        return (Correction(shared - own),)


def control_change(one_step: Floats, control: Floats, *, rate: float) -> Floats:
    """The paper's option II: cᵢ⁺ − cᵢ = (x − y) / Kη − c.

    `one_step` is the normalised update, (y − x) / K. With momentum K is the effective count of steps, so
    that cᵢ⁺ is still a mean of the gradients.
    """
    return -one_step.astype(np.float64) / max(rate, 1e-30) - control
