import json
import stat
import zipfile

import numpy as np
import onnx
import pytest
import safetensors
import torch
import yaml

import shieldwall
from fl_core.vectors.model_file import PERSONALISED_NOTICE, read_model
from testbed import hub
from testbed.tasks import EXAMPLES
from tests.pages import ROOT, blocks
from tests.shieldwall.commands import command
from tests.shieldwall.trained.at_home.sites import (
    AT_SITES,
    RIGHT,
    TABLE_JOB,
    client_folder,
    refusal_of,
    report_of,
    saved,
    table_job,
    with_metadata,
    write_table,
)

PRIVATE = {"privacy": {"unit": "record", "epsilon": 2}}


@pytest.fixture
def tuned(tmp_path, capsys):
    """The report of a site whose patients fall ill earlier than the joint model has it."""
    saved(table_job(**PRIVATE), tmp_path / "joint", RIGHT / 10)
    write_table(tmp_path / "rows.csv", 400, ill_from=250)
    write_table(tmp_path / "test.csv", 150, seed=1, ill_from=250)
    (tmp_path / "data.yaml").write_text("path: rows.csv\ntest_path: test.csv")
    return report_of(capsys, "personalise", "joint", "--data", "data.yaml", "--out", "own")


def test_the_figures_are_those_that_evaluate_gives_for_the_two_files(tuned, capsys):
    for figures, model in ((tuned["before"], "joint"), (tuned["after"], "own")):
        evaluated = report_of(capsys, "evaluate", model, "--data", "data.yaml", "--radius", 0)
        assert figures["metrics"] == pytest.approx(evaluated["metrics"])
        assert figures["intervals"]["accuracy"][0] < evaluated["clean_accuracy"]
        assert (evaluated["personalised"] is None) == (model == "joint")
    assert (tuned["verdict"], tuned["difference"]["metrics"]["accuracy"] > 0.15) == ("better", True)
    assert not tuned["held_out"]["may_have_been_trained_on"]


def test_every_use_of_the_file_works_and_gives_the_notice_and_no_epsilon(tuned, tmp_path, capsys):
    uses = (["evaluate", "--data", "data.yaml"], ["predict", "test.csv"], ["export", "--out", "own.onnx"])
    for name, *arguments in uses:
        status, *streams = command(capsys, name, "own", *arguments)
        said = "".join(streams)
        assert (status, PERSONALISED_NOTICE in said, "ε" in said or "epsilon" in said) == (0, True, False)
    exported = {own.key: json.loads(own.value) for own in onnx.load("own.onnx").metadata_props}
    beside = json.loads((tmp_path / "own.onnx.json").read_text())
    assert exported["personalised"] == beside["personalised"] == tuned["personalised"]
    assert shieldwall.load_model("own")(torch.tensor([[0.1], [0.4]])).argmax(dim=1).tolist() == [0, 1]
    with safetensors.safe_open("own", "np") as file:
        assert (file.metadata()["privacy"], "epsilon" in str(file.metadata())) == (PERSONALISED_NOTICE, False)
    assert {stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("own", "own.onnx")} == {0o600}


def test_the_mark_survives_a_second_tuning_and_a_simulation_that_starts_from_it(tuned, tmp_path, capsys):
    client = client_folder(tmp_path / "client")
    given = ["--data", "rows.csv", "--client-dir", client.path, "--epochs", 1]
    again = report_of(capsys, "personalise", "own", *given, "--out", "again")
    assert again["personalised"]["tunings"] == [{"site": None, "epochs": 5}, {"site": "north", "epochs": 1}]
    job = TABLE_JOB | PRIVATE | {"model": {"name": "linear", "init": "again"}}
    summary = shieldwall.simulate(job, data="data.yaml", clients=2, out="run", workers=1)
    assert "No ε of this job covers those records" in summary["warnings"][-1]
    assert read_model(tmp_path / "run/model.safetensors").personalised == read_model(tmp_path / "again").personalised


def test_a_model_that_was_tuned_on_the_daemons_tenth_is_not_passed_as_unseen(tmp_path, capsys):
    job = table_job(**AT_SITES)
    given = ["--data", write_table(tmp_path / "rows.csv"), "--epochs", 1]
    report_of(capsys, "personalise", saved(job, tmp_path / "joint"), *given, "--out", "own")
    given += ["--client-dir", client_folder(tmp_path / "client", job).path, "--out", "again"]
    seen = [report_of(capsys, "personalise", model, *given)["held_out"] for model in ("joint", "own")]
    assert [own["may_have_been_trained_on"] for own in seen] == [False, True]


def test_it_says_when_tuning_did_not_help_and_when_the_records_may_have_been_seen(tmp_path, capsys):
    model = saved(table_job(), tmp_path / "joint", RIGHT)
    before = model.read_bytes()
    given = ["personalise", model, "--data", write_table(tmp_path / "rows.csv"), "--out", "own"]
    status, printed, _ = command(capsys, *given)
    assert (status, "Tuning did not help" in printed, "may have been trained on" in printed) == (0, True, True)
    first = (tmp_path / "own").read_bytes()
    assert (command(capsys, *given)[1], (tmp_path / "own").read_bytes(), model.read_bytes()) == (printed, first, before)


def test_it_says_when_tuning_did_harm(tmp_path, capsys):
    write_table(tmp_path / "rows.csv", 400, ill_from=100)
    write_table(tmp_path / "test.csv", 100, seed=1)
    (tmp_path / "data.yaml").write_text("path: rows.csv\ntest_path: test.csv")
    model = saved(table_job(), tmp_path / "joint", RIGHT / 10)
    assert (
        "made the clean accuracy worse"
        in command(capsys, "personalise", model, "--data", "data.yaml", "--out", "own")[1]
    )


