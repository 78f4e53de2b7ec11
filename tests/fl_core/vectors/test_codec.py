import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fl_core.base.errors import ProtocolError
from fl_core.vectors import codec, packing, weights
from fl_core.vectors.codec import Codec


@given(width=st.integers(1, 32), count=st.integers(1, 200) | st.integers(65_530, 65_545), seed=st.integers(0, 99))
def test_packing_keeps_the_low_bits_and_takes_no_more_room_than_they_do(width, count, seed):
    values = np.random.default_rng(seed).integers(2**32, size=count, dtype=np.uint32)
    packed = packing.pack(values, width)
    assert_array_equal(packing.unpack(packed, count, width), values.astype(np.int64) % 2**width)
    assert 0 <= len(packed) - count * width / 8 < 7
    assert packed == packing.pack((values.astype(np.int64) % 2**width).astype(np.uint32), width)


def test_the_packed_layout_is_the_protocols():
    values = np.array([0x01_03_0201, 0x03_06_0504], np.uint32)
    assert list(packing.pack(values, 26)) == [1, 2, 4, 5, 3, 6, 0b11, 0b10]


@pytest.mark.parametrize("length", [0, 13, 15])
def test_packed_bytes_of_the_wrong_length_are_refused(length):
    with pytest.raises(ProtocolError, match="where 14 belong"):
        packing.unpack(bytes(length), 10, 10)


@pytest.mark.field_report("Fed-BioMed 1210", "Flower 4982")
@given(bits=st.integers(2, 25), size=st.integers(1, 128))
def test_the_most_extreme_sums_fit_the_ring(bits, size):
    extreme = np.array([1, -1]) * codec.levels(bits) * size
    width = codec.ring_bits(bits, size)
    assert_array_equal(
        codec.from_ring(packing.unpack(packing.pack(codec.to_ring(extreme), width), 2, width), width), extreme
    )


def test_rounding_is_unbiased_and_saturates():
    grid, rng = Codec(np.ones(1, bool), 4, 0.5), np.random.default_rng(0)
    assert_allclose(codec.quantise(np.full(100_000, -0.65), grid, rng).mean(), -1.3, atol=0.01)
    assert codec.quantise(np.array([3e38, -3e38], np.float32), grid, rng).tolist() == [7, -7]


def test_the_residual_is_what_was_not_sent():
    grid = Codec(np.array([True, False, True]), 4, 0.5)
    left = codec.next_residual(np.array([1.2, 3.0, 9.0]), np.array([2, 7]), grid, update_norm=10)
    assert_allclose(left, [0.2, 3.0, 5.5])


def test_the_residual_is_capped():
    grid = Codec(np.array([True, False]), 4, 1.0)
    assert_allclose(
        codec.next_residual(np.array([0.0, 100.0]), np.array([0]), grid, update_norm=1), [0, codec.RESIDUAL_CAP]
    )


def test_changed_values_rebuild_the_model_and_leave_the_base_alone():
    old, new = np.arange(20, dtype=np.float32), np.arange(20, dtype=np.float32)
    new[[3, 17]] = -1
    bitmap, values = weights.encode_changes(new, new != old)
    assert len(bitmap) + len(values) == 3 + 8
    assert_array_equal(weights.apply_changes(old, bitmap, values, 20), new)
    assert old[3] == 3
