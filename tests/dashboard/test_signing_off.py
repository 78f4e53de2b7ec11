"""What a privacy officer sees, and signs."""

import re
import shlex

import numpy as np
import pytest
from playwright.sync_api import expect

from fl_client.protocol.policy import Policy
from fl_client.transport import enrolment
from testbed.federation import eventually
from testbed.toy import PARAMETERS, RECORD_DP, FixedLearner, make_job
from tests.dashboard.browsing import download, downloaded, open_as
from tests.pages import ROOT
from tests.shieldwall.commands import command
from tests.surface import commands

pytestmark = pytest.mark.slow


def spend(federation, **privacy):
    job = make_job(rounds=3, secure_aggregation=None, privacy=RECORD_DP | privacy)
    return federation.finish(federation.remote.submit(job).id)


def with_a_poisoner(federation):
    """A job of four groups that waits, with c04 in quarantine."""
    federation.run_sites(13, lambda name: FixedLearner(np.full(PARAMETERS, -1 if name == "c04" else 0.01)))
    job = make_job(
        rounds=50,
        clients={"minimum": 13},
        aggregation={"rule": "trimmed_mean", "trim": 1},
        secure_aggregation={"group_size": 3, "regroup": "every_round"},
        privacy={"unit": "record", "epsilon": 5},
    )
    job_id = federation.remote.submit(job).id
    eventually(lambda: "in quarantine: c04" in federation.remote.job(job_id).waiting_for)
    return job_id


def test_a_viewer_downloads_the_report_that_the_command_writes(federation, page, capsys, tmp_path):
    federation.run_sites(2)
    spend(federation)
    open_as(page, federation, "viewer", "/privacy")
    for link, name in {"Download the privacy report": "report.html", "as Markdown": "report.md"}.items():
        command(capsys, "privacy", "report", "--server-dir", federation.folder.path, "--out", tmp_path / name)
        assert download(page, page.get_by_role("link", name=link)) == (tmp_path / name).read_bytes()
    own = download(page, page.get_by_role("link", name="Download the report of c01")).decode()
    assert ("<h2>c01</h2>" in own, "c00" in own) == (True, False)


def test_every_command_on_a_page_has_all_that_it_needs():
    text = "".join(path.read_text("utf-8") for path in (ROOT / "dashboard" / "templates").rglob("*.*"))
    lines = re.findall(r"shieldwall ([a-z][^<`\n]*)", re.sub(r"\{\{.*?\}\}", "ID", text))
    assert len(lines) > 5
    for line in lines:
        (name,) = (name for name in commands() if line.startswith(f"{name} "))
        commands()[name].make_context(name, shlex.split(line.removeprefix(name)))


def test_a_swapped_device_its_unverified_history_and_its_lost_cap_are_shown(federation, page):
    federation.run_daemon(federation.join("north"), policy=Policy(lifetime_epsilon=3))
    spend(federation)
    new = enrolment.join(federation.invite("north", replace=True), federation.root / "new")
    open_as(page, federation, "viewer", "/privacy")
    row = page.locator("#account-north")
    for words in ("not yet connected", "Its cap is not known", "Its device was replaced", "history is unverified"):
        expect(row).to_contain_text(words)

    federation.run_daemon(new, policy=Policy())
    spend(federation, epsilon=3)
    report = page.get_by_role("link", name="Download the privacy report")
    for words in (
        "Its device was replaced on",
        "Its earlier history is unverified",
        "it had a cap of ε = 3 per record at δ = 1e-05. It now has no cap. It has spent more than the earlier cap.",
    ):
        expect(row).to_contain_text(words)
        assert words in download(page, report).decode()
        assert words in downloaded(page)[0]["caveats"]
    page.get_by_role("link", name="Log").click()
    by_the_site = page.get_by_role("row").filter(has=page.locator("[data-label=Who]", has_text="north"))
    expect(by_the_site).to_contain_text(["at δ = 1e-05 to none", "Replace device", "from none to ε = 3", "Join"])


