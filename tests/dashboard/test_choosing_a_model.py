"""Which model to ship: the pages, the CSV files and the command line, against one coordinator."""

import hashlib
import json

import pytest
import yaml
from playwright.sync_api import expect

from testbed.scripted import ScriptedWorker, failing_in
from testbed.toy import RECORD_DP, job_document, make_job
from tests.dashboard.browsing import MARKUP, download, downloaded, open_as, plotted
from tests.shieldwall.commands import command

pytestmark = pytest.mark.slow

SCRIPT = {
    "peaked": {1: (0.7, 0.3), 2: (0.892, 0.4), 3: (0.814, 0.35)},
    "gentle": {1: (0.85, 0.75), 2: (0.9, 0.8)},
    MARKUP: {1: (0.8, 0.5), 2: (0.88, 0.59)},
}


def finished(federation, **sections):
    return federation.finish(federation.remote.submit(make_job(**sections)).id).id


def under(radius):
    return {"every": 1, "attack": {"radius": radius}}


@pytest.fixture
def scored(stopped):
    return stopped.serve_in_thread(worker=ScriptedWorker(SCRIPT))


def test_each_kept_model_is_offered_beside_its_own_figures(scored, page, capsys, tmp_path):
    scored.run_sites(8, failing_in(2))
    job_id = finished(scored, name="peaked", rounds=4, evaluation={"every": 1})
    open_as(page, scored, "viewer", f"/jobs/{job_id}")

    expect(page.locator("#models tbody th")).to_contain_text(["Version 4 latest", "Version 3", "Version 2 best"])
    for version, words in {4: "Not measured", 3: "81.4%", 2: "89.2%"}.items():
        row = page.locator(f"#model-{version}")
        expect(row).to_contain_text(words)
        assert download(page, row.get_by_role("link", name="Download")) == scored.remote.model(job_id, str(version))
    expect(page.locator(".figures .card", has_text="Clean accuracy")).to_contain_text("81.4%Of version 3")
    expect(page.locator("#basis")).to_contain_text("of version 3, on the coordinator's test data (test.npz)")
    page.get_by_role("link", name="All kept models").click()
    expect(page.locator("#model-1")).to_contain_text("70.0%")
    best = [row for row in downloaded(page) if row["best"] == "True"]
    sha256 = hashlib.sha256(scored.remote.model(job_id, "best")).hexdigest()
    assert [(row["version"], row["metrics.accuracy"], row["sha256"]) for row in best] == [("2", "0.892", sha256)]

    at = ("--server-dir", scored.folder.path)
    said = command(capsys, "job", "download", job_id, *at, "--out", tmp_path / "model")[2]
    assert "That is version 4: not measured" in said
    assert "The best is version 2: 89.2%" in said
    listed = json.loads(command(capsys, "job", "models", job_id, *at, "--json")[1])
    assert [(own["version"], own["round"]) for own in listed] == [(4, 5), (3, 4), (2, 3), (1, 1), (0, None)]


def test_rounds_and_versions_each_keep_their_word_after_an_abandoned_round(scored, page, capsys, tmp_path):
    scored.run_sites(8, failing_in(2))
    job_id = finished(scored, name="peaked", rounds=3, evaluation={"every": 1})
    open_as(page, scored, "viewer", f"/jobs/{job_id}")

    expect(page.locator("#accuracy .xtitle")).to_have_text("Version")
    assert plotted(page, "#accuracy")[0] == [(1, 0.7), (2, 0.892), (3, 0.814)]
    expect(page.locator("#model-2")).to_contain_text("Made in round 3")
    page.get_by_role("link", name="All rounds").click()
    expect(page.locator("tbody th")).to_have_text(["Round 4", "Round 3", "Round 2", "Round 1"])
    expect(page.locator("td[data-label=Version]")).to_have_text(["3", "2", "–", "1"])
    page.get_by_role("link", name="Round 3").click()
    expect(page.locator(".heading")).to_contain_text("it made version 2")
    expect(page.locator(".groups .card")).to_have_count(2)
    for flag in ("--round", "--version"):
        out = tmp_path / flag
        said = command(capsys, "job", "download", job_id, "--server-dir", scored.folder.path, "--out", out, flag, 2)[2]
        assert (out.read_bytes(), "That is version 2: 89.2%" in said) == (scored.remote.model(job_id, "best"), True)


