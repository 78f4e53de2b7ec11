"""The example package, built and installed as a user would, on real daemons. One site does not have it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from fl_core.job.files import load_job
from testbed.federation import ROOT, eventually

pytestmark = pytest.mark.slow
PACKAGE = ROOT / "examples" / "detection"
COLOURS = {"RBC": (255, 0, 0), "WBC": (0, 0, 255)}
SMALL = ["classes=[RBC, WBC]", "images.resize=[48, 64]", "rounds=6", "training.epochs=4", "evaluation.every=6"]


def write_voc(root, count, seed):
    rng = np.random.default_rng(seed)
    for inner in ("Annotations", "JPEGImages"):
        (root / inner).mkdir(parents=True)
    for number in range(count):
        photo = Image.new("RGB", (64, 48))
        objects = ""
        for (name, colour), left in zip(COLOURS.items(), rng.permutation([0, 32]) + rng.integers(12), strict=True):
            top = rng.integers(28)
            box = {"xmin": left, "ymin": top, "xmax": left + 20, "ymax": top + 20}
            photo.paste(colour, tuple(box.values()))
            sides = "".join(f"<{side}>{place}</{side}>" for side, place in box.items())
            objects += f"<object><name>{name}</name><bndbox>{sides}</bndbox></object>"
        photo.save(root / "JPEGImages" / f"{number}.jpg")
        (root / "Annotations" / f"{number}.xml").write_text(f"<annotation>{objects}</annotation>")
    (root / "data.yaml").write_text("reader: shieldwall_detection.voc:read\npath: .")
    return root / "data.yaml"


def test_it_uses_only_the_public_interfaces():
    source = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    imports = {line for line in source.splitlines() if "import" in line and ("shieldwall" in line or "fl_" in line)}
    assert imports == {"from shieldwall import InputError"}


@pytest.mark.long
def test_three_daemons_learn_to_find_boxes_and_a_fourth_says_what_to_install(stopped, tmp_path):
    installed = tmp_path / "installed"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target"]
    subprocess.run([*pip, installed, PACKAGE], check=True, capture_output=True)
    with_it = os.environ | {"PYTHONPATH": str(installed)}
    test = write_voc(tmp_path / "test", 8, seed=9)
    stopped.spawn("shieldwall", "server", "run", "--server-dir", stopped.folder.path, "--eval-data", test, env=with_it)
    for site in range(3):
        data = write_voc(tmp_path / f"data-{site}", 12, site)
        stopped.spawn(
            "shieldwall",
            "client",
            "run",
            "--client-dir",
            stopped.join(f"site-{site}").path,
            "--data",
            data,
            env=with_it,
        )
    stopped.run_daemon(stopped.join("without"))
    stopped.wait_for_clients(4)

    submission = stopped.remote.submit(load_job(PACKAGE / "blood-cells.yaml", SMALL))
    (refusal,) = submission.refusals
    assert (refusal.client, "Install shieldwall-detection==0.1.0" in refusal.detail) == ("without", True)
    job = stopped.finish(submission.id)
    assert (job.status, job.job["task_options"]) == ("completed", {"max_boxes": 40})
    assert eventually(lambda: stopped.remote.job(job.id).metrics)["map_50"] > 0.5

    (model := tmp_path / "model.safetensors").write_bytes(stopped.remote.model(job.id))
    predict = [sys.executable, "-m", "shieldwall", "predict", model, test.parent / "JPEGImages", "--json"]
    answers = json.loads(subprocess.run(predict, env=with_it, check=True, capture_output=True).stdout)
    assert {own["class"] for answer in answers for own in answer["label"]} == COLOURS.keys()
