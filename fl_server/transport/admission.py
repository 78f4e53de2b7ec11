"""What every gRPC call passes first: a certificate of the right kind that is in date, and the limits on its holder."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from fl_core.wire.settings import MAX_CALLS_AT_ONCE
from fl_server.store.authority import Caller, Role
from fl_server.transport.connection import Context, HungUpError
from fl_server.transport.token_bucket import TokenBucket

CALL_BURST, CALLS_PER_SECOND = 100, 5
# The burst holds the longest ledger. Answers to what the coordinator asks are on top of this.
MESSAGE_BURST, MESSAGES_PER_SECOND = 3000, 20
# A long ledger is slowed to this, and not refused. Storing it takes the lock that rounds need.
ENTRY_BURST, ENTRIES_PER_SECOND = 5000, 1000
_EXPIRED = "The certificate has expired. Ask for a new invitation."
_WRONG_ROLE = {
    "client": "This certificate is not a client's. Join first.",
    "invitation": "This certificate is not an invitation's.",
}


class RateLimits:
    def __init__(self) -> None:
        self.open_calls = 0
        self.calls = TokenBucket(burst=CALL_BURST, per_second=CALLS_PER_SECOND)
        self.messages = TokenBucket(burst=MESSAGE_BURST, per_second=MESSAGES_PER_SECOND)
        self.ledger_entries = TokenBucket(burst=ENTRY_BURST, per_second=ENTRIES_PER_SECOND)


class Admission:
    """Limits go by key, so that a new connection does not reset them. Only keys that our CA signed come this far."""

    def __init__(self) -> None:
        self._uses: defaultdict[bytes, RateLimits] = defaultdict(RateLimits)

    def rate_limits_of(self, caller: Caller) -> RateLimits:
        return self._uses[caller.public_key]

    @contextmanager
    def admitting(self, context: Context, role: Role) -> Iterator[Caller]:
        """Identity comes from the certificate, never from an address or a message."""
        caller = Caller.from_pem(next(iter(context.auth_context()["x509_pem_cert"])))
        if caller.role != role:
            raise HungUpError(grpc.StatusCode.PERMISSION_DENIED, _WRONG_ROLE[role])
        # TLS looks at the dates only in the handshake, and a connection can stay open for long after.
        if time.time() > caller.expires_at:
            raise HungUpError(grpc.StatusCode.UNAUTHENTICATED, _EXPIRED)
        use = self._uses[caller.public_key]
        if use.open_calls >= MAX_CALLS_AT_ONCE or not use.calls.spend():
            limit = f"{MAX_CALLS_AT_ONCE} calls at once and {CALLS_PER_SECOND} a second"
            raise HungUpError(grpc.StatusCode.RESOURCE_EXHAUSTED, f"This client is over the limit of {limit}.")
        use.open_calls += 1
        try:
            yield caller
        finally:
            use.open_calls -= 1
