"""The gradient of DP-SGD: clip each record's, sum them, add noise.

Opacus's optimiser is not used. Its secure noise needs the unmaintained torchcsprng, and it lets
one record's NaN through to the whole sum.
"""

import torch
from torch import Tensor, nn

from fl_core.learning.record_gradients import record_gradients
from fl_core.randomness import SecureRandom

# Per-record gradients are held for this many values at a time, or for one record if that is more.
_VALUES_AT_ONCE = 50_000_000
# Covers the rounding of float32 products, so that no clipped gradient is over the bound.
_CLIP_MARGIN = 1 - 1e-5


class PrivateGradient:
    def __init__(self, model: nn.Module, *, clip: float) -> None:
        self._model, self._clip = model, clip
        trainable = (parameter for parameter in model.parameters() if parameter.requires_grad)
        self._sums: dict[Tensor, Tensor] = {
            parameter: parameter.new_zeros(parameter.numel(), dtype=torch.float64) for parameter in trainable
        }
        self.records_at_once = max(1, min(64, _VALUES_AT_ONCE // sum(map(len, self._sums.values()))))

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        """Clips each record's gradient as one vector, not a tensor at a time. A non-finite one counts as zero."""
        gradients = record_gradients(self._model, inputs, targets)
        norms = torch.stack([gradient.norms() for gradient in gradients.values()]).norm(dim=0)
        # Past this, the factor that clips a gradient would underflow in float32 and lose its precision.
        usable = norms < self._clip * 1e30
        weights = (self._clip * _CLIP_MARGIN / norms[usable]).clamp(max=1)
        all_usable = bool(usable.all())
        for parameter, gradient in gradients.items():
            self._sums[parameter] += (gradient if all_usable else gradient.only(usable)).weighted_sum(weights)

    def release(self, noise_multiplier: float, expected_batch: float, rng: SecureRandom) -> None:
        """Sets each parameter's `grad`. An empty batch is noised like any other, and its true size is not used."""
        for parameter, total in self._sums.items():
            total += torch.from_numpy(rng.normal(len(total), noise_multiplier * self._clip)).to(total.device)
            parameter.grad = (total / expected_batch).to(parameter.dtype).view(parameter.shape)
            total.zero_()
