"""Some commands are wanted before the coordinator first runs, or after a restore. They go straight to its folder."""

import weakref
from pathlib import Path

from fl_core.base.errors import ConflictError
from fl_core.base.files import is_in_use
from fl_core.base.invitation import Invitation
from fl_server.store.audit import STOPPED_FOLDER, AuditLog
from fl_server.store.backlog import MOST_CHANGES, Backlog
from fl_server.store.database import open_database
from fl_server.store.folder import ServerFolder
from fl_server.store.invitations import UnusedInvitation
from fl_server.store.jobs import JobStore
from fl_server.store.pruning import Pruned, Pruner
from fl_server.store.registry import Registry
from fl_server.store.rollback import require_no_rollback
from fl_server.store.tokens import NewToken, Role, Tokens
from fl_server.store.uploads import Uploads


class StoppedCoordinator:
    def __init__(self, folder: ServerFolder) -> None:
        database = open_database(folder.path)
        # Closing folds the write-ahead log into the file, which then holds the whole state.
        weakref.finalize(self, database.dispose)
        require_no_rollback(database, folder.path)
        self._registry = Registry(database, folder.authority(), folder.settings.advertise)
        self._tokens, self._audit, self._jobs = Tokens(database), AuditLog(database), JobStore(database, folder.path)
        self._database = database
        self._folder = folder.path

    @classmethod
    def find(cls, server_dir: Path | None, url: str | None) -> "StoppedCoordinator | None":
        if server_dir and not url and (folder := ServerFolder.open(server_dir)) and not is_in_use(server_dir):
            return cls(folder)
        return None

    def invite(self, name: str, *, seconds: float, replace: bool) -> Invitation:
        return self._registry.invitations.make(name, seconds=seconds, replace=replace, by=STOPPED_FOLDER)

    def invitations(self) -> list[UnusedInvitation]:
        return self._registry.invitations.unused()

    def withdraw(self, name: str) -> None:
        self._registry.invitations.withdraw(name, STOPPED_FOLDER)

    def revoke(self, name: str, *, keep_invitation: bool = False) -> None:
        self._registry.revoke(name, STOPPED_FOLDER, keep_invitation=keep_invitation)

    def cancel(self, job_id: str) -> None:
        if not self._jobs.end(job_id, "cancelled", ""):
            raise ConflictError(f"The job is {self._jobs.get(job_id).status} already.")
        self._audit.add(STOPPED_FOLDER, "cancel job", job_id)

    def prune(self, job_id: str | None, *, dry_run: bool) -> Pruned:
        # Deleting the files makes the room in which to record it.
        backlog = Backlog(self._database, capacity=MOST_CHANGES)
        jobs = JobStore(self._database, self._folder, backlog)
        pruner = Pruner(jobs, Uploads(self._folder), AuditLog(self._database, backlog))
        pruned = pruner.prune(job_id, STOPPED_FOLDER, dry_run=dry_run)
        backlog.flush()
        return pruned

    def create_token(self, name: str, role: Role) -> NewToken:
        token = self._tokens.create(name, role)
        self._audit.add(STOPPED_FOLDER, "create token", token.id, f"{name}, {role}")
        return token
