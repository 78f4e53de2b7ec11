import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_core.base.errors import InputError
from fl_core.review.assessment import assess
from fl_core.review.feasibility import require_feasible
from fl_core.vectors import low_rank_steps
from fl_core.vectors.low_rank import Factoring, LowRankCodec
from fl_core.vectors.weights import Layout
from fl_core.wire.messages import ModelRequest, Plan, Upload
from fl_server.protocol.global_model import GlobalModel
from fl_server.store.checkpoints import Checkpoints
from testbed.toy import RECORD_DP, FixedLearner, ToyLearner, make_clients, make_job, names, run, tamper

SHAPES = ((20, 3, 3, 5), (20,), (61, 16), (2, 16))
LAYOUT = Layout(tuple((str(index), shape) for index, shape in enumerate(SHAPES)), 900 + 20 + 976 + 32)
COUNT = 20 + 32 + 20 + 16 + 2 * (20 + 22) + 2 * (16 + 30)
RANK = {"rank": 2, "bits": 8}


def first_model():
    return GlobalModel.initial(LAYOUT, np.zeros(LAYOUT.size, np.float32))


def clients_of(count, update=None):
    learners = {
        name: ToyLearner(name, LAYOUT.size) if update is None else FixedLearner(update) for name in names(count)
    }
    for learner in learners.values():
        learner.shapes = SHAPES
    return make_clients(count, learners=learners)


def codec_of(shapes, rank, bases, version):
    factoring = Factoring(shapes, rank)
    chosen = np.ones(factoring.parameters, bool)
    return LowRankCodec(chosen, 8, 1.0, factoring=factoring, bases=bases(factoring.basis_size), version=version)


@given(
    shapes=st.lists(st.lists(st.integers(1, 24), max_size=3).map(tuple), min_size=1, max_size=4).map(tuple),
    rank=st.integers(1, 4),
    version=st.integers(0, 3),
    spread=st.sampled_from([0, 1, 127]),
)
def test_whatever_the_bases_are_what_is_sent_is_an_orthogonal_projection(shapes, rank, version, spread):
    rng = np.random.default_rng(0)
    codec = codec_of(shapes, rank, lambda size: rng.integers(-spread, spread + 1, size).astype(np.int8), version)
    update = rng.standard_normal(len(codec.chosen), np.float32)
    sent = codec.taken(update)
    left = update - codec.expanded(sent)
    assert len(sent) == codec.count <= len(update)
    assert sent @ sent + left @ left == pytest.approx(update @ update, rel=1e-5)
    np.testing.assert_allclose(codec.taken(left), 0, atol=1e-5)


def test_a_group_signs_its_bases_and_their_side():
    digests = {
        codec_of(SHAPES, 2, lambda size, value=value: np.full(size, value, np.int8), version).digest
        for value, version in [(1, 0), (2, 0), (1, 1)]
    }
    assert len(digests) == 3


