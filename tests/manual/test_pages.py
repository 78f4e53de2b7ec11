import ast
import csv
import hashlib
import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest
import yaml
from PIL import Image

from fl_client.protocol.policy import load_policy
from fl_client.store.folder import ClientFolder
from fl_core.vectors.model_file import read_model
from testbed import hub, tasks
from tests.pages import blocks

SITES = ("north", "south", "east", "west", "hill", "lake")
# The page on jobs compares two. The second never starts, so that it spends nothing.
TWO_JOBS = """
FIRST=$ID
SECOND=$(shieldwall job submit job.yaml --server-dir coordinator --set clients.minimum=2)
shieldwall job cancel $SECOND --server-dir coordinator
"""
HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")


def test_the_guide_leads_from_photos_to_a_shipped_model(type_in, tmp_path):
    """The job is the guide's, but for a network that needs no download."""
    (job,) = map(yaml.safe_load, blocks("docs/guides/photos.md", "yaml"))
    job |= {"model": {"name": "cnn-small"}, "images": {"resize": 8}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))

    printed = type_in(*blocks("docs/guides/photos.md", "sh"))

    assert json.loads((tmp_path / "rehearsal" / "summary.json").read_text())["clean_accuracy"] > 0.9
    for site in SITES:
        spent = ClientFolder.open(tmp_path / site).statement()
        assert ([own.rounds for own in spent.jobs], 4 < spent.epsilon_spent < 8) == ([10, 5], True)
        assert site in (tmp_path / "privacy.html").read_text("utf-8")
    assert sum(line.startswith("photos/north/ripe/") for line in printed.splitlines()) == 70
    assert onnxruntime.InferenceSession(tmp_path / "model.onnx").get_outputs()[0].shape[1:] == [3]


def test_the_guide_for_tables_reads_every_row_and_trains_four_daemons(type_in, tmp_path):
    printed = type_in(*blocks("docs/guides/tables.md", "sh"))
    assert (re.findall(r"^Records +(\d+)", printed, re.MULTILINE), "Skipped" in printed) == (
        ["303", "294", "123", "200"],
        False,
    )
    assert json.loads((tmp_path / "rehearsal" / "summary.json").read_text())["clean_accuracy"] > 0.8
    for site in HOSPITALS:
        spent = ClientFolder.open(tmp_path / site).statement()
        assert ([own.rounds for own in spent.jobs], 7 < spent.epsilon_spent <= 8) == ([10], True)
    answers = csv.DictReader((tmp_path / "answers.csv").read_text("utf-8-sig").splitlines())
    assert {row["case"]: row["label"] for row in answers} == {"A-17": "ill", "A-18": "well"}


def test_the_guide_takes_four_daemons_through_a_whole_study(type_in, tmp_path):
    commands = blocks("docs/guides/study.md", "sh")
    assert "python" not in "".join(commands)
    printed = type_in(*commands)

    for words in (
        "300 rows of a table",
        "yet to approve it",
        "What leaves",
        "At va",
        "Own figures",
        "Joint less alone",
    ):
        assert words in printed
    assert "At cleveland" not in printed
    rows = csv.DictReader((tmp_path / "statistics.csv").read_text("utf-8-sig").splitlines())
    age = next(row for row in rows if (row["name"], row["statistic"]) == ("age", "mean"))
    assert float(age["value"]) == pytest.approx(52, abs=5)
    assert float(age["low"]) < float(age["value"]) < float(age["high"])
    models = {(tmp_path / f"{site}.safetensors").read_bytes() for site in HOSPITALS}
    assert [hashlib.sha256(own).hexdigest() in (tmp_path / "model-card.md").read_text("utf-8") for own in models] == [1]
    for site in HOSPITALS:
        spent = ClientFolder.open(tmp_path / site).statement()
        assert [(own.kind, round(own.epsilon)) for own in spent.jobs] == [
            ("statistics", 1),
            ("train", 4),
            ("evaluate", 4),
        ]
    assert read_model(tmp_path / "va-tuned.safetensors").personalised


