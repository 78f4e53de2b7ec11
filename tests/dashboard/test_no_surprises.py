"""Each button and form does what it says, and says what it did."""

import re

import pytest
import yaml
from playwright.sync_api import expect

from fl_client.protocol.policy import Policy
from fl_client.transport import enrolment
from fl_core.base.errors import InputError
from fl_core.base.invitation import Invitation
from shieldwall.remote import Remote
from testbed.federation import eventually
from testbed.toy import RECORD_DP, job_document, make_job
from tests.dashboard.browsing import check, download, downloaded, open_as, sign_in

pytestmark = pytest.mark.slow


def invite(page, name, *, replace=False):
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("It replaces").set_checked(replace)
    return page.get_by_role("button", name="Download invitation")


def test_a_revoked_device_leaves_its_replacements_invitation_open(federation, page, questions):
    federation.run_sites(1)
    open_as(page, federation, "operator", "/fleet")
    invitation = Invitation.model_validate_json(download(page, invite(page, "c00", replace=True)))
    row = page.locator("#invitation-c00")
    expect(row).to_contain_text(re.compile(r"A replacement device\s+the operator\s+in 7 days"))

    page.get_by_role("button", name="Revoke c00").click()
    expect(page.locator("#notice")).to_contain_text("c00 is revoked. The invitation for its replacement stays open")
    assert "stays open" in questions[0]
    enrolment.join(invitation, federation.root / "new")
    expect(row).to_have_count(0)
    expect(page.locator("#client-c00 [data-label='Last contact']")).to_contain_text("neverIts device was replaced")
    expect(page.locator("#client-c00")).to_contain_text("not yet connected")


def test_an_invitation_is_withdrawn_on_the_page_and_its_client_is_left_alone(federation, page):
    federation.run_sites(1)
    invitation = federation.invite("c00", replace=True)
    federation.invite("late", expires_seconds=0.01)
    open_as(page, federation, "operator", "/fleet")
    expect(page.locator("#invitation-late")).to_contain_text("expired")
    page.locator("#invitation-c00").get_by_role("button", name="Withdraw").click()
    expect(page.locator("#invitation-c00")).to_have_count(0)
    with pytest.raises(InputError, match="withdrawn"):
        enrolment.join(invitation, federation.root / "new")
    expect(page.locator("#client-c00 .pill").first).to_have_text("connected")


def test_a_name_that_is_taken_is_refused_in_the_pages_own_words(federation, page):
    federation.join("north")
    open_as(page, federation, "operator", "/fleet")
    for name, replace, words in [
        ("North", False, "differs only in letter case from 'north'"),
        ("north", False, "tick the box"),
        ("south", True, "clear the box"),
    ]:
        invite(page, name, replace=replace).click()
        expect(page.locator("#problem")).to_contain_text(words)
        expect(page.locator("#problem")).not_to_contain_text(re.compile("--|`"))
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#problem")).to_be_hidden()
    assert federation.remote.invitations() == []


