import csv
import json

import numpy as np
import pytest
import torch

import shieldwall
from testbed.scans import write_nifti, write_series
from testbed.toy import job_document
from tests.shieldwall.commands import command

COLUMNS = [{"name": "age", "range": [0, 100]}, {"name": "smoker", "values": [0, 1]}]


def trained(folder, data, **sections):
    job = job_document(classes=["well", "ill"], training={"learning_rate": 1}, evaluation={"attack": None}, **sections)
    shieldwall.simulate(job, data=data, clients=4, out=folder)
    return folder / "model.safetensors"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    rows = "".join(f"{age},{age % 2},{'ill' if age > 50 else 'well'}\n" for age in range(100))
    (folder / "rows.csv").write_text(f"age,smoker,label\n{rows}")
    return trained(folder, folder / "rows.csv", table={"columns": COLUMNS, "missing": "keep"}, model={"name": "mlp"})


def test_the_csv_has_each_rows_id_and_the_models_own_probabilities(model, tmp_path, capsys):
    (tmp_path / "new.data").write_text("007;12,5;0\n=1+1;-9;1,0\nx;old;1\n")
    (tmp_path / "new.yaml").write_text("path: new.data\nheader: [Case, age, smoker]\nmissing: [-9]")
    out = tmp_path / "answers.csv"
    code, _, error = command(
        capsys, "predict", model, tmp_path / "new.yaml", "--out", out, "--id", "case", "--probabilities"
    )
    header, *rows = csv.reader(out.read_text("utf-8-sig").splitlines())
    assert (code, "line 3 has 'old'" in error) == (2, True)
    assert header == ["case", "label", "confidence", "probability_well", "probability_ill"]
    expected = shieldwall.load_model(model)(torch.tensor([[0.125, 0, 1, 0, 0], [0.5, 1, 0, 1, 0]])).softmax(1).detach()
    np.testing.assert_allclose(np.array([row[3:] for row in rows], float), expected, atol=1e-6)
    assert [row[:2] for row in rows] == [
        [id, ("well", "ill")[own]] for id, own in zip(["007", "'=1+1"], expected.argmax(1), strict=True)
    ]


def test_without_an_id_a_row_is_named_by_its_line_and_no_input_is_overwritten(model, tmp_path, capsys):
    (path := tmp_path / "new.csv").write_text("age,smoker\n\n3,0\n")
    (answer,) = json.loads(command(capsys, "predict", model, path, "--json")[1])
    assert (list(answer), answer["file"]) == (["file", "label", "confidence"], f"{path}:3")
    assert [command(capsys, "predict", model, path, *more)[0] for more in (["--out", path], ["--id", "gone"])] == [2, 2]
    assert path.read_text() == "age,smoker\n\n3,0\n"


@pytest.mark.parametrize(("shape", "answers"), [([1, 4, 4], 3), ([1, 3, 4, 4], 1)])
def test_a_series_and_its_nifti_get_the_same_answers_through_the_models_window(tmp_path, capsys, shape, answers):
    volumes = np.random.default_rng(0).integers(-200, 200, (10, 3, 4, 4), np.int16)
    for number, volume in enumerate(volumes):
        write_nifti(tmp_path / "scans" / ("well", "ill")[number % 2] / f"{number}.nii", volume)
    model = trained(tmp_path, tmp_path / "scans", images={"window": [-100, 100]}, model={"name": "mlp", "input": shape})
    found = [
        [own["confidence"] for own in json.loads(command(capsys, "predict", model, path, "--json")[1])]
        for path in (tmp_path / "scans" / "well" / "0.nii", write_series(tmp_path / "series", volumes[0]))
    ]
    inputs = torch.tensor((volumes[0] / 200 + 0.5).clip(0, 1), dtype=torch.float32).reshape(answers, *shape)
    assert (
        found[0]
        == found[1]
        == pytest.approx(shieldwall.load_model(model)(inputs).softmax(1).amax(1).tolist(), abs=1e-4)
    )
