"""The sizes and times of the files that a data set is read from. They tell whether it has changed, with none opened."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fl_client.store import inbox, ledger
from fl_client.store.folder import MEMBERSHIP_FILE
from fl_core.data.description import described, is_builtin
from fl_core.data.formats import leaf
from fl_core.data.images.formats.table import SUFFIXES as IMAGE_SUFFIXES
from fl_core.data.listing import is_stray

_LABEL_FILE_SUFFIXES = (".csv", ".tsv")
# The daemon itself may write these beside the data.
_LOG_SUFFIXES = (".log", ".out")
_IN_A_CLIENT_FOLDER = (MEMBERSHIP_FILE, ledger.FILE_NAME, inbox.FILE_NAME, "lock", "cache", "models")


class State(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    """It moves with the permissions too, and when a file is replaced by one of the same size and date."""


def state_of(path: str) -> State | None:
    """None if the file is out of reach."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return State(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True)
class FileStates:
    """By each file's whole path. Images are left out, since only reading the data tells which of them are used."""

    named: Mapping[str, State | None]
    """On the command line, or in a description."""
    in_folders: Mapping[str, State | None]

    @classmethod
    def of(cls, arguments: Iterable[str | Path]) -> "FileStates":
        """Raises InputError if a description cannot be read."""
        named: dict[str, State | None] = {}
        in_folders: dict[str, State | None] = {}
        for argument in arguments:
            # Before a description is read, so that no change can fall between the two unseen.
            named |= _states(_files_among([argument]))
            description = described(argument)
            named |= _states(_files_among(description.all_paths))
            for folder in filter(os.path.isdir, map(_whole, description.all_paths)):
                # Reading a folder that cannot be listed then says why.
                with suppress(OSError):
                    in_folders |= _states(_at_any_depth(folder) if description.reader else _of_a_layout(folder))
        return cls(named, in_folders)

    @property
    def all(self) -> dict[str, State | None]:
        return {**self.named, **self.in_folders}

    def of_images_only(self) -> "FileStates":
        """Whatever else lies beside a site's images plays no part in them, but for a label file."""
        kept = {path: state for path, state in self.in_folders.items() if path.lower().endswith(_LABEL_FILE_SUFFIXES)}
        return FileStates(self.named, kept)


def _whole(path: str | Path) -> str:
    return str(Path(os.path.expanduser(path)).absolute())


def _states(paths: Iterable[str]) -> dict[str, State | None]:
    return {path: state_of(path) for path in paths}


def _files_among(paths: Iterable[str | Path]) -> list[str]:
    return [_whole(path) for path in paths if not is_builtin(path) and not os.path.isdir(_whole(path))]


def _of_a_layout(folder: str) -> Iterator[str]:
    for name in _may_be_data(os.listdir(folder)):
        path = os.path.join(folder, name)
        if not name.lower().endswith(IMAGE_SUFFIXES) and os.path.isfile(path):
            yield path
    for part in leaf.files_of_the_parts(Path(folder)):
        yield from map(str, part)


def _at_any_depth(root: str) -> Iterator[str]:
    """A site's own reader may open any of them."""
    seen = set()
    for folder, inner, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        kept = set(_may_be_data([*inner, *names]))
        inner[:] = sorted(kept.intersection(inner))
        yield from (os.path.join(folder, name) for name in kept.intersection(names))


def _may_be_data(names: list[str]) -> Iterator[str]:
    """Of all that one folder holds."""
    is_a_client_folder = MEMBERSHIP_FILE in names
    for name in names:
        if is_a_client_folder and name.removesuffix("-journal") in _IN_A_CLIENT_FOLDER:
            continue
        if not (is_stray(name) or name == "__pycache__" or name.lower().endswith(_LOG_SUFFIXES)):
            yield name
