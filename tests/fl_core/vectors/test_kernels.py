"""Each compiled kernel against the NumPy version, which the same functions use for short vectors."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fl_core.base import arrays
from fl_core.base.randomness import BulkKeystream
from fl_core.vectors import codec, packing, weights
from fl_core.vectors.codec import Codec
from fl_server.strategy.rules import selection_kernel
from fl_server.strategy.rules.averages import trimmed_mean

COUNT = 70_003


@pytest.fixture
def both(monkeypatch):
    def run(work):
        by_numpy = work()
        with monkeypatch.context() as patch:
            patch.setattr(arrays, "_LONG", 0)
            return work(), by_numpy

    return run


class SameDither:
    """Gives NumPy's rounding the draws that the kernel makes from its key."""

    def __init__(self):
        self._stream = BulkKeystream(bytes(32))

    def bytes(self, count):
        return bytes(count)

    def random(self, count):
        return self._stream.words(count) * 2.0**-32


@pytest.mark.parametrize("width", range(1, 33))
def test_packing(both, width):
    values = np.random.default_rng(width).integers(2**32, size=COUNT, dtype=np.uint32)
    compiled, by_numpy = both(lambda: packing.pack(values, width))
    assert compiled == by_numpy

    def added():
        packing.add_unpacked(total := values[::-1].copy(), compiled, width)
        return total

    assert_array_equal(*both(added))


@pytest.mark.parametrize("bits", [2, 8, 32])
def test_rounding(both, bits):
    values = np.random.default_rng(0).normal(0, 3, COUNT).astype(np.float32)
    values[:2] = 3e38, -3e38
    assert_array_equal(*both(lambda: codec.quantise(values, Codec(np.ones(1, bool), bits, 0.1), SameDither())))


@pytest.mark.parametrize("density", [0.001, 0.2, 1])
@pytest.mark.parametrize("size", [None, 1, 100], ids=["first", "later", "capped"])
def test_rounding_with_a_residual(both, density, size):
    rng = np.random.default_rng(0)
    update, residual = rng.standard_normal((2, COUNT), np.float32)
    grid = Codec(rng.random(COUNT) < density, 4, 0.3)
    (sent, left), (wanted, wanted_left) = both(
        lambda: codec.quantise_with_residual(update, size and residual * np.float32(size), grid, SameDither())
    )
    assert_array_equal(sent, wanted)
    assert_allclose(left, wanted_left, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_applying_changes(both, share):
    rng = np.random.default_rng(0)
    old, new = rng.standard_normal((2, COUNT + 9), np.float32)
    bitmap, values = weights.encode_changes(new[:COUNT], rng.random(COUNT) < share)
    assert_array_equal(*both(lambda: weights.apply_changes(old, bitmap, values, COUNT)))


@pytest.mark.parametrize(("count", "trim"), [(3, 1), (4, 1), (5, 2), (20, 1), (20, 4), (21, 10), (100, 20)])
def test_the_trimmed_mean(both, count, trim):
    vectors = np.random.default_rng(0).standard_normal((count, 1001), np.float32).round(1)
    vectors[0, ::2] = 3e38
    assert_allclose(*both(lambda: trimmed_mean(list(vectors), trim)), atol=1e-6)


@pytest.mark.parametrize("count", range(3, 15))
def test_each_network_selects_from_any_zeros_and_ones_and_so_from_any_values(count):
    for trim in range(1, (count + 1) // 2):
        rows = np.arange(2**count) >> np.arange(count)[:, None] & 1
        wanted = np.sort(rows, axis=0)[trim:-trim].sum(axis=0)
        for pair in selection_kernel.network(count, trim):
            rows[pair] = np.sort(rows[pair], axis=0)
        assert_array_equal(rows[trim:-trim].sum(axis=0), wanted)


@pytest.mark.slow
def test_a_small_job_never_loads_the_compiler():
    script = "import sys; from testbed.toy import *; run(make_job(), 4); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
