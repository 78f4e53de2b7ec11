"""The site's copy of a model that it downloaded, and of its control variate. A model is checked by hash in use."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from fl_client.protocol.contributions import HeldModel
from fl_client.protocol.effects import StoreModel
from fl_core.base.errors import ShieldwallError
from fl_core.base.files import make_private_folder, write_atomically

log = logging.getLogger(__name__)

_FILE_NAME = "model.safetensors"


def keep(cache: Path, model: StoreModel) -> None:
    arrays = {name: values for name, values in vars(model).items() if isinstance(values, np.ndarray)}
    content = safetensors.numpy.save(arrays, {"job": model.job_id, "version": str(model.version)})
    try:
        make_private_folder(cache)
        write_atomically(cache / _FILE_NAME, content)
    except ShieldwallError as error:
        log.warning("The model could not be kept, so a restart will download it again: %s", error)


def forget_own_control(cache: Path, job_id: str) -> None:
    """Deletes the file if it still has the site's own control variate for that job. That needs no room on the disk."""
    path = cache / _FILE_NAME
    with suppress(OSError, KeyError, TypeError, safetensors.SafetensorError):
        with safetensors.safe_open(path, "np") as file:
            names = file.keys()
            has_it = file.metadata()["job"] == job_id and "own_control" in names
        if has_it:
            path.unlink()


def kept(cache: Path) -> HeldModel | None:
    try:
        with safetensors.safe_open(cache / _FILE_NAME, "np") as file:
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
            return HeldModel(file.metadata()["job"], int(file.metadata()["version"]), **arrays)
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError):
        return None
