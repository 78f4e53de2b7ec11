"""A site's list of jobs, against a coordinator that says one thing and does another."""

import hashlib
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fl_client.protocol.kept_tally import TALLIES_IN_HAND, KeptTally
from fl_client.runtime.correspondence import Correspondence
from fl_client.store import inbox
from fl_client.store.folder import ClientFolder
from fl_client.store.ledger import FILE_NAME, Ledger
from fl_core.wire import messages as m
from shieldwall.site.offers import Offers
from testbed.toy import RECORD_DP, make_clients, make_job, run

JOB = make_job(secure_aggregation={"group_size": 3})


@pytest.fixture
def site(tmp_path):
    """The first of four, with a folder."""
    clients, sent = make_clients(4), []
    Ledger.create(tmp_path / FILE_NAME)
    folder = ClientFolder(tmp_path, None)
    post = Correspondence(folder, clients["c00"].participant, clients["c00"].learner.profile, sent.append)
    return SimpleNamespace(
        folder=folder, post=post, sent=sent, takes_part=lambda: "c00" in run(JOB, clients).rounds[0].summed
    )


def test_a_job_that_was_never_offered_is_not_worked_on(site):
    assert not site.takes_part()


def test_nor_is_another_text_than_the_listed_one(site):
    for job in (make_job(privacy=RECORD_DP), JOB):
        site.post.file(m.Offer("job", job.to_json()))
    assert not site.takes_part()


def test_nor_one_that_is_said_to_have_ended(site):
    site.post.file(m.Offer("job", JOB.to_json()))
    site.post.receive(m.JobEnded("job", "cancelled"))
    assert not site.takes_part()


def test_a_job_that_is_said_to_have_ended_can_be_declined_before_it_is_offered_again(site):
    site.post.file(m.Offer("job", JOB.to_json()))
    site.post.receive(m.JobEnded("job", "cancelled"))
    Offers(site.folder).decide("job", is_approved=False)
    site.post.file(m.Offer("job", JOB.to_json()))
    site.post.newly_decided()
    assert (site.takes_part(), Offers(site.folder).one("job").state) == (False, "declined")


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["deleted", "emptied"])
@pytest.mark.parametrize("decisions", [[False], [False, True]], ids=["declined", "approved later"])
def test_a_declined_job_stays_declined_when_the_list_is_lost(site, lose, decisions):
    offer = m.Offer("job", JOB.to_json())
    site.post.file(offer)
    for is_approved in decisions:
        Offers(site.folder).decide("job", is_approved=is_approved)
    lose(site.folder.path / inbox.FILE_NAME)

    clients = make_clients(4)
    Correspondence(site.folder, clients["c00"].participant, clients["c00"].learner.profile, print).file(offer)
    assert ("c00" in run(JOB, clients).rounds[0].summed) == decisions[-1]
    assert Offers(site.folder).one("job").state == ("accepted" if decisions[-1] else "declined")
    assert Offers(site.folder).decide("job", is_approved=True).state == "approved"


def test_a_list_that_is_made_anew_under_a_daemon_lifts_no_decline(site):
    site.post.file(m.Offer("job", JOB.to_json()))
    Offers(site.folder).decide("job", is_approved=False)
    (site.folder.path / inbox.FILE_NAME).unlink()
    assert Offers(site.folder).all() == []
    assert (site.post.newly_decided(), site.takes_part()) == ([], False)


def deliver(site, content, *, status="completed", announced=None):
    site.post.file(m.Offer("job", JOB.to_json()))
    site.post.receive(m.JobEnded("job", status, hashlib.sha256(announced or content).hexdigest()))
    site.post.receive(m.FinishedModel("job", content))
    return [file.read_bytes() for file in site.folder.models_folder.glob("*")]


def test_a_site_keeps_one_model_of_a_completed_job_that_it_trained_in(site):
    assert deliver(site, b"not its own") == []
    site.post.file(m.Offer("job", JOB.to_json()))
    assert site.takes_part()
    assert deliver(site, b"unfinished", status="failed") == []
    assert (deliver(site, b"damaged", announced=b"whole"), m.Inquiry(received=("job",)) in site.sent) == ([], False)
    assert (deliver(site, b"first"), deliver(site, b"after a restore")) == ([b"first"], [b"after a restore"])


def test_a_model_that_the_disk_has_no_room_for_is_stored_once_it_has(site, monkeypatch):
    site.post.file(m.Offer("job", JOB.to_json()))
    assert site.takes_part()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
        assert deliver(site, b"too large") == []
        site.post.store_again()
    assert (site.post.awaits_room, m.Inquiry(received=("job",)) in site.sent) == (True, False)
    site.post.store_again()
    assert (site.folder.finished_models().read("job"), site.sent[-1]) == (b"too large", m.Inquiry(received=("job",)))
    assert not site.post.awaits_room


def test_an_old_tally_is_never_taken_for_one_that_has_not_left(site):
    ledger, counts = site.folder.ledger(), np.array([-3, 4])
    for number in range(TALLIES_IN_HAND + 1):
        ledger.keep_tally(f"job{number}", KeptTally(b"hash", 1.0, counts, counts + 1, b"edition"))
    in_hand = ledger.latest_tallies()
    assert (len(in_hand), "job0" in in_hand, in_hand["job1"].sent.tolist()) == (TALLIES_IN_HAND, False, [-2, 5])
    assert (ledger.tally("job0").exact.tolist(), in_hand["job1"].edition) == ([-3, 4], b"edition")