def test_a_file_that_was_corrected_is_checked_again(federation, page, tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text(yaml.safe_dump(job_document(round=3)))
    open_as(page, federation, "operator", "/submit")
    page.get_by_label("Job file").set_input_files(file)
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#problem")).to_contain_text("did you mean 'rounds'?")

    file.write_text(yaml.safe_dump(job_document(name="corrected")), "utf-16")
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#problem")).to_contain_text("job.yaml has changed since you chose it. Choose it again")
    page.get_by_label("Job file").set_input_files(file)
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#findings h2")).to_contain_text("corrected")
    expect(page.locator("#problem")).to_be_hidden()

    file.write_text("name: café", "latin-1")
    page.get_by_label("Job file").set_input_files(file)
    expect(page.locator("#problem")).to_contain_text("Save it as UTF-8")


def test_check_refuses_what_submit_would_and_counts_the_clients_that_there_are(federation, page):
    job = job_document(clients={"minimum": 3})
    open_as(page, federation, "operator", "/submit")
    check(page, job)
    words = "a round needs 4 clients, but clients.minimum is 3 and none has joined"
    expect(page.locator("#problem")).to_contain_text(words)
    page.get_by_label("Clients to plan for").fill("8")
    page.get_by_role("button", name="Check").click()
    expect(page.locator("#refusal")).to_contain_text(words)
    expect(page.get_by_role("button", name="Submit this job")).to_be_hidden()
    with pytest.raises(InputError, match=words):
        federation.remote.post("/jobs", job)

    page.get_by_label("Clients to plan for").fill("3")
    check(page, job_document())
    expect(page.locator("#problem")).to_contain_text("With secure_aggregation.group_size set to 3")


def test_the_refusals_and_notes_of_a_submission_are_shown(federation, page):
    federation.run_daemon(federation.join("strict"), policy=Policy(lifetime_epsilon=1))
    federation.wait_for_clients(1)
    open_as(page, federation, "operator", "/submit")
    check(page, job_document(privacy=RECORD_DP))
    expect(page.locator("#findings")).to_contain_text("A round needs 4 clients, and 1 has joined. The job will wait.")
    page.get_by_role("button", name="Submit this job").click()
    expect(page.locator(".refusal")).to_contain_text(re.compile("Refused by strict: .*cap of 1"))
    expect(page.locator(".submitted").last).to_contain_text("No metric will be reported")


def test_what_was_typed_for_one_job_is_not_left_for_the_next(federation, page):
    first, _ = (federation.remote.submit(make_job(name=name)).id for name in ("first", "second"))
    open_as(page, federation, "operator")
    page.get_by_label("Minimum of clients").fill("9")
    federation.remote.cancel(first)
    expect(page.locator("h1")).to_contain_text("second")
    expect(page.get_by_label("Minimum of clients")).to_have_value("")


def test_a_second_click_on_resume_does_not_pause_again(federation, page):
    job_id = federation.remote.submit(make_job()).id
    federation.remote.pause(job_id)
    open_as(page, federation, "operator")
    box = page.get_by_role("button", name="Resume").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    for count in (1, 2, 1):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(page.locator("#status")).to_have_text("waiting")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Log").click()
    expect(page.locator("[data-label=What]").filter(has_text="job")).to_have_text(
        ["Resume job", "Pause job", "Submit job"]
    )


def test_an_update_is_confirmed_in_days_and_a_bad_one_is_explained(federation, page):
    job_id = federation.remote.submit(make_job()).id
    open_as(page, federation, "operator")
    deadline = page.get_by_label("Deadline in seconds")
    deadline.fill("0")
    deadline.press("Enter")
    expect(page.locator("#problem span")).to_have_text("The deadline, in seconds, should be greater than 0.")
    deadline.fill("1209600")
    deadline.press("Enter")
    expect(page.locator("#notice")).to_contain_text("The job is updated. The deadline is 14 days")
    expect(page.locator("#problem")).to_be_hidden()
    expect(deadline).to_have_attribute("placeholder", "1209600")
    assert federation.remote.get("/audit")[0]["detail"] == "deadline_seconds = 1209600"

    for path, words in {
        "/fleet?page=x": "The page's number should be a whole number.",
        "/jobs/none": "There is no job 'none'. The Jobs page has them all.",
        f"/api/v1/jobs/{job_id}/model?round=best": "so none is the best. Take the latest.",
    }.items():
        page.goto(federation.url + path)
        expect(page.locator("main p")).to_contain_text(words)


def test_a_lost_request_is_explained_and_its_message_goes_once_the_coordinator_answers(federation, page):
    federation.remote.submit(make_job())
    open_as(page, federation, "operator")
    page.context.set_offline(True)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#problem")).to_contain_text("The coordinator did not answer")
    page.context.set_offline(False)
    expect(page.locator("#problem")).to_be_hidden()
    expect(page.locator("#stale")).to_be_hidden()


def test_over_https_signing_in_keeps_the_page_that_was_asked_for(stopped, page, monkeypatch):
    # Tests bind to loopback only, so it is made to look like any other address.
    monkeypatch.setattr("fl_server.store.folder.is_loopback", lambda host: False)
    stopped.url = stopped.folder.settings.local_url
    stopped.remote = Remote(stopped.url, stopped.folder.operator_token(), folder=stopped.folder, patience_seconds=60)
    stopped.serve_in_thread().join("north")
    secret = stopped.token("operator")["secret"]
    sign_in(page, stopped, "wrong", "/fleet?q=nor")
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")

    page.wait_for_url(f"https://{stopped.folder.settings.http}/fleet?q=nor")
    (cookie,) = page.context.cookies()
    assert (cookie["name"][:7], cookie["secure"], cookie["httpOnly"]) == ("__Host-", True, True)
    page.get_by_role("button", name="Revoke north").click()
    eventually(lambda: stopped.remote.get("/clients")[0]["revoked_at"])
    # A restart signs everyone out.
    stopped.stop_serving()
    stopped.serve_in_thread()
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")
    page.wait_for_url(f"{stopped.url}/fleet?q=nor")


def test_names_sort_as_people_count(federation, page):
    expected = ["site-1", "Site-2", "site-10", "site-11"]
    for name in sorted(expected):
        federation.join(name)
        federation.invite(f"new-{name}")
    job_id = federation.remote.submit(make_job()).id
    open_as(page, federation, "viewer", "/fleet")
    expect(page.locator("#clients tbody th")).to_have_text(expected)
    expect(page.locator("#invited tbody th")).to_have_text([f"new-{name}" for name in expected])
    assert [row["name"] for row in downloaded(page)] == expected
    page.goto(f"{federation.url}/privacy")
    expect(page.locator("main")).not_to_contain_text("adding up")
    assert [cell.split()[0] for cell in page.locator("tbody th").all_inner_texts()] == expected
    page.goto(f"{federation.url}/jobs/{job_id}")
    expect(page.locator("#job-sites tbody th")).to_have_text(expected)
    expect(page.locator(".now")).to_contain_text(", ".join(expected))
