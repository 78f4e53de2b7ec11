"""Dials the coordinator, and says in plain words why that failed."""

import time

import grpc

from fl_client.store.folder import ClientFolder
from fl_core.base import identity
from fl_core.base.errors import printable
from fl_core.wire.settings import CLIENT_OPTIONS


def open_channel(address: str, *, authority: str, certificate: str, key: bytes) -> grpc.Channel:
    credentials = grpc.ssl_channel_credentials(authority.encode(), key, certificate.encode())
    return grpc.secure_channel(f"dns:///{address}", credentials, CLIENT_OPTIONS)


def channel_of(folder: ClientFolder) -> grpc.Channel:
    own, key = folder.membership, identity.key_to_pem(folder.key())
    return open_channel(own.address, authority=own.authority, certificate=own.certificate, key=key)


def explain(error: grpc.RpcError, address: str, certificate: str) -> str:
    """TLS does not tell a client why its certificate was turned away, so its dates are looked at here."""
    details = printable(error.details() or "")
    if error.code() is not grpc.StatusCode.UNAVAILABLE:
        return details
    if problem := clock_problem(certificate):
        return problem
    if any(word in details.lower() for word in ("ssl", "tls", "handshak")):
        return (
            f"TLS with {address} failed. Check this machine's clock, "
            f"and that this is the coordinator that invited it. ({details})"
        )
    if "dns" in details.lower():
        return f"The name in {address} does not resolve. Check this machine's DNS."
    return f"The coordinator at {address} is out of reach. Check that it runs, and that its port is open."


def clock_problem(certificate: str) -> str:
    (start, end), now = identity.validity(certificate.encode()), time.time()
    if now < start:
        return f"This machine's clock says {day(now)}, before its certificate was issued. Set the clock."
    if now > end:
        return (
            f"The certificate expired on {day(end)}, and this machine's clock says {day(now)}. "
            "If the clock is right, ask for a new invitation."
        )
    return ""


def day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))