def test_real_daemons_give_the_model_that_is_simulated(type_in, grey_images, tmp_path):
    """With the job's least number of clients, which takes half of the memory."""
    simulate, *_, deploy = blocks("docs/operators/simulating.md", "sh")
    commands = simulate.replace("--poison sign-flip:2", "") + deploy
    type_in(commands.replace("--clients 20", "--clients 12").replace("seq 0 19", "seq 0 11"), DATA=grey_images)
    simulated, deployed = (read_model(tmp_path / "runs" / folder / "model.safetensors") for folder in ("first", ""))
    assert deployed.weights == pytest.approx(simulated.weights, abs=1e-3)


def test_a_federation_is_deployed_signed_in_to_and_backed_up(type_in, grey_images, tmp_path):
    job = {"classes": 10, "model": {"name": "cnn-small", "input": [1, 28, 28]}, "rounds": 1}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"privacy": {"unit": "record", "epsilon": 4}}))
    shutil.copy(tmp_path / grey_images, tmp_path / "test.npz")
    joining, replacing = blocks("docs/sites/joining.md", "sh")
    first_job, *more_on_jobs = blocks("docs/operators/jobs.md", "sh")

    printed = type_in(
        *blocks("docs/operators/coordinator.md", "sh"),
        joining,
        first_job,
        TWO_JOBS,
        *more_on_jobs,
        *blocks("docs/operators/recovery.md", "sh"),
        *blocks("docs/sites/budget.md", "sh"),
        "mv site old-site\n",
        replacing,
    )

    assert ("completed" in printed, "swt_" in printed) == (True, True)
    assert read_model(tmp_path / "model.safetensors").classes == 10
    assert (tmp_path / "restored" / "server.json").exists()
    assert ClientFolder.open(tmp_path / "site").statement().epsilon_spent == pytest.approx(4, abs=0.05)


def test_an_experiment_is_simulated_and_evaluated(type_in, grey_images):
    *commands, _ = blocks("docs/operators/simulating.md", "sh")
    assert "PGD-20 with 5 restarts" in type_in(*commands, DATA=grey_images)


def test_the_python_example_learns(type_in, tmp_path):
    (tmp_path / "example.py").write_text("".join(blocks("docs/reference/api.md", "python")), "utf-8")
    assert float(type_in("python example.py")) > 0.8


def test_each_task_of_the_manual_learns_from_its_files(type_in, tmp_path):
    for job in blocks("docs/operators/tasks.md", "yaml"):
        (tmp_path / job.split()[1]).write_text(job, "utf-8")
    rng = np.random.default_rng(0)
    boxes, masks = tasks.masks(40, rng)
    corners, marks = tasks.marks(300, rng)
    for folder, pictures in {"tiles/images": boxes[:, 0], "tiles/masks": masks, "xrays": corners[:, 0]}.items():
        (tmp_path / folder).mkdir(parents=True)
        for number, pixels in enumerate(pictures):
            Image.fromarray((255 * pixels).astype(np.uint8)).save(tmp_path / folder / f"{number}.png")
    names = ("|".join(np.array(["Effusion", "Mass", "Nodule"])[row == 1]) for row in marks)
    (tmp_path / "xrays/labels.csv").write_text("file,label\n" + "".join(f"{n},{own}\n" for n, own in enumerate(names)))
    ages = rng.uniform(20, 100, 300)
    rows = (f"{age},II,{40 * (100 - age)},{number % 2}\n" for number, age in enumerate(ages))
    (tmp_path / "patients.csv").write_text("age,stage,days,died\n" + "".join(rows))

    type_in(*blocks("docs/operators/tasks.md", "sh"))

    for name, metric in {"tiles": "dice", "findings": "auc", "survival": "c_index"}.items():
        assert json.loads((tmp_path / "runs" / name / "summary.json").read_text())["metrics"][metric] > 0.85
    assert len(list((tmp_path / "found").glob("*.png"))) == 40
    assert len((tmp_path / "risks.csv").read_text("utf-8").splitlines()) == 301


