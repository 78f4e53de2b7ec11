"""The models that operators have sent for jobs to start from. Each is known by its hash, and by no path."""

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fl_core.base.errors import InputError, NotFoundError
from fl_core.base.files import make_private_folder, storing

MAX_BYTES = 4_250_000_000
# From a model's arrival to that of its job.
_SUBMISSION_SECONDS = 3600
SHA256_PATTERN = r"^[0-9a-f]{64}$"
FILES_NEED_A_TERMINAL = "A job that starts from a model file is submitted from the command line, which sends the file."


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "uploads"

    def path(self, sha256: str) -> Path:
        if not re.fullmatch(SHA256_PATTERN, sha256) or not (path := self._folder / f"{sha256}.safetensors").exists():
            absent = "model.init: no model with that hash is here."
            raise NotFoundError(
                f"{absent} Name its file, and use `job submit`.", on_a_page=f"{absent} {FILES_NEED_A_TERMINAL}"
            )
        return path

    def dispensable(self) -> list[Path]:
        """Those that no job is about to be submitted with. Each job that started from one has its own copy."""
        files = self._folder.glob("*.safetensors")
        return [path for path in files if time.time() - path.stat().st_mtime > _SUBMISSION_SECONDS]

    @contextmanager
    def receiving(self, sha256: str) -> Iterator[Callable[[bytes], None]]:
        """Gives a function that takes the chunks. The file counts only once it is whole, and has that hash."""
        make_private_folder(self._folder)
        digest = hashlib.sha256()
        with storing(self._folder), tempfile.TemporaryDirectory(".partial", ".", self._folder) as staging:
            with (staged := Path(staging) / "model").open("wb") as file:

                def add(chunk: bytes) -> None:
                    digest.update(chunk)
                    file.write(chunk)

                yield add
            if digest.hexdigest() != sha256:
                raise InputError("The model that arrived does not have that hash. Send it again.")
            os.replace(staged, self._folder / f"{sha256}.safetensors")
