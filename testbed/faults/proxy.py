"""A TCP proxy on loopback that delays, throttles, cuts and forgets connections. It cannot read them."""

import asyncio
import contextlib
import math
import random
import threading
import time


class Proxy:
    def __init__(self, target, *, delay=0.0, bytes_per_second=math.inf, cut_after=None, forget_after=math.inf):
        """`cut_after` is a range of bytes. A connection that is idle for `forget_after` goes dead, as behind a NAT."""
        self._target, self._delay, self._speed = target.rsplit(":", 1), delay, bytes_per_second
        self.cut_after, self._forget_after = cut_after, forget_after
        self.connections = self.cuts = self.forgotten = self.bytes = 0
        self.refusing = False
        self._links, self._rng, self._loop = set(), random.Random(0), asyncio.new_event_loop()

    def __enter__(self):
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        listening = asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    def __exit__(self, *_):
        self.refusing = True
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self, share=1.0):
        async def cut():
            doomed = [link for link in self._links if self._rng.random() < share]
            for link in doomed:
                link.over.set()
            self.cuts += len(doomed)
            await asyncio.gather(*(link.work for link in doomed))

        asyncio.run_coroutine_threadsafe(cut(), self._loop).result()

    def go_dead(self):
        """Neither end is told."""
        for link in self._links.copy():
            link.dead = True

    async def _serve(self, reader, writer):
        link = _Link(self._rng.randint(*self.cut_after) if self.cut_after else math.inf)
        writers, pumps = [writer], []
        self._links.add(link)
        with contextlib.suppress(OSError):
            if not self.refusing:
                far_reader, far_writer = await asyncio.open_connection(*self._target)
                writers.append(far_writer)
                self.connections += 1
                for source, sink in ((reader, far_writer), (far_reader, writer)):
                    under_way = asyncio.Queue(64)
                    pumps += map(
                        asyncio.ensure_future, (self._take(source, under_way), self._give(under_way, sink, link))
                    )
                await link.over.wait()
        for pump in pumps:
            pump.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
        for one in writers:
            one.transport.abort()
        await asyncio.sleep(0)
        self._links.discard(link)

    async def _take(self, source, under_way):
        with contextlib.suppress(OSError):
            while piece := await source.read(1 << 16):
                await under_way.put((time.monotonic() + self._delay, piece))
        await under_way.put((0, b""))

    async def _give(self, under_way, sink, link):
        with contextlib.suppress(OSError):
            while (item := await under_way.get())[1]:
                due, piece = item
                await asyncio.sleep(max(0, due - time.monotonic()) + len(piece) / self._speed)
                if not link.dead and time.monotonic() - link.last_used > self._forget_after:
                    link.dead, self.forgotten = True, self.forgotten + 1
                if link.dead:
                    continue
                link.last_used, link.left = time.monotonic(), link.left - len(piece)
                if link.left < 0:
                    self.cuts += not link.over.is_set()
                    break
                self.bytes += len(piece)
                sink.write(piece)
                await sink.drain()
        if not link.dead:
            link.over.set()


class _Link:
    def __init__(self, bytes_left):
        self.left, self.dead, self.last_used = bytes_left, False, time.monotonic()
        self.over, self.work = asyncio.Event(), asyncio.current_task()
