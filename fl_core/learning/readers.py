"""Finds the layout of DATA from its path, and reads it."""

from pathlib import Path

from fl_core.errors import InputError
from fl_core.learning import builtin
from fl_core.learning.dataset import Dataset, Parts
from fl_core.learning.formats import cifar, idx, npz, stl10, svhn

_BUILT_IN = "builtin:"


def is_builtin(data: str | Path) -> bool:
    return str(data).lower().startswith(_BUILT_IN)


def read_data(data: str | Path) -> Parts:
    name = str(data).lower().removeprefix(_BUILT_IN).strip()
    if is_builtin(data) and name == "digits":
        return builtin.digits()
    path = builtin.downloaded(name) if is_builtin(data) else Path(data).expanduser()
    try:
        parts = _read_folder(path) if path.is_dir() else npz.read_npz(path)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
    if parts.test and parts.test.x.shape[1:] != parts.train.x.shape[1:]:
        raise InputError(f"{path}: the training and test records differ in shape.")
    return parts


def read_evaluation_data(data: str | Path) -> Dataset:
    """The test part, or all of a data set that has only one part."""
    parts = read_data(data)
    return parts.test or parts.train


def _read_folder(folder: Path) -> Parts:
    files = {path.name.lower(): path for path in sorted(folder.iterdir()) if path.is_file() and path.name[0] != "."}
    for layout in (npz, idx, cifar, svhn, stl10):
        if parts := layout.read_folder(files):
            return parts
    raise InputError(
        f"{folder} holds neither train.npz nor the files of IDX, CIFAR, SVHN or STL-10. "
        "If they are in an archive or a folder inside it, give the folder that holds them unpacked."
    )
