"""The gRPC methods, and the status with which each kind of failure ends a call."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

import grpc

from fl_core.base.errors import InputError, ProtocolError, Reason, StorageError
from fl_core.wire.federation_pb2 import CheckReply, EnrolReply, EnrolRequest
from fl_core.wire.messages import OLDEST_PROTOCOL, PROTOCOL, Member, Renewal
from fl_core.wire.settings import LEDGER_ENTRIES_PER_MESSAGE
from fl_core.wire.versions import VersionError
from fl_server.store.authority import Authority, Caller, Role
from fl_server.store.registry import NotAdmittedError, Registry, UnknownClientError
from fl_server.transport.admission import Admission
from fl_server.transport.connection import BrokenError, Connection, Context, HungUpError
from fl_server.transport.session import Session
from fl_server.transport.sessions import Sessions
from fl_server.transport.write_slots import WriteSlots

log = logging.getLogger(__name__)

# The loop's clock stands still while a machine sleeps, and a certificate's does not.
_LONGEST_NAP_SECONDS = 60
_CODES = {
    # A daemon of any release exits on PERMISSION_DENIED, and tries again on anything else.
    UnknownClientError: grpc.StatusCode.UNAUTHENTICATED,
    NotAdmittedError: grpc.StatusCode.PERMISSION_DENIED,
    VersionError: grpc.StatusCode.FAILED_PRECONDITION,
    ProtocolError: grpc.StatusCode.INVALID_ARGUMENT,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
}


class FederationService:
    def __init__(self, registry: Registry, authority: Authority, sessions: Sessions) -> None:
        self._registry, self._authority, self._sessions = registry, authority, sessions
        self._admission = Admission()
        self._write_slots = WriteSlots()

    async def Enrol(self, request: EnrolRequest, context: Context) -> None:
        async with self._call(context, "invitation") as caller:
            # Shielded: a caller that hangs up halfway must not leave its predecessor connected.
            certificate = await asyncio.shield(self._sessions.enrol(caller, request.certificate_request))
            complete = await asyncio.to_thread(self._registry.has_whole_ledger, caller.name)
            await context.write(EnrolReply(certificate=certificate, ledger_incomplete=not complete))
            sent = 0
            while entries := await asyncio.to_thread(
                self._registry.ledger, caller.name, offset=sent, limit=LEDGER_ENTRIES_PER_MESSAGE
            ):
                await context.write(EnrolReply(ledger_entries=entries))
                sent += len(entries)

    async def Check(self, _: object, context: Context) -> CheckReply:
        async with self._call(context, "client") as caller:
            await asyncio.to_thread(self._registry.require_current, Member(caller.name, caller.public_key))
        return CheckReply(protocol=PROTOCOL, oldest_protocol=OLDEST_PROTOCOL, time=time.time())

    async def Attend(self, _: object, context: Context) -> None:
        async with self._call(context, "client") as caller:
            connection = Connection(context, self._sessions.track)
            why: HungUpError = BrokenError()
            reason = Reason.DISCONNECTED
            try:
                greeting = self._sessions.greet(caller, connection, self._admission.rate_limits_of(caller))
                session, welcome = await connection.first_of(greeting)
                await connection.first_of(
                    self._sessions.listen(session, connection),
                    session.speak(connection, welcome, self._write_slots),
                    self._keep_in_date(caller, session),
                )
            except Exception as error:
                why, reason = _ending(error), error.reason if isinstance(error, ProtocolError) else reason
            finally:
                self._sessions.part(caller.name, connection, why, reason)
            await connection.finish_writing()
            raise why

    @asynccontextmanager
    async def _call(self, context: Context, role: Role) -> AsyncIterator[Caller]:
        self._sessions.track(asyncio.current_task())
        try:
            with self._admission.admitting(context, role) as caller:
                yield caller
        except Exception as error:
            ending = _ending(error)
        else:
            return
        await context.abort(ending.code, str(ending))

    async def _keep_in_date(self, caller: Caller, session: Session) -> NoReturn:
        await _sleep_until(caller.expires_at - self._authority.lifetime.total_seconds() / 2)
        session.send(Renewal(self._authority.renew(caller)))
        await _sleep_until(caller.expires_at)
        raise BrokenError("its certificate has expired")


async def _sleep_until(when: float) -> None:
    while (left := when - time.time()) > 0:
        await asyncio.sleep(min(left, _LONGEST_NAP_SECONDS))


def _ending(error: Exception) -> HungUpError:
    if isinstance(error, HungUpError):
        return error
    if isinstance(error, grpc.aio.BaseError):
        return BrokenError()
    if code := next((code for kind, code in _CODES.items() if isinstance(error, kind)), None):
        return HungUpError(code, str(error))
    # The cause stays here: it may name the coordinator's files.
    stored = isinstance(error, StorageError)
    log.error("A client's call failed: %s", error, exc_info=None if stored else error)
    return HungUpError(
        grpc.StatusCode.INTERNAL, f"The coordinator {'cannot write to its disk' if stored else 'failed'}."
    )
