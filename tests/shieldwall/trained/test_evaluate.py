import json
import sys

import numpy as np
import pytest

import shieldwall
from fl_core.learning.class_report import measure
from tests.shieldwall.commands import command


@pytest.fixture(scope="module")
def model(job_file, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained")
    shieldwall.simulate(job_file, data="builtin:digits", clients=3, out=out)
    return out / "model.safetensors"


@pytest.fixture
def evaluate(model, capsys):
    def evaluate(*options):
        code, out, err = command(
            capsys, "evaluate", model, "--data", "builtin:digits", "--samples", 60, "--json", *options
        )
        assert code == 0, err
        return json.loads(out)

    return evaluate


@pytest.mark.slow
def test_stronger_attacks_leave_less(evaluate):
    attacks = [["--attack", "transfer"], ["--attack", "fgsm"], [], ["--restarts", 5], ["--attack", "auto"]]
    reports = [evaluate("--radius", 0.12, *options) for options in attacks]
    left = [report["robust_accuracy"] for report in reports]
    assert left == sorted(left, reverse=True)
    assert reports[0]["clean_accuracy"] - 0.05 > left[0] > left[-1] > 0
    assert [(report["attack"]["radius"], report["attack"]["steps"]) for report in reports] == [
        (0.12, steps) for steps in (20, 1, 20, 20, 100)
    ]


def test_a_radius_of_zero_is_no_attack(evaluate):
    report = evaluate("--radius", 0, "--backdoor")
    assert (report["robust"], report["clean"]["samples"], report["backdoor_success_rate"] < 0.2) == (None, 360, True)


def test_the_text_names_the_attack(model, capsys):
    _, out, _ = command(
        capsys, "evaluate", model, "--data", "builtin:digits", "--norm", "L2", "--radius", 0.5, "--restarts", 2
    )
    assert "PGD-20 with 2 restarts at ℓ2 radius 0.5" in out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--radius", 8], "write 0.0314"),
        (["--norm", "l1"], "give a radius"),
        (["--attack", "fgsm", "--steps", 5], "its own steps"),
        (["--attack", "auto"], "[autoattack]"),
    ],
)
def test_a_doubtful_request_is_refused(model, capsys, monkeypatch, options, words):
    monkeypatch.setitem(sys.modules, "pyautoattack", None)
    code, _, err = command(capsys, "evaluate", model, "--data", "builtin:digits", *options)
    assert (code, words in err) == (2, True)


def test_a_file_that_is_no_model_is_refused(job_file):
    with pytest.raises(shieldwall.InputError, match="not a Shieldwall model"):
        shieldwall.load_model(job_file)


def test_metrics_on_a_case_worked_by_hand():
    logits = np.log([[0.8, 0.1, 0.1], [0.6, 0.3, 0.1], [0.3, 0.6, 0.1], [0.4, 0.5, 0.1]])
    found = measure(logits, np.array([0, 0, 0, 1]), ["a", "b", "absent"])
    assert (found.accuracy, found.macro_recall, found.macro_f1, found.auc) == pytest.approx(
        (3 / 4, 5 / 6, (4 / 5 + 2 / 3) / 2, 2 / 3)
    )
    assert found.per_class_recall == {"a": 2 / 3, "b": 1, "absent": None}
    assert found.confusion_matrix == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]
