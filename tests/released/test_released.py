"""What each release stored must open, whole, in this one."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch

import shieldwall
from fl_client.store.folder import ClientFolder
from fl_client.store.ledger import Ledger
from fl_core.base.invitation import read_invitation
from fl_core.privacy.totals import spent
from fl_server.store.backup import back_up
from fl_server.store.folder import ServerFolder
from fl_server.store.restore import restore
from shieldwall.remote import Remote
from testbed.federation import Federation, eventually

RELEASES = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def stored(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "stored")
    return tmp_path / "stored"


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def holds(now, then):
    """A later release may add fields, and its accountant may round otherwise."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then, rel=1e-3) if isinstance(then, float) else then)


def test_there_is_a_release_to_open():
    assert RELEASES


@pytest.mark.parametrize("source", ["folder", "backup"])
def test_the_coordinator_has_its_history_and_its_old_clients_finish_the_open_job(stored, expected, tmp_path, source):
    if source == "backup":
        shutil.rmtree(stored / "coordinator")
        restore(stored / "backup.zip", stored / "coordinator")
    with Federation(tmp_path) as federation:
        addresses = federation.folder.settings.model_dump(include={"advertise", "listen", "http"})
        federation.folder = ServerFolder.open(stored / "coordinator")
        federation.configure(**addresses, certificate_days=3650)
        token = expected["token"] if source == "folder" else federation.folder.operator_token()
        remote = federation.remote = Remote(federation.url, token, patience_seconds=60)
        federation.serve_in_thread()

        first, *_, unfinished = expected["rounds"]
        for job_id, rounds in expected["rounds"].items():
            assert holds(remote.get(f"/jobs/{job_id}/rounds", limit=2), rounds)
        for site in remote.sites(first):
            records = remote.rounds(first)
            assert (site.outcome, site.summed) == ("took_part", sum(site.client in own.summed for own in records))
        assert {site.client for site in remote.sites(first)} == set(remote.rounds(first)[0].selected)
        assert holds(remote.get(f"/jobs/{first}/evaluations"), expected["evaluations"])
        assert holds(remote.get("/audit")[-len(expected["audit"]) :], expected["audit"])
        assert source == "backup" or holds(remote.get("/privacy"), expected["statements"])
        assert {job_id: federation.weights(job_id).tolist() for job_id in expected["weights"]} == expected["weights"]

        for name in expected["fingerprints"]:
            site = ClientFolder.open(stored / name)
            # The stored certificate expires, and this test must not.
            site = site.renewed(federation.folder.authority().issue("client", name, site.key().public_key()))
            site = ClientFolder(site.path, site.membership.model_copy(update={"address": addresses["advertise"]}))
            federation.run_daemon(site, policy=site.ledger().policy())
        assert federation.finish(unfinished).rounds_completed == 4
        assert not any(record.faults for record in remote.rounds(unfinished))
        eventually(lambda: all(remote.job(first).delivered.values()))
        assert site.finished_models().read(first) == remote.model(first)


def test_each_site_has_its_key_its_policy_and_what_it_spent(stored, expected):
    sites = [ClientFolder.open(stored / name) for name in expected["fingerprints"]]
    assert [site.fingerprint() for site in sites] == list(expected["fingerprints"].values())
    assert holds([site.statement().model_dump() for site in sites], expected["statements"])
    assert {(site.ledger().policy().min_group_size, len(site.ledger().fixed_groups())) for site in sites} == {(4, 1)}
    charges, private = Ledger(stored / "private-ledger.sqlite").charges(), expected["private"]
    assert holds(spent(charges, private["unit"], private["delta"]), private["epsilon_spent"])
    assert read_invitation(stored / "invitation.json").name == "late"


@pytest.mark.parametrize("stored", RELEASES[1:], ids=lambda path: path.stem, indirect=True)
def test_a_study_keeps_its_results_its_decisions_and_its_models(stored, expected, tmp_path):
    """The first release had no studies."""
    study, site = expected["study"], ClientFolder.open(stored / "study" / "c00")
    assert holds(site.statement().model_dump(), study["statement"])
    assert not site.inbox().decisions()[study["declined"]].is_approved
    assert hashlib.sha256(site.finished_models().read(study["model"]["job"])).hexdigest() == study["model"]["sha256"]
    with Federation(tmp_path) as federation:
        addresses = federation.folder.settings.model_dump(include={"advertise", "listen", "http"})
        federation.folder = ServerFolder.open(stored / "study" / "coordinator")
        federation.configure(**addresses)
        remote = federation.remote = Remote(federation.url, federation.folder.operator_token(), patience_seconds=60)
        federation.serve_in_thread()
        assert holds({own: remote.job(own).model_dump(mode="json") for own in study["jobs"]}, study["jobs"])


def test_each_model_gives_the_answers_that_it_gave(stored, expected):
    for name, case in expected["models"].items():
        answers = shieldwall.load_model(stored / f"{name}.safetensors")(torch.tensor(case["inputs"]))
        torch.testing.assert_close(answers, torch.tensor(case["outputs"]), rtol=1e-4, atol=1e-5)


def test_a_backup_leaves_the_tables_of_a_coordinator_that_has_not_been_upgraded(stored, tmp_path):
    def tables():
        with closing(sqlite3.connect(stored / "coordinator" / "state.sqlite")) as db:
            return db.execute("SELECT sql FROM sqlite_master").fetchall()

    before = tables()
    assert back_up(ServerFolder.open(stored / "coordinator"), tmp_path / "backup.zip") == []
    assert tables() == before
    restore(tmp_path / "backup.zip", tmp_path / "restored")