def test_a_device_that_was_given_the_ledger_is_not_called_unverified(federation, page):
    old = federation.join("north")
    federation.run_daemon(old, policy=Policy(lifetime_epsilon=3))
    spend(federation)
    new = enrolment.join(federation.invite("north", replace=True), federation.root / "new", earlier_ledger=old.path)
    federation.run_daemon(new, policy=new.ledger().policy())
    open_as(page, federation, "viewer", "/privacy")
    row = page.locator("#account-north")
    expect(row).to_contain_text("of a cap of 3")
    expect(row).to_contain_text("Its device was replaced")
    expect(row).not_to_contain_text("unverified")
    expect(row).not_to_contain_text("it had a cap")


def test_revoked_quarantined_and_absent_sites_do_not_look_active(federation, page):
    job_id = with_a_poisoner(federation)
    federation.remote.revoke("c07")
    federation.join("absent")
    open_as(page, federation, "viewer", "/privacy")

    expect(page.locator("main")).not_to_contain_text("adding up")
    left = 50 - federation.remote.job(job_id).rounds_completed
    expect(page.locator("#account-c00 [data-label='Rounds left']")).to_contain_text(str(left))
    expect(page.locator("#account-c04")).to_contain_text(re.compile(r"quarantined.*NoneWhile it is in quar", re.DOTALL))
    expect(page.locator("#account-c07")).to_contain_text(re.compile(r"revoked.*NoneIt is revoked", re.DOTALL))
    expect(page.locator("#account-absent")).to_contain_text("Its cap is not known")
    expect(page.locator("#account-absent")).not_to_contain_text("no cap")
    rows = {row["client"]: (row["standing"], row["job.rounds_left"]) for row in downloaded(page)}
    assert [rows[name] for name in ("c00", "c04", "c07", "absent")] == [
        ("active", str(left)),
        ("quarantined", "0"),
        ("revoked", "0"),
        ("not_yet_connected", ""),
    ]
    report = download(page, page.get_by_role("link", name="as Markdown")).decode()
    summary = {line.split()[1]: line for line in report.splitlines() if "| 1e-05 |" in line}
    assert ("In quarantine" in summary["c04"], "Revoked on" in summary["c07"]) == (True, True)
    assert "| not known | Not yet connected |" in summary["absent"]

    page.goto(f"{federation.url}/jobs/{job_id}")
    expect(page.locator("#job-sites tbody tr").first).to_contain_text(re.compile(r"c04\s+quarantined its group failed"))
    expect(page.locator("#part-c07")).to_contain_text("revoked")
    page.get_by_role("link", name="Log").click()
    expect(page.get_by_role("row").filter(has_text="Quarantine client")).to_contain_text("c04")


def test_two_figures_at_two_deltas_come_with_the_reason(federation, page):
    federation.run_sites(1)
    spend(federation, epsilon=1, delta=1e-7)
    open_as(page, federation, "viewer", "/privacy")
    expect(page.locator("#account-c00 .spent")).to_have_text("1.00")
    expect(page.locator("#account-c00 [data-label='ε in all jobs'] b")).to_have_text(re.compile(r"0\.\d\d"))
    expect(page.locator("#account-c00")).to_contain_text(
        "at δ = 1e-07, and the site at δ = 1e-05. The same noise gives"
    )


def test_what_changes_nothing_is_not_logged(federation, page):
    remote, token = federation.remote, federation.token("viewer", "spare")
    federation.join("north")
    job_id = remote.submit(make_job()).id
    for _ in range(2):
        remote.revoke_token(token["id"])
        remote.revoke("north")
        remote.pause(job_id)
        remote.update(job_id, minimum=9)
    open_as(page, federation, "viewer", "/audit")
    for action in ("Revoke token", "Revoke client", "Pause job", "Update job", "Join"):
        expect(page.get_by_role("cell", name=action, exact=True)).to_have_count(1)
