import sqlite3

import pytest

from fl_client.protocol.policy import Policy
from fl_client.store.ledger import Ledger
from fl_core.base.errors import InputError
from testbed.toy import RECORD_DP, make_clients, make_job, run


@pytest.fixture
def charges():
    clients = make_clients(4)
    run(make_job(rounds=2, privacy=RECORD_DP, adversarial={"radius_scale": 0.3}), clients)
    return clients["c00"].participant.budget.charges


@pytest.fixture
def path(tmp_path, charges):
    path = tmp_path / "a ledger?#.sqlite"
    Ledger.create(path).inherit(charges)
    return path


def test_what_is_stored_is_there_on_reopening(path, charges):
    Ledger(path).set_policy(Policy(lifetime_epsilon=3))
    Ledger(path).add_fixed_group("job", ("a", "b"))
    ledger = Ledger.create(path)
    assert (ledger.charges(), ledger.policy().lifetime_epsilon, ledger.fixed_groups()) == (
        charges,
        3,
        {"job": ("a", "b")},
    )
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_inherited_entry_cannot_overwrite_one_of_the_sites_own(path, charges):
    Ledger(path).inherit(
        charge.model_copy(update={"events": charge.events[1:], "verified": False}) for charge in charges
    )
    assert Ledger(path).charges() == charges


def execute(statement):
    def damage(path):
        with sqlite3.connect(path) as db:
            db.execute(statement)

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"junk" * 999),
        execute("PRAGMA user_version = 2"),
        execute("UPDATE charges SET entry = '{}' WHERE position = 2"),
    ],
)
def test_a_lost_or_damaged_ledger_is_never_taken_for_an_empty_one(path, damage):
    damage(path)
    with pytest.raises(InputError, match="ledger"):
        Ledger(path).charges()
