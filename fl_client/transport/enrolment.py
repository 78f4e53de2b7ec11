"""Joins a federation. The client's key is made here, and never leaves."""

import time
from pathlib import Path

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from pydantic import ValidationError

from fl_client.store.folder import KEY_FILE, MEMBERSHIP_FILE, ClientFolder, Membership
from fl_client.store.ledger import FILE_NAME, Ledger
from fl_client.transport.channel import explain, open_channel
from fl_core.base import identity
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.files import locked, make_private_folder, write_atomically
from fl_core.base.invitation import Invitation
from fl_core.privacy.charges import Charge, unknown_spending
from fl_core.wire.federation_pb2 import EnrolReply, EnrolRequest
from fl_core.wire.federation_pb2_grpc import FederationStub

_TIMEOUT_SECONDS = 120


def join(
    invitation: Invitation, path: Path, *, earlier_ledger: Path | None = None, patience_seconds: float = 15
) -> ClientFolder:
    """If it fails at any point, it can be run again with the same invitation."""
    earlier = earlier_ledger and Ledger(earlier_ledger / FILE_NAME if earlier_ledger.is_dir() else earlier_ledger)
    make_private_folder(path)
    with locked(path):
        if (path / MEMBERSHIP_FILE).exists():
            raise InputError(
                f"{path} has joined already. Use an empty folder, and give it this one's ledger with --ledger."
            )
        if invitation.expires < time.time():
            raise InputError("The invitation has expired, or this machine's clock is wrong. Ask for another.")
        ledger = Ledger.create(path / FILE_NAME)
        if earlier:
            ledger.inherit(earlier.charges())
            ledger.set_policy(earlier.policy())
            ledger.set_notes(earlier.notes())
        if earlier.history_unverified() if earlier else invitation.replaces:
            ledger.mark_history_unverified()
        if not (path / KEY_FILE).exists():
            write_atomically(path / KEY_FILE, identity.key_to_pem(identity.generate_key()))
        replies = _enrol(invitation, identity.key_from_pem((path / KEY_FILE).read_bytes()), patience_seconds)
        try:
            mirrored = [Charge.model_validate_json(entry) for reply in replies for entry in reply.ledger_entries]
            certificate = x509.load_pem_x509_certificate(replies[0].certificate).public_bytes(
                serialization.Encoding.PEM
            )
        except (ValidationError, ValueError, IndexError):
            raise ShieldwallError("The coordinator's reply is malformed, or from a later release.") from None
        # Even beside the site's own copy, which may be an old backup. Entries can only raise what is spent.
        ledger.inherit(charge.model_copy(update={"verified": False}) for charge in mirrored)
        if replies[0].ledger_incomplete:
            ledger.mark_history_unverified()
            ledger.inherit([] if earlier else [unknown_spending(time.time())])
        membership = Membership(
            name=invitation.name,
            address=invitation.address,
            authority=invitation.authority,
            certificate=certificate.decode(),
        )
        # Last, so that no daemon can start before the ledger is whole.
        return ClientFolder(path, membership).save()


def _enrol(invitation: Invitation, key: identity.PrivateKey, patience_seconds: float) -> list[EnrolReply]:
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([])).sign(key, hashes.SHA256())
    message = EnrolRequest(certificate_request=request.public_bytes(serialization.Encoding.PEM))
    give_up = time.monotonic() + patience_seconds
    while True:
        try:
            with open_channel(
                invitation.address,
                authority=invitation.authority,
                certificate=invitation.certificate,
                key=invitation.key.encode(),
            ) as channel:
                return list(FederationStub(channel).Enrol(message, timeout=_TIMEOUT_SECONDS))
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.PERMISSION_DENIED:
                raise InputError(explain(error, invitation.address, invitation.certificate)) from None
            if error.code() is not grpc.StatusCode.UNAVAILABLE or time.monotonic() >= give_up:
                raise ShieldwallError(explain(error, invitation.address, invitation.certificate)) from None
        time.sleep(0.5)
