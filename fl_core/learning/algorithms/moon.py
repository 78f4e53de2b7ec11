"""MOON (Li, He and Song, 2021): a site's representations stay like the global model's, and unlike its own last."""

from fl_core.base.arrays import Floats
from fl_core.learning.algorithms.algorithm import Algorithm, SiteState
from fl_core.learning.algorithms.terms import Contrastive, Term

_DEFAULT_MU = 1.0


class Moon(Algorithm):
    reads_representation = True

    def terms(self, state: SiteState, parameters: int) -> tuple[Term, ...]:
        training = self.job.training
        mu = _DEFAULT_MU if training.mu is None else training.mu
        # In a site's first round the term is a constant.
        if state.previous is None or mu == 0:
            return ()
        return (Contrastive(mu, training.temperature, state.previous),)

    def remember(self, state: SiteState, start: Floats, update: Floats) -> None:
        state.previous = start.copy()
        state.previous[: len(update)] += update
