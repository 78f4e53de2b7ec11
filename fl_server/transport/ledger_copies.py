"""Stores the ledger entries that clients send. Those that come during one write share the next, and its sync."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from pydantic import ValidationError

from fl_core.base.errors import ProtocolError, Reason
from fl_core.privacy.charges import Charge
from fl_core.wire.messages import Member
from fl_server.store.registry import Registry

# Rounds need the lock that a write holds.
_MOST_ENTRIES_AT_ONCE = 500

_Waiting = tuple[Member, Sequence[str], asyncio.Future[Exception | None]]


class LedgerCopies:
    def __init__(self, registry: Registry, track: Callable[[asyncio.Future[Any]], None]) -> None:
        self._registry = registry
        self._track = track
        self._waiting: list[_Waiting] = []
        self._is_writing = False

    async def store(self, member: Member, entries: Sequence[str]) -> None:
        """Returns once they are on disk."""
        outcome = asyncio.get_running_loop().create_future()
        self._waiting.append((member, entries, outcome))
        if not self._is_writing:
            self._is_writing = True
            self._track(asyncio.ensure_future(self._write_all()))
        if error := await asyncio.shield(outcome):
            raise error

    async def _write_all(self) -> None:
        try:
            while batch := self._next_batch():
                try:
                    errors = await asyncio.to_thread(self._write, batch)
                except Exception as error:  # such as a full disk, of which each sender hears
                    errors = [error] * len(batch)
                for (_, _, outcome), own in zip(batch, errors, strict=True):
                    outcome.set_result(own)
        finally:
            self._is_writing = False

    def _next_batch(self) -> list[_Waiting]:
        count = entries = 0
        while count < len(self._waiting) and entries < _MOST_ENTRIES_AT_ONCE:
            entries += max(1, len(self._waiting[count][1]))
            count += 1
        batch, self._waiting = self._waiting[:count], self._waiting[count:]
        return batch

    def _write(self, batch: list[_Waiting]) -> list[Exception | None]:
        errors: list[Exception | None] = [None] * len(batch)
        copies = {}
        for place, (member, entries, _) in enumerate(batch):
            try:
                copies[place] = (member, list(map(Charge.model_validate_json, entries)))
            except ValidationError:
                errors[place] = ProtocolError(Reason.BAD_MESSAGE, "a ledger entry is malformed")
        for place, refusal in zip(copies, self._registry.mirror(list(copies.values())), strict=True):
            errors[place] = refusal
        return errors
