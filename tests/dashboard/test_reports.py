"""The reports of a simulation and of a sweep, in a browser."""

import csv

import pytest
from playwright.sync_api import expect

from tests.dashboard.usability import faults_of
from tests.shieldwall.commands import DIGITS_JOB, command

pytestmark = pytest.mark.slow

SWEEP = """\
job: job.yaml
set: {data: "builtin:digits", clients: 3, limit: 300, adversarial: null, evaluation.every: 1}
grid:
  training.learning_rate: [0.00001, 0.5]
  evaluation.attack.radius: [0.02, 0.1]
"""


@pytest.fixture
def job_file(tmp_path):
    (tmp_path / "job.yaml").write_text(DIGITS_JOB)
    return tmp_path / "job.yaml"


def test_a_simulations_report_gives_its_settings(job_file, tmp_path, page, capsys):
    options = (
        "--clients",
        3,
        "--limit",
        300,
        "--partition",
        "dirichlet:2",
        "--poison",
        "label-flip:1",
        "--set",
        "seed=7",
    )
    assert command(capsys, "simulate", job_file, "--data", "builtin:digits", *options, "--out", tmp_path)[0] == 0
    page.goto((tmp_path / "report.html").as_uri())
    settings = dict(row.split("\t") for row in page.locator("#settings tr").all_inner_texts())
    given = {"data": "builtin:digits", "clients": "3", "limit": "300", "partition": "dirichlet:2", "seed": "7"}
    assert settings.items() >= (given | {"poison": "label-flip:1"}).items()
    expect(page.locator("#job-file")).to_contain_text("learning_rate: 0.5")
    expect(page.locator("#basis")).to_contain_text("version 4, on the test records of builtin:digits, without noise")
    assert faults_of(page, "run report") == []


def test_a_sweep_marks_its_winner_labels_its_axes_and_has_one_target(job_file, tmp_path, page, capsys):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    printed = command(capsys, "sweep", tmp_path / "sweep.yaml", "--out", tmp_path)[1]
    page.goto((tmp_path / "report.html").as_uri())

    header, *rows = (row.split("\t") for row in page.locator("tr").all_inner_texts())
    column = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert column["Rounds to target"][:2] == ("missed by 1 of 1", "missed by 1 of 1")
    assert ["★" in cell for cell in column["Rounds to target"]] == [False, False, True, True]
    # Each attack has a winner of its own, although the figures under the weaker one are higher.
    assert {attack for attack, cell in zip(column["Attack"], column["Robust %"], strict=True) if "★" in cell} == set(
        column["Attack"]
    )
    assert column["Attack"][:2] == ("PGD-20 at ℓ∞ radius 0.02", "PGD-20 at ℓ∞ radius 0.1")
    expect(page.locator("tr.best td:first-child")).to_have_text(["0.5", "0.5"])
    expect(page.locator("#notes li").first).to_contain_text(
        "The winner on builtin:digits is training.learning_rate = 0.5,"
    )
    assert page.locator("#notes li").first.inner_text() in printed
    chart = page.locator("[data-figure]").first
    expect(chart.locator(".xtitle")).to_have_text("training.learning_rate")
    expect(chart.locator(".legendtitletext")).to_have_text("evaluation.attack.radius")
    assert page.locator("h2").first.inner_text().startswith(chart.locator(".ytitle").text_content())
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        runs = list(csv.DictReader(file))
    assert [(run["winner"], bool(run["rounds_to_target"])) for run in runs] == [("False", False)] * 2 + [
        ("True", True)
    ] * 2
    assert len({run["target"] for run in runs}) == 1
    assert faults_of(page, "sweep report") == []
