"""The port that clients dial, and its TLS certificate."""

import time

import grpc

from fl_core.base import identity
from fl_core.base.errors import InputError
from fl_core.wire.federation_pb2_grpc import add_FederationServicer_to_server
from fl_core.wire.settings import COORDINATOR_NAME, SERVER_OPTIONS
from fl_server.store.authority import Authority
from fl_server.transport.service import FederationService


class _Certificates:
    """Each key is made afresh and never stored: clients trust the CA, not the key."""

    def __init__(self, authority: Authority) -> None:
        self._authority, self._renew_at = authority, 0.0

    def issue(self) -> grpc.ServerCertificateConfiguration:
        key, authority = identity.generate_key(), self._authority
        pair = (identity.key_to_pem(key), authority.issue("coordinator", COORDINATOR_NAME, key.public_key()))
        self._renew_at = time.time() + authority.lifetime.total_seconds() / 2
        return grpc.ssl_server_certificate_configuration([pair], authority.certificate)

    def issue_if_due(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks before each handshake."""
        return self.issue() if time.time() >= self._renew_at else None


def open_listener(address: str, authority: Authority, service: FederationService) -> grpc.aio.Server:
    certificates = _Certificates(authority)
    listener = grpc.aio.server(options=SERVER_OPTIONS)
    add_FederationServicer_to_server(service, listener)
    credentials = grpc.dynamic_ssl_server_credentials(
        certificates.issue(),
        certificates.issue_if_due,  # type: ignore[arg-type]
        require_client_authentication=True,
    )
    try:
        listener.add_secure_port(address, credentials)
    except RuntimeError:
        raise InputError(f"Cannot listen on {address}. Free the port, or change `listen` in server.json.") from None
    return listener
