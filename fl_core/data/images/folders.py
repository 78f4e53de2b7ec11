"""A folder for each class, alone or under `train` and `test`."""

import os
from collections.abc import Iterator
from pathlib import Path

from fl_core.data.images.photos import Photos
from fl_core.data.listing import TEST_NAMES, TRAINING_NAMES, Skipped, is_stray


def files_under(root: Path, skipped: list[Skipped]) -> Iterator[str]:
    """Paths from `root`. Links are followed, and a folder that two of them lead to is read once."""
    seen = set()

    def unreadable(error: OSError) -> None:
        skipped.append(Skipped(os.path.relpath(error.filename, root), error.strerror or "it cannot be read"))

    for folder, inner, names in os.walk(root, onerror=unreadable, followlinks=True):
        here = Path(folder).relative_to(root)
        if (real := os.path.realpath(folder)) in seen:
            skipped.append(Skipped(here.as_posix(), "it is a folder that has been read under another name"))
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not is_stray(name))
        for name in sorted(name for name in names if not is_stray(name)):
            if os.path.isfile(os.path.join(folder, name)):
                yield (here / name).as_posix()
            else:
                skipped.append(Skipped((here / name).as_posix(), "it is a broken link, or not a file"))


def read_folders(root: Path, *, by_site: bool, labelled: bool = True) -> tuple[Photos, Photos]:
    """The training part and the test part, either of which may be empty."""
    train, test = Photos(root), Photos(root)
    paths = [name.split("/") for name in files_under(root, train.skipped)]
    tops = {parts[0].lower() for parts in paths if len(parts) > 2}
    test_name = next((name for name in TEST_NAMES if name in tops), None)
    # A class may be called "train". Then it holds images, and not folders.
    in_parts = bool(tops.intersection(TRAINING_NAMES)) or tops == {test_name}
    for parts in paths:
        name, top, folders = "/".join(parts), parts[0].lower(), parts[in_parts:-1]
        part = test if in_parts and top == test_name else train
        if in_parts and len(parts) > 1 and top not in (*TRAINING_NAMES, test_name):
            part.skipped.append(Skipped(name, f"only train and {test_name or 'test'} are read"))
        elif not labelled:
            part.add(name, "")
        elif not folders:
            part.skipped.append(Skipped(name, "it is not in a class's folder"))
        elif by_site and len(folders) > 1:
            part.add(name, folders[1], folders[0])
        else:
            part.add(name, folders[0])
    return train, test
