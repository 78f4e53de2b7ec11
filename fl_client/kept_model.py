"""The site's copy of the last whole model that it downloaded. It is a cache: each use is checked by hash."""

import logging
from pathlib import Path

import safetensors
import safetensors.numpy

from fl_client.contributions import HeldModel
from fl_client.effects import StoreModel
from fl_core.errors import InputError
from fl_core.files import make_private_folder, write_atomically

log = logging.getLogger(__name__)

_FILE_NAME = "model.safetensors"


def keep(cache: Path, model: StoreModel) -> None:
    content = safetensors.numpy.save({"weights": model.weights}, {"job": model.job_id, "version": str(model.version)})
    try:
        make_private_folder(cache)
        write_atomically(cache / _FILE_NAME, content)
    except (InputError, OSError) as error:
        log.warning("The model could not be kept, so a restart will download it again: %s", error)


def kept(cache: Path) -> HeldModel | None:
    try:
        with safetensors.safe_open(cache / _FILE_NAME, "np") as file:
            return HeldModel(file.metadata()["job"], int(file.metadata()["version"]), file.get_tensor("weights"))
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError):
        return None
