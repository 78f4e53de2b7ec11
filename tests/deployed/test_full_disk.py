"""A coordinator whose disk is full can be read, steered and pruned, and loses nothing."""

import os
import resource
import shutil
import subprocess
import sys
import threading

import httpx
import pytest

from fl_server.store import database, reserve
from fl_server.store.audit import AuditLog
from fl_server.store.backlog import Backlog
from fl_server.store.database import CannotWriteError
from fl_server.store.registry import Registry
from fl_server.store.restore import restore
from fl_server.store.tokens import Tokens
from testbed.faults.small_disk import SmallDisk, can_mount
from testbed.federation import ROOT, Turnstile, eventually
from testbed.scripted import ScriptedWorker
from testbed.toy import RECORD_DP, job_document, make_job
from tests.shieldwall.commands import command

PLAIN = {"secure_aggregation": None}


def actions(remote):
    return [entry["action"] for entry in reversed(remote.get("/audit"))]


def kept(remote, job_id):
    return [model.version for model in remote.models(job_id)]


def assert_everything_can_be_read(federation, job_id, weights):
    assert federation.weights(job_id).tobytes() == weights.tobytes()
    with httpx.Client(base_url=federation.url, trust_env=False) as browser:
        assert browser.post("/login", data={"token": federation.folder.operator_token()}).status_code == 303
        routes = browser.get("/openapi.json").json()["paths"]
        paths = [path.format(id=job_id, round=1) for path, methods in routes.items() if "get" in methods]
        paths.remove("/api/v1/comparison")
        pages = ["/", "/jobs", "/fleet", "/privacy", "/audit", f"/jobs/{job_id}", f"/jobs/{job_id}/models"]
        statuses = {path: browser.get(path).status_code for path in [*paths, *pages, "/csv/audit"]}
        assert {path: status for path, status in statuses.items() if status != 200} == {}
        assert "shieldwall server prune" in browser.get("/jobs").text


def assert_nothing_new_is_taken(federation):
    headers = {"Authorization": f"Bearer {federation.folder.operator_token()}"}
    with httpx.Client(base_url=f"{federation.url}/api/v1", headers=headers, trust_env=False) as http:
        answers = [
            http.post("/jobs", json=job_document()),
            http.put(f"/models/{'0' * 64}", content=bytes(3 << 20)),
        ]
    assert {(own.status_code, "shieldwall server prune" in own.json()["detail"]) for own in answers} == {(507, True)}


@pytest.mark.slow
@pytest.mark.skipif(not can_mount(), reason="this user cannot mount a small disk")
def test_on_a_disk_that_is_really_full_an_operator_reads_steers_restarts_and_backs_up(stopped, tmp_path):
    disk = stopped.enter_context(SmallDisk(tmp_path / "disk", megabytes=80))
    shutil.copytree(stopped.folder.path, disk.from_outside / "state")
    inside, outside = disk.path / "state", disk.from_outside / "state"
    python = [*disk.enter, f"--wd={ROOT}", sys.executable, "-m"]

    def start():
        process = subprocess.Popen([*python, "testbed.faults.doomed", "coordinator", inside])
        stopped.callback(process.wait)
        stopped.callback(process.kill)
        return process

    coordinator, remote, turnstile = start(), stopped.remote, Turnstile()
    ((daemon, _),) = stopped.run_sites(1, turnstile).values()
    turnstile.allowed = 4
    done = stopped.finish(remote.submit(make_job(rounds=3, **PLAIN)).id).id
    weights = stopped.weights(done)
    held, doomed = (remote.submit(make_job(rounds=3, **PLAIN)).id for _ in range(2))
    eventually(lambda: remote.job(held).round == 2 and len(daemon._ledger.charges()) == 5)

    disk.fill()
    turnstile.allowed = 99
    eventually(lambda: "No space left on device" in remote.job(held).waiting_for)
    assert_nothing_new_is_taken(stopped)
    assert_everything_can_be_read(stopped, done, weights)
    # Whatever filled the disk takes all that is freed, each time.
    for steer, job_id, status in [(remote.pause, held, "paused"), (remote.cancel, doomed, "cancelled")]:
        disk.fill()
        view = steer(job_id)
        assert (view.status, any("yet to take it" in words for words in view.caveats)) == (status, False)
    assert remote.prune().files == 2
    eventually(lambda: remote.job(held).rounds_completed == 2)

    coordinator.terminate()
    assert coordinator.wait() == 0
    disk.fill()
    start()
    assert [remote.job(job_id).status for job_id in (held, doomed)] == ["paused", "cancelled"]
    assert actions(remote)[-5:] == ["sign in", "download model", "pause job", "cancel job", "prune models"]
    disk.fill()
    backup = tmp_path / "backup.zip"
    subprocess.run([*python, "shieldwall", "server", "backup", "--server-dir", inside, "--out", backup], check=True)
    assert restore(backup, tmp_path / "restored").jobs == [held]

    disk.clear()
    remote.resume(held)
    assert stopped.finish(held).status == "completed"
    assert ([record.version for record in remote.rounds(held)], len(daemon._ledger.charges())) == ([1, 2, 3], 6)
    assert {path.name for path in (outside / "checkpoints").iterdir()} == {done, held, doomed}
    eventually(lambda: (outside / "reserve").stat().st_size == reserve.RESERVE_BYTES)


