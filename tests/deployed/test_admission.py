import time

import grpc
import pytest

from fl_client.transport import enrolment
from fl_client.transport.channel import open_channel
from fl_core.base import identity
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.wire import messages as m
from fl_core.wire.federation_pb2 import ClientFrame
from fl_core.wire.federation_pb2_grpc import FederationStub
from fl_core.wire.frames import to_frames
from fl_core.wire.settings import CLIENT_OPTIONS
from fl_server.store.authority import Authority
from testbed.federation import Federation

HELLO = m.Hello(m.PROTOCOL, "record", 1e-5, 1.0)


def attend(channel, *messages, frames=()):
    """How the coordinator ends a connection that sends these and hangs up."""
    sent = [*(frame for message in messages for frame in to_frames(message, ClientFrame)), *frames]
    sent += to_frames(m.Goodbye(), ClientFrame)
    with channel, pytest.raises(grpc.RpcError) as ended:
        list(FederationStub(channel).Attend(iter(sent), timeout=30))
    return ended.value.code().name


def channel_of(folder, **changes):
    own = {
        "authority": folder.membership.authority,
        "certificate": folder.membership.certificate,
        "key": identity.key_to_pem(folder.key()),
    }
    return open_channel(folder.membership.address, **own | changes)


def test_only_an_enrolled_key_with_our_certificate_gets_in(federation):
    folder, invitation = federation.join("a"), federation.invite("b")
    assert attend(channel_of(folder), HELLO) == "CANCELLED"

    anonymous = grpc.secure_channel(
        invitation.address, grpc.ssl_channel_credentials(invitation.authority.encode()), CLIENT_OPTIONS
    )
    assert attend(anonymous, HELLO) == "UNAVAILABLE"
    foreign = Authority.create().issue("client", "a", folder.key().public_key())
    assert attend(channel_of(folder, certificate=foreign.decode()), HELLO) == "UNAVAILABLE"
    assert (
        attend(channel_of(folder, certificate=invitation.certificate, key=invitation.key.encode()), HELLO)
        == "PERMISSION_DENIED"
    )
    other_key = identity.generate_key()
    unenrolled = federation.folder.authority().issue("client", "a", other_key.public_key())
    assert (
        attend(channel_of(folder, certificate=unenrolled.decode(), key=identity.key_to_pem(other_key)), HELLO)
        == "UNAUTHENTICATED"
    )


@pytest.mark.parametrize(
    ("messages", "frames", "code"),
    [
        ([m.Hello(m.PROTOCOL + 2, "record", 1e-5, 1.0, oldest_protocol=m.PROTOCOL + 1)], [], "FAILED_PRECONDITION"),
        ([m.Hello(1, "record", float("nan"), 1.0)], [], "INVALID_ARGUMENT"),
        ([m.Ready("job", 1)], [], "INVALID_ARGUMENT"),
        ([HELLO, m.LedgerCopy(("{}",))], [], "INVALID_ARGUMENT"),
        ([HELLO], [ClientFrame(upload={}, attachment_sizes=[10**12])], "INVALID_ARGUMENT"),
    ],
)
def test_a_client_that_talks_nonsense_is_cut_off_and_may_come_back(federation, messages, frames, code):
    folder = federation.join("a")
    assert attend(channel_of(folder), *messages, frames=frames) == code
    assert attend(channel_of(folder), HELLO) == "CANCELLED"


def test_an_invitation_works_once(federation, tmp_path):
    invitation = federation.invite("a")
    enrolment.join(invitation, tmp_path / "first")
    with pytest.raises(InputError, match="has been used"):
        enrolment.join(invitation, tmp_path / "second")
    with pytest.raises(InputError, match="add --replace"):
        federation.invite("a")


def test_a_join_that_was_cut_short_can_be_run_again(federation, tmp_path):
    invitation = federation.invite("a")
    first = enrolment.join(invitation, tmp_path / "a").fingerprint()
    (tmp_path / "a" / "client.json").unlink()
    assert (
        enrolment.join(invitation, tmp_path / "a").fingerprint()
        == first
        == federation.remote.get("/clients")[0]["fingerprint"]
    )


def test_an_expired_or_withdrawn_invitation_is_refused_whatever_its_file_says(federation, tmp_path):
    expired, withdrawn, _ = federation.invite("a", expires_seconds=0.01), federation.invite("b"), federation.invite("b")
    time.sleep(0.02)
    for invitation in (expired.model_copy(update={"expires": 1e10}), withdrawn):
        with pytest.raises(ShieldwallError):
            enrolment.join(invitation, tmp_path / invitation.name, patience_seconds=0)
    assert federation.remote.get("/clients") == []


def test_another_coordinator_at_the_address_is_told_apart_from_none(federation, tmp_path):
    with Federation(tmp_path / "other") as other:
        invitation = other.serve_in_thread().invite("a")
    with pytest.raises(ShieldwallError, match="out of reach"):
        enrolment.join(invitation, tmp_path / "a", patience_seconds=0)
    misdirected = invitation.model_copy(update={"address": federation.folder.settings.advertise})
    with pytest.raises(ShieldwallError, match="TLS with"):
        enrolment.join(misdirected, tmp_path / "a", patience_seconds=0)


def test_secrets_and_records_are_for_their_owner_alone(federation):
    federation.join("a")
    files = [path for path in federation.root.rglob("*") if path.is_file()]
    assert len(files) > 8
    assert [path.name for path in files if path.stat().st_mode & 0o077] == []
