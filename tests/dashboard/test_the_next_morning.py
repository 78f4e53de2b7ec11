"""What happened to a job and its sites, read after it has ended and the coordinator has started again."""

import pytest
from playwright.sync_api import expect

from fl_client.protocol.policy import Policy
from fl_client.transport import enrolment
from testbed.faults.proxy import Proxy
from testbed.federation import Turnstile, eventually
from testbed.toy import RECORD_DP, ToyLearner, make_job, names
from tests.dashboard.browsing import downloaded, open_as
from tests.shieldwall.commands import command

pytestmark = pytest.mark.slow


def restart(federation):
    federation.stop_serving()
    federation.serve_in_thread()


def test_each_site_is_listed_with_what_became_of_it(federation, page, capsys):
    remote = federation.remote
    policies = {"able": Policy(), "strict": Policy(lifetime_epsilon=1), "slow": Policy(approval="manual")}
    daemons = [federation.run_daemon(federation.join(name), policy=own)[0] for name, own in policies.items()]
    federation.join("absent")
    federation.wait_for_clients(3)
    job = make_job(secure_aggregation=None, privacy=RECORD_DP, clients={"deadline_seconds": 3})
    job_id = federation.finish(remote.submit(job).id).id
    for daemon in daemons:
        daemon.stop()
    restart(federation)
    open_as(page, federation, "viewer", f"/jobs/{job_id}")

    expected = {"strict": "refused", "slow": "awaiting approval", "absent": "not offered", "able": "took part"}
    expect(page.locator("#job-sites tbody th")).to_have_text(list(expected))
    expect(page.locator("#job-sites tbody .pill")).to_have_text(list(expected.values()))
    why = remote.sites(job_id)[0].why
    assert "cap of 1" in why
    expect(page.locator("#part-strict")).to_contain_text(why)
    page.get_by_role("link", name="All 4 sites").click()
    assert [(row["client"], row["summed"]) for row in downloaded(page)][-1] == ("able", "1")
    for name in ("show", "sites"):
        assert why in command(capsys, "job", name, job_id, "--server-dir", federation.folder.path)[1]


def test_a_site_that_has_spent_its_budget_says_so_after_the_job_that_it_failed(federation, page, capsys):
    federation.run_daemon(federation.join("north"), policy=Policy(lifetime_epsilon=2.2))
    federation.wait_for_clients(1)
    job = make_job(rounds=3, secure_aggregation=None, privacy=RECORD_DP)
    federation.finish(federation.remote.submit(job).id)
    failed = federation.finish(federation.remote.submit(make_job(secure_aggregation=None, privacy=RECORD_DP)).id)
    restart(federation)
    open_as(page, federation, "viewer", f"/jobs/{failed.id}")

    expect(page.locator("#status")).to_have_text("failed")
    expect(page.locator("#part-north")).to_contain_text("out of budget another round would make too much")
    page.get_by_role("link", name="Fleet").first.click()
    expect(page.locator("#client-north .pill")).to_have_text("out of budget")
    expect(page.locator("#client-north")).to_contain_text("over the site's cap of 2.2")
    assert downloaded(page)[0]["out_of_budget"] == "True"
    page.get_by_role("link", name="Privacy").click()
    expect(page.locator("#account-north")).to_contain_text("out of budget")
    assert "out of budget" in command(capsys, "fleet", "list", "--server-dir", federation.folder.path)[1]


@pytest.fixture
def cut_off(federation):
    """A job of two groups whose first round waits for c07 alone, which has vanished without a word."""
    proxy = federation.enter_context(Proxy(federation.folder.settings.listen))
    invitation = federation.invite("c07").model_copy(update={"address": proxy.address})
    federation.run_daemon(enrolment.join(invitation, federation.root / "c07"), learner=Turnstile()("c07"))
    for name in names(7):
        federation.run_daemon(federation.join(name), learner=ToyLearner(name))
    federation.wait_for_clients(8)
    job_id = federation.remote.submit(make_job()).id
    eventually(lambda: federation.remote.job(job_id).waiting_for == "round 1: c07 still training")
    proxy.refusing = True
    proxy.cut()
    eventually(lambda: "out of reach" in federation.remote.job(job_id).waiting_for)
    return job_id


@pytest.mark.parametrize("ending", ["deadline", "cancel"])
def test_a_killed_site_is_said_to_have_lost_its_connection(federation, cut_off, page, ending):
    open_as(page, federation, "viewer", f"/jobs/{cut_off}")
    expect(page.locator("#lost")).to_contain_text("The connection to c07 was lost")
    if ending == "cancel":
        federation.remote.cancel(cut_off)
    else:
        # Long enough for the others to finish, and shorter than a lost connection keeps its place.
        is_open_for = 600 - federation.remote.job(cut_off).seconds_to_deadline
        federation.remote.update(cut_off, deadline_seconds=is_open_for + 5)
    federation.finish(cut_off)

    expect(page.locator("#part-c07")).to_contain_text("dropped round 1: its connection was lost while training")
    page.get_by_role("link", name="All rounds").click()
    (row,) = downloaded(page)
    assert (row["dropped"], row["why_dropped"]) == ("c07", "c07: its connection was lost while training")
    assert float(row["seconds"]) > 0
    expect(page.locator("[data-label='Clients summed']")).to_contain_text(f"{row['summed']} of {row['called']}")
    expect(page.locator("[data-label='Screened groups']")).to_have_text(f"{row['screened_groups']} of {row['groups']}")
    assert (row["summed"], row["groups"]) == {"deadline": ("7", "2"), "cancel": ("0", "0")}[ending]
    page.get_by_role("link", name="Round 1").click()
    expect(page.locator("#dropped dd")).to_have_text("Its connection was lost while training.")


def test_a_round_that_the_coordinator_stopped_in_claims_no_time_and_clears_nobody(federation, cut_off, page):
    restart(federation)
    open_as(page, federation, "viewer", f"/jobs/{cut_off}/rounds/1")
    expect(page.locator("main")).to_contain_text("who dropped were not recorded")
    expect(page.locator("main")).not_to_contain_text("0.00 s")
    page.goto(f"{federation.url}/jobs/{cut_off}/rounds")
    assert downloaded(page)[0]["seconds"] == ""
