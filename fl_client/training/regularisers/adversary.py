"""PIRF's adversary (Paper B, Eq. 10 and 11), which tries to read the attribute from the task code."""

import torch
from torch import Tensor, nn

from fl_core.learning.few_samples import pirf

RECALLED = 256
_RATE, _FIRST_STEPS, _STEPS = 0.01, 20, 2
_FEWEST_TO_STANDARDISE = 16


def _standardised(codes: Tensor, among: Tensor) -> Tensor:
    """Or the encoder could hide the attribute from this adversary, and from no other, by making it faint."""
    return (codes - among.mean(dim=0)) * (among.var(dim=0, correction=0) + 1e-6).rsqrt()


class Adversary:
    """For one round. It first fits a sample's codes, so that it is ready for a round of one step."""

    def __init__(self, head: nn.Module, prior: Tensor, codes: Tensor, attribute: Tensor) -> None:
        self._head, self._prior, self._sample = head, prior, codes
        self._optimizer = torch.optim.Adam(head.parameters(), _RATE, foreach=True)
        self._codes, self._attribute = _standardised(codes, codes), attribute
        self._fit(_FIRST_STEPS)

    def loss(self, codes: Tensor, attribute: Tensor) -> Tensor:
        """The encoder's. The codes are means, as the finished model gives them."""
        self._fit(_STEPS)
        codes = _standardised(codes, torch.cat([codes, self._sample[: max(0, _FEWEST_TO_STANDARDISE - len(codes))]]))
        self._codes = torch.cat([self._codes, codes.detach()])[-RECALLED:]
        self._attribute = torch.cat([self._attribute, attribute])[-RECALLED:]
        return pirf.confusion(self._head(codes), self._prior)

    def _fit(self, steps: int) -> None:
        for _ in range(steps):
            self._optimizer.zero_grad()
            pirf.attribute_loss(self._head(self._codes), self._attribute).backward()
            self._optimizer.step()
