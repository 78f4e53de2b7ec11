import numpy as np
import pytest
import yaml

from fl_core.learning.models import factory
from fl_core.vectors.model_file import read_model
from shieldwall.trained.at_home.recipes import first_weights, job_of
from testbed import hub
from testbed.tasks import EXAMPLES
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


def job_file(folder, **sections):
    (folder / "job.yaml").write_text(yaml.safe_dump(TABLE_JOB | sections))
    return folder / "job.yaml"


@pytest.mark.parametrize(
    ("weights", "own_ill_from", "words"),
    [
        (RIGHT, 800, "The joint model is better"),
        (-RIGHT, 500, "The joint model is worse"),
        (RIGHT, 500, "Cannot tell"),
    ],
)
def test_the_verdict_follows_the_held_out_records(weights, own_ill_from, words, tmp_path, capsys):
    write_table(tmp_path / "rows.csv", 500, ill_from=own_ill_from)
    write_table(tmp_path / "test.csv", 80, seed=1)
    (tmp_path / "data.yaml").write_text("path: rows.csv\ntest_path: test.csv")
    status, printed, _ = command(
        capsys, "compare", saved(table_job(), tmp_path / "joint", weights), "--data", "data.yaml"
    )
    assert (status, words in printed, "may have been trained on" in printed) == (0, True, False)


def test_the_site_alone_has_no_noise_owes_nothing_to_the_joint_model_and_writes_nothing(tmp_path, capsys):
    plain = table_job(**AT_SITES)
    protected = table_job(
        privacy={"unit": "record", "noise_multiplier": 100},
        compression={"density": 0.25, "bits": 2},
        secure_aggregation={"group_size": 3},
        training={"learning_rate": 2, "algorithm": "fedprox", "mu": 100},
        **AT_SITES,
    )
    models = [saved(plain, tmp_path / "plain", RIGHT), saved(protected, tmp_path / "protected", -RIGHT)]
    given = [
        "--data",
        write_table(tmp_path / "rows.csv", 600),
        "--client-dir",
        client_folder(tmp_path / "client", plain).path,
    ]
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    first, second = (report_of(capsys, "compare", model, *given) for model in models)
    assert (first["alone"], first["training"]) == (second["alone"], second["training"])
    assert (first["alone"]["metrics"]["accuracy"] > 0.95, first["training"]["samples"]) == (True, 540)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_what_the_model_file_lacks_is_asked_for(tmp_path, capsys):
    data = ["--data", write_table(tmp_path / "rows.csv")]
    old = with_metadata(saved(table_job(), tmp_path / "old"), lambda described: described.pop("recipe"))
    assert "Give the job with --job" in refusal_of(capsys, "compare", old, *data)
    from_old = {"name": "linear", "init": str(old)}
    chained = saved(table_job(model=from_old), tmp_path / "chained")
    assert "started from an earlier model" in refusal_of(capsys, "compare", chained, *data)
    for model, words in (
        ({"name": "linear", "init": "job:1"}, "with that model's file as its model.init"),
        ({"name": "linear", "batch_norm": "frozen"}, "starts from random weights"),
        ({"name": "mlp"}, "differs from the model in its model"),
    ):
        assert words in refusal_of(capsys, "compare", chained, *data, "--job", job_file(tmp_path, model=model))
    swapped = job_file(tmp_path, classes=["ill", "well"])
    assert "in its task or classes" in refusal_of(capsys, "compare", old, *data, "--job", swapped)
    assert "Leave it out" in refusal_of(
        capsys, "compare", saved(table_job(), tmp_path / "new"), *data, "--aux-data", "x"
    )


def test_a_job_file_gives_the_very_weights_that_the_job_started_from(tmp_path):
    earlier = saved(table_job(), tmp_path / "earlier", RIGHT)
    for sections in ({"seed": 7}, {"model": {"name": "linear", "init": str(earlier)}}):
        stored = read_model(saved(table_job(**sections), tmp_path / "joint", -RIGHT))
        job = job_of(stored, job_file(tmp_path, **sections), seed=0)
        expected = factory.initial_weights(table_job(**sections))[1]
        np.testing.assert_array_equal(first_weights(stored, job, has_job_file=True), expected)


def test_a_recipe_from_a_later_release_spoils_only_what_needs_it(tmp_path, capsys):
    model = saved(table_job(), tmp_path / "later")
    with_metadata(model, lambda described: described["recipe"]["sections"]["training"].update(novelty=1))
    data = write_table(tmp_path / "rows.csv")
    assert command(capsys, "predict", model, data)[0] == 0
    assert "novelty" in refusal_of(capsys, "compare", model, "--data", data)


@pytest.mark.usefixtures("model_hub")
@pytest.mark.parametrize("model", [None, {"lora": {"rank": 2}}, {}], ids=["frozen", "lora", "whole"])
def test_a_pretrained_start_is_found_again_and_a_frozen_one_needs_no_hub(model, tmp_path, monkeypatch):
    job = hub.hub_job("bert", model)
    layout, start = factory.initial_weights(job)
    stored = read_model(saved(job, tmp_path / "joint", start + (np.arange(len(start)) < layout.parameters)))
    if model != {}:
        hub.use_only(tmp_path / "empty", monkeypatch)
    np.testing.assert_array_equal(first_weights(stored, job_of(stored, None, job.seed), has_job_file=False), start)


@pytest.mark.usefixtures("model_hub")
def test_a_site_trains_a_head_on_frozen_features_of_its_texts(tmp_path, capsys):
    model = saved(hub.hub_job("bert"), tmp_path / "joint")
    report = report_of(capsys, "compare", model, "--data", hub.write_texts(tmp_path / "texts.csv", 630))
    assert (report["verdict"], report["alone"]["metrics"]["accuracy"] > 0.9) == ("worse", True)


@pytest.mark.slow
def test_the_learners_train_alone_too_and_are_refused_what_they_lack(tmp_path, capsys):
    example = EXAMPLES["classification"]
    x, y = example.arrays(630)
    np.savez("data.npz", x=x, y=y, sensitive=np.arange(630) % 2)
    np.savez("bare.npz", x=x, y=y)
    model = saved(example.job(pirf={}, ngpa={}), tmp_path / "joint")
    assert "Give --aux-data" in refusal_of(capsys, "compare", model, "--data", "data.npz")
    assert "sensitive" in refusal_of(capsys, "personalise", model, "--data", "bare.npz", "--out", "own")
    report = report_of(capsys, "compare", model, "--data", "data.npz", "--aux-data", "bare.npz")
    assert report["alone"]["metrics"]["accuracy"] > 0.85
    with_metadata(model, lambda described: described.pop("recipe"))
    assert "lacks their settings" in refusal_of(capsys, "personalise", model, "--data", "data.npz", "--out", "own")
