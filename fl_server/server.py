"""A running coordinator: the store, the engine, the worker and the gRPC listener, started and stopped together."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from fl_core.base.errors import StorageError
from fl_core.base.files import locked, remove_partial_files
from fl_server.intake import Intake
from fl_server.runtime.engine import Engine
from fl_server.runtime.first_models import FirstModels
from fl_server.runtime.storage_watch import StorageWatch
from fl_server.runtime.worker import Worker
from fl_server.store import reserve
from fl_server.store.accounts import Accounts
from fl_server.store.audit import AuditLog
from fl_server.store.backlog import MOST_CHANGES, Backlog
from fl_server.store.database import Database, close_database, open_database
from fl_server.store.deliveries import Deliveries
from fl_server.store.folder import ServerFolder
from fl_server.store.history import History
from fl_server.store.jobs import JobStore
from fl_server.store.pruning import Pruner
from fl_server.store.registry import Registry
from fl_server.store.rollback import require_no_rollback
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
    pruner: Pruner
    storage: StorageWatch
    vital_parts: tuple[asyncio.Future[None], ...]
    """One completes early only if the engine failed, or the database was taken away. The server must then stop."""


@asynccontextmanager
async def running(folder: ServerFolder, worker: Worker) -> AsyncIterator[Server]:
    with locked(folder.path), _opened(folder) as (database, backlog):
        authority = folder.authority()
        settings = folder.settings
        jobs = JobStore(database, folder.path, backlog)
        audit = AuditLog(database, backlog)
        registry = Registry(database, authority, settings.advertise)
        accounts = Accounts(database, registry, jobs)
        tokens = Tokens(database)
        tokens.keep_local(folder.token_file)
        uploads = Uploads(folder.path)
        storage = StorageWatch(database, folder.path, backlog)
        first_models = FirstModels(jobs, uploads, worker)
        deliveries = Deliveries(database, jobs.models)
        engine = Engine(jobs, registry, worker, first_models, settings.keep_checkpoints)
        sessions = Sessions(registry, engine, folder, deliveries, audit)
        loop = asyncio.get_running_loop()
        engine.on_end = lambda job_id: loop.call_soon_threadsafe(sessions.announce_end, job_id)
        listener = open_listener(settings.listen, authority, FederationService(registry, authority, sessions))
        stopping = threading.Event()
        # Their own threads, so that they take none of the few that requests share.
        threads = ThreadPoolExecutor(2, "vital")
        vital_parts: tuple[asyncio.Future[None], ...] = ()
        try:
            await asyncio.to_thread(worker.check_data)
            vital_parts = (
                loop.run_in_executor(threads, engine.run),
                loop.run_in_executor(threads, storage.run, stopping),
            )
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
                audit,
                folder,
                engine,
                sessions,
                worker,
                Pruner(jobs, uploads, audit, engine.in_use),
                storage,
                vital_parts,
            )
        finally:
            # The engine first: to it, closing the port would look like every client dropping out.
            engine.stop()
            stopping.set()
            await asyncio.gather(*vital_parts, return_exceptions=True)
            threads.shutdown()
            await listener.stop(None)
            await sessions.settle()
            worker.stop()
        for part in vital_parts:
            part.result()


@contextmanager
def _opened(folder: ServerFolder) -> Iterator[tuple[Database, Backlog]]:
    remove_partial_files(folder.path, folder.path / "uploads", *folder.path.glob("checkpoints/*"))
    database = open_database(folder.path)
    backlog = Backlog(database, capacity=MOST_CHANGES)
    try:
        require_no_rollback(database, folder.path)
        reserve.refill(folder.path)
        yield database, backlog
    finally:
        try:
            backlog.flush()
        except StorageError:
            backlog.log_as_lost()
        close_database(database)
