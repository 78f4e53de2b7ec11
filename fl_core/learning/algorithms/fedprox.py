"""FedProx (Li et al., 2020): a site's weights are pulled back towards the global model."""

from fl_core.learning.algorithms.algorithm import Algorithm, SiteState
from fl_core.learning.algorithms.terms import Proximal, Term

_DEFAULT_MU = 0.01


class FedProx(Algorithm):
    def terms(self, state: SiteState, parameters: int) -> tuple[Term, ...]:
        mu = self.job.training.mu
        return (Proximal(_DEFAULT_MU if mu is None else mu),)
