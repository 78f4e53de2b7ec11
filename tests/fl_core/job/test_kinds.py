import pytest

from fl_core.base.errors import InputError
from fl_core.job.files import job_from_json, load_job
from fl_core.review.feasibility import require_feasible
from fl_core.review.protections import protections
from testbed.cohort import COLUMNS, statistics_job
from testbed.toy import RECORD_DP, job_document, make_job
from tests.pages import ROOT

EVALUATE = ["kind=evaluate", "model.init=job:abc"]


@pytest.mark.parametrize("changes", [["kind=statistics"], EVALUATE, ["KIND=Statistics"]])
@pytest.mark.parametrize("example", ["heart", "photos", "shared-noise", "banking", "tiles", "shakespeare"])
def test_a_training_job_becomes_another_kind_and_is_stored_without_what_it_does_not_do(example, changes):
    job = load_job(ROOT / "examples" / f"{example}.yaml", [*changes, "aggregation=null"])
    stored = job.to_json()
    assert job_from_json(stored).to_json() == stored
    assert [key for key in ("training", "adversarial", "compression", "shared") if f'"{key}"' in stored] == []
    assert [own.name for own in protections(job)] == ["Secure aggregation", "Differential privacy"]


def test_statistics_need_no_model_no_rounds_and_no_labels():
    job = load_job({"kind": "statistics", "table": {"columns": COLUMNS}})
    require_feasible(job)
    assert (job.has_labels, job.framing.label_columns) == (False, ())


def test_a_job_that_trains_is_stored_as_before():
    assert "kind" not in make_job().to_json()


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (job_document(kind="predict"), "kind: should be 'train', 'evaluate' or 'statistics'"),
        (job_document(kind="evaluate"), "scores the model that model.init names"),
        (job_document(statistics={"bins": 5}), "applies only to kind: statistics"),
        (job_document(evaluation={"records": "training"}), "applies only to kind: evaluate"),
        ({"kind": "statistics"}, "give table.columns, or for pictures their size"),
        ({"kind": "statistics", "table": {"label": "y", "columns": COLUMNS}}, "the table names a label"),
        ({"kind": "statistics", "table": 3, "model": 4, "privacy": 5}, "should be a mapping"),
        (job_document(clients={"names": ["a", "a"]}), "a client twice"),
        (job_document(clients={"names": "a"}), "should be a list"),
        (job_document(clients={"names": ["a b"]}), "a client's name"),
    ],
)
def test_keys_that_do_not_suit_the_kind_are_refused(job, words):
    with pytest.raises(InputError, match=words):
        load_job(job)


WIDE = {"columns": [{"name": f"x{place}", "range": [0, 2000]} for place in range(600)], "label": "y"}


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"aggregation": {"rule": "median"}}, "no rule can tell a false count"),
        ({"aggregation": {"screen": 2}}, "no rule can tell a false count"),
        ({"privacy": {"unit": "client", "epsilon": 1}}, "a site's counts have no bound"),
        ({"privacy": RECORD_DP | {"epsilon": None, "noise_multiplier": 1e6}}, "does not fit the ring"),
        ({"secure_aggregation": {"group_size": 4, "scheme": "homomorphic"}}, "two sums that differ by one site"),
        ({"table": WIDE}, "the limit is 1,000,000"),
        ({"clients": {"names": ["a", "b", "c"]}}, "needs 4 clients"),
    ],
)
def test_a_protection_that_statistics_cannot_have_is_refused_and_not_dropped(sections, words):
    with pytest.raises(InputError, match=words):
        require_feasible(statistics_job(**sections))
