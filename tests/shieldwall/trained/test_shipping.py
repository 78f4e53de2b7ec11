"""From folders of photos to answers, and to ONNX."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import shieldwall
from testbed.pictures import COLOURS, photo, write_photos
from tests.shieldwall.commands import command

JOB = {
    "classes": list(COLOURS),
    "images": {"resize": 18, "crop": 16},
    "model": {"name": "timm/test_resnet"},
    "rounds": 6,
    "training": {"steps": 12, "batch_size": 12, "learning_rate": 0.005, "schedule": "cosine"},
    "secure_aggregation": {"group_size": 3},
    "evaluation": {"where": "clients", "attack": None},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for site in range(3):
        write_photos(root / "sites" / f"site-{site}", dict.fromkeys(COLOURS, 12), first=12 * site)
    summary = shieldwall.simulate(JOB, data=root / "sites", clients=3, partition="natural", out=root)
    assert summary["clean_accuracy"] == summary["site_evaluation"]["clean_accuracy"] == 1
    return root / "model.safetensors"


def predictions(capsys, model, *files):
    code, out, err = command(capsys, "predict", model, *files, "--json")
    return code, json.loads(out), err


def test_a_photo_and_its_rotated_rgba_and_16_bit_copies_get_one_answer(model, tmp_path, capsys):
    original, exif = photo("green", 99, (40, 30)), Image.Exif()
    exif[0x0112] = 6
    original.save(tmp_path / "a.png")
    original.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "b.png", exif=exif)
    original.convert("RGBA").save(tmp_path / "c.png")
    original.convert("L").save(tmp_path / "d.png")
    Image.fromarray(np.asarray(original.convert("L"), np.uint16) * 257).save(tmp_path / "e.tif")
    _, found, _ = predictions(capsys, model, tmp_path)
    a, b, c, d, e = ((entry["label"], entry["confidence"]) for entry in found)
    assert (a[0], a, a, d) == ("green", b, c, e)


def test_a_bad_file_is_named_and_the_others_are_still_answered(model, tmp_path, capsys):
    photo("red").save(tmp_path / "a.jpg")
    code, found, err = predictions(capsys, model, tmp_path / "missing.jpg", tmp_path / "a.jpg")
    assert (code, [entry["label"] for entry in found], "missing.jpg was skipped" in err) == (2, ["red"], True)


def test_the_onnx_file_takes_any_batch_and_says_how_to_feed_it(model, tmp_path, capsys):
    assert command(capsys, "export", model, "--format", "ONNX", "--out", tmp_path / "m.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for count in (1, 7):
        pixels = torch.rand(count, 3, 16, 16)
        (logits,) = session.run(None, {"pixels": pixels.numpy()})
        np.testing.assert_allclose(logits, shieldwall.load_model(model)(pixels).detach(), atol=1e-4)
    described = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert described == json.loads((tmp_path / "m.onnx.json").read_text())
    assert (described["labels"], described["preprocessing"]["resize"]) == (list(COLOURS), {"shorter_side": 18})


def test_data_check_counts_the_classes_and_names_what_it_skips(tmp_path, capsys):
    write_photos(tmp_path, {"red": 2, "blue": 1})
    (tmp_path / "red" / "notes.txt").write_text("not a photo")
    found = json.loads(command(capsys, "data", "check", tmp_path, "--json")[1])
    assert (found["samples"], found["classes"]) == (3, {"blue": 1, "red": 2})
    assert [entry["file"] for entry in found["skipped"]] == ["red/notes.txt"]


def test_an_onnx_file_holds_no_path_of_the_machine_that_made_it(model, tmp_path, capsys):
    assert command(capsys, "export", model, "--out", tmp_path / "model.onnx")[0] == 0
    content = (tmp_path / "model.onnx").read_bytes()
    assert (b"site-packages" in content, b'.py"' in content, b"preprocessing" in content) == (False, False, True)
