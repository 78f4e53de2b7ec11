"""The layouts that a folder of arrays may have."""

from collections.abc import Callable
from pathlib import Path

from fl_core.data.dataset import Parts
from fl_core.data.formats import cifar, idx, npz, stl10, svhn

FolderReader = Callable[[dict[str, Path]], Parts | None]
"""From a folder's files, by their names in lower case, to its records. None if the folder has another layout."""

FOLDER_READERS: tuple[FolderReader, ...] = (
    npz.read_folder,
    idx.read_folder,
    cifar.read_folder,
    svhn.read_folder,
    stl10.read_folder,
)
