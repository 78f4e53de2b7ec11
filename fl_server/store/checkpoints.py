"""A job's checkpoint files: its committed models, and the codec's and the optimiser's history for the latest."""

import dataclasses
import hashlib
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import safetensors.numpy

from fl_core.base.errors import StorageError
from fl_core.base.files import SPARE_BYTES, make_private_folder, replacing, storing
from fl_core.job.schema import Job
from fl_core.vectors.model_file import model_pieces, read_model
from fl_core.vectors.tensor_file import tensor_pieces
from fl_server.protocol.global_model import GlobalModel

_MOMENT = "moment."


class Checkpoints:
    def __init__(self, state_folder: Path, job_id: str) -> None:
        self._folder = state_folder / "checkpoints" / job_id

    def require_room(self, version: int) -> None:
        """For the one after `version`, before sites spend their budget on it. An optimiser's first is the larger."""
        last = [path for kind in ("model", "history") if (path := self.path(kind, version)).exists()]
        needed = SPARE_BYTES + 2 * sum(path.stat().st_size for path in last)
        if last and (free := shutil.disk_usage(self._folder).free) < needed:
            raise StorageError(
                f"The disk of {self._folder} has {free / 1e6:,.0f} MB free, and a round needs {needed / 1e6:,.0f} MB."
            )

    def write(self, job: Job, model: GlobalModel) -> dict[str, str]:
        """Returns the hashes for the row that will commit it. Until then the files mean nothing."""
        make_private_folder(self._folder)
        history = {
            "activity": model.activity,
            "sent_at": model.sent_at,
            "scales": np.array([model.scale, model.reference_norm, model.disagreement, model.control_scale]),
            **({} if model.control is None else {"control": model.control}),
            **{f"{_MOMENT}{name}": values for name, values in model.moments.items()},
        }
        contents = {
            "model": model_pieces(job, model.layout, model.weights),
            "history": tensor_pieces(history, {"shieldwall_history": "1"}),
        }
        return {f"{kind}_sha256": _write(self.path(kind, model.version), pieces) for kind, pieces in contents.items()}

    def read(self, version: int, *, model_sha256: str, history_sha256: str) -> GlobalModel:
        stored = read_model(self.verified("model", version, model_sha256))
        history = safetensors.numpy.load_file(self.verified("history", version, history_sha256))
        moments = {name.removeprefix(_MOMENT): values for name, values in history.items() if name.startswith(_MOMENT)}
        activity, sent_at, scales = history["activity"], history["sent_at"], history["scales"].tolist()
        model = GlobalModel(stored.layout, stored.weights, version, activity, sent_at, *scales)
        return dataclasses.replace(model, control=history.get("control"), moments=moments)

    def verified(self, kind: str, version: int, sha256: str) -> Path:
        path = self.path(kind, version)
        if not is_intact(path, sha256):
            raise StorageError(f"The checkpoint {path} is missing or damaged. Put back a copy of it from a backup.")
        return path

    def keep_only(self, versions: Collection[int]) -> None:
        """It goes by the files that are there, so it also takes what an earlier crash left behind."""
        kept = {self.path("history", max(versions)), *(self.path("model", version) for version in versions)}
        for path in set(self._folder.glob("*-*.safetensors")) - kept:
            with storing(path):
                path.unlink(missing_ok=True)

    def remove(self) -> None:
        """For a job that was never stored."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def latest_on_disk(self) -> int:
        """The version, or 0 if there is none."""
        numbers = (path.stem.removeprefix("model-") for path in self._folder.glob("model-*.safetensors"))
        return max((int(number) for number in numbers if number.isdecimal()), default=0)

    def path(self, kind: str, version: int) -> Path:
        return self._folder / f"{kind}-{version:06}.safetensors"


def _write(path: Path, pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    with replacing(path) as file:
        for piece in pieces:
            file.write(piece)
            digest.update(piece)
    return digest.hexdigest()


def is_intact(path: Path, sha256: str) -> bool:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    except OSError:
        return False
    return digest.hexdigest() == sha256
