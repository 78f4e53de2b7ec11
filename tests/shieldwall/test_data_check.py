"""`data check` says first what a simulation then says, or refuses."""

import json

import numpy as np
import pytest
import yaml

from testbed.toy import job_document
from tests.shieldwall.commands import command

TABLE = {"table": {"columns": [{"name": "age", "range": [0, 100]}]}, "model": {"name": "mlp"}}
X, Y = np.tile([[0, 1, 0, 1], [1, 0, 1, 0]], (10, 1)), np.arange(20) % 2
ROWS = "".join(f"{row},{row % 2},train\n" for row in range(20))


@pytest.fixture
def run(tmp_path, capsys):
    def run(data, job, *more):
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job_document(evaluation={"attack": None}, **job)))
        if isinstance(data, str):
            (path := tmp_path / "rows.csv").write_text(f"age,label,split\n{data}")
        else:
            np.savez(path := tmp_path / "data.npz", **data)
        if more == ("simulate",):
            return command(capsys, *more, tmp_path / "job.yaml", "--data", path, "--clients", 4, "--out", tmp_path)
        return command(capsys, "data", "check", path, "--job", tmp_path / "job.yaml", *more)

    return run


@pytest.mark.parametrize(
    ("data", "job", "words"),
    [
        ({"x": X, "y": Y}, {}, "nearly black"),
        ({"x": (4095 * X).astype(np.uint16), "y": Y}, {}, "nearly black"),
        ({"x": X * 255, "y": Y, "x_test": X, "y_test": Y}, {}, "In the test part: Of 20"),
        ({"x": X * 1.0, "y": Y * 9}, {"classes": None, "regression": {"range": [0, 1]}}, "outside regression.range"),
        (ROWS + "4500,1,test\n", TABLE, "In the test part: age: 1 of the values"),
    ],
)
def test_a_simulation_repeats_each_warning(run, tmp_path, data, job, words):
    code, out, _ = run(data, job, "--json")
    (warning,) = json.loads(out)["warnings"]
    assert (code, words in warning) == (0, True)
    assert warning in run(data, job, "simulate")[1]
    assert warning in json.loads((tmp_path / "summary.json").read_text())["warnings"]


def test_a_window_mends_integers_that_are_0_or_1(run):
    assert json.loads(run({"x": X, "y": Y}, {"images": {"window": [0, 1]}}, "--json")[1])["warnings"] == []


@pytest.mark.parametrize(
    ("data", "job", "words"),
    [
        ({"x": X * 1.0, "y": Y, "x_test": X * 1.0, "y_test": Y + 1}, {}, "not among the job's classes: '2'"),
        (ROWS + "1,7,test\n", TABLE, "not among the job's classes: '7'"),
        (ROWS + "old,1,test\n", TABLE, "not a plain number"),
        ({"x": X[:, :3] * 1.0, "y": Y}, {}, "records are [3]"),
    ],
)
def test_what_a_simulation_refuses_has_been_said(run, data, job, words):
    code, _, error = run(data, job, "simulate")
    assert (code, words in error, words in "".join(run(data, job)[1:])) == (2, True, True)


@pytest.mark.parametrize("rows", ["?,1,\n", "1,7,\n"])
def test_it_exits_with_2_if_no_record_is_usable(run, rows):
    assert [run(rows, TABLE)[0], run(rows, TABLE, "--json")[0], run(rows + "1,1,\n", TABLE)[0]] == [2, 2, 0]


def test_what_is_skipped_is_grouped_by_cause(run):
    rows = ROWS + "?,1,\n" * 300 + "old,1,\nyoung,0,\n"
    gaps, words = json.loads(run(rows, TABLE, "--json")[1])["skipped_by_cause"]
    assert gaps == {
        "cause": "has no age",
        "count": 300,
        "example": {"file": "rows.csv", "reason": "line 22 has no age"},
        "fix": "Set table.missing: keep in the job.",
    }
    out = run(rows, TABLE)[1]
    assert (words["count"], out.count("Example"), gaps["fix"] in out) == (2, 2, True)
