"""Advice names only keys that the job has, and values that they can take."""

import pytest

from fl_core.base.errors import InputError
from fl_core.job.sections.learners import Ngpa
from fl_core.review.advice import advise
from fl_core.review.assessment import assess
from fl_core.review.disclosure import purpose
from fl_core.review.feasibility import require_feasible
from fl_core.review.findings import findings
from fl_core.vectors.weights import Layout
from testbed.toy import make_job

TRIM = {"rule": "trimmed_mean", "trim": 1}
THREES = {"secure_aggregation": {"group_size": 3}}
ONE_GROUP = {"secure_aggregation": {"group_size": "all"}}
NO_MASKS = {"secure_aggregation": None}
CLIENT_DP = {"unit": "client", "noise_multiplier": 1}
SHARED = {"unit": "record", "noise_multiplier": 1, "noise": "shared"}


@pytest.mark.parametrize(
    ("sections", "clients", "ending"),
    [
        (THREES, 2, "there are 2. Add clients."),
        (ONE_GROUP, 1, "there is 1. Add clients."),
        ({}, 3, "Add clients, or lower secure_aggregation.group_size."),
        ({**THREES, "clients": {"per_round": 2}}, 9, "per_round is 2. Raise it."),
        ({**THREES, "clients": {"names": ["a", "b"]}}, 9, "Add to clients.names."),
        ({**ONE_GROUP, "clients": {"minimum": 9, "per_round": 9}}, 8, "Add clients, or lower it."),
        ({"aggregation": TRIM}, 11, "Add clients, or lower secure_aggregation.group_size."),
        ({**THREES, "aggregation": TRIM}, 8, "Add clients, or use aggregation: {rule: mean}."),
        ({**THREES, "aggregation": {**TRIM, "trim": 2}}, 9, "Add clients, or lower aggregation.trim."),
        ({**THREES, "aggregation": {"screen": 2}}, 8, "Add clients, or remove aggregation.screen."),
        (
            {**THREES, "aggregation": {"rule": "trimmed_mean", "trim_fraction": 0.4}},
            9,
            "Add clients, or lower aggregation.trim_fraction.",
        ),
        (
            {**NO_MASKS, "aggregation": {"rule": "median"}},
            2,
            "needs 3 clients, but there are 2. Add clients, or use aggregation: {rule: mean}.",
        ),
        ({**ONE_GROUP, "aggregation": {"screen": 2}}, 9, "such as 4, or remove aggregation.screen."),
        ({"aggregation": TRIM, "clients": {"per_round": 8}}, 20, "Raise it, or lower secure_aggregation.group_size."),
        (
            {"aggregation": {**TRIM, "quarantine": 0.05}},
            12,
            "Set secure_aggregation.regroup: every_round, or remove it.",
        ),
        ({"aggregation": {"quarantine": 0.05}, "privacy": CLIENT_DP}, 12, "Set aggregation.screen: 2, or remove it."),
        ({"aggregation": {"average_last": 2}}, 4, "the job's 1 round. Lower it."),
        ({"aggregation": {"trim_fraction": 0.1}}, 4, "or remove trim_fraction"),
        ({"adversarial": {"radius": 300}}, 4, "too wide; give at most 1"),
        ({"survival": {"horizon": 5}}, 4, "so remove classes"),
        (
            {"privacy": SHARED, "training": {"sample_rate": 0.1, "steps": 2}},
            4,
            "Remove training.steps, and raise rounds.",
        ),
        (
            {"privacy": {**CLIENT_DP, "colluders": 99}, "secure_aggregation": {"group_size": 128}},
            128,
            "Lower privacy.colluders to 43.",
        ),
        (
            {"privacy": {**CLIENT_DP, "noise_multiplier": 1e6}, "compression": {"bits": 8}},
            4,
            "Lower privacy.noise_multiplier, or set compression.bits below 8.",
        ),
        (
            {"privacy": {**CLIENT_DP, "noise_multiplier": 1e6}, "compression": {"bits": 2}},
            4,
            "Lower privacy.noise_multiplier.",
        ),
    ],
)
def test_a_refusal_advises_only_what_can_be_done(sections, clients, ending):
    with pytest.raises(InputError) as refused:
        require_feasible(make_job(**sections), clients=clients, parameters=10**7)
    assert str(refused.value).endswith(ending)


@pytest.mark.parametrize(
    ("sections", "clients", "ending"),
    [
        ({"compression": {"rank": 1}}, 8, "is sent. Use compression.density in its place."),
        (
            {"aggregation": {"weighting": "dynamic"}, **THREES},
            3,
            "to weigh. Have more clients in a round, or remove aggregation.weighting.",
        ),
        (
            {"aggregation": {"weighting": "dynamic", "rule": "median"}},
            20,
            "to weigh. Use another aggregation.rule, or remove aggregation.weighting.",
        ),
        ({"clients": {"selection": "utility"}}, 8, "Set clients.per_round below 8, or remove clients.selection."),
        (
            {"clients": {"selection": "utility"}},
            4,
            "Add clients and set clients.per_round, or remove clients.selection.",
        ),
        (
            {"privacy": CLIENT_DP, **NO_MASKS},
            4,
            "Add secure_aggregation, so that a group shares its noise, or use more clients or a smaller model, "
            "or use unit: record.",
        ),
        ({"privacy": CLIENT_DP, **ONE_GROUP}, 4, "the clip. Use more clients or a smaller model, or use unit: record."),
        (
            {"privacy": {"unit": "record", "noise_multiplier": 1}, "aggregation": TRIM, **NO_MASKS},
            4,
            "quarantined. Set aggregation.screen above 2.",
        ),
        ({"privacy": SHARED, "training": {"sample_rate": 1}, "aggregation": TRIM}, 12, "is small beside it."),
        ({"privacy": CLIENT_DP, "evaluation": {"where": "clients"}}, 4, "where each site weighs 100."),
    ],
)
def test_a_warning_advises_only_what_can_be_done(sections, clients, ending):
    layout = Layout((("bias", (106_000,)),), 106_000)
    warnings = assess(make_job(**sections), layout, clients=clients, records=[100, 10_000]).warnings
    assert [words for words in warnings if words.endswith(ending)], warnings


def test_a_job_without_masks_is_told_nothing_of_groups_when_clients_drop_out():
    job = make_job(aggregation=TRIM, **NO_MASKS)
    warnings = assess(job, Layout((), 100), clients=3, dropout=0.5).warnings
    assert "Only 12% of rounds would commit. More clients in a round would help." in warnings


def test_recommended_groups_are_of_the_clients_that_the_job_names():
    job = make_job(aggregation=TRIM, clients={"names": list("abcdefghi")})
    assert advise(job, 40, 0).group_sizes == [3, 3, 3]


def test_the_least_influence_cap_that_is_advised_is_accepted():
    with pytest.raises(ValueError, match="set influence_cap to 0.3334 or more"):
        Ngpa(influence_cap=0.1)
    assert Ngpa(influence_cap=0.3334).neighbours == 3


def test_one_round_and_one_step_are_singular():
    job = make_job(rounds=1, privacy=CLIENT_DP, adversarial={"radius": 0.1, "steps": 1})
    found = dict(findings(assess(job, Layout((), 100), clients=4), 0, job))
    assert purpose(job).endswith("in 1 round.")
    assert found["Noise"].endswith("over its 1 round.")
    assert "with 1 step of PGD" in found["Adversarial training"]
