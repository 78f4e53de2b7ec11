"""An enrolled client that asks too much, or says that it is another."""

import itertools
import sqlite3
import threading
import time
from contextlib import closing

import grpc
import pytest

from dashboard import guard
from fl_client.runtime.daemon import Daemon
from fl_client.transport.channel import channel_of
from fl_core.privacy.charges import unknown_spending
from fl_core.wire import messages as m
from fl_core.wire.federation_pb2 import CheckRequest, ClientFrame, EnrolRequest
from fl_core.wire.federation_pb2_grpc import FederationStub
from fl_core.wire.frames import to_frames
from fl_core.wire.settings import MAX_CALLS_AT_ONCE, MAX_CLIENT_FRAME_BYTES
from fl_server.transport import admission
from shieldwall.simulation.network import CONSENTING
from testbed.federation import eventually
from testbed.toy import make_job

HELLO = m.Hello(m.PROTOCOL, "record", 1e-5, 1.0)


def frames(*messages):
    return [frame for message in messages for frame in to_frames(message, ClientFrame)]


def attend(federation, folder, sent):
    """A call that sends those, and then stays open."""
    over = threading.Event()
    federation.callback(over.set)
    channel = federation.enter_context(channel_of(folder))
    return FederationStub(channel).Attend(itertools.chain(sent, iter(over.wait, True)), timeout=60)


def ending(call):
    with pytest.raises(grpc.RpcError) as ended:
        list(call)
    return f"{ended.value.code().name}: {ended.value.details()}"


def test_a_flood_of_messages_is_cut_off_and_a_new_connection_does_not_reset_the_limit(federation, monkeypatch):
    monkeypatch.setattr(admission, "MESSAGES_PER_SECOND", 0)
    folder = federation.join("a")
    for count in (admission.MESSAGE_BURST + 1, 1):
        call = attend(federation, folder, frames(HELLO, *[m.Heartbeat()] * count))
        assert ending(call) == "RESOURCE_EXHAUSTED: the client is over its limit of messages"


def test_a_flood_of_calls_is_refused_and_costs_no_other_client_anything(federation, monkeypatch):
    monkeypatch.setattr(admission, "CALLS_PER_SECOND", 0)
    one, other = (FederationStub(federation.enter_context(channel_of(federation.join(name)))) for name in "ab")
    for _ in range(admission.CALL_BURST):
        one.Check(CheckRequest())
    with pytest.raises(grpc.RpcError, match="over the limit of 8 calls at once"):
        one.Check(CheckRequest())
    assert other.Check(CheckRequest()).protocol == m.PROTOCOL


def test_one_stream_too_many_is_refused(federation):
    folder = federation.join("a")
    calls = [attend(federation, folder, []) for _ in range(MAX_CALLS_AT_ONCE + 1)]
    (refused,) = eventually(lambda: [call for call in calls if call.done()])
    assert ending(refused).startswith("RESOURCE_EXHAUSTED")


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (ClientFrame(upload={}, attachment_sizes=[10**12, 0]), "is over the limit"),
        (ClientFrame(chunk=bytes(MAX_CLIENT_FRAME_BYTES + 1)), "RESOURCE_EXHAUSTED"),
        (ClientFrame(ledger_copy={"entries": ["{}"] * 501}), "over the limit of 500"),
        (ClientFrame(shares={"sealed": [{}] * 100_000}), "over the limit of 500"),
        (ClientFrame(heartbeat={}, received=99), "cannot be true"),
    ],
    ids=["attachment", "frame", "ledger", "list", "count"],
)
def test_a_message_past_a_limit_is_refused_by_its_first_frame(federation, frame, words):
    assert words in ending(attend(federation, federation.join("a"), [*frames(HELLO), frame]))


