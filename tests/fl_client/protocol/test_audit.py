import numpy as np
import pytest

from fl_core.base.randomness import SecureRandom
from testbed.audit import audit_clients, audit_records

pytestmark = pytest.mark.slow

AUDITS = pytest.mark.parametrize("audit", [audit_records, audit_clients])


@AUDITS
def test_the_audit_finds_a_leak_but_less_than_the_claimed_epsilon(audit):
    bound, claimed = audit(3)
    assert 0 < bound < claimed <= 3


@AUDITS
def test_the_audit_catches_a_build_whose_noise_is_switched_off(audit, monkeypatch):
    monkeypatch.setattr(SecureRandom, "normal", lambda self, count, std: np.zeros(count))
    monkeypatch.setattr(SecureRandom, "skellam", lambda self, count, variance: np.zeros(count, np.int64))
    bound, claimed = audit(3)
    assert bound > claimed
