import pytest
from scipy.optimize import brentq

from fl_core.privacy.charges import Charge
from fl_core.privacy.events import Gaussian
from fl_core.privacy.renyi_filter import filter_for
from fl_core.privacy.statement import statement
from fl_core.privacy.totals import Totals, share_of_cap, spent
from fl_server.store.account import account
from fl_server.store.accounts import Accounts
from fl_server.store.database import open_database
from fl_server.store.jobs import JobStore
from fl_server.store.registry import Registry
from testbed import history
from testbed.toy import RECORD_DP, make_job

JOB = make_job(rounds=100, privacy=RECORD_DP)


def charges(count, *, private=True):
    events = [Gaussian(noise_multiplier=20)] if private else []
    common = {"time": 0, "job_id": "job", "job_name": "job", "spec_digest": "", "values": 1, "masked": True}
    return [
        Charge(
            id=f"{turn:032x}",
            round=turn + 1,
            unit="record" if private else None,
            events=events,
            planned_turns=50,
            **common,
        )
        for turn in range(count)
    ]


def added_up(ledger, cap=None, earlier=None):
    return account(
        statement("site", ledger, unit="record", delta=1e-5, cap=cap),
        Totals(),
        ledger,
        {"job": JOB, "next": JOB},
        earlier,
    )


@pytest.mark.parametrize(("affordable", "left"), [(10, 0), (11, 1), (23, 13), (49, 39), (50, 40), (90, 40)])
def test_rounds_left_end_with_the_plan_or_the_cap(affordable, left):
    def excess(cap):
        return share_of_cap(charges(affordable), "record", filter_for(cap, 1e-5)) - 1

    assert added_up(charges(10), cap=brentq(excess, 0.1, 10) + 1e-6).job.rounds_left == left


def test_the_curve_stays_short_and_true():
    found = None
    for count in range(6, 50):
        found = added_up(charges(count), earlier=found)
    assert (len(found.curve), found.curve[0], found.curve[-1][0]) == (40, (0, 0), 49)
    assert all(value == spent(charges(count), "record", 1e-5) for count, value in found.curve)


def test_a_round_without_dp_shows_as_unbounded_and_not_as_zero():
    found = added_up(charges(3) + charges(1, private=False), earlier=added_up(charges(3)))
    assert (found.unbounded, found.epsilon_spent, found.curve, found.job.epsilon_spent) == (True, None, [], None)


def test_a_jobs_epsilon_stays_when_the_next_job_starts():
    later = [charges(1)[0].model_copy(update={"job_id": "next"})]
    found = added_up(charges(9) + later)
    assert found.job_epsilons == {"job": spent(charges(9), "record", 1e-5), "next": found.job.epsilon_spent}


def test_each_entry_of_a_clients_ledger_is_read_once(stopped, monkeypatch):
    history.fill(stopped.folder, clients=4, rounds=10, per_round=4)
    database = open_database(stopped.folder.path)
    registry = Registry(database, stopped.folder.authority(), "")
    accounts = Accounts(database, registry, JobStore(database, stopped.folder.path))
    member = registry.members()[0]
    registry.greet(member, unit="record", delta=1e-5, cap=None, entries=0)
    read = []
    ledger = registry.ledger
    monkeypatch.setattr(
        registry, "ledger", lambda *given, **more: read.append(found := ledger(*given, **more)) or found
    )

    for newer in (charges(3), charges(5)[3:]):
        accounts.add_up(member.name, 0)
        registry.mirror([(member, newer)])
    accounts.add_up(member.name, 0)

    assert list(map(len, read)) == [10, 3, 2]
    (found,) = accounts.page(containing=member.name)
    assert (found.epsilon_spent, found.curve[-1][0]) == (spent(registry.charges(member.name), "record", 1e-5), 15)