def test_a_client_that_has_not_got_one_plan_is_sent_no_other_to_pay_for(federation):
    remote = federation.remote
    job_id = remote.submit(make_job(secure_aggregation=None, clients={"deadline_seconds": 0.1})).id
    call = attend(federation, federation.join("a"), frames(HELLO, m.Answer(job_id)))
    eventually(
        lambda: remote.rounds(job_id) and remote.job(job_id).waiting_for == "1 client; 0 available; out of reach: a"
    )
    assert (len(remote.rounds(job_id)), call.done()) == (1, False)


def test_plans_do_not_pile_up_for_a_client_that_answers_but_never_confirms_them(federation):
    job_id = federation.remote.submit(make_job(secure_aggregation=None, clients={"deadline_seconds": 0.1})).id
    chatter = (time.sleep(0.05) or frames(m.Answer(job_id))[0] for _ in range(1000))
    call = attend(federation, federation.join("a"), itertools.chain(frames(HELLO), chatter))
    assert ending(call) == "RESOURCE_EXHAUSTED: the client is too far behind with what it is sent"


def test_a_revoked_client_is_refused_before_it_has_sent_anything(federation):
    folder = federation.join("a")
    federation.remote.revoke("a")
    assert ending(attend(federation, folder, [])).startswith("PERMISSION_DENIED")


def test_ledger_entries_past_the_burst_wait_their_turn(federation, monkeypatch):
    monkeypatch.setattr(admission, "ENTRY_BURST", 2)
    monkeypatch.setattr(admission, "ENTRIES_PER_SECOND", 1e-6)
    charges = [unknown_spending(0).model_copy(update={"id": f"{n:032x}"}).model_dump_json() for n in (0, 0, 1)]
    folder = federation.join("a")
    call = attend(federation, folder, frames(HELLO, *(m.LedgerCopy((entry,)) for entry in charges)))
    eventually(lambda: federation.remote.get("/privacy")[0]["jobs"])
    time.sleep(0.5)
    with closing(sqlite3.connect(federation.folder.path / "state.sqlite")) as db:
        assert (call.done(), db.execute("SELECT count(*) FROM ledger_entries").fetchone()) == (False, (1,))


def test_a_client_cannot_take_over_anothers_conversation(federation):
    victim = attend(federation, federation.join("a"), frames(HELLO))
    stolen = next(victim).welcome.conversation
    thief = attend(federation, federation.join("b"), frames(m.Hello(1, "record", 1e-5, 1.0, conversation=stolen)))
    assert next(thief).welcome.conversation != stolen
    assert [client["connected"] for client in federation.remote.get("/clients")] == [True, True]


def test_a_client_that_signs_in_anothers_name_is_the_one_that_is_dropped(federation):
    class Impostor(Daemon):
        def _begin(self, welcome):
            send = self._session.send
            self._session.send = lambda said: send(
                m.Advert(**vars(said) | {"name": "c00"}) if type(said) is m.Advert else said
            )

    federation.run_sites(3)
    federation.run_daemon(federation.join("d"), kind=Impostor, policy=CONSENTING)
    (record,) = federation.remote.rounds(federation.finish(federation.remote.submit(make_job()).id).id)
    assert [(fault.client, fault.detail) for fault in record.faults] == [
        ("d", "the advert is in another client's name")
    ]
    assert record.summed == ["c00", "c01", "c02"]


def test_a_clients_certificate_cannot_enrol(federation):
    with channel_of(federation.join("a")) as channel:
        assert ending(FederationStub(channel).Enrol(EnrolRequest())).startswith("PERMISSION_DENIED")


def test_a_flood_of_requests_is_refused_and_locks_out_neither_operators_nor_probes(federation, http, monkeypatch):
    monkeypatch.setattr(guard, "REQUEST_BURST", 3)
    monkeypatch.setattr(guard, "REQUESTS_PER_SECOND", 0)
    assert [http.get("/api/v1/jobs").status_code for _ in range(4)] == [401, 401, 401, 429]
    assert [http.get(path).status_code for path in ("/healthz", "/login")] == [200, 200]
    assert federation.remote.get("/jobs") == []
