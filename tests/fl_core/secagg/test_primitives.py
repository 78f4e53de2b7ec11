import numpy as np
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from hypothesis import given
from hypothesis import strategies as st

from fl_core.base.randomness import SecureRandom
from fl_core.secagg import masks, shamir
from fl_core.secagg.group import group_sizes, threshold
from testbed.toy import make_job


@given(secret=st.binary(min_size=32, max_size=32), order=st.permutations(range(10)), needed=st.integers(2, 10))
def test_any_threshold_of_shares_gives_the_secret_and_fewer_do_not(secret, order, needed):
    shares = shamir.split(secret, 10, needed, SecureRandom(bytes(32)))
    assert shamir.combine({holder: shares[holder] for holder in order[:needed]}) == secret
    assert shamir.combine({holder: shares[holder] for holder in order[: needed - 1]}) != secret


def test_the_field_is_prime():
    assert all(pow(base, shamir.PRIME - 1, shamir.PRIME) == 1 for base in (2, 3, 5, 7, 11))


def test_groups_tolerate_the_absences_that_the_docs_state():
    assert [size - threshold(size) for size in (3, 4, 5, 7, 10)] == [0, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("size", "clients", "sizes"), [(4, 3, []), (4, 14, [5, 5, 4]), ("all", 20, [20]), ("all", 130, [65, 65])]
)
def test_leftover_clients_make_groups_larger(size, clients, sizes):
    assert group_sizes(make_job(secure_aggregation={"group_size": size}), clients) == sizes


def test_a_mask_does_not_repeat_from_block_to_block_or_round_to_round():
    first, second = np.zeros(100_000, np.uint32), np.zeros(100_000, np.uint32)
    masks.add_masks(first, [masks.own_mask(bytes(32), salt=b"round 1", sign=1)])
    masks.add_masks(second, [masks.own_mask(bytes(32), salt=b"round 2", sign=1)])
    assert len(np.unique(np.concatenate([first, second]).view(np.uint64))) == 100_000


@pytest.mark.field_report("Flower 7522")
def test_a_mask_is_aes_256_under_a_key_that_every_bit_of_its_seed_changes():
    def mask(seed):
        masks.add_masks(values := np.zeros(8, np.uint32), [masks.own_mask(seed, salt=b"salt", sign=1)])
        return values.tobytes()

    key = HKDF(hashes.SHA256(), 32, b"salt", b"shieldwall.v1 own mask").derive(bytes(32))
    assert mask(bytes(32)) == Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor().update(bytes(32))
    assert len({mask((1 << bit).to_bytes(32, "big")) for bit in range(256)}) == 256


def test_keys_of_small_order_are_unusable():
    assert masks.is_usable_key(masks.public_key(bytes(32)))
    assert not any(map(masks.is_usable_key, [bytes(32), b"\x01" + bytes(31), b"short"]))
