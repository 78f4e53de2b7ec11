"""Every page and report, at 390 and 1,280 pixels, by keyboard, and under axe-core."""

import re

import pytest
from playwright.sync_api import expect

from fl_client.protocol.policy import Policy
from fl_client.transport import enrolment
from testbed.cohort import sites_with_patients, statistics_job
from testbed.scripted import ScriptedWorker, failing_in
from testbed.toy import RECORD_DP, job_document, make_job, names
from tests.dashboard.browsing import check, download, open_as
from tests.dashboard.test_signing_off import with_a_poisoner
from tests.dashboard.usability import faults_of
from tests.fl_client.protocol.test_one_tally import OPEN, STRONG_DP, Scored

pytestmark = pytest.mark.slow


def visit(page, federation, paths):
    faults = []
    for name, path in paths.items():
        page.goto(federation.url + path)
        faults += faults_of(page, name)
    return faults


def test_the_check_finds_what_it_is_for(page):
    page.set_content('<html lang="en"><title>t</title><p style="width: 500px"><a href="#" tabindex="-1">a</a><input>')
    assert [re.search("pixels wide|label|keyboard", fault)[0] for fault in faults_of(page, "bad")] == [
        *("pixels wide", "label", "label", "keyboard")
    ]


def test_the_pages_of_an_empty_coordinator(federation, page):
    page.goto(federation.url)
    faults = faults_of(page, "login")
    open_as(page, federation, "operator")
    paths = {"start": "/", "no jobs": "/jobs", "no fleet": "/fleet", "no privacy": "/privacy", "error": "/jobs/none"}
    faults += visit(page, federation, paths | {"submit": "/submit"})
    check(page, job_document(round=1))
    expect(page.locator("#problem")).to_be_visible()
    faults += faults_of(page, "problem")
    check(page, job_document(privacy=RECORD_DP))
    expect(page.locator("#findings")).to_be_focused()
    assert faults + faults_of(page, "findings") == []


def test_the_pages_of_finished_jobs(stopped, page):
    script = {"gentle": {1: (0.7, 0.6), 2: (0.9, 0.8), 3: (0.85, 0.7)}}
    stopped.serve_in_thread(worker=ScriptedWorker(script)).run_sites(8, failing_in(2))
    noised = {
        "name": "with DP",
        "privacy": RECORD_DP | {"epsilon": 100},
        "evaluation": {"where": "clients", "every": 1},
    }
    plain = {"name": "gentle", "evaluation": {"every": 1, "attack": {"radius": 0.02}}}
    second, first = (stopped.finish(stopped.remote.submit(make_job(rounds=3, **own)).id).id for own in (noised, plain))
    open_as(page, stopped, "operator")
    paths = {part: f"/jobs/{first}/{part}" for part in ("models", "sites", "file", "rounds", "rounds/1", "rounds/2")}
    paths |= {"job": f"/jobs/{first}", "card": f"/jobs/{second}/model-card", "again": f"/submit?like={first}"}
    paths |= {"jobs": "/jobs", "compare": f"/compare?job={first}&job={second}"}
    assert visit(page, stopped, paths) == []


def test_the_pages_of_a_troubled_fleet_and_its_privacy_report(federation, page, tmp_path):
    with_a_poisoner(federation)
    federation.remote.revoke("c07")
    federation.run_daemon(federation.join("strict"), policy=Policy(lifetime_epsilon=1, delta=1e-6))
    enrolment.join(federation.invite("c01", replace=True), tmp_path / "swapped")
    federation.invite("c07", replace=True)
    open_as(page, federation, "operator")
    expect(page.locator(".refusal")).to_be_visible()
    faults = visit(page, federation, {"running": "/", "fleet": "/fleet", "log": "/audit", "privacy": "/privacy"})
    (tmp_path / "report.html").write_bytes(download(page, page.get_by_role("link", name="the privacy report")))
    page.goto((tmp_path / "report.html").as_uri())
    assert faults + faults_of(page, "privacy report") == []


def test_the_page_of_statistics(federation, page, tmp_path):
    federation.run_sites(4, sites_with_patients(tmp_path, (200, 300, 400, 500))[0].get)
    job_id = federation.finish(federation.remote.submit(statistics_job(privacy=STRONG_DP)).id).id
    open_as(page, federation, "viewer")
    assert visit(page, federation, {"statistics": f"/jobs/{job_id}"}) == []


def test_the_page_of_an_evaluation(federation, page):
    for name in names(4):
        federation.run_daemon(federation.join(name), policy=OPEN if name == "c03" else Policy(), learner=Scored(name))
    federation.wait_for_clients(4)
    job = {
        "kind": "evaluate",
        "model": {"init": f"job:{federation.remote.submit(make_job()).id}"},
        "privacy": STRONG_DP,
    }
    job_id = federation.finish(
        federation.remote.post("/jobs", job | {"secure_aggregation": {"group_size": 3}})["id"]
    ).id
    open_as(page, federation, "viewer")
    assert visit(page, federation, {"evaluation": f"/jobs/{job_id}"}) == []


def test_a_job_is_steered_by_keyboard_and_the_focus_stays(federation, page):
    federation.remote.submit(make_job())
    open_as(page, federation, "operator")
    for key in ("Tab", "Enter", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text("paused")
    expect(page.locator("#pause")).to_be_focused()
    for key in ("Tab", "Space"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text("waiting")
