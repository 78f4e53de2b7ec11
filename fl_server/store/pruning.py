"""Makes room on the coordinator's disk, by deleting the model files that nothing needs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from fl_core.base.files import storing
from fl_core.base.plurals import counted
from fl_server.records.rounds import ENDED
from fl_server.store.audit import Actor, AuditLog
from fl_server.store.jobs import JobStore
from fl_server.store.tokens import Token
from fl_server.store.uploads import Uploads


class Pruned(BaseModel):
    files: int
    size_bytes: int

    def describe(self) -> str:
        return f"{counted(self.files, 'model file')}, of {self.size_bytes / 1e6:,.1f} MB"


@dataclass(frozen=True)
class Pruner:
    jobs: JobStore
    uploads: Uploads
    audit: AuditLog
    in_use: Callable[[str], Collection[int]] = lambda job_id: ()
    """The versions of a job that are being measured or scanned."""

    def prune(self, job_id: str | None, by: Token | Actor, *, dry_run: bool) -> Pruned:
        """That job, ended or not. With none named, every job that has ended, and the models that were uploaded.

        A job keeps its first, its best, its latest and its latest scored model, and every round's record and scores.
        """
        if job_id is None:
            chosen = [stored for stored in self.jobs.all() if stored.status in ENDED]
            uploaded = self.uploads.dispensable()
        else:
            chosen = [self.jobs.get(job_id)]
            uploaded = []
        doomed: dict[str, dict[int, Path]] = {}
        for stored in chosen:
            # First, or a model that is scored in between might be the best, and be in neither.
            in_use = self.in_use(stored.id)
            files = self.jobs.models.dispensable(stored.id, stored.job)
            if versions := files.keys() - in_use:
                doomed[stored.id] = {version: files[version] for version in versions}
        paths = [*uploaded, *(path for files in doomed.values() for path in files.values())]
        pruned = Pruned(files=len(paths), size_bytes=sum(path.stat().st_size for path in paths if path.exists()))
        if dry_run or not paths:
            return pruned
        for path in uploaded:
            with storing(path):
                path.unlink(missing_ok=True)
        for own_id, files in doomed.items():
            self.jobs.models.delete(own_id, list(files))
        self.audit.add(by, "prune models", job_id or "", pruned.describe())
        return pruned
