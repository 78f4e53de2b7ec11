"""A running coordinator: the store, the engine, the worker and the gRPC listener, started and stopped together."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fl_core.base.files import locked, remove_partial_files
from fl_server.intake import Intake
from fl_server.runtime.engine import Engine
from fl_server.runtime.first_models import FirstModels
from fl_server.runtime.worker import Worker
from fl_server.store.accounts import Accounts
from fl_server.store.audit import AuditLog
from fl_server.store.database import close_database, open_database
from fl_server.store.deliveries import Deliveries
from fl_server.store.folder import ServerFolder
from fl_server.store.history import History
from fl_server.store.jobs import JobStore
from fl_server.store.registry import Registry
from fl_server.store.tokens import Tokens
from fl_server.store.uploads import Uploads
from fl_server.transport.listener import open_listener
from fl_server.transport.service import FederationService
from fl_server.transport.sessions import Sessions


@dataclass(frozen=True)
class Server:
    intake: Intake
    jobs: JobStore
    registry: Registry
    uploads: Uploads
    first_models: FirstModels
    deliveries: Deliveries
    history: History
    accounts: Accounts
    tokens: Tokens
    audit: AuditLog
    folder: ServerFolder
    engine: Engine
    sessions: Sessions
    worker: Worker
    engine_ended: asyncio.Future[None]
    """Completes early only if the engine failed. The server must then stop."""


@asynccontextmanager
async def running(folder: ServerFolder, worker: Worker) -> AsyncIterator[Server]:
    with locked(folder.path):
        remove_partial_files(folder.path, folder.path / "uploads", *folder.path.glob("checkpoints/*"))
        database, authority, settings = open_database(folder.path), folder.authority(), folder.settings
        jobs, registry = JobStore(database, folder.path), Registry(database, authority, settings.advertise)
        tokens, accounts, stopping = Tokens(database), Accounts(database, registry, jobs), threading.Event()
        tokens.keep_local(folder.token_file)
        uploads = Uploads(folder.path)
        first_models = FirstModels(jobs, uploads, worker)
        deliveries = Deliveries(database, jobs.models)
        engine = Engine(jobs, registry, worker, first_models, settings.keep_checkpoints)
        sessions = Sessions(registry, engine, folder, deliveries)
        loop = asyncio.get_running_loop()
        engine.on_end = lambda job_id: loop.call_soon_threadsafe(sessions.announce_end, job_id)
        listener = open_listener(settings.listen, authority, FederationService(registry, authority, sessions))
        ended = None
        try:
            await asyncio.to_thread(worker.check_data)
            ended = asyncio.ensure_future(asyncio.to_thread(engine.run))
            await listener.start()
            # Not joined: nothing is lost with it, and one account may take long.
            threading.Thread(target=accounts.keep_up, args=[stopping], name="accounts", daemon=True).start()
            yield Server(
                Intake(jobs, registry, first_models, worker, engine, sessions),
                jobs,
                registry,
                uploads,
                first_models,
                deliveries,
                History(database),
                accounts,
                tokens,
                AuditLog(database),
                folder,
                engine,
                sessions,
                worker,
                ended,
            )
        finally:
            # The engine first: to it, closing the port would look like every client dropping out.
            engine.stop()
            stopping.set()
            if ended:
                await asyncio.wait([ended])
            await listener.stop(None)
            await sessions.settle()
            worker.stop()
            close_database(database)
        ended.result()
