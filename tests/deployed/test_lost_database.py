"""A state folder that has lost its database never starts a blank federation, and `server restore` mends it."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from dashboard.serving import serve
from fl_client.runtime.keyholder_daemon import KeyHolderDaemon
from fl_client.transport import enrolment
from fl_core.base.errors import InputError, StorageError
from fl_server.store import registry
from fl_server.store.backup import back_up
from fl_server.store.database import open_database
from fl_server.store.folder import ServerFolder
from fl_server.store.restore import restore
from fl_server.store.tokens import Tokens
from shieldwall.remote import Remote
from testbed.federation import ToyWorker, eventually
from testbed.toy import RECORD_DP, make_job
from tests.shieldwall.commands import command

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0.zip"


def execute(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)

    return damage


def another_programs(path):
    path.unlink()
    execute("CREATE TABLE other (x)")(path)


def overwrite_a_page(path):
    with path.open("r+b") as file:
        file.seek(5 * 4096)
        file.write(b"?" * 4096)


DAMAGES = {
    "is missing": Path.unlink,
    "is empty": lambda path: path.write_bytes(b""),
    "is cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "is damaged (database disk image is malformed)": lambda path: path.write_bytes(path.read_bytes()[: 8 * 4096]),
    "is damaged (file is not a database)": lambda path: path.write_bytes(b"?" * 4096),
    "is damaged (": overwrite_a_page,
    "holds none of a coordinator's tables": another_programs,
    "lacks its table 'ledger_entries'": execute("DROP TABLE ledger_entries"),
}


def contents(path):
    return path.read_bytes() if path.exists() else None


def serve_and_stop(folder):
    async def main():
        (stop := asyncio.Event()).set()
        await serve(folder, ToyWorker(1), stop)

    asyncio.run(main())


@pytest.mark.parametrize("words", DAMAGES)
def test_no_command_takes_a_lost_database_for_a_new_one_and_restore_mends_the_folder(stopped, tmp_path, capsys, words):
    folder, backup = stopped.folder.path, tmp_path / "backup.zip"
    at = ("--server-dir", folder)
    assert command(capsys, "fleet", "invite", "a", "--out", tmp_path / "a.json", *at)[0] == 0
    back_up(stopped.folder, backup)
    DAMAGES[words](folder / "state.sqlite")

    with pytest.raises(InputError, match="shieldwall server restore FILE"):
        serve_and_stop(stopped.folder)
    damaged = contents(folder / "state.sqlite")
    for arguments in (
        ("fleet", "invite", "b", "--out", tmp_path / "b.json"),
        ("token", "create", "--role", "viewer"),
        ("job", "cancel", "any"),
        ("server", "prune"),
        ("server", "backup", "--out", tmp_path / "blank.zip"),
    ):
        status, _, said = command(capsys, *arguments, *at)
        assert (status, f"state.sqlite {words}" in said, f"restore FILE --server-dir {folder}" in said) == (
            2,
            True,
            True,
        )
    assert (contents(folder / "state.sqlite"), (tmp_path / "blank.zip").exists()) == (damaged, False)

    assert command(capsys, "server", "restore", backup, *at)[0] == 0
    assert [contents(path) for path in folder.glob("before-restore-*/state.sqlite")] == [damaged] * (
        damaged is not None
    )
    with closing(sqlite3.connect(folder / "state.sqlite")) as db:
        assert db.execute("SELECT action FROM audit").fetchall() == [("invite client",), ("restore",)]


@pytest.mark.parametrize("mistake", ["emptied", "put back by hand"])
def test_a_daemon_outlives_the_mistake_and_no_model_or_charge_is_lost(federation, tmp_path, capsys, mistake):
    folder, remote = federation.folder.path, federation.remote
    ((daemon, errors),) = federation.run_sites(1).values()
    job = make_job(rounds=2, secure_aggregation=None, privacy=RECORD_DP)
    first = federation.finish(remote.submit(job).id).id
    backup = folder / "kept-here.zip"
    back_up(federation.folder, backup)
    later = federation.finish(remote.submit(job).id).id
    models = {job_id: remote.model(job_id) for job_id in (first, later)}
    federation.stop_serving()
    federation.configure(keep_checkpoints=7)
    shutil.unpack_archive(backup, tmp_path / "unpacked")
    older = (tmp_path / "unpacked" / "state.sqlite").read_bytes()
    (folder / "state.sqlite").write_bytes(b"" if mistake == "emptied" else older)

    with pytest.raises(InputError, match="is empty" if mistake == "emptied" else f"is older than .*{later}"):
        serve_and_stop(federation.folder)
    status, _, said = command(capsys, "server", "restore", backup, "--server-dir", folder)
    (aside,) = folder.glob("before-restore-*")
    assert (status, str(aside) in said, ServerFolder.open(folder).settings.keep_checkpoints) == (0, True, 7)
    assert (aside / "checkpoints" / later / "model-000002.safetensors").read_bytes() == models[later]

    remote = federation.remote = Remote.find(folder, None)
    federation.serve_in_thread()
    assert (remote.model(first), backup.exists()) == (models[first], True)
    spent = daemon._folder.statement().epsilon_spent
    eventually(lambda: remote.get("/privacy")[0]["epsilon_spent"] == spent)
    assert errors == []


@pytest.mark.parametrize("coordinator", ["today's", "0.1.0"])
def test_a_daemon_and_a_key_holder_wait_for_the_backup_that_knows_them(
    federation, tmp_path, caplog, monkeypatch, coordinator
):
    folder = federation.folder.path
    federation.join("replaced")
    back_up(federation.folder, tmp_path / "too-early.zip")
    holder = federation.join("holder")
    site = enrolment.join(federation.invite("replaced", replace=True), tmp_path / "new-device")
    back_up(federation.folder, tmp_path / "right.zip")
    if coordinator == "0.1.0":
        monkeypatch.setattr(
            registry, "UnknownClientError", lambda _: registry.NotAdmittedError("It has no record of x")
        )

    def restore_from(name):
        federation.stop_serving()
        (folder / "state.sqlite").unlink()
        restore(tmp_path / name, folder)
        federation.remote = Remote.find(folder, None)
        federation.serve_in_thread()

    restore_from("too-early.zip")
    _, site_errors = federation.run_daemon(site)
    _, holder_errors = federation.run_daemon(holder, kind=lambda own, policy, _: KeyHolderDaemon(own, policy))
    eventually(lambda: caplog.text.count("has no record of") >= 2 or site_errors or holder_errors)
    assert (site_errors, holder_errors) == ([], [])
    restore_from("right.zip")
    federation.wait_for_clients(2)


@pytest.mark.parametrize(("damage", "words"), [("is missing", "was deleted"), ("is empty", "was emptied")])
def test_a_coordinator_stops_if_its_database_is_taken_away_and_makes_no_other(stopped, damage, words):
    file = stopped.folder.path / "state.sqlite"

    async def main():
        serving = asyncio.ensure_future(serve(stopped.folder, ToyWorker(1), asyncio.Event()))
        await asyncio.to_thread(stopped.invite, "a")
        DAMAGES[damage](file)
        await asyncio.wait_for(serving, 60)

    with pytest.raises(StorageError, match=f"(?s){words} while it was in use.*server restore"):
        asyncio.run(main())
    with pytest.raises(InputError, match="server restore"):
        open_database(stopped.folder.path)


def test_a_coordinator_stops_if_its_write_ahead_log_is_deleted_and_keeps_what_that_held(stopped):
    async def main():
        serving = asyncio.ensure_future(serve(stopped.folder, ToyWorker(1), asyncio.Event()))
        await asyncio.to_thread(stopped.invite, "a")
        (stopped.folder.path / "state.sqlite-wal").unlink()
        await asyncio.wait_for(serving, 60)

    with pytest.raises(StorageError, match="state.sqlite-wal was deleted while it was in use"):
        asyncio.run(main())
    assert [own["name"] for own in stopped.serve_in_thread().remote.get("/invitations")] == ["a"]


def test_a_caller_without_a_token_is_not_told_where_the_database_is(federation, monkeypatch, caplog):
    def fail(*_):
        raise StorageError(f"Cannot read {federation.folder.path}.")

    monkeypatch.setattr(Tokens, "holder_of", fail)
    with httpx.Client(base_url=federation.url, trust_env=False) as http:
        answers = [http.post("/login", data={"token": "x"}), http.get("/jobs", headers={"Authorization": "Bearer x"})]
    assert [(own.status_code, str(federation.folder.path) in own.text) for own in answers] == [(503, False)] * 2
    assert caplog.text.count(f"Cannot read {federation.folder.path}") == 2


def test_a_folder_of_the_first_release_is_known_by_its_checkpoints(tmp_path):
    shutil.unpack_archive(RELEASED, tmp_path)
    (tmp_path / "coordinator" / "state.sqlite").unlink()
    with pytest.raises(InputError, match="is missing"):
        open_database(tmp_path / "coordinator")
    assert len(restore(tmp_path / "backup.zip", tmp_path / "coordinator").clients) == 4


def test_restore_leaves_alone_a_whole_database_another_federation_and_a_folder_of_other_things(stopped, tmp_path):
    folder = stopped.folder.path
    back_up(stopped.folder, tmp_path / "own.zip")
    back_up(ServerFolder.create(tmp_path / "other", advertise="127.0.0.1:1"), tmp_path / "other.zip")
    with pytest.raises(InputError, match="its database is whole"):
        restore(tmp_path / "own.zip", folder)
    (download := tmp_path / ".download.partial").touch()
    with pytest.raises(InputError, match="is not empty"):
        restore(tmp_path / "own.zip", tmp_path)
    assert download.exists()
    (folder / "state.sqlite").write_bytes(b"")
    before = set(folder.iterdir())
    with pytest.raises(InputError, match="of another federation"):
        restore(tmp_path / "other.zip", folder)
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("name", ["server.json", "authority.key", "authority.crt"])
def test_another_file_that_is_lost_is_named_and_init_never_replaces_the_authority(stopped, tmp_path, capsys, name):
    folder = stopped.folder.path
    back_up(stopped.folder, tmp_path / "backup.zip")
    (folder / name).unlink()
    status, _, said = command(capsys, "server", "backup", "--server-dir", folder, "--out", tmp_path / "later.zip")
    assert (status, f"{name} is missing" in said, "Put back a copy" in said) == (2, True, True)
    (folder / "state.sqlite").unlink()
    key = contents(folder / "authority.key")
    assert command(capsys, "server", "init", "--server-dir", folder, "--advertise", "127.0.0.1:1")[0] == 2
    assert contents(folder / "authority.key") == key
    restore(tmp_path / "backup.zip", folder)
    serve_and_stop(ServerFolder.open(folder))


@pytest.mark.parametrize("words", ["is missing", "is empty", "is cut short"])
def test_a_site_whose_ledger_is_lost_does_not_run_and_the_advice_brings_its_spending_back(federation, tmp_path, words):
    ((daemon, _),) = federation.run_sites(1).values()
    federation.finish(federation.remote.submit(make_job(secure_aggregation=None, privacy=RECORD_DP)).id)
    daemon.stop()
    daemon.thread.join()
    site, ledger = daemon._folder, daemon._ledger
    spent = site.statement().epsilon_spent
    DAMAGES[words](site.path / "ledger.sqlite")

    # One that is open already would otherwise draw a new secret, and hold out other records.
    for use in (lambda: federation.run_daemon(site), ledger.secret):
        with pytest.raises(InputError, match=f"it {words[:7]}.*fleet invite --replace"):
            use()
    new = enrolment.join(federation.invite("c00", replace=True), tmp_path / "new")
    assert new.statement().epsilon_spent == spent > 0
