"""A job on texts, from its file to a model that is shipped."""

import json

import numpy as np
import onnxruntime
import pytest
import tokenizers
import torch
import transformers
import yaml
from PIL import Image

import shieldwall
from fl_core.learning.models import factory, flat
from fl_core.vectors.model_file import serialise_model
from testbed import hub
from tests.shieldwall.commands import command

pytestmark = pytest.mark.usefixtures("model_hub")

ROBUST = {
    "aggregation": {"rule": "median", "quarantine": None},
    "compression": {"density": 0.5, "bits": 8},
    "rounds": 12,
}
PRIVATE = {"privacy": {"unit": "record", "epsilon": 8}, "training": {"steps": 4, "learning_rate": 2}}


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub.write_texts(tmp_path / "texts.csv", 150)
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(hub.text_document()))
    return tmp_path


def saved(job, path):
    """With adapters and a head that have moved."""
    layout, weights = factory.initial_weights(job)
    weights[: layout.parameters] += np.random.default_rng(0).normal(0, 0.1, layout.parameters)
    path.write_bytes(serialise_model(job, layout, weights))
    return path


@pytest.mark.parametrize("model", [None, {"lora": {"rank": 2}}], ids=["frozen", "lora"])
def test_texts_are_learnt_under_every_protection_that_suits_them(model, tmp_path):
    job = hub.text_document(model=model, evaluation={"where": "clients"}, **ROBUST, **PRIVATE)
    data = hub.write_texts(tmp_path / "texts.csv", 3000)
    summary = shieldwall.simulate(job, data=data, clients=9, poison=["sign-flip:1"], workers=1, out=tmp_path)
    texts, labels = hub.texts(200, seed=1)
    trained = shieldwall.load_model(tmp_path / "model.safetensors")
    answers = np.array(list(hub.TOPICS))[trained(trained.tokenise(texts)).argmax(dim=1)]
    assert (answers == labels).mean() > 0.8
    assert (summary["status"], 7 < summary["epsilon"] <= 8) == ("completed", True)


@pytest.mark.parametrize(
    ("keys", "label", "metric"),
    [
        ({"task": "multilabel"}, str, "auc"),
        ({"classes": None, "regression": {"range": [0, 1]}}, lambda topic: float(topic == "card"), "mse"),
    ],
)
def test_other_tasks_read_texts_too(keys, label, metric):
    texts, topics = hub.texts(1500)
    job = hub.text_document(rounds=6, training={"learning_rate": 0.03 if metric == "mse" else 0.3}) | keys
    found = shieldwall.simulate(job, data=(texts, list(map(label, topics))), clients=3, workers=1)["metrics"][metric]
    assert found > 0.9 if metric == "auc" else found < 0.1


def test_shares_of_texts_give_the_model_that_the_table_gives(here, capsys):
    command(capsys, "data", "split", "texts.csv", "--job", "job.yaml", "--clients", 3, "--out", "shares")
    shares = [f"shares/client-{number}.npz" for number in range(3)]
    shieldwall.simulate("job.yaml", data=shares, test_data="shares/test.npz", out="a", workers=1)
    shieldwall.simulate("job.yaml", data="texts.csv", clients=3, out="b", workers=1)
    np.testing.assert_array_equal(*(flat.weights_of(shieldwall.load_model(f"{own}/model.safetensors")) for own in "ab"))

    model = "a/model.safetensors"
    report = json.loads(command(capsys, "evaluate", model, "--data", "shares/test.npz", "--json")[1])
    answers = json.loads(command(capsys, "predict", model, "shares/test.npz", "--json")[1])
    right = np.array([own["label"] for own in answers]) == np.load("shares/test.npz")["y"]
    assert (report["clean_accuracy"], report["attack"]) == (pytest.approx(right.mean()), None)
    assert "reads texts" in command(capsys, "evaluate", model, "--data", "texts.csv", "--radius", 0.2)[2]


def test_predict_reads_a_file_with_only_the_texts(here, capsys):
    model = saved(hub.hub_job("bert"), here / "model.safetensors")
    (here / "alone.csv").write_text("Question\nWhere is my card\nWhat is the rate\n")
    (here / "with_ids.csv").write_text("id;question\n1;Where is my card\n2;What is the rate\n")
    alone, with_ids = (
        [own["confidence"] for own in json.loads(command(capsys, "predict", model, name, "--json")[1])]
        for name in ("alone.csv", "with_ids.csv")
    )
    assert (alone, len(set(alone))) == (with_ids, 2)


