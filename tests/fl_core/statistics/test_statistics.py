"""Statistics jobs through the real protocol, against NumPy on the pooled records."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from fl_client.protocol.policy import Policy
from fl_client.training.describing import described
from fl_client.training.learner import TorchLearner
from fl_core.base.randomness import SecureRandom
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.job.files import load_job
from fl_core.privacy.calibration import tally_noise_of
from fl_core.privacy.skellam import ALONE
from fl_core.privacy.totals import spent
from fl_core.statistics.census import census_of
from fl_core.wire import messages as m
from testbed.cohort import (
    COLUMNS,
    describe,
    figures_of,
    learner_of,
    numpy_figures,
    patients,
    sites_with_patients,
    statistics_job,
    write_table,
)
from testbed.toy import ToyLearner, make_clients, names, rewrite

SIZES = (300, 290, 120, 200)
DP = {"unit": "record", "epsilon": 1}
RANGES = {"age": (20, 90), "dose": (0, 5)}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return sites_with_patients(tmp_path_factory.mktemp("sites"), SIZES)


def summary_of(job, learners, **options):
    result = describe(job, make_clients(len(learners), learners=learners, **options))
    assert result.ending.status == "completed", result.ending
    return result.evaluations[-1].statistics


def truth_of(pooled):
    return numpy_figures(pooled, RANGES, {"ward": ["a", "b", "c"], "outcome": ["well", "ill"]})


def test_without_dp_every_figure_is_numpys(sites):
    learners, pooled = sites
    found, truth = figures_of(summary_of(statistics_job(), learners)), truth_of(pooled)

    assert (found.keys(), truth["dose", "above", ""] > 0) == (truth.keys(), True)
    for key, (value, low, high) in found.items():
        if key[:2] == ("dose", "quantile"):
            # Its values have more digits than the grid.
            assert (low <= truth[key] <= high, high - low) == (True, pytest.approx(0.01))
        else:
            assert value == pytest.approx(truth[key], rel=1e-11), key
            assert low is None or key[1] == "quantile"


@pytest.mark.slow
@pytest.mark.parametrize("cap", [None, 1])
def test_under_dp_intervals_hold_the_truth_19_times_in_20(sites, cap):
    """With a cap that the job fills, sites add more noise than it asks for, and the intervals must follow."""
    learners, pooled = sites
    job, truth = statistics_job(privacy=DP), truth_of(pooled)
    policies = dict.fromkeys(learners, Policy(lifetime_epsilon=cap))
    hits = defaultdict(list)
    for seed in range(200):
        for key, (_, low, high) in figures_of(summary_of(job, learners, seed=seed, policies=policies)).items():
            # An interval is cut off at 0, so it cannot miss that from below.
            hits[key[1] if truth[key] else "none"].append(low <= truth[key] <= high)
    covered = {statistic: np.mean(own) for statistic, own in hits.items()}

    # An interval of a quantile is whole bins, and so wider than it need be.
    assert min(covered.pop("quantile"), covered.pop("none")) >= 0.95
    assert covered == pytest.approx(dict.fromkeys(covered, 0.95), abs=0.035)


@pytest.mark.parametrize("epsilon", [8, 20])
def test_intervals_allow_for_the_rounding_of_faint_noise(epsilon):
    job = statistics_job(table={"label": "outcome", "columns": COLUMNS[2:]}, privacy=DP | {"epsilon": epsilon})
    census, noise, rng = census_of(job), tally_noise_of(job), SecureRandom(bytes(32))
    exact = ToyLearner("site").score(SimpleNamespace(job=job), None)
    sums = (sum(noise.added_to(exact, census.shape, ALONE, rng) for _ in range(3)) for _ in range(600))
    intervals = [census.read(total, noise, 3).records.interval for total in sums]
    assert np.mean([low <= 600 <= high for low, high in intervals]) >= 0.95


def test_the_ledger_has_the_whole_epsilon_before_anything_is_sent(sites):
    clients = make_clients(4, learners=sites[0])
    result = describe(statistics_job(privacy=DP), clients)
    (charge,) = clients["c00"].participant.budget.charges

    assert (charge.job_kind, charge.masked) == ("statistics", True)
    assert 0.995 < spent([charge], "record", 1e-5) <= 1
    order = [type(message) for name, message in result.transcript if name == "c00"]
    assert order.index(m.LedgerCopy) < order.index(m.Ready)


def moved_by(census, one, other):
    """In deviations of the noise at a multiplier of 1. The charge holds if that is at most 1."""
    moves = zip(census.shape.parts, census.shape.split(one - other), strict=True)
    return sum(float(part.share) * (np.linalg.norm(move) / part.bound) ** 2 for part, move in moves) ** 0.5


def test_no_row_moves_the_tally_by_more_than_the_noise_is_sized_for(tmp_path):
    job, rng = statistics_job(privacy=DP), np.random.default_rng(0)
    moves = []
    for age in (-1e300, 20, 55, 90, 1e300, np.inf, np.nan):
        rows = patients(20, rng)
        rows["age"][-1] = rows["dose"][-1] = age
        tallies = [
            described(learner_of(write_table(tmp_path / "t.csv", {k: v[:n] for k, v in rows.items()})).holdings, job)
            for n in (20, 19)
        ]
        moves.append(moved_by(census_of(job), *tallies))
    assert 0.95 < max(moves) <= 1


def pictures_job(**sections):
    job = {"kind": "statistics", "model": {"input": [3, 4, 4]}, "secure_aggregation": {"group_size": 4}}
    return load_job(job | sections)


def test_no_picture_moves_it_by_more_either():
    job, rng = pictures_job(classes=2, privacy=DP), np.random.default_rng(0)
    moves = []
    for last in (0, 0.5, 1):
        x = rng.random((20, 3, 4, 4), np.float32)
        x[-1] = last
        tallies = [described(Holdings(Dataset(x[:n], np.arange(n) % 2)), job) for n in (20, 19)]
        moves.append(moved_by(census_of(job), *tallies))
    assert 0.95 < max(moves) <= 1


def test_pixels_and_classes_are_numpys():
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(80, 3, 4, 4), dtype=np.uint8), rng.integers(4, size=80)
    shares = {name: Dataset(x[at::4], y[at::4]) for at, name in enumerate(names(4))}
    found = summary_of(pictures_job(classes=3), {name: TorchLearner(own, clock=None) for name, own in shares.items()})

    labels = found.labels["class"]
    assert [own.value for own in (*labels.values.values(), labels.unusable)] == np.bincount(y).tolist()
    for channel, own in enumerate(found.pixels.values()):
        pixels = (x[:, channel] / np.float32(255)).astype(np.float64)
        assert (own.mean.value, own.variance.value) == pytest.approx((pixels.mean(), pixels.var()), rel=1e-6)
        in_bins = np.histogram(pixels, 10, (0, 1))[0] / 16
        assert [count.value for count in own.histogram.counts] == pytest.approx(in_bins)


def read_alone(job, data):
    return census_of(job).read(described(Holdings(data), job), None, 1)


def test_a_person_counts_once_however_many_records_they_have():
    data = Dataset(np.zeros((9, 3, 4, 4), np.uint8), np.zeros(9, int), people=np.array([0] * 7 + [1, 2]))
    for unit, count in {"record": 9, "person": 3}.items():
        found = read_alone(pictures_job(classes=2, privacy=DP | {"unit": unit}), data)
        assert (found.records.value, found.labels["class"].values["0"].value) == (count, count)


@pytest.mark.parametrize(
    ("keys", "text", "expected"),
    [
        (
            {"regression": {"range": [0, 10]}, "table": {"label": "y"}},
            "age,y\n1,2\n1,4\n1,?\n1,12\n",
            {("y", "mean", ""): 16 / 3, ("y", "above", ""): 1, ("y", "missing", ""): 1},
        ),
        (
            {"survival": {"horizon": 10}, "table": {"time": "t", "event": "e"}},
            "age,t,e\n1,2,1\n1,4,0\n1,6,1\n1,?,1\n",
            {("t", "quantile", "0.5"): 4, ("e", "value", "yes"): 2, ("e", "missing", ""): 1},
        ),
        (
            {"task": "multilabel", "classes": ["a", "b"], "table": {}},
            "age,a,b\n1,1,0\n1,1,?\n?,0,1\n",
            {("a", "value", "yes"): 2, ("b", "value", "no"): 1, ("b", "missing", ""): 1},
        ),
        ({"table": {}}, "years,label\n1,a\n2,b\n", {("age", "unusable", ""): 2, ("age", "count", ""): 0}),
    ],
    ids=["regression", "survival", "multilabel", "a column that the site lacks"],
)
def test_each_kind_of_label_is_described(tmp_path, keys, text, expected):
    table = keys["table"] | {"columns": [{"name": "age", "range": [0, 100]}]}
    (tmp_path / "rows.csv").write_text(text)
    job = load_job({"kind": "statistics", **keys, "table": table})
    found = figures_of(read_alone(job, learner_of(tmp_path / "rows.csv").holdings.train))
    assert {key: found[key][0] for key in expected} == pytest.approx(expected)


def test_masks_are_described_by_the_classes_that_they_hold():
    masks = np.zeros((3, 4, 4), np.uint8)
    masks[0, 0, 0] = 1
    data = Dataset.labelled(np.zeros((3, 3, 4, 4), np.uint8), masks)
    found = read_alone(pictures_job(task="segmentation", classes=["sound", "crack"]), data)
    assert {name: own.values["yes"].value for name, own in found.labels.items()} == {"sound": 3, "crack": 1}


def test_a_sum_that_is_junk_is_not_reported(sites):
    size = 4 * census_of(statistics_job()).shape.length
    junk = rewrite(m.Upload, "c01", packed=np.random.default_rng(0).bytes(size))
    result = describe(statistics_job(), make_clients(4, learners=sites[0]), junk)
    assert (result.ending.status, "cannot be true" in result.ending.detail) == ("failed", True)
    assert not any(record.statistics for record in result.evaluations)
