"""The finished models that the site has been sent. Each file is named by its hash."""

import hashlib
import shutil
from pathlib import Path

from fl_client.store.inbox import Inbox
from fl_core.base.errors import ConflictError, NotFoundError, StorageError
from fl_core.base.files import SPARE_BYTES, make_private_folder, storing, write_atomically


class FinishedModels:
    def __init__(self, folder: Path, inbox: Inbox) -> None:
        self._folder = folder
        self._inbox = inbox

    def add(self, job_id: str, sha256: str, content: bytes) -> None:
        """It leaves room on the disk for the ledger. A job that ended again after a restore keeps its later model."""
        make_private_folder(self._folder)
        if (free := shutil.disk_usage(self._folder).free) < len(content) + SPARE_BYTES:
            raise StorageError(f"The disk of {self._folder} has only {free / 1e6:,.0f} MB free.")
        earlier = self._inbox.models().get(job_id)
        write_atomically(self._path(sha256), content)
        self._inbox.note_model(job_id, sha256)
        if earlier and earlier not in self._inbox.models().values():
            with storing(self._path(earlier)):
                self._path(earlier).unlink(missing_ok=True)

    def read(self, job_id: str) -> bytes:
        """It is checked again. One that is damaged is forgotten, so that the daemon asks for it anew."""
        if (sha256 := self._inbox.models().get(job_id)) is None:
            raise self._why_not(job_id)
        path = self._path(sha256)
        content = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(content).hexdigest() != sha256:
            self._inbox.forget_model(job_id)
            raise ConflictError(f"{path} is missing or damaged. Restart the daemon, and it collects the model again.")
        return content

    def _why_not(self, job_id: str) -> Exception:
        if self._inbox.awaits_model(job_id):
            return ConflictError(f"The model of job {job_id} has yet to arrive. The daemon collects it while it runs.")
        if (status := self._inbox.entry(job_id).status) is None:
            return ConflictError(f"Job {job_id} has not ended, as far as this site has heard. Is its daemon running?")
        return NotFoundError(
            f"Job {job_id} is {status}, and has no model for this site. "
            "A site gets the model of a completed training job whose rounds it was summed in."
        )

    def _path(self, sha256: str) -> Path:
        return self._folder / f"{sha256}.safetensors"
