"""A job's checkpoint files: every committed model, and the codec's and the optimiser's history for the latest."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy

from fl_core.errors import ShieldwallError
from fl_core.files import make_private_folder, write_atomically
from fl_core.job import Job
from fl_core.model_file import read_model, serialise_model
from fl_server.global_model import GlobalModel

_MOMENT = "moment."


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, job: Job, model: GlobalModel) -> dict[str, str]:
        """Returns the hashes for the row that will commit it. Until then the files mean nothing."""
        make_private_folder(self._folder)
        history = {
            "activity": model.activity,
            "sent_at": model.sent_at,
            "scales": np.array([model.scale, model.typical_norm, model.disagreement, model.control_scale]),
            **({} if model.control is None else {"control": model.control}),
            **{f"{_MOMENT}{name}": values for name, values in model.moments.items()},
        }
        contents = {
            "model": serialise_model(job, model.layout, model.weights),
            "history": safetensors.numpy.save(history, {"shieldwall_history": "1"}),
        }
        for kind, content in contents.items():
            write_atomically(self._path(kind, model.version), content)
        return {f"{kind}_sha256": hashlib.sha256(content).hexdigest() for kind, content in contents.items()}

    def read(self, version: int, *, model_sha256: str, history_sha256: str) -> GlobalModel:
        stored = read_model(self.verified("model", version, model_sha256))
        history = safetensors.numpy.load_file(self.verified("history", version, history_sha256))
        moments = {name.removeprefix(_MOMENT): values for name, values in history.items() if name.startswith(_MOMENT)}
        activity, sent_at, scales = history["activity"], history["sent_at"], history["scales"].tolist()
        model = GlobalModel(stored.layout, stored.weights, version, activity, sent_at, *scales)
        return dataclasses.replace(model, control=history.get("control"), moments=moments)

    def verified(self, kind: str, version: int, sha256: str) -> Path:
        path = self._path(kind, version)
        if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            raise ShieldwallError(f"The checkpoint {path} is missing or damaged. Restore it from a backup.")
        return path

    def drop_history(self, version: int) -> None:
        self._path("history", version).unlink(missing_ok=True)

    def _path(self, kind: str, version: int) -> Path:
        return self._folder / f"{kind}-{version:06}.safetensors"
