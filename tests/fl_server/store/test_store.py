import dataclasses
import sqlite3

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fl_core.base.errors import InputError, Reason, ShieldwallError
from fl_core.base.metrics import Metric
from fl_core.wire.messages import Member
from fl_server.protocol.effects import CloseRound, OpenRound
from fl_server.records.rounds import RoundRecord
from fl_server.records.scores import Score
from fl_server.store import round_rows
from fl_server.store.database import open_database
from fl_server.store.jobs import JobStore
from fl_server.store.schema import metadata
from shieldwall.simulation.conditions import Conditions
from shieldwall.simulation.network import Network
from testbed.toy import make_clients, make_job, names, run, zero_model

JOB = make_job(rounds=3, compression={"density": 0.5})
GROUPS = ((Member("c00", bytes(range(200, 256))),),)


def reopen(folder):
    return JobStore(open_database(folder), folder)


def commit(store, number):
    result = run(JOB, 4, stop_after=number)
    store.open_round(
        "job", OpenRound(RoundRecord(round=number, status="running", selected=["c00"], coordinates=1, bits=8), GROUPS)
    )
    store.close_round("job", JOB, CloseRound(result.rounds[-1], result.model))
    return result.model


@pytest.fixture
def store(tmp_path):
    store = reopen(tmp_path)
    store.add("job", JOB, zero_model())
    return store


def test_the_migrations_build_the_schema_that_the_code_uses(tmp_path):
    with open_database(tmp_path).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_resumed_job_has_its_model_its_codec_and_its_groups(store, tmp_path):
    commit(store, 1)
    model = commit(store, 2)
    progress = reopen(tmp_path).resume("job")
    assert (progress.model.hash, progress.last_round, progress.fixed_groups) == (model.hash, 2, GROUPS)
    assert progress.model.next_codec(JOB).digest == model.next_codec(JOB).digest


def test_a_resumed_job_has_its_optimiser_its_control_variate_and_its_clients_standing(tmp_path):
    job = make_job(
        rounds=3,
        clients={"selection": "utility", "per_round": 8},
        training={"algorithm": "scaffold"},
        compression={"density": "adaptive"},
        aggregation={"server_optimizer": "adam", "weighting": "dynamic"},
    )
    network = Network(job, zero_model(), make_clients(12), conditions=dict.fromkeys(names(12), Conditions(50, 1, 99)))
    (store := reopen(tmp_path)).add("job", job, zero_model())
    for closing in (effect for effect in network.run() if isinstance(effect, CloseRound)):
        store.open_round("job", OpenRound(closing.record, ()))
        store.close_round("job", job, closing)
    live, resumed = network.coordinator.progress, reopen(tmp_path).resume("job")
    assert {name: live.client_scores[name] for name in resumed.client_scores} == resumed.client_scores != {}
    assert (resumed.model.hash, resumed.model.control.any()) == (live.model.hash, True)
    assert resumed.model.next_codec(job).digest == live.model.next_codec(job).digest
    assert resumed.model.disagreement == live.model.disagreement
    for name in ("first", "second"):
        np.testing.assert_array_equal(resumed.model.moments[name], live.model.moments[name])


def test_a_crash_between_the_files_and_the_row_loses_only_the_open_round(store, tmp_path, monkeypatch):
    model = commit(store, 1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(round_rows, "_replace_record", lambda *_: 1 / 0)
        commit(store, 2)
    progress = reopen(tmp_path).resume("job")
    assert (progress.model.hash, progress.last_round, progress.failures_running) == (model.hash, 2, 0)
    assert store.rounds("job")[1].reason is Reason.INTERRUPTED


def test_a_damaged_checkpoint_is_never_used(store, tmp_path):
    commit(store, 1)
    path = store.models.path("job", 1)
    path.write_bytes(path.read_bytes()[:-4] + np.float32(7).tobytes())
    with pytest.raises(ShieldwallError, match="missing or damaged"):
        store.resume("job")


def test_the_best_round_is_by_its_score(store):
    for number, accuracy in [(1, 0.5), (2, 0.9), (3, 0.7)]:
        commit(store, number)
        store.models.add_score("job", Score(number, (Metric("accuracy", accuracy, "higher"),)))
    assert store.models.best_version("job", JOB) == 2


def test_a_database_from_a_later_release_is_refused(store, tmp_path):
    with sqlite3.connect(tmp_path / "state.sqlite") as db:
        db.execute("UPDATE alembic_version SET version_num = '99'")
    with pytest.raises(InputError, match="later release"):
        open_database(tmp_path)


def test_pruning_keeps_the_latest_the_best_every_hundredth_and_what_awaits_evaluation(store, tmp_path):
    for version in range(1, 104):
        record = RoundRecord(round=version, status="committed", version=version, selected=[], coordinates=1, bits=8)
        store.close_round("job", JOB, CloseRound(record, dataclasses.replace(zero_model(), version=version)))
    for version, accuracy in [(7, 0.9), (8, 0.5)]:
        store.models.add_score("job", Score(version, (Metric("accuracy", accuracy, "higher"),)))
    store.models.prune("job", JOB, latest=2, spared={9})
    files = sorted(path.stem for path in (tmp_path / "checkpoints" / "job").iterdir())
    assert files == ["history-000103", *(f"model-{version:06}" for version in (0, 7, 9, 100, 102, 103))]
    assert [score.version for score in store.models.scores("job")] == [7, 8]