def test_no_round_is_dense_and_an_update_of_that_rank_arrives_whole():
    rng = np.random.default_rng(0)
    parts = [np.multiply.outer(rng.normal(size=shape[0]), rng.normal(size=shape[1:])) for shape in SHAPES]
    update = np.concatenate([part.ravel() for part in parts]).astype(np.float32) / 100
    job = make_job(rounds=12, compression=RANK)
    result = run(job, clients_of(4, update), model=first_model())
    assert {record.coordinates for record in result.rounds} == {COUNT}
    assert len(result.sent(Upload)[-1].packed) == assess(job, LAYOUT, clients=4).upload_bytes < LAYOUT.size / 4
    assert np.linalg.norm(result.model.weights / 12 - update) < 0.01 * np.linalg.norm(update)


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"aggregation": {"server_optimizer": "nesterov", "weighting": "dynamic", "contribution": "progress"}},
        {
            "aggregation": {"server_optimizer": "adam", "average_last": 3},
            "evaluation": {"where": "clients", "every": 4},
        },
        {"privacy": {"unit": "client", "epsilon": 50}},
        {"privacy": RECORD_DP, "aggregation": {"rule": "trimmed_mean", "trim": 1}, "clients": {"per_round": 12}},
        {"privacy": RECORD_DP | {"noise": "shared"}, "training": {"sample_rate": 0.5}},
        {"secure_aggregation": {"group_size": 4, "scheme": "homomorphic"}},
        {"secure_aggregation": None, "training": {"algorithm": "fednova"}},
    ],
    ids=str,
)
def test_sites_that_were_away_catch_up_to_the_bit_from_the_steps_that_they_missed(sections):
    job = make_job(
        **{"rounds": 10, "compression": RANK, "clients": {"per_round": 4, "selection": "rotation"}} | sections
    )
    result = run(job, clients_of(16), model=first_model())
    assert (result.ending.status, result.model.version, result.sent(ModelRequest)) == ("completed", 10, [])
    assert not any(record.faults for record in result.rounds)
    furthest = max(result.sent(Plan), key=lambda plan: plan.steps)
    assert (furthest.steps > 1, len(furthest.values) < 2 * LAYOUT.size) == (True, True)


def test_a_site_that_was_away_too_long_is_sent_the_values():
    job = make_job(
        rounds=42, compression=RANK, clients={"per_round": 1, "selection": "rotation"}, secure_aggregation=None
    )
    last = run(job, clients_of(40), model=first_model()).sent(Plan)[-1]
    assert (last.base_version, last.steps, len(last.values)) == (1, 0, 4 * LAYOUT.size)


def test_a_site_replays_no_more_than_the_limit_of_steps(monkeypatch):
    job = make_job(
        rounds=4, compression=RANK, clients={"per_round": 1, "selection": "rotation"}, secure_aggregation=None
    )

    def lower_the_limit(plan):
        if plan.steps:
            monkeypatch.setattr(low_rank_steps, "MOST_STEPS", 2)
        return plan

    result = run(job, clients_of(3), tamper(Plan, None, lower_the_limit), model=first_model())
    assert (len(result.sent(ModelRequest)), len(result.model.recent_steps)) == (1, 2)


def test_a_checkpoint_holds_the_bases_and_what_was_not_applied(tmp_path):
    job = make_job(rounds=3, compression=RANK)
    model = run(job, clients_of(4), model=first_model()).model
    checkpoints = Checkpoints(tmp_path, "job")
    resumed = checkpoints.read(3, **checkpoints.write(job, model))
    assert resumed.next_codec(job).digest == model.next_codec(job).digest
    np.testing.assert_array_equal(resumed.moments["unapplied"], model.moments["unapplied"])


@pytest.mark.parametrize(
    ("change", "asks", "faults"),
    [
        ({"coordinates": b"\1"}, 0, {"c00": "wrong_length"}),
        ({"coordinates": b"\1" * (2 * (42 + 46))}, 0, {"c00": "bad_message"}),
        ({"steps": 2**32 - 1}, 1, {}),
        ({"values": b"\1"}, 1, {}),
    ],
)
def test_a_plan_that_does_not_fit_is_not_applied(change, asks, faults):
    def spoil(plan):
        return dataclasses.replace(plan, **change) if plan.steps else plan

    result = run(make_job(rounds=2, compression=RANK), clients_of(4), tamper(Plan, "c00", spoil), model=first_model())
    assert (len(result.sent(ModelRequest)), result.faults(1)) == (asks, faults)


def test_what_a_rank_cannot_do_is_said():
    with pytest.raises(InputError, match="density or rank"):
        make_job(compression={"rank": 2, "density": 0.5})
    with pytest.raises(InputError, match="control variate has no low rank"):
        require_feasible(make_job(compression=RANK, training={"algorithm": "scaffold"}))
    job = make_job(rounds=2, compression={"rank": 200})
    assert any("every value is sent" in warning for warning in assess(job, LAYOUT, clients=4).warnings)
    assert run(job, clients_of(4), model=first_model()).model.version == 2
