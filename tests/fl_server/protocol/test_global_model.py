import numpy as np
import pytest

from fl_server.protocol.global_model import Aggregate
from testbed.toy import make_job, zero_model

JOB = make_job(compression={"density": 0.25, "bits": 8})


def step(model, update):
    codec = model.next_codec(JOB)
    sent = np.asarray(update, np.float32)[codec.chosen]
    return model.stepped(codec, Aggregate(sent, float(np.linalg.norm(sent))), JOB)


def test_round_one_is_dense_and_then_the_largest_go_first():
    assert zero_model(8).next_codec(JOB).count == 8
    model = step(zero_model(8), [1, 1, 9, 1, 1, -9, 1, 1])
    assert np.flatnonzero(model.next_codec(JOB).chosen).tolist() == [2, 5]


def test_a_coordinate_that_never_moved_still_gets_its_turn():
    model = zero_model(8)
    for _ in range(120):
        model = step(model, [0, 1, 1, 1, 1, 1, 1, 1])
    assert model.sent_at[0] > 1


def test_the_grid_spans_24_times_the_last_rms_and_at_most_doubles():
    model = step(zero_model(8), np.full(8, 0.5))
    assert model.next_codec(JOB).step * 127 == pytest.approx(12)
    assert step(model, np.full(8, 1e6)).next_codec(JOB).step * 127 == pytest.approx(24)


def test_changes_since_any_version_are_exactly_those_coordinates():
    models = [zero_model(64)]
    for _ in range(4):
        models.append(step(models[-1], np.arange(1, 65)))
    assert models[4].changed_since(0) is None
    for version in (2, 3, 4):
        assert (models[4].changed_since(version) == (models[4].weights != models[version].weights)).all()
