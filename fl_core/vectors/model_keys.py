"""What a file that a job names in `model.init` says of itself. It may be a bare state dict, which says nothing."""

from pathlib import Path
from typing import Any

import safetensors

from fl_core.base.errors import InputError
from fl_core.vectors.model_file import METADATA_KEY, ModelFile, read_model


def job_keys_in(path: Path) -> dict[str, Any]:
    if (stored := _if_ours(path)) is None:
        raise InputError("model.init: the file does not say what model it is. Give the job its model.name and classes.")
    return (stored.recipe.sections if stored.recipe else {}) | stored.job_keys


def is_personalised(path: Path) -> bool:
    stored = _if_ours(path)
    return bool(stored and stored.personalised)


def _if_ours(path: Path) -> ModelFile | None:
    try:
        with safetensors.safe_open(path, "np") as file:
            is_ours = METADATA_KEY in (file.metadata() or {})
    except OSError as error:
        raise InputError(f"model.init: cannot read {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError:
        return None
    return read_model(path) if is_ours else None
