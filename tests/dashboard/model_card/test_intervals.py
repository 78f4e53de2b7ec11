"""An interval holds the true figure 19 times in 20, or it is not given."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from dashboard.model_card import bootstrap
from dashboard.model_card.bootstrap import figures_with_intervals
from dashboard.model_card.resampling import measure_of
from dashboard.model_card.shares import share_interval
from dashboard.model_card.site_figures import measured_at_the_sites
from fl_core.learning.tallies.gauge import Assessed
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.events import Gaussian
from fl_core.privacy.tally_noise import GaussianTallyNoise
from fl_server.records.rounds import EvaluationRecord
from testbed.tasks import EXAMPLES
from testbed.toy import RECORD_DP, make_job, run

AT_THE_SITES = {"where": "clients", "attack": None}


def answers(count, rng, classes=2):
    """The true class's logit leads by 1.5, and each logit has noise of deviation 1."""
    labels = rng.choice(classes, count, p=np.arange(classes, 0, -1) / np.arange(classes + 1).sum())
    return Assessed(1.5 * np.eye(classes)[labels] + rng.normal(size=(count, classes)), labels)


def counted_at_a_site(job, found, rng, multiplier):
    tally = task_of(job).tally(job)
    counts = tally.of_clean(found)
    noise = None
    if multiplier:
        noise = GaussianTallyNoise(Gaussian.model_construct(noise_multiplier=multiplier))
        parts = [rng.normal(0, noise.variance(part) ** 0.5, part.length) for part in tally.shape.parts]
        counts = counts + np.concatenate(parts).round().astype(int)
    reading = tally.read(counts, noise, 1, attacked=False)
    fields = {"samples": reading.samples, "confusion_matrix": reading.confusion_matrix}
    record = EvaluationRecord(number=1, version=1, status="committed", selected=["a"], summed=["a"], **fields)
    return record.measured_as(reading.metrics)


def holds(interval, truth):
    return interval[0] <= truth <= interval[1]


@pytest.mark.parametrize(("right", "trials"), [(0, 10), (1, 10), (81, 263), (40, 40)])
def test_a_shares_interval_is_scipys_exact_one(right, trials):
    exact = binomtest(right, trials).proportion_ci(method="exact")
    assert share_interval((right / trials, right / trials), trials) == pytest.approx(tuple(exact))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("multiplier", [0, 1, 8])
def test_the_sites_intervals_hold_the_truth_whether_sampling_or_noise_is_the_larger_error(classes, multiplier):
    rng = np.random.default_rng(0)
    job = make_job(classes=classes, privacy=RECORD_DP if multiplier else None, evaluation=AT_THE_SITES)
    truth = task_of(job).figures(answers(100_000, rng, classes))
    records = [counted_at_a_site(job, answers(300, rng, classes), rng, multiplier) for _ in range(200)]
    cards = [measured_at_the_sites(job, [record]).metrics for record in records]
    assert {"accuracy", "sensitivity", "specificity"} <= cards[0].keys()
    for name in cards[0].keys() & truth.keys():
        # Noise may drown a lesser metric altogether.
        intervals = [card[name].interval for card in cards if name in card]
        assert np.mean([holds(interval, truth[name]) for interval in intervals]) >= 0.93, name
    assert cards[0]["accuracy"].covers == (("sampling", "noise") if multiplier else ("sampling",))
    if multiplier == 1:
        assert np.mean([holds(record.intervals["accuracy"], truth["accuracy"]) for record in records]) < 0.6
        assert np.ptp(cards[0]["accuracy"].interval) < 0.15


def test_a_regressions_interval_at_the_sites_is_in_the_labels_units():
    rng = np.random.default_rng(0)
    job = make_job(classes=1, regression={"range": [100, 300]}, evaluation=AT_THE_SITES)
    found = Assessed(rng.normal(0.5, 0.1, (2000, 1)), np.full(2000, 0.5))
    low, high = measured_at_the_sites(job, [counted_at_a_site(job, found, rng, 0)]).metrics["mse"].interval
    assert 200 < low < 20**2 < high < 700