@pytest.mark.slow
def test_when_no_write_succeeds_changes_are_in_force_at_once_and_stored_later(stopped, capsys):
    process = stopped.fork("testbed.faults.doomed", "coordinator", stopped.folder.path)
    remote, at = stopped.remote, ("--server-dir", stopped.folder.path)
    stopped.run_sites(1)
    done = stopped.finish(remote.submit(make_job(rounds=3, **PLAIN)).id).id
    weights = stopped.weights(done)
    doomed, held = (remote.submit(make_job()).id for _ in range(2))
    before = actions(remote)

    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    status, words, _ = command(capsys, "job", "pause", held, *at)
    assert (status, "paused" in words, "Make room" in " ".join(words.split())) == (0, True, True)
    assert command(capsys, "job", "cancel", doomed, *at)[0] == 0
    assert command(capsys, "job", "resume", doomed, *at)[::2] == (2, f"Job {doomed} is cancelled already.\n")
    assert [job["status"] for job in remote.get("/jobs")] == ["completed", "cancelled", "paused"]
    assert doomed not in remote.job(held).waiting_for
    assert_everything_can_be_read(stopped, done, weights)
    assert_nothing_new_is_taken(stopped)
    assert "Deleted 2 model files" in command(capsys, "server", "prune", *at)[2]
    assert len(list((stopped.folder.path / "checkpoints" / done).glob("model-*"))) == 2
    assert actions(remote) == before

    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    eventually(lambda: actions(remote) != before)
    process.kill()
    process.wait()
    stopped.serve_in_thread()
    assert [job["status"] for job in remote.get("/jobs")] == ["completed", "cancelled", "paused"]
    later = ["pause job", "cancel job", "download model", "sign in", "download model", "prune models"]
    assert (actions(remote), kept(remote, done)) == ([*before, *later], [3, 0])


def test_a_site_whose_charge_cannot_be_copied_keeps_its_round(federation, monkeypatch):
    mirror, refused = Registry.mirror, threading.Event()

    def full_once(registry, copies):
        if not refused.is_set():
            refused.set()
            raise CannotWriteError("The disk is full.")
        return mirror(registry, copies)

    monkeypatch.setattr(Registry, "mirror", full_once)
    monkeypatch.setattr("fl_server.transport.sessions._NO_ROOM_SECONDS", 0)
    federation.run_sites(1)
    job_id = federation.finish(federation.remote.submit(make_job(privacy=RECORD_DP, **PLAIN)).id).id
    assert [(record.status, record.faults) for record in federation.remote.rounds(job_id)] == [("committed", [])]
    assert (refused.is_set(), federation.remote.get("/privacy")[0]["jobs"][0]["rounds"]) == (True, 1)