def test_nothing_but_an_earlier_result_is_overwritten(tuned, tmp_path, capsys):
    (tmp_path / "link").symlink_to("own")
    (tmp_path / "twin").hardlink_to("own")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    reasons = dict.fromkeys(["own", "link", "twin", "rows.csv", "data.yaml"], "would overwrite")
    for out, words in (reasons | {"joint": "is not a personalised model", ".": "is a folder"}).items():
        assert words in refusal_of(capsys, "personalise", "own", "--data", "data.yaml", "--out", out)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("age,state\n1,ill\n", "No usable record is left to train on"),
        ("age,state\n" + "1,poorly\n" * 20, "has a label that the model's task can use"),
        ("years,state\n" + "1,ill\n" * 20, "age"),
    ],
)
def test_data_that_cannot_serve_is_refused(rows, words, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text(rows)
    model = saved(table_job(), tmp_path / "joint")
    assert words in refusal_of(capsys, "personalise", model, "--data", "rows.csv", "--out", "own")
    assert not (tmp_path / "own").exists()


def test_a_model_that_diverged_is_refused(tmp_path, capsys):
    model = saved(table_job(), tmp_path / "joint", RIGHT * np.nan)
    data = write_table(tmp_path / "rows.csv")
    assert "not finite" in refusal_of(capsys, "personalise", model, "--data", data, "--out", "own")


def test_a_file_without_its_job_is_tuned_with_a_warning_or_by_the_job_that_is_given(tmp_path, capsys):
    model = with_metadata(saved(table_job(), tmp_path / "old"), lambda described: described.pop("recipe"))
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(TABLE_JOB | {"training": {"batch_size": 7}}))
    given = ["personalise", model, "--data", write_table(tmp_path / "rows.csv"), "--out", "own", "--epochs", 1]
    assert "Give --job" in report_of(capsys, *given)["warnings"][-1]
    with_job = report_of(capsys, *given, "--job", "job.yaml")
    assert (with_job["warnings"], with_job["training"]["batch_size"]) == ([], 7)


def test_adversarial_training_goes_on_and_its_result_is_reported(tmp_path, capsys):
    example = EXAMPLES["classification"]
    x, y = example.arrays(300)
    # One pixel gives the class away, by less than the attack can change it.
    x[:, 0, 7, 7] = 0.45 + 0.1 * y
    np.savez("data.npz", x=x, y=y)
    attacked = {"evaluation": {"attack": {"radius": 0.1, "steps": 3}}}
    reports = {}
    for name, sections in {"plain": attacked, "robust": attacked | {"adversarial": {"radius": 0.1}}}.items():
        model = saved(example.job(**sections), tmp_path / name)
        reports[name] = report_of(capsys, "personalise", model, "--data", "data.npz", "--out", f"{name}-own")
    assert "robust_accuracy" not in reports["plain"]["after"]["metrics"]
    assert reports["robust"]["difference"]["verdicts"]["robust_accuracy"] == "better"
    assert not np.allclose(*(read_model(tmp_path / f"{name}-own").weights for name in reports))


@pytest.mark.usefixtures("model_hub")
@pytest.mark.parametrize("model", [None, {"lora": {"rank": 2}}], ids=["frozen", "lora"])
def test_only_what_the_job_trains_is_tuned_and_transformers_keeps_the_mark(model, tmp_path, capsys):
    joint = saved(hub.hub_job("bert", model), tmp_path / "joint")
    data = hub.write_texts(tmp_path / "texts.csv", 630)
    report = report_of(capsys, "personalise", joint, "--data", data, "--out", "own", "--epochs", 1)
    before, after = read_model(joint), read_model(tmp_path / "own")
    changed = np.flatnonzero(before.weights != after.weights)
    assert (report["verdict"], changed.max() < before.layout.parameters) == ("better", True)
    assert len(changed) > 0.9 * before.layout.parameters
    assert command(capsys, "export", "own", "--format", "transformers", "--out", "folder")[0] == 0
    assert json.loads((tmp_path / "folder/config.json").read_text())["personalised"] == report["personalised"]


def test_a_file_of_the_first_release_is_tuned(tmp_path, capsys):
    with zipfile.ZipFile(ROOT / "tests/released/0.1.0.zip") as release:
        model = release.extract("table.safetensors")
    sizes = np.random.default_rng(0).uniform(0, 10, 200)
    (tmp_path / "flats.csv").write_text("size,lift,price\n" + "".join(f"{own},no,{100 + 20 * own}\n" for own in sizes))
    report = report_of(capsys, "personalise", model, "--data", "flats.csv", "--out", "own")
    assert (report["main_metric"], report["verdict"]) == ("mse", "better")
    assert shieldwall.load_model("own")(torch.tensor([[0.5, 1, 0]])).item() == pytest.approx(200, abs=15)


def test_the_manuals_commands_run(tmp_path, capsys):
    job = table_job(**AT_SITES)
    saved(job, tmp_path / "model.safetensors", RIGHT)
    client_folder(tmp_path / "va", job)
    (tmp_path / "va.yaml").write_text(f"path: {write_table(tmp_path / 'rows.csv', 600).name}")
    lines = "".join(blocks("docs/sites/at-home.md", "sh")).splitlines()
    outcomes = [command(capsys, *line.split()[1:]) for line in lines]
    assert [(status, "60 records: the tenth" in printed, "Warning" in printed) for status, printed, _ in outcomes] == [
        (0, True, False)
    ] * 2
