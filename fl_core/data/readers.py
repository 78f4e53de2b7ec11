"""Finds the layout of DATA from its path, and reads it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fl_core.base.errors import InputError
from fl_core.data import builtin
from fl_core.data.dataset import Dataset, Parts
from fl_core.data.description import BUILT_IN_PREFIX, described, is_builtin
from fl_core.data.formats import leaf, npz
from fl_core.data.formats.table import FOLDER_READERS
from fl_core.data.images import folders, label_files
from fl_core.data.images.photos import Photos
from fl_core.data.listing import TEST_NAMES, TRAINING_NAMES, is_stray
from fl_core.data.tables.sheets import Sheet
from fl_core.job.framing import Framing

Source = Dataset | Photos | Sheet
"""Records that have yet to be fitted to a model's input."""


@dataclass(frozen=True)
class Sources:
    train: Source
    test: Source | None

    def framed(self, framing: Framing | None) -> Parts:
        """Without a framing, the records keep their own shape."""
        if framing is None and isinstance(self.train, Dataset) and not isinstance(self.test, Photos | Sheet):
            return Parts(self.train, self.test)
        if (framing := framing or self.train.own_framing()) is None:
            raise InputError("The images differ in size. Give --job, whose model.input says what to resize them to.")
        return Parts(self.train.framed(framing), self.test.framed(framing) if self.test else None)


def open_data(data: str | Path, *, by_site: bool = False, cache: Path | None = None) -> Sources:
    """Arrays are read, and image files only listed. `cache` is a folder in which to keep those once resized."""
    data = described(data).path
    name = str(data).lower().removeprefix(BUILT_IN_PREFIX).strip()
    if is_builtin(data) and name == "digits":
        return _arrays(builtin.digits(), data)
    path = builtin.downloaded(name) if is_builtin(data) else Path(data).expanduser()
    try:
        if leaf.is_leaf_file(path) and not path.is_dir():
            return Sources(leaf.read_files([path]), None)
        if not path.is_dir():
            return (
                _csv(path, cache) if path.suffix.lower() in label_files.SUFFIXES else _arrays(npz.read_npz(path), path)
            )
        if parts := _in_a_known_layout(path, files := _files_in(path)):
            return _arrays(parts, path)
        if not (listed := _listed(files)) and "train.csv" in files:
            train, test = Sheet.read(files["train.csv"]).parts()
            return Sources(train, Sheet.read(files["test.csv"]) if "test.csv" in files else test)
        return _photos(path, *(listed or folders.read_folders(path, by_site=by_site)), cache)
    except OSError as error:
        raise _unreadable(path, error) from None


def open_unlabelled(data: str | Path, *, cache: Path | None = None) -> Source:
    """Images in folders at any depth, an .npz of `x`, or the training part of a data set, whose labels are not used."""
    data = described(data).path
    if is_builtin(data) or (path := Path(data).expanduser()).suffix.lower() in label_files.SUFFIXES:
        return open_data(data, cache=cache).train
    try:
        if not path.is_dir():
            return npz.read_npz(path, labelled=False).train
        if "train.npz" in (files := _files_in(path)):
            return npz.read_npz(files["train.npz"], labelled=False).train
        if parts := _in_a_known_layout(path, files):
            return parts.train
        photos = folders.read_folders(path, by_site=False, labelled=False)[0]
        photos.merge_copies()
    except OSError as error:
        raise _unreadable(path, error) from None
    if not photos:
        raise InputError(f"{path} holds no images to train on. Give a folder of them, or an .npz with an array x.")
    photos.cache_path = cache and cache / "train.sqlite"
    return photos


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.")


def _files_in(folder: Path) -> dict[str, Path]:
    paths = sorted(folder.iterdir())
    return {path.name.lower(): path for path in paths if path.is_file() and not is_stray(path.name)}


def _in_a_known_layout(folder: Path, files: dict[str, Path]) -> Parts | None:
    found = (read(files) for read in FOLDER_READERS)
    return next(filter(None, found), None) or leaf.read_folder(folder)


def read_data(data: str | Path, framing: Framing | None = None, *, by_site: bool = False) -> Parts:
    return open_data(data, by_site=by_site).framed(framing)


def open_evaluation_data(data: str | Path, *, cache: Path | None = None) -> Source:
    """The test part, or all of a data set that has only one part."""
    sources = open_data(data, cache=cache)
    return sources.test or sources.train


def _csv(path: Path, cache: Path | None) -> Sources:
    try:
        return _photos(path, *label_files.read_label_file(path), cache)
    except label_files.NoHeaderError:
        return Sources(*Sheet.read(path).parts())


def _arrays(parts: Parts, origin: str | Path) -> Sources:
    if parts.test and parts.test.x.shape[1:] != parts.train.x.shape[1:]:
        raise InputError(f"{origin}: the training and test records differ in shape.")
    return Sources(parts.train, parts.test)


def _listed(files: dict[str, Path]) -> tuple[Photos, Photos] | None:
    """A folder's one label file, or its train.csv and test.csv. Tables of anything else are passed over."""
    tables = {}
    for path in files.values():
        if path.suffix.lower() in (".csv", ".tsv"):
            with suppress(label_files.NoHeaderError):
                tables[path] = label_files.read_label_file(path)
    if len(tables) < 2:
        return next(iter(tables.values()), None)
    by_stem = {path.stem.lower(): listed for path, (listed, _) in tables.items()}
    train, test = (
        next((by_stem[name] for name in names if name in by_stem), None) for names in (TRAINING_NAMES, TEST_NAMES)
    )
    if train is None or test is None:
        raise InputError(f"There are several label files: {', '.join(map(str, tables))}. Give the one to read.")
    return train, test


def _photos(path: Path, train: Photos, test: Photos, cache: Path | None) -> Sources:
    train.merge_copies()
    test.merge_copies(besides=train)
    if not (train or test):
        first = "".join(f" ({file}: {reason}.)" for file, reason in train.skipped[:1])
        raise InputError(
            f"{path} gives no labelled records.{first} Give a folder with a folder of images for each class, a CSV "
            "with the header file,label, an .npz, or the unpacked folder of IDX, CIFAR, SVHN, STL-10 or LEAF."
        )
    if cache:
        train.cache_path, test.cache_path = cache / "train.sqlite", cache / "test.sqlite"
    return Sources(train, test or None) if train else Sources(test, None)
