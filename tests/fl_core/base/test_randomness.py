import pickle

import numpy as np
import pytest
from scipy import special, stats

from fl_core.base.normal_kernel import add_normals
from fl_core.base.randomness import BulkKeystream, SecureRandom, keystream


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


@pytest.mark.parametrize("counts", [[1, 2, 3, 70_000, 5], [8, 1], [0, 100_001]])
def test_the_bulk_stream_is_the_same_however_it_is_taken(counts):
    stream = BulkKeystream(key := bytes(range(32)))
    assert b"".join(stream.words(count).tobytes() for count in counts) == keystream(key).update(bytes(4 * sum(counts)))


@pytest.mark.parametrize("count", [20_000, 200_000], ids=["numpy", "compiled"])
def test_normal_noise_has_the_stated_distribution(count):
    assert stats.kstest(SecureRandom(bytes(32)).normal(count, 3.0), stats.norm(0, 3).cdf).pvalue > 0.01


def test_the_compiled_quantile_is_scipys_out_to_the_furthest_tails():
    powers = np.uint64(1) << np.arange(64, dtype=np.uint64)
    words = np.concatenate([np.frombuffer(SecureRandom(bytes(32)).take(80_000), "<u8"), powers, ~powers])
    add_normals(found := np.zeros(len(words)), words)
    np.testing.assert_allclose(found, special.ndtri(((words >> np.uint64(12)) + 0.5) * 2.0**-52), rtol=1e-13)


def test_compiled_noise_is_a_sum_of_four_draws_that_nothing_else_uses():
    count, block = 3 * 16_384, 16_384
    rng = SecureRandom(bytes(32))
    draws = special.ndtri(rng.twin().fork().uniform(4 * count)).reshape(-1, 4, block)
    first = rng.normal(count, 2.0)
    np.testing.assert_allclose(first, draws.sum(axis=1).ravel(), atol=1e-12)
    assert abs(np.corrcoef(first, rng.normal(count, 2.0))[0, 1]) < 0.02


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
