import numpy as np
import pytest

from fl_client.training.learner import TorchLearner
from fl_core.base.errors import InputError
from fl_core.data.readers import open_data, read_data
from fl_core.job.files import load_job
from fl_core.learning.tasks.table import task_of
from fl_core.review.survey import survey

CLEAN = "age,smoker,outcome\n20.5,no,well\n50,yes,ill\n130,yes,well\n"
FEATURES = np.array([[0.205, 1, 0], [0.5, 0, 1], [1, 0, 1]], np.float32)
COLUMNS = [{"name": "age", "range": [0, 100]}, {"name": "smoker", "values": ["no", "yes"]}]


def table_job(columns=COLUMNS, label="outcome", **task):
    table = {"label": label, "columns": columns}
    return load_job({**(task or {"classes": ["well", "ill"]}), "table": table, "model": {"name": "mlp"}, "rounds": 1})


def saved(folder, text, encoding="utf-8"):
    (path := folder / "ward.csv").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace(",", ";").replace(".", ","), "utf-8"),
        (CLEAN.replace("20.5", "２０.５"), "utf-8"),
        (CLEAN.upper().replace(",", " , "), "utf-8"),
        ("Ward 4, spring\n,,\n\n" + CLEAN.replace("\n", "\n\n"), "utf-8"),
        (',Outcome,note,Smoker,Age\n0,well,"a, b",no,20.5\n1,ill,,yes,5e1\n2,well,"two\nlines",yes,130', "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    data = read_data(saved(tmp_path, text, encoding), table_job().framing).train
    np.testing.assert_array_equal(data.x, FEATURES)
    assert task_of(table_job()).answers(data).tolist() == [0, 1, 0]


def test_rows_that_do_not_fit_are_named(tmp_path):
    path = saved(tmp_path, CLEAN + '"1,234",no,ill\ninf,no,ill\n,no,ill\n3,perhaps,ill\n3,no,ill,more\n')
    found = survey(open_data(path), table_job())
    causes = ["thousands or decimals", "not a plain number", "has no age", "not among", "more cells"]
    assert (found.samples, found.classes) == (3, {"well": 2, "ill": 1})
    for line, (cause, entry) in enumerate(zip(causes, found.skipped, strict=True), 5):
        assert entry.reason.startswith(f"line {line} ")
        assert cause in entry.reason


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("age,outcome\n1,ill\n", "no column 'smoker'"),
        ("age,Age,smoker,outcome\n1,1,no,ill\n", "two columns"),
        ("1,2,ill\n3,4,well\n", "no header"),
        ("age,smoker,outcome\n", "no rows"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        read_data(saved(tmp_path, text), table_job().framing)


def test_split_and_site_columns_are_followed(tmp_path):
    text = "age,smoker,outcome,split,site\n1,no,ill,train,a\n2,no,ill,Test,a\n3,no,ill,,b\n4,no,ill,spare,b\n"
    parts = read_data(saved(tmp_path, text), table_job().framing)
    assert (parts.train.sites.tolist(), parts.test.x[:, 0].tolist()) == (["a", "b"], pytest.approx([0.02]))


@pytest.mark.parametrize("task", [{"classes": 2}, {"regression": {"range": [0, 100]}}])
def test_a_job_cannot_query_a_sites_rows_through_its_answer_or_its_count(tmp_path, task):
    learner = TorchLearner(open_data(saved(tmp_path, "name,hiv,ward\nbob,yes,1\neve,no,0\nann,no,x\n")).train)
    for guess, weights in (("yes", [1, 0, 0]), ("no", [0, 0, 0])):
        columns = [{"name": "name", "values": ["bob", "zz"]}, {"name": "hiv", "values": [guess, "zz"]}]
        job = table_job(columns, "ward", **task)
        assert learner.profile(job).records == 3
        assert task_of(job).record_weights(learner.prepared(job).train.labels, job.training).tolist() == weights
    # Nor can it probe the header, which may be a row of values.
    job = table_job([{"name": "bob", "range": [0, 1]}], "yes", **task)
    assert (learner.profile(job).records, learner.prepared(job).train.labels.tolist()) == (3, [-1] * 3)