def test_data_check_names_the_empty_and_the_long_texts_and_needs_no_hub(here, capsys, monkeypatch):
    hub.use_only(here / "empty", monkeypatch)
    rows = ["question,topic", ",card", "N/A,card", '"why, and\nwhere",cash', f"{'my ' * 50},loan"]
    (here / "odd.csv").write_text("\n".join(rows))
    found = json.loads(command(capsys, "data", "check", "odd.csv", "--job", "job.yaml", "--json")[1])
    assert (found["samples"], [own["reason"] for own in found["skipped"]]) == (
        2,
        ["line 2 has no question", "line 3 has no question"],
    )
    assert "At least 1 of the texts" in found["warnings"][0]


def test_job_init_reads_a_column_of_prose_as_text_and_quotes_none_of_it(here, capsys):
    assert command(capsys, "job", "init", "--data", "texts.csv", "--out", "drafted.yaml")[0] == 0
    drafted = (here / "drafted.yaml").read_text()
    assert (yaml.safe_load(drafted)["table"], "please" in drafted) == ({"label": "topic", "text": "Question"}, False)


@pytest.mark.parametrize("kind", sorted(hub.TEXT_MODELS.keys() - {"mpnet"}))
def test_transformers_own_pipeline_gives_the_answers_of_predict(kind, here, capsys):
    model = saved(hub.hub_job(kind, {"lora": {"rank": 2}}), here / "model.safetensors")
    assert command(capsys, "export", model, "--format", "transformers", "--out", "folder")[0] == 0
    ours = json.loads(command(capsys, "predict", model, "texts.csv", "--json")[1])[:8]
    theirs = transformers.pipeline("text-classification", "folder")(hub.texts(150)[0][:8], batch_size=4)
    assert [(own["label"], pytest.approx(own["confidence"], abs=1e-4)) for own in ours] == [
        (own["label"], own["score"]) for own in theirs
    ]


@pytest.mark.parametrize("kind", ["vit", "convnext"])
def test_transformers_own_pipeline_labels_a_photo_as_predict_does(kind, here, capsys):
    model = saved(hub.hub_job(kind, {"lora": {"rank": 2}}), here / "model.safetensors")
    Image.linear_gradient("L").resize((96, 64)).convert("RGB").save("photo.png")
    assert command(capsys, "export", model, "--format", "transformers", "--out", "folder")[0] == 0
    (ours,) = json.loads(command(capsys, "predict", model, "photo.png", "--json")[1])
    theirs, *_ = transformers.pipeline("image-classification", "folder")("photo.png")
    assert (ours["label"], ours["confidence"]) == (theirs["label"], pytest.approx(theirs["score"], abs=0.01))


def test_a_folder_that_cannot_be_right_is_not_written(here, capsys):
    model = saved(hub.hub_job("mpnet"), here / "model.safetensors")
    for out, words in (("folder", "Use --format onnx"), (".", "exists")):
        assert words in command(capsys, "export", model, "--format", "transformers", "--out", out)[2]
    assert sorted(path.name for path in here.iterdir()) == ["job.yaml", "model.safetensors", "texts.csv"]


@pytest.mark.slow
def test_onnx_has_the_adapters_merged_and_the_tokeniser_beside_it(here, capsys):
    model = saved(hub.hub_job("bert", {"lora": {"rank": 2}}), here / "model.safetensors")
    assert command(capsys, "export", model, "--out", "model.onnx")[0] == 0
    steps = json.loads((here / "model.onnx.json").read_text())["preprocessing"]
    texts = ["Where is my card?", "why " * 100]
    encodings = map(tokenizers.Tokenizer.from_file("model.onnx.tokenizer.json").encode, texts)
    tokens = np.array([own.ids + [steps["padding"]] * (steps["tokens"] - len(own)) for own in encodings], np.float32)
    (logits,) = onnxruntime.InferenceSession("model.onnx").run(None, {"tokens": tokens})
    loaded = shieldwall.load_model(model)
    torch.testing.assert_close(torch.tensor(logits), loaded(loaded.tokenise(texts)), atol=1e-4, rtol=0)
    assert b"lora_A" not in (here / "model.onnx").read_bytes()