def test_a_task_of_ones_own_learns(type_in, tmp_path):
    for source in blocks("docs/guides/own-task.md", "python"):
        (tmp_path / source.split()[1]).write_text(source, "utf-8")
    assert 0.72 < float(type_in(*blocks("docs/guides/own-task.md", "sh"))) < 0.88

    (tmp_path / "pyproject.toml").write_text("".join(blocks("docs/guides/own-task.md", "toml")), "utf-8")
    (tmp_path / "job.yaml").write_text("".join(blocks("docs/guides/own-task.md", "yaml")), "utf-8")
    install, check = blocks("docs/guides/own-task.md", "console")
    apart = install.replace("pip install", "pip install --quiet --no-build-isolation --target packages")
    assert "Secure aggregation" in type_in(apart, f"PYTHONPATH=$PYTHONPATH:packages {check}")


def test_texts_are_classified_and_shipped(type_in, tmp_path):
    """The hub's cache has a tiny model under the page's name, so nothing is downloaded."""
    folder = hub.publish(tmp_path / "hub", "bert").parents[1]
    folder.rename(folder.with_name("models--sentence-transformers--all-MiniLM-L6-v2"))
    (job,) = blocks("docs/guides/texts.md", "yaml")
    (tmp_path / "job.yaml").write_text(job.replace("[32]", f"[{hub.TOKENS}]"), "utf-8")
    rows = "".join(f"{text},{label}\n" for text, label in zip(*hub.texts(1500), strict=True))
    (tmp_path / "known-words.csv").write_text(f"text,category\n{rows}", "utf-8")
    (tmp_path / "use.py").write_text("".join(blocks("docs/guides/texts.md", "python")), "utf-8")

    sample, rehearsal = blocks("docs/guides/texts.md", "sh")
    commands = [sample, "cat known-words.csv > questions.csv\n", rehearsal, "python use.py\n"]
    printed = type_in(*commands, HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="1")

    assert json.loads((tmp_path / "rehearsal" / "summary.json").read_text())["clean_accuracy"] > 0.8
    assert "On. Each site runs the layers before 'head'" in printed
    # The tiny model knows no English, so ask only that transformers answers the page's question as `predict` does.
    with (tmp_path / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        ours = next(csv.DictReader(file))
    (theirs,) = ast.literal_eval(re.findall(r"\[\{'label'.*", printed)[0])
    assert theirs == {"label": ours["label"], "score": pytest.approx(float(ours["confidence"]), abs=1e-4)}


def test_each_patient_is_protected_with_shared_noise(type_in, tmp_path):
    for file in blocks("docs/sites/people.md", "yaml"):
        (tmp_path / file.split()[1]).write_text(file, "utf-8")
    pressures = np.random.default_rng(0).integers(90, 190, 5000)
    rows = (f"{row % 1998},50,{own},{'ill' if own > 140 else 'well'}\n" for row, own in enumerate(pressures))
    (tmp_path / "visits.csv").write_text("".join([*blocks("docs/sites/people.md", "csv"), *rows]), "utf-8")

    printed = type_in(*blocks("docs/sites/people.md", "sh"))

    assert (re.findall(r"^People +(\d+)", printed, re.MULTILINE), "Use noise: shared" in printed) == (["2000"], True)
    summary = json.loads((tmp_path / "rehearsal" / "summary.json").read_text())
    assert (summary["privacy_unit"], summary["epsilon"] <= 1, summary["clean_accuracy"] > 0.9) == ("person", True, True)
    assert load_policy(tmp_path / "policy.yaml").unit == "person"


def test_the_page_on_backdoors_plants_one_finds_it_and_removes_it(type_in, tmp_path):
    (job,) = blocks("docs/operators/backdoors.md", "yaml")
    (tmp_path / "digits.yaml").write_text(job)
    printed = type_in(*blocks("docs/operators/backdoors.md", "sh"))
    poisoned, defended = (
        json.loads((tmp_path / "runs" / name / "summary.json").read_text()) for name in ("poisoned", "defended")
    )
    assert defended["backdoor_success_rate"] < 0.1 < 0.8 < poisoned["backdoor_success_rate"]
    assert "It may have a backdoor, towards the class '7'." in printed
    assert float(re.search(r"trigger turns ([\d.]+)% of the other classes into 7", printed)[1]) < 10
