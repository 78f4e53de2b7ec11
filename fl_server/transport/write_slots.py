"""Limits how many chunks are being written at once. gRPC holds copies of each until its client has read it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_AT_ONCE = 64
# A client that takes longer gives its slot up, and goes without one while it stays so slow. It holds nobody up again.
LONGEST_HOLD_SECONDS = 0.5


class WriteSlots:
    def __init__(self) -> None:
        self._free = asyncio.Semaphore(_AT_ONCE)

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        await self._free.acquire()
        is_held = True

        def release() -> None:
            nonlocal is_held
            if is_held:
                is_held = False
                self._free.release()

        timer = asyncio.get_running_loop().call_later(LONGEST_HOLD_SECONDS, release)
        try:
            yield
        finally:
            timer.cancel()
            release()