def test_pruning_keeps_the_first_the_best_and_the_latest_and_spares_open_jobs(stopped, capsys):
    scores = {1: (0.5, 0), 2: (0.9, 0), 3: (0.6, 0), 4: (0.7, 0)}
    job = make_job(rounds=4, evaluation={"every": 1}, **PLAIN)
    remote, turnstile = stopped.serve_in_thread(worker=ScriptedWorker({job.name: scores})).remote, Turnstile()
    stopped.run_sites(1, turnstile)
    turnstile.allowed = 7
    ended = stopped.finish(remote.submit(job).id).id
    running = remote.submit(job).id
    eventually(lambda: remote.job(running).measured_version == 3 and not remote.job(running).evaluating)
    (uploads := stopped.folder.path / "uploads").mkdir()
    old, fresh = (uploads / f"{digit * 64}.safetensors" for digit in "01")
    for path in (old, fresh):
        path.write_bytes(bytes(100_000))
    os.utime(old, (0, 0))

    def prune(*arguments):
        return command(capsys, "server", "prune", "--server-dir", stopped.folder.path, *arguments)[::2]

    assert prune("--dry-run") == (0, "It would delete 3 model files, of 0.1 MB.\n")
    assert (kept(remote, ended), old.exists()) == ([4, 3, 2, 1, 0], True)
    assert prune() == (0, "Deleted 3 model files, of 0.1 MB.\n")
    assert (kept(remote, ended), kept(remote, running), list(uploads.iterdir())) == ([4, 2, 0], [3, 2, 1, 0], [fresh])
    assert (remote.job(ended).best_version, len(remote.rounds(ended))) == (2, 4)
    assert prune("--job", "nothing")[0] == 2

    stopped.stop_serving()
    assert prune("--job", running) == (0, "Deleted 1 model file, of 0.0 MB.\n")
    turnstile.allowed = 99
    stopped.serve_in_thread()
    assert (stopped.finish(running).status, kept(remote, running)) == ("completed", [4, 3, 2, 0])


def test_pruning_keeps_the_model_that_the_card_measures(stopped):
    job = make_job(rounds=9, evaluation={"every": 2}, **PLAIN)
    worker = ScriptedWorker({job.name: {2: (0.9, 0), 4: (0.7, 0)}})
    remote, turnstile = stopped.serve_in_thread(worker=worker).remote, Turnstile()
    stopped.run_sites(1, turnstile)
    turnstile.allowed = 5
    job_id = remote.submit(job).id
    eventually(lambda: remote.job(job_id).rounds_completed == 5 and remote.job(job_id).measured_version == 4)
    remote.cancel(job_id)
    eventually(lambda: not remote.job(job_id).evaluating)
    remote.prune()
    assert kept(remote, job_id) == [5, 4, 2, 0]


def test_a_viewer_cannot_keep_the_operator_from_cancelling_and_pruning(stopped, monkeypatch):
    def refuse(*_, **__):
        raise CannotWriteError("The disk is full.")

    def sign_in(secret):
        return httpx.post(f"{stopped.url}/login", data={"token": secret}, trust_env=False).status_code

    monkeypatch.setattr("fl_server.server.MOST_CHANGES", 10)
    remote = stopped.serve_in_thread().remote
    stopped.run_sites(1)
    stopped.finish(remote.submit(make_job(rounds=3, **PLAIN)).id)
    doomed = remote.submit(make_job()).id
    viewer = stopped.token("viewer")["secret"]
    before = actions(remote)

    with monkeypatch.context() as full:
        full.setattr("fl_server.store.backlog.writing", refuse)
        answers = [sign_in(viewer) for _ in range(10)]
        assert sign_in(stopped.folder.operator_token()) == 303
        assert (remote.cancel(doomed).status, remote.prune().files) == ("cancelled", 2)
        assert answers == [303] * 5 + [507] * 5
    eventually(lambda: actions(remote) == [*before, *["sign in"] * 6, "cancel job", "prune models"])


def test_a_viewer_leaves_half_of_the_reserve_in_which_to_revoke_it(tmp_path, monkeypatch):
    opened = database.open_database(tmp_path)
    viewer = Tokens(opened).create("viewer", "viewer")
    reserve.refill(tmp_path)
    monkeypatch.setattr(reserve, "free_bytes", lambda _: 0)
    audit = AuditLog(opened, Backlog(opened, capacity=100))
    for _ in range(20):
        audit.add(viewer, "sign in")
    assert (tmp_path / "reserve").stat().st_size == 2 << 20


def test_what_sites_send_leaves_half_of_the_reserve_to_the_operator(tmp_path, monkeypatch):
    opened = database.open_database(tmp_path)
    reserve.refill(tmp_path)
    monkeypatch.setattr(reserve, "free_bytes", lambda _: 0)
    left = []
    for share in (0, reserve.HALF, reserve.ALL):
        for _ in range(20):
            with database.writing(opened, from_reserve=share):
                pass
        reserve.refill(tmp_path)
        left.append((tmp_path / "reserve").stat().st_size)
    assert left == [4 << 20, 2 << 20, 0]
