"""Dials the coordinator, and says in plain words why that failed."""

import importlib
import time

import grpc

from fl_client.store.folder import ClientFolder
from fl_client.transport.proxies import proxy_advice
from fl_core.base import identity
from fl_core.base.errors import printable
from fl_core.wire.settings import CLIENT_OPTIONS, HEARTBEAT_SECONDS


def wait_without_spinning() -> None:
    """For a process whose main thread never waits on gRPC.

    A thread that waits for a message wakes ten times a second, only so that a main thread can see signals. gRPC has no
    public setting for that. If this one goes, an idle daemon costs a little more, and nothing else changes.
    """
    vars(importlib.import_module("grpc._common"))["MAXIMUM_WAIT_TIMEOUT"] = HEARTBEAT_SECONDS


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
    return _cause(details, address) + proxy_advice()


def _cause(details: str, address: str) -> str:
    if "http proxy" in details.lower() or "connect handshake" in details.lower():
        return f"The proxy did not let a connection to {address} through. ({details})"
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
