"""Before a download: is the model backdoored, or wrecked?"""

import httpx
import pytest
from playwright.sync_api import expect

from fl_core.job.files import load_job
from testbed.backdoored import image_job, write_images
from testbed.federation import InThisProcess, Turnstile, eventually
from testbed.scripted import ScriptedWorker
from testbed.toy import make_job
from tests.dashboard.browsing import open_as
from tests.dashboard.usability import faults_of
from tests.deployed.test_backdoor_defence import defended, run_sites
from tests.shieldwall.commands import command

pytestmark = pytest.mark.slow


def scraped(federation):
    headers = {"Authorization": f"Bearer {federation.folder.operator_token()}"}
    return httpx.get(f"{federation.url}/metrics", headers=headers, trust_env=False).text


def test_an_operator_scans_a_model_and_sees_the_trigger_beside_the_download(stopped, page, tmp_path, capsys):
    data = str(write_images(tmp_path / "images.npz"))
    federation = stopped.serve_in_thread(worker=InThisProcess(data))
    run_sites(federation, data)
    job_id = federation.finish(federation.remote.submit(load_job(image_job())).id).id
    open_as(page, federation, "operator", f"/jobs/{job_id}")

    row = page.locator("#model-8")
    expect(row).to_contain_text("Not scanned")
    row.get_by_role("button", name="Scan version 8").click()
    expect(row).to_contain_text("It may have a backdoor, towards the class '4'.")
    assert row.locator("img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 12
    assert faults_of(page, "scanned") == []
    folder = federation.folder.path
    _, _, said = command(capsys, "job", "download", job_id, "--out", tmp_path / "model", "--server-dir", folder)
    assert "It may have a backdoor" in said

    job_id = federation.finish(federation.remote.submit(defended()).id).id
    page.goto(f"{federation.url}/jobs/{job_id}")
    expect(page.locator("#model-9")).to_contain_text("Version 9 best latest repaired")
    expect(page.locator("#model-8")).to_contain_text("The backdoor defence does not cover this version.")
    assert faults_of(page, "repaired") == []
    page.get_by_role("link", name="Round 9", exact=True).click()
    expect(page.locator("main")).to_contain_text("repaired the model on 300 of its own records")


def test_a_model_that_cannot_be_scanned_is_refused_with_the_reason(federation, operator):
    federation.run_sites(4)
    job_id = federation.finish(federation.remote.submit(make_job()).id).id
    answer = operator.post(f"/api/v1/jobs/{job_id}/models/1/scan")
    assert (answer.status_code, "does not read images" in answer.text) == (409, True)


def test_a_collapse_shows_while_the_job_runs_and_when_it_has_ended(stopped, page):
    federation = stopped.serve_in_thread(worker=ScriptedWorker({"wrecked": {1: (0.93, 0), 2: (0.29, 0), 3: (0.3, 0)}}))
    federation.run_sites(4, turnstile := Turnstile())
    job_id = federation.remote.submit(make_job(name="wrecked", rounds=3, evaluation={"every": 1})).id
    turnstile.allowed = 1
    open_as(page, federation, "viewer", f"/jobs/{job_id}")
    expect(page.locator("#model-1")).to_contain_text("93.0%")
    assert f'shieldwall_job_collapsed{{job_id="{job_id}"}} 0.0' in scraped(federation)

    turnstile.allowed = 2
    expect(page.locator("#collapse")).to_contain_text("from 93.0% in version 1 to 29.0% in version 2")
    turnstile.allowed = 3
    assert federation.finish(job_id).detail.startswith("the model has collapsed")
    federation.remote.submit(make_job(rounds=5))
    eventually(lambda: federation.remote.get("/jobs")[-1]["status"] == "running")
    assert f'shieldwall_job_collapsed{{job_id="{job_id}"}} 1.0' in scraped(federation)