def test_where_the_unit_is_a_site_the_interval_does_not_claim_the_sampling_error():
    job = make_job(privacy={"unit": "client", "noise_multiplier": 0.1}, evaluation=AT_THE_SITES)
    (record,) = run(job, 4).evaluations
    found = measured_at_the_sites(job, [record])
    assert (found.noised, found.records, found.metrics["accuracy"].covers) == (True, None, ("noise",))
    assert found.metrics["accuracy"].interval == record.intervals["accuracy"]


def test_a_noised_figure_whose_interval_is_lost_is_left_out():
    rng = np.random.default_rng(0)
    job = make_job(privacy=RECORD_DP, evaluation=AT_THE_SITES)
    record = counted_at_a_site(job, answers(300, rng), rng, 1)
    del record.intervals["auc"]
    found = measured_at_the_sites(job, [record])
    assert ("auc" in found.metrics, "accuracy" in found.metrics) == (False, True)
    assert found.notes[-1].startswith("AUC is left out")


def test_the_bootstrap_gives_a_mean_the_interval_that_its_standard_error_does():
    errors = np.random.default_rng(0).normal(size=(2000, 1))
    task = task_of(EXAMPLES["regression"].job())
    figure = figures_with_intervals(task, Assessed(errors, np.zeros(2000)), None)["mse"]
    reach = norm.ppf(0.975) * np.std(errors**2) / 2000**0.5
    assert figure.interval == pytest.approx((figure.value - reach, figure.value + reach), abs=0.2 * reach)


@pytest.mark.parametrize(("name", "classes"), [("classification", 2), ("classification", 9), ("multilabel", 4)])
def test_counting_a_resample_gives_what_the_task_measures_on_it(name, classes):
    rng = np.random.default_rng(0)
    task = task_of(make_job(task=name, classes=classes))
    labels = rng.integers(-1, 2, (30, classes)) if name == "multilabel" else rng.integers(classes, size=30)
    # Rounded, so that there are ties.
    logits = rng.normal(size=(30, classes)).round()
    measure = measure_of(task, Assessed(logits, labels))
    for size in (1, 5, 30, 60):
        rows = rng.integers(30, size=size)
        assert measure(rows) == pytest.approx(task.figures(Assessed(logits[rows], labels[rows])))


def test_ten_copies_of_each_persons_record_are_no_surer_than_one():
    task = task_of(make_job(classes=3, vocabulary=list("abc"), model={"name": "lstm", "input": [4]}))
    once = answers(200, np.random.default_rng(0), 3)
    people = np.tile(np.arange(200), 10)
    copies = Assessed(once.outputs[people], once.targets[people])
    width = np.ptp(figures_with_intervals(task, once, None)["accuracy"].interval)
    assert np.ptp(figures_with_intervals(task, copies, people)["accuracy"].interval) == pytest.approx(width, rel=0.2)


def test_a_perfect_score_is_not_taken_for_a_certain_one():
    labels = np.arange(40) % 2
    figures = figures_with_intervals(task_of(make_job()), Assessed(np.eye(2)[labels], labels), None)
    assert figures["accuracy"].interval == pytest.approx((0.025 ** (1 / 40), 1))
    assert figures["sensitivity"].interval == pytest.approx((0.025 ** (1 / 20), 1))
    assert figures["auc"].shown("auc") == "100.0% (no interval)"


@pytest.mark.parametrize(
    ("records", "positives", "words"), [(10, 5, "at least 20"), (50, 1, "so few records"), (101, 50, "too large")]
)
def test_where_resampling_cannot_be_trusted_or_afforded_there_is_no_interval(records, positives, words, monkeypatch):
    monkeypatch.setattr(bootstrap, "MOST_VALUES", 200)
    found = Assessed(np.random.default_rng(0).normal(size=(records, 2)), (np.arange(records) < positives).astype(int))
    figure = figures_with_intervals(task_of(make_job()), found, None)["auc"]
    assert (figure.interval, figure.covers, words in figure.note) == (None, (), True)
