import pickle

import numpy as np
import pytest
from scipy import stats

from fl_core.base.randomness import SecureRandom


def test_the_stream_is_aes_256_in_counter_mode():
    # AES-256 of a zero block under a zero key.
    assert SecureRandom(bytes(32)).take(16).hex() == "dc95c078a2408989ad48a21492842087"


def test_unseeded_generators_and_forks_differ():
    parent = SecureRandom(bytes(32))
    assert len({SecureRandom().take(16), SecureRandom().take(16), parent.fork().take(16), parent.take(16)}) == 4


def test_only_a_seeded_generator_can_be_copied():
    seeded, real = SecureRandom(bytes(32)).fork(), SecureRandom()
    seeded.take(5)
    assert pickle.loads(pickle.dumps(seeded)).take(16) == seeded.take(16)
    for generator in (real, real.fork(), real.twin()):
        with pytest.raises(TypeError, match="cannot be copied"):
            pickle.dumps(generator)


def test_normal_noise_has_the_stated_distribution():
    assert stats.kstest(SecureRandom(bytes(32)).normal(200_000, 3.0), stats.norm(0, 3).cdf).pvalue > 0.01


@pytest.mark.parametrize("variance", [0.5, 40.0])
def test_skellam_noise_matches_scipy(variance):
    noise, edges = SecureRandom(bytes(32)).skellam(200_000, variance), np.arange(-3, 4)
    observed = np.bincount(np.searchsorted(edges, noise))
    expected = np.diff([0, *stats.skellam(variance / 2, variance / 2).cdf(edges), 1]) * len(noise)
    assert stats.chisquare(observed, expected).pvalue > 0.01


def test_large_skellam_noise_has_the_stated_variance_and_every_low_bit():
    noise = SecureRandom(bytes(32)).skellam(200_000, 1e10)
    assert stats.kstest(noise, stats.norm(0, 1e5).cdf).pvalue > 0.01
    assert stats.chisquare(np.bincount(noise % 64)).pvalue > 0.01
