"""Two daemons with one key: one is kept, everyone is told, and the site's budget is spent once."""

import shutil
import subprocess

import pytest

from fl_client.store.folder import ClientFolder
from fl_client.transport import enrolment
from fl_core.wire import settings
from fl_server.transport import copies
from fl_server.transport.sessions import Sessions
from testbed.federation import Turnstile, eventually
from testbed.releases import Release
from testbed.toy import RECORD_DP, make_job
from tests.shieldwall.commands import command

JOB = {"secure_aggregation": None, "privacy": RECORD_DP}
OLD_KEY_HOLDER = """
import logging, pathlib, sys
from fl_client.folder import ClientFolder
from fl_client.keyholder_daemon import KeyHolderDaemon
logging.basicConfig()
KeyHolderDaemon(ClientFolder.open(pathlib.Path(sys.argv[1]))).run()
"""


@pytest.fixture(autouse=True)
def quick_heartbeats(monkeypatch):
    """The wait for a silent daemon stays long, so that a busy machine is not taken for a dead one."""
    monkeypatch.setattr(settings, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(copies, "_SILENT_HEARTBEATS", 6000)
    monkeypatch.setattr("fl_client.transport.reconnect_loop.retry_seconds", lambda _: 0.2)


def copy_of(folder):
    return ClientFolder.open(shutil.copytree(folder.path, folder.path.with_name("copy")))


def turned_away(federation):
    found = federation.remote.get("/clients")[0]["turned_away"]
    return found and found["cause"]


def reports(federation):
    return [entry for entry in federation.remote.get("/audit") if entry["action"] == "turn away daemon"]


def stop(daemon):
    daemon.stop()
    daemon.thread.join()


def test_the_first_daemon_keeps_its_rounds_and_the_operator_and_the_second_are_told(
    federation, operator, capsys, caplog, monkeypatch
):
    remote, turnstile = federation.remote, Turnstile()
    original = federation.join("a")
    copy = copy_of(original)
    federation.run_daemon(original, learner=turnstile("a"))
    job_id = remote.submit(make_job(rounds=2, **JOB)).id
    eventually(lambda: remote.job(job_id).round == 1)

    second, errors = federation.run_daemon(copy)
    tries = set()
    eventually(lambda: tries.add(str(remote.get("/clients")[0]["turned_away"])) or len(tries) > 3)
    turnstile.allowed = 2
    federation.finish(job_id)
    assert [(record.status, record.faults) for record in remote.rounds(job_id)] == [("committed", [])] * 2
    assert (len(original.ledger().charges()), copy.ledger().charges(), errors) == (2, [], [])

    (entry,) = reports(federation)
    assert (turned_away(federation), entry["subject"], entry["detail"].count("127.0.0.1:")) == ("second_daemon", "a", 2)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert sum(words.startswith("a: A second daemon runs from a copy") for words in warnings) == 1
    assert sum(words.startswith("Another daemon is connected with this client's key") for words in warnings) == 1
    assert "A second daemon runs from a copy" in operator.get("/fleet").text
    assert 'shieldwall_client_copied{client="a"} 1.0' in operator.get("/metrics").text
    assert "daemon" in command(capsys, "fleet", "list", "--server-dir", federation.folder.path)[1]

    stop(second)
    monkeypatch.setattr(copies, "SHOWN_SECONDS", 0)
    assert turned_away(federation) is None


def test_a_copy_cannot_spend_again_what_the_other_has_spent(federation, tmp_path, caplog):
    original = federation.join("a")
    copy = copy_of(original)
    first, _ = federation.run_daemon(original)
    federation.finish(federation.remote.submit(make_job(**JOB)).id)
    stop(first)
    job_id = federation.remote.submit(make_job(**JOB)).id

    federation.run_daemon(copy)
    eventually(lambda: "This folder's ledger lacks rounds that the site has paid for" in caplog.text)
    assert (turned_away(federation), "It has 0 of 1 entries" in reports(federation)[0]["detail"]) == (
        "old_ledger",
        True,
    )
    assert (federation.remote.rounds(job_id), copy.ledger().charges()) == ([], [])

    new = enrolment.join(federation.invite("a", replace=True), tmp_path / "new", earlier_ledger=copy.path)
    federation.run_daemon(new)
    assert federation.finish(job_id).status == "completed"
    assert (len(new.ledger().charges()), turned_away(federation)) == (2, None)


def test_a_copy_with_as_many_entries_but_other_ones_is_found_out(federation):
    original = federation.join("a")
    copy = copy_of(original)
    first, _ = federation.run_daemon(original)
    federation.finish(federation.remote.submit(make_job(**JOB)).id)
    copy.ledger().add(original.ledger().charges()[0].model_copy(update={"id": "0" * 32}))
    federation.run_daemon(copy)
    eventually(lambda: turned_away(federation))
    stop(first)
    job_id = federation.remote.submit(make_job(**JOB)).id
    eventually(lambda: turned_away(federation) == "old_ledger" or federation.remote.rounds(job_id))
    assert (federation.remote.rounds(job_id), len(copy.ledger().charges())) == ([], 1)


def test_an_old_copy_stops_by_itself_where_the_coordinator_does_not_check(federation, monkeypatch):
    async def as_the_first_release(*_):
        pass

    monkeypatch.setattr(Sessions, "_require_whole_ledger", as_the_first_release)
    original = federation.join("a")
    copy = copy_of(original)
    first, _ = federation.run_daemon(original)
    federation.finish(federation.remote.submit(make_job(**JOB)).id)
    stop(first)
    _, errors = federation.run_daemon(copy)
    assert "would spend that budget again" in str(eventually(lambda: errors)[0])


@pytest.mark.parametrize("link", ["cut", "dead"])
def test_a_daemon_that_starts_again_is_not_taken_for_a_copy(stopped, monkeypatch, link):
    """A process that is killed has its link cut, and waits for nothing. After a power cut, nobody is told."""
    proxy = stopped.behind_proxy()
    stopped.configure(resume_seconds=600).serve_in_thread()
    folder = stopped.join("a")
    first, _ = stopped.run_daemon(folder)
    eventually(lambda: first.connected)
    monkeypatch.setattr("fl_client.transport.connection._GOODBYE_SECONDS", 0)
    proxy.go_dead()
    stop(first)
    if link == "cut":
        proxy.cut()
    else:
        monkeypatch.setattr(copies, "_SILENT_HEARTBEATS", 5)
    again, _ = stopped.run_daemon(folder)
    eventually(lambda: again.connected)
    assert (turned_away(stopped), reports(stopped)) == (None, [])


def test_a_copy_does_not_take_the_place_of_a_daemon_whose_link_is_cut_for_a_moment(stopped, monkeypatch):
    proxy = stopped.behind_proxy()
    remote, turnstile = stopped.serve_in_thread().remote, Turnstile()
    original = stopped.join("a")
    direct = original.membership.model_copy(update={"address": stopped.folder.settings.listen})
    copy = ClientFolder(copy_of(original).path, direct)
    stopped.run_daemon(original, learner=turnstile("a"))
    job_id = remote.submit(make_job(**JOB)).id
    eventually(lambda: remote.get("/privacy")[0]["jobs"])
    copy.ledger().inherit(original.ledger().charges())
    second, _ = stopped.run_daemon(copy)
    eventually(lambda: turned_away(stopped))

    stop(second)
    proxy.refusing = True
    proxy.cut()
    stopped.wait_for_clients(0)
    judged, is_alive = [], copies.Copies.is_alive
    monkeypatch.setattr(copies.Copies, "is_alive", lambda *arguments: judged.append(1) or is_alive(*arguments))
    stopped.run_daemon(copy)
    eventually(lambda: judged)
    proxy.refusing = False
    turnstile.allowed = 1
    stopped.finish(job_id)
    assert [(record.status, record.faults) for record in remote.rounds(job_id)] == [("committed", [])]


@pytest.mark.slow
def test_a_daemon_of_the_first_release_says_why_it_is_turned_away_and_takes_over_later(federation, tmp_path):
    original = federation.join("a")
    first, _ = federation.run_daemon(original)
    federation.wait_for_clients(1)
    release = Release.unpacked("0.1.0", tmp_path / "release")
    old = federation.enter_context(
        release.python("-c", OLD_KEY_HOLDER, copy_of(original).path, stderr=subprocess.PIPE, text=True)
    )
    federation.callback(old.kill)
    assert "Another daemon is connected" in next(line for line in old.stderr if "Trying again" in line)
    stop(first)
    eventually(lambda: federation.remote.get("/clients")[0]["device"] == "key holder")
