"""A client's pixel deviation σ, which sets its attack's radius (Paper A, Eq. 2).

σ comes from the data and shapes every gradient. Under DP-SGD it is therefore released once for the job, from two noised
sums over the records, and charged. Training then reads only the noised figure.
"""

import math

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.randomness import SecureRandom
from fl_core.job.sections.attacks import Adversarial
from fl_core.privacy.gaussian import GaussianNoise

# Each of a record's two moments is at most a half in size.
SENSITIVITY = math.sqrt(0.5)
_NOISED_RANGE = (0.05, 0.5)


def moments(pixels: Floats) -> Floats:
    """For each record, the mean and twice the mean square of its pixels' offsets from mid-grey."""
    offsets = pixels.reshape(len(pixels), -1).astype(np.float64) - 0.5
    return np.stack([offsets.mean(axis=1), 2 * np.square(offsets).mean(axis=1)], axis=1)


def pixel_std(sums: tuple[float, float], records: int) -> float:
    mean, mean_square = sums[0] / records, sums[1] / (2 * records)
    return math.sqrt(max(0.0, mean_square - mean**2))


def noised_pixel_std(sums: tuple[float, float], records: int, noise: GaussianNoise, rng: SecureRandom) -> float:
    first, second = np.add(sums, noise.draw(2, rng))
    return float(np.clip(pixel_std((first, second), records), *_NOISED_RANGE))


def attack_radius(adversarial: Adversarial, std: float) -> float:
    """Eq. 2: high-contrast data is attacked harder."""
    return adversarial.radius or (adversarial.radius_scale or 0) * std
