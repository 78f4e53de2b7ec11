"""Follows docs/project/extending.md in a copy of the source."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from testbed.toy import job_document
from tests.pages import PACKAGES, ROOT, blocks

PAGE = "docs/project/extending.md"
# For each file of the schema, the first name in each of its choices, and the key that a refusal gives.
CHOICES = {
    "tasks.py": {"classification": "task"},
    "sections/privacy.py": {"record": "privacy.unit", "constant": "privacy.schedule"},
    "sections/training.py": {
        "fedavg": "training.algorithm",
        "sgd": "training.optimizer",
        "constant": "training.schedule",
    },
    "sections/aggregation.py": {
        "mean": "aggregation.rule",
        "uniform": "aggregation.weighting",
        "sgd": "aggregation.server_optimizer",
    },
    "sections/attacks.py": {"linf": "norm", "coordinator": "evaluation.where"},
    "sections/clients.py": {"random": "clients.selection"},
    "sections/model.py": {"relu": "model.activation", "frozen": "model.batch_norm"},
    "sections/secure_aggregation.py": {"masks": "secure_aggregation.scheme", "never": "secure_aggregation.regroup"},
}


@pytest.fixture
def source(tmp_path):
    for package in (*PACKAGES, "docgen"):
        shutil.copytree(ROOT / package, tmp_path / package)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def shell(source, script):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PYTHONPATH": str(source), "PATH": path}
    return subprocess.run(["bash", "-euc", script], cwd=source, env=environment, capture_output=True, text=True)


def files_in(language):
    for block in blocks(PAGE, language):
        first, _, content = block.partition("\n")
        yield first.removeprefix("# "), content


def patched(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        before, after = ("".join(line[1:] for line in lines if line[0] in kept) for kept in (" -", " +"))
        assert text.count(before) == 1, before
        text = text.replace(before, after)
    return text


def test_the_examples_pass_the_checks_and_work(source):
    for name, content in (*files_in("python"), *files_in("yaml")):
        (source / name).write_text(content, "utf-8")
    for name, diff in files_in("diff"):
        (source / name).write_text(patched((source / name).read_text("utf-8"), diff), "utf-8")
    rule, task, reader = blocks(PAGE, "sh")
    plain = rule.replace("runs/rule", "runs/plain --set aggregation=null")
    done = shell(source, f"ruff check .\nmypy\n{plain}{rule}{task}")
    assert done.returncode == 0, done.stdout + done.stderr
    plain, rule, task = (
        json.loads((source / "runs" / name / "summary.json").read_text())["metrics"]
        for name in ("plain", "rule", "task")
    )
    assert plain["accuracy"] < 0.6 < 0.8 < rule["accuracy"]
    # A constant answer is 2.5 grades off, at best.
    assert (list(task), task["grades_off"] < 1.5) == (["grades_off", "robust_grades_off"], True)
    assert "grades_off" in (source / "runs" / "task" / "report.html").read_text("utf-8")
    assert (
        "grades_off: " in shell(source, "shieldwall evaluate runs/task/model.safetensors --data builtin:digits").stdout
    )
    assert json.loads(shell(source, reader).stdout)["classes"] == {"0": 10, "1": 10, "2": 10}


def test_a_name_that_is_only_in_the_schema_fails_mypy_and_is_refused(source):
    for name, choices in CHOICES.items():
        text = (path := source / "fl_core" / "job" / name).read_text("utf-8")
        for first in choices:
            assert text.count(f'Literal["{first}"') == 1
            text = text.replace(f'Literal["{first}"', f'Literal["forgotten", "{first}"')
        path.write_text(text, "utf-8")
    places = re.findall(r"^(\S+):(\d+): error: .*forgotten", shell(source, "mypy").stdout, re.MULTILINE)
    lines = [(source / name).read_text("utf-8").splitlines()[int(number) - 1] for name, number in places]
    reported = {key for line in lines for key in re.findall(r'refuse_unknown\("(.*?)"', line)}
    assert reported == {key for choices in CHOICES.values() for key in choices.values()}
    (source / "job.yaml").write_text(json.dumps(job_document(privacy={"unit": "record", "epsilon": 1})))
    for key in ("privacy.unit", "aggregation.rule", "aggregation.server_optimizer", "training.optimizer"):
        done = shell(source, f"shieldwall job check job.yaml --clients 4 --set {key}=forgotten")
        assert (done.returncode, f"{key}: 'forgotten' is not built" in done.stderr) == (2, True), done.stderr
