"""The pages of a study, in a real browser."""

import pytest
from playwright.sync_api import expect

from fl_client.protocol.policy import Policy
from fl_client.store.folder import ClientFolder
from testbed.cohort import COLUMNS, sites_with_patients, statistics_job
from testbed.federation import Turnstile
from testbed.toy import make_job, names
from tests.dashboard.browsing import MARKUP, downloaded, sign_in
from tests.fl_client.protocol.test_one_tally import OPEN, STRONG_DP, Scored

pytestmark = pytest.mark.slow


def test_statistics_wait_for_approval_and_then_are_drawn_with_their_intervals(federation, page, tmp_path):
    learners, pooled = sites_with_patients(tmp_path, (200, 300, 400, 500))
    federation.run_sites(4, learners.get, Policy(approval="manual"))
    table = {"label": "outcome", "columns": [*COLUMNS, {"name": MARKUP, "values": [MARKUP, "b"]}]}
    job_id = federation.remote.submit(statistics_job(table=table, privacy=STRONG_DP)).id
    sign_in(page, federation, federation.token("viewer")["secret"])
    expect(page.locator("#approvals")).to_contain_text("c00, c01, c02, c03")
    expect(page.locator("main")).to_contain_text("No figures yet")

    for name in names(4):
        expect(page.locator("#approvals")).to_contain_text(name)
        ClientFolder.open(federation.root / name).inbox().decide(job_id, is_approved=True)

    expect(page.locator("#status")).to_have_text("completed")
    found = federation.remote.job(job_id).statistics
    expect(page.locator("#records")).to_have_text(str(found.records))
    expect(page.locator("#chart-1 .bars .point")).to_have_count(10)
    expect(page.locator("#chart-1 .errorbar")).to_have_count(10)
    expect(page.locator("#variable-1")).to_contain_text(str(found.columns["age"].mean))
    expect(page.locator("#variable-4 h2")).to_contain_text(MARKUP)
    expect(page.locator("#chart-4 .xtick").first).to_have_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    rows = downloaded(page)
    age = next(row for row in rows if (row["name"], row["statistic"]) == ("age", "mean"))
    assert float(age["low"]) < float(age["value"]) < float(age["high"])
    assert float(age["value"]) == pytest.approx(pooled["age"].mean(), abs=2)
    assert f"'{MARKUP}" in {row["name"] for row in rows}
    page.set_viewport_size({"width": 375, "height": 700})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_an_evaluation_shows_only_the_site_that_allows_it(federation, page):
    for name in names(4):
        federation.run_daemon(federation.join(name), policy=OPEN if name == "c03" else Policy(), learner=Scored(name))
    federation.wait_for_clients(4)
    trained = federation.remote.submit(make_job()).id
    job = {"kind": "evaluate", "model": {"init": f"job:{trained}"}, "privacy": STRONG_DP}
    job |= {"secure_aggregation": {"group_size": 3}, "evaluation": {"attack": None}}
    scored = federation.finish(federation.remote.post("/jobs", job)["id"])
    sign_in(page, federation, federation.token("viewer")["secret"])

    expect(page.locator(".figures")).to_contain_text(scored.shown("accuracy"))
    expect(page.locator("#sites tbody tr")).to_have_count(1)
    expect(page.locator("#site-c03")).to_contain_text(scored.sites["c03"].shown("accuracy"))
    expect(page.locator("#by-site .errorbar")).to_have_count(2)
    expect(page.locator(".caveat")).to_contain_text("held no records out")
    accuracies = {row["site"]: float(row["value"]) for row in downloaded(page) if row["metric"] == "accuracy"}
    assert accuracies == pytest.approx({"": 0.65, "c03": 0.8}, abs=0.02)


def test_jobs_side_by_side_lead_to_each_other_and_to_who_has_the_model(federation, page):
    federation.run_sites(6, turnstile := Turnstile())
    for name, sites in {"west": names(6)[:3], "east": names(6)[3:], "later": names(6)}.items():
        federation.remote.submit(make_job(name=name, clients={"names": sites}, secure_aggregation={"group_size": 3}))
    sign_in(page, federation, federation.token("viewer")["secret"])
    expect(page.locator(".heading")).to_contain_text("for c00, c01, c02")
    expect(page.locator("#others")).to_contain_text("c03, c04, c05 still training")

    page.get_by_role("link", name="All jobs").click()
    expect(page.locator(".pill.running")).to_have_count(2)
    expect(page.get_by_role("row", name="later")).to_contain_text("which is ahead in the queue")
    page.get_by_role("link", name="east").click()
    turnstile.allowed = 2
    expect(page.locator("#delivery")).to_contain_text("3 of 3 sites have the model")
