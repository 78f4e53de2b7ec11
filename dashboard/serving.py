"""Runs the coordinator and its API in one event loop, until a signal or a failure."""

import asyncio
import contextlib
import gc
import logging
import resource
import signal
import socket
from collections.abc import Iterator
from typing import Any

import uvicorn
import uvloop

from dashboard.app import create_app
from dashboard.tls import certificate_files, keep_renewing
from fl_core.base.addresses import split_address
from fl_core.base.errors import InputError
from fl_core.base.files import locked
from fl_server.runtime.worker import Worker
from fl_server.server import running
from fl_server.store.folder import ServerFolder

log = logging.getLogger(__name__)

_OBJECTS_A_COLLECTION = 50_000


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn would raise the signal again as it left, before the coordinator had stopped."""
        yield


def run_coordinator(folder: ServerFolder, evaluation_data: str | None) -> None:
    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await serve(folder, Worker(evaluation_data), stop)

    # Each client takes a file descriptor, and the usual first limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Each connection keeps hundreds of objects, which the collector would otherwise walk many times a round.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    uvloop.run(main())


async def serve(folder: ServerFolder, worker: Worker, stop: asyncio.Event) -> None:
    with locked(folder.path):
        pass  # A second coordinator should hear that the folder is taken, and not that the port is.
    # `--server-dir` sends its token whenever the folder is locked, so the port is ours from before until after.
    with _bind(folder.settings.http) as port:
        await _serve(folder, worker, stop, port)


async def _serve(folder: ServerFolder, worker: Worker, stop: asyncio.Event, port: socket.socket) -> None:
    async with running(folder, worker) as server:
        app, (certificate, key) = create_app(server), certificate_files(folder)
        http = _Uvicorn(
            uvicorn.Config(
                app,
                log_config=None,
                # Well over httpx's 5 seconds, or a command's next request could meet the connection as it closes.
                timeout_keep_alive=30,
                access_log=False,
                lifespan="off",
                timeout_graceful_shutdown=2,
                server_header=False,
                ssl_certfile=certificate,
                ssl_keyfile=key,
            )
        )
        http.config.load()
        renewing = asyncio.ensure_future(keep_renewing(folder, http.config.ssl)) if http.config.ssl else None
        answering = asyncio.ensure_future(http.serve([port.dup()]))
        log.info("Clients connect to %s. The dashboard is at %s.", folder.settings.advertise, folder.settings.local_url)
        stopped: asyncio.Future[Any] = asyncio.ensure_future(stop.wait())
        await asyncio.wait([answering, stopped, *server.vital_parts], return_when=asyncio.FIRST_COMPLETED)
        for waiting in filter(None, (stopped, renewing)):
            waiting.cancel()
        http.should_exit = True
        await answering


def _bind(address: str) -> socket.socket:
    host, port = split_address(address, "--http")
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError:
        raise InputError(f"Cannot listen on {address}. Free the port, or change `http` in server.json.") from None
    # Connections inherit it. Without it, each body waits 40 ms for the headers to be acknowledged.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
