"""Finds the images that a label file's row names.

The row may have been written on Windows, in another letter case, in another folder, or without the suffix.
"""

import functools
import os
from pathlib import Path, PureWindowsPath

from fl_core.base.names import folded
from fl_core.data.images.folders import files_under
from fl_core.data.images.formats.table import SUFFIXES

_Index = dict[str, dict[str, tuple[str, ...]]]
"""By a last name: each path that it may stand for, and that path's parts as a row would write them."""


class Finder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def find(self, written: str) -> list[str]:
        """The paths from the root that it could mean: files, or else folders."""
        exact = os.path.join(self._root, written.replace("\\", "/"))
        if os.path.isfile(exact):
            return [os.path.relpath(exact, self._root)]
        path = PureWindowsPath(folded(written))
        matches = (_matching(path, index.get(path.name, {})) for index in self._indexes)
        return next(filter(None, matches), [])

    def files_of(self, found: str) -> list[str]:
        """A folder stands for all that it holds, such as a DICOM series."""
        if not os.path.isdir(self._root / found):
            return [found]
        return [f"{found}/{name}" for name in files_under(self._root / found, [])]

    @functools.cached_property
    def _indexes(self) -> tuple[_Index, ...]:
        """In order of preference."""
        by_name: _Index = {}
        by_stem: _Index = {}
        by_folder: _Index = {}
        for name in files_under(self._root, []):
            parts = tuple(folded(name).split("/"))
            by_name.setdefault(parts[-1], {})[name] = parts
            if suffix := next((own for own in SUFFIXES if parts[-1].endswith(own)), None):
                stem = parts[-1].removesuffix(suffix)
                by_stem.setdefault(stem, {})[name] = (*parts[:-1], stem)
            for depth in range(1, len(parts)):
                folder = "/".join(name.split("/")[:depth])
                by_folder.setdefault(parts[depth - 1], {})[folder] = parts[:depth]
        return by_name, by_stem, by_folder


def _matching(path: PureWindowsPath, found: dict[str, tuple[str, ...]]) -> list[str]:
    """Never by the last name alone: a missing cat/1.jpg must not become dog/1.jpg."""
    if path.anchor:
        inside = [name for name, parts in found.items() if path.parts[-len(parts) :] == parts]
        return [name for name in inside if len(found[name]) == max(len(found[other]) for other in inside)]
    ending = [name for name, parts in found.items() if parts[-len(path.parts) :] == path.parts]
    return [name for name in ending if found[name] == path.parts] or ending
