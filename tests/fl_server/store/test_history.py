from fl_server.store.database import open_database
from fl_server.store.folder import ServerFolder
from fl_server.store.history import History
from testbed.history import JOB, fill
from testbed.toy import PARAMETERS


def test_a_long_job_is_thinned_and_keeps_its_last_round(tmp_path):
    fill(ServerFolder.create(tmp_path, advertise="127.0.0.1:1"), clients=8, rounds=10, per_round=4)
    history = History(open_database(tmp_path))
    assert [(one.version, one.metrics[0].value) for one in history.scores(JOB, stride=4)] == [
        (4, 0.4),
        (8, 0.8),
        (10, 1),
    ]
    assert [(one.version, one.dense_upload_bytes) for one in history.traffic(JOB, stride=6)] == [
        (6, 16 * PARAMETERS),
        (10, 16 * PARAMETERS),
    ]
    assert {(one.called, one.summed) for one in history.attendance().values()} == {(5, 5)}