def test_figures_come_with_their_attack_their_data_and_their_noise(scored, page, capsys):
    scored.run_sites(4)
    gentle = finished(scored, name="gentle", rounds=2, evaluation=under(0.02))
    noised = finished(scored, privacy=RECORD_DP | {"epsilon": 100}, evaluation={"where": "clients"})
    scored.stop_serving()
    scored.serve_in_thread(worker=ScriptedWorker(SCRIPT, data="other.npz")).wait_for_clients(4)
    harsh = finished(scored, name=MARKUP, rounds=2, evaluation=under(0.1))
    open_as(page, scored, "viewer", "/jobs")

    expected = {
        gentle: ("(test.npz), measured without noise", "80.0%Under PGD-20 at ℓ∞ radius 0.02"),
        harsh: ("(other.npz), measured without noise", "59.0%Under PGD-20 at ℓ∞ radius 0.1"),
        noised: ("held-out records at c00, c01, c02, c03, measured with DP's noise", "Under PGD-20"),
    }
    listing = command(capsys, "job", "list", "--server-dir", scored.folder.path)[1]
    for job_id, (data, attack) in expected.items():
        expect(page.locator(f"#job-{job_id} [data-label=Clean]")).to_contain_text(data)
        expect(page.locator(f"#job-{job_id} [data-label=Robust]")).to_contain_text(attack)
        assert data in next(line for line in listing.splitlines() if job_id in line)
    page.goto(f"{scored.url}/jobs/{gentle}/rounds")
    assert {(row["basis.attack"], row["basis.noise"]) for row in downloaded(page)} == {
        ("PGD-20 at ℓ∞ radius 0.02", "measured without noise")
    }


def test_chosen_jobs_are_compared(scored, page, capsys):
    scored.run_sites(4)
    gentle = finished(scored, name="gentle", rounds=2, evaluation=under(0.02), privacy=RECORD_DP)
    harsh = finished(scored, name=MARKUP, rounds=2, evaluation=under(0.1), seed=3)
    finished(scored, name="peaked")
    open_as(page, scored, "viewer", "/jobs")
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("main")).to_contain_text("Choose from 2 to 8")
    page.go_back()
    for job_id in (gentle, harsh):
        page.locator(f"#job-{job_id}").get_by_role("checkbox").check()
    page.get_by_role("button", name="Compare").click()

    expect(page.locator("#warnings")).to_contain_text(f"different attacks cannot be ranked: {MARKUP} ({harsh}) against")
    assert plotted(page, "#chart-robust_accuracy") == [[(1, 0.5), (2, 0.59)], [(1, 0.75), (2, 0.8)]]
    expect(page.locator("#curves-robust_accuracy li")).to_contain_text(["radius 0.1", "radius 0.02"])
    settings = [row.split() for row in page.locator("#settings tbody tr").all_inner_texts()]
    assert sorted(settings) == [
        ["evaluation.attack.radius", "0.1", "0.02"],
        ["privacy", "off", "on"],
        ["privacy.epsilon", "not", "set", "2.0"],
        ["privacy.unit", "not", "set", "record"],
        ["seed", "3", "0"],
    ]
    expect(page.locator(f"#job-{gentle}")).to_contain_text("2.00Per record, at δ = 1e-05")
    expect(page.locator(f"#job-{harsh}")).to_contain_text("No DP")
    expect(page.locator("main img")).to_have_count(0)
    for row in downloaded(page):
        totals = scored.remote.get(f"/jobs/{row['job.id']}/totals")
        assert (int(row["totals.upload_bytes"]), float(row["totals.seconds"])) == (
            totals["upload_bytes"],
            totals["seconds"],
        )
        expect(page.locator(f"#job-{row['job.id']}")).to_contain_text(f"{totals['upload_bytes'] / 1000:.1f} kB up")
    printed = command(capsys, "job", "compare", gentle, harsh, "--server-dir", scored.folder.path)[1]
    assert ["seed", "0", "3"] in [line.split() for line in printed.splitlines()]
    assert "cannot be ranked" in printed


def test_a_jobs_file_is_shown_edited_and_submitted_again(federation, operator, page, capsys):
    text = f"\n# Why two rounds: </textarea>{MARKUP}\n{yaml.safe_dump(job_document(rounds=2))}"
    headers = {"Content-Type": "application/yaml"}
    first = operator.post("/api/v1/jobs", content=text.encode("utf-16"), headers=headers).json()["id"]
    open_as(page, federation, "operator", f"/jobs/{first}")
    page.get_by_role("link", name="Job file").click()
    expect(page.locator("#file")).to_have_text(text)
    page.get_by_role("link", name="Edit and submit again").click()

    editor = page.get_by_label("Its text")
    expect(editor).to_have_value(text)
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#findings")).to_be_visible()
    editor.fill(edited := text.replace("rounds: 2", "rounds: 7"))
    expect(page.locator("#findings")).to_be_hidden()
    page.get_by_role("button", name="Check").click()
    page.get_by_role("button", name="Submit this job").click()
    expect(page.locator(".figures")).to_contain_text("0 of 7")
    second = page.url.rpartition("/")[2]
    assert command(capsys, "job", "file", second, "--server-dir", federation.folder.path)[1] == edited


def test_a_comparison_tells_sites_apart_and_does_not_call_trained_on_records_held_out(federation):
    federation.run_sites(6)
    trained = finished(federation)
    jobs = []
    for last in ("c04", "c05"):
        clients = {"names": ["c00", "c01", "c02", "c03", last]}
        job = {"kind": "evaluate", "model": {"init": f"job:{trained}"}, "clients": clients}
        jobs.append(
            federation.finish(
                federation.remote.post("/jobs", job | {"secure_aggregation": {"group_size": "all"}})["id"]
            ).id
        )
    comparison = federation.remote.compare(jobs)
    assert all(own.job.basis.data.endswith("may have been trained on") for own in comparison.jobs)
    assert comparison.warnings[0].startswith("Figures on different data cannot be ranked")
