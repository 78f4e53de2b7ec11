import csv
import json

import pytest
from playwright.sync_api import expect

from testbed.federation import Turnstile, eventually
from testbed.toy import RECORD_DP, job_document, make_job
from tests.dashboard.browsing import MARKUP, check, sign_in

pytestmark = pytest.mark.slow


def test_an_operator_runs_a_job_from_the_browser(federation, page):
    turnstile = Turnstile()
    sites = federation.run_sites(5, turnstile)
    sign_in(page, federation, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("wrong")
    sign_in(page, federation, federation.token("operator", "night shift")["secret"])

    page.get_by_role("link", name="Submit a job").click()
    check(page, job_document(round=3))
    expect(page.locator("#problem")).to_contain_text("did you mean 'rounds'?")
    check(page, job_document(rounds=3, privacy=RECORD_DP, evaluation={"where": "clients", "every": 1}))
    expect(page.locator("#findings")).to_contain_text("noise multiplier")
    assert federation.remote.get("/jobs") == []
    page.get_by_role("button", name="Submit this job").click()

    expect(page.locator("[aria-current=step]")).to_have_text("Training")
    page.wait_for_load_state()
    page.get_by_label("Deadline in seconds").fill("900")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#status")).to_have_text("paused")
    turnstile.allowed = 2
    expect(page.locator(".now")).to_contain_text("an operator to resume it")
    expect(page.locator("#rounds")).to_have_text("1")
    expect(page.locator("#traffic .point")).to_have_count(2)
    expect(page.locator("main")).not_to_contain_text("Not all added up")
    first = page.locator("#epsilon").inner_text()
    # What was typed has outlasted the page's updates.
    page.get_by_role("button", name="Update").click()
    expect(page.get_by_label("Deadline in seconds")).to_have_attribute("placeholder", "900")

    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#rounds")).to_have_text("2")
    expect(page.locator("#traffic .point")).to_have_count(4)
    expect(page.locator("#epsilon")).not_to_have_text(first)
    assert 0 < float(first) < float(page.locator("#epsilon").inner_text()) <= 2

    page.get_by_role("link", name="Round 1", exact=True).click()
    expect(page.locator(".groups")).to_contain_text("c00, c01, c02, c03, c04")
    page.get_by_role("link", name="Fleet").click()
    page.locator("#client-c04").get_by_role("button", name="Revoke").click()
    expect(page.locator("#client-c04")).to_contain_text("revoked")
    assert "revoked" in str(eventually(lambda: sites["c04"][1]))
    page.get_by_label("Name", exact=True).fill("c05")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download invitation").click()
    assert json.loads(download.value.path().read_text())["name"] == "c05"

    page.get_by_role("link", name="Log").click()
    expect(page.get_by_role("row").filter(has_text="Revoke client")).to_contain_text("night shift")
    federation.close()
    expect(page.locator("#stale")).to_be_visible()


def test_what_users_and_clients_say_stays_text(federation, page):
    federation.run_sites(4)
    federation.run_daemon(federation.join("odd"), device=MARKUP)
    federation.wait_for_clients(5)
    job_id = federation.finish(federation.remote.submit(make_job(name=MARKUP, privacy=RECORD_DP)).id).id
    sign_in(page, federation, federation.token("viewer", MARKUP)["secret"])
    of_the_job = [f"/jobs/{job_id}/{part}" for part in ("rounds/1", "models", "sites", "file")]
    for path in ("/", "/jobs", *of_the_job, "/fleet", "/privacy", "/audit", f"/jobs/{MARKUP}"):
        page.goto(federation.url + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main button")).to_have_count(0)
    for name in ("fleet", "privacy", "audit"):
        lines = page.request.get(f"{federation.url}/csv/{name}").text().splitlines()
        assert {cell for row in csv.reader(lines) for cell in row if "=1" in cell} >= {f"'{MARKUP}"}
