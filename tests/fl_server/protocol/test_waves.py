import pytest

from fl_core.wire.messages import Assignment, UnmaskReply, Upload
from fl_server.protocol import waves
from testbed.toy import drop, make_job, names, run

JOB = make_job(clients={"deadline_seconds": 100})


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setattr(waves, "CLIENTS_AT_ONCE", 8)


def test_only_so_many_clients_are_summing_at_once_and_the_model_is_the_same(request):
    all_at_once = run(JOB, 24)
    request.getfixturevalue("narrow")
    result = run(JOB, 24)
    summing = most = 0
    for _, message in result.transcript:
        summing += isinstance(message, Assignment) - isinstance(message, UnmaskReply)
        most = max(most, summing)
    assert (8 <= most < 16, result.model.hash) == (True, all_at_once.model.hash)


def test_groups_that_stall_hold_the_others_up_only_briefly(narrow):
    (record,) = run(JOB, 24, drop(Upload, *names(24)), stop_after=1).rounds
    assert (len(record.faults) >= 12, record.seconds) == (True, 100 + 2 * waves.PATIENCE_SECONDS)
