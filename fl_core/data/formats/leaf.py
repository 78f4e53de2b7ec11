"""LEAF's JSON (Caldas et al., 2018): FEMNIST's images, Shakespeare's characters and Reddit's words.

Its `num_samples` is wrong in some of LEAF's own files, and is never read.
"""

import dataclasses
import gzip
import json
import math
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset, Parts
from fl_core.data.listing import TEST_NAMES, TRAINING_NAMES, is_stray
from fl_core.job.text import MAX_TOKEN_LENGTH, PADDING

MAX_FILE_BYTES = 1 << 30
_PAD = "<PAD>"

Records = tuple[NDArray[Any], NDArray[Any]]


def is_leaf_file(path: Path) -> bool:
    return path.name.lower().endswith((".json", ".json.gz")) and not is_stray(path.name)


def read_folder(path: Path) -> Parts | None:
    """A folder of JSON files and nothing else, or one that has such folders for training and testing."""
    train, test = files_of_the_parts(path)
    return Parts.of(read_files(train) if train else None, read_files(test) if test else None)


def files_of_the_parts(path: Path) -> tuple[list[Path], list[Path]]:
    """Those for training, and those for testing. Both are empty for a folder of another layout."""
    folders = {folder.name.lower(): folder for folder in path.iterdir() if folder.is_dir()}
    train, test = (
        next((found for name in names if name in folders and (found := _files(folders[name]))), [])
        for names in (TRAINING_NAMES, TEST_NAMES)
    )
    return train or ([] if test else _files(path)), test


def _files(folder: Path) -> list[Path]:
    """Photos often have JSON files beside them."""
    entries = [entry for entry in sorted(folder.iterdir()) if not is_stray(entry.name)]
    entries = [entry for entry in entries if entry.suffix.lower() not in (".md", ".txt")]
    return entries if all(map(is_leaf_file, entries)) else []


def read_files(paths: Sequence[Path]) -> Dataset:
    users = sorted((found for path in paths for found in _users(path)), key=lambda found: found[0])
    if len({(x.shape[1:], x.dtype.kind, y.dtype.kind == "U") for _, (x, y) in users}) != 1:
        raise InputError(f"{paths[0].parent}: the LEAF files hold no records, or records of different kinds.")
    x, y = (np.concatenate(column) for column in zip(*(records for _, records in users), strict=True))
    sites = np.repeat([name for name, _ in users], [len(own) for _, (_, own) in users])
    return dataclasses.replace(Dataset.from_arrays(x, y, source=str(paths[0].parent)), sites=sites)


def _users(path: Path) -> Iterator[tuple[str, Records]]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB; split it")
        for name, own in json.loads(content)["user_data"].items():
            if len(own["x"]) != len(own["y"]):
                raise ValueError(f"the user {name!r:.60} has {len(own['x'])} of x and {len(own['y'])} of y")
            if own["y"] and len((records := _records(own["x"], own["y"]))[1]):
                yield name, records
    except KeyError as error:
        raise InputError(f"{path} is not LEAF's JSON: it lacks the key {error}.") from None
    except (ValueError, TypeError, AttributeError, RecursionError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} cannot be read as LEAF's JSON: {error}.") from None


def _records(x: list[Any], y: list[Any]) -> Records:
    if isinstance(y[0], dict):
        return _next_words(x, y)
    if isinstance(x[0], str):
        if len(set(map(len, x))) > 1:
            raise ValueError("its texts differ in length")
        return np.array(x).view("U1").reshape(len(x), -1), np.array(y, str)
    values = np.array(x, np.float32)
    side = math.isqrt(values[0].size)
    # FEMNIST's images are stored flat.
    return (values.reshape(-1, 1, side, side) if values.shape[1:] == (784,) else values), np.array(y)


def _next_words(comments: list[Any], targets: list[Any]) -> Records:
    """A record for each word to predict, with the words before it in its sequence."""
    contexts, words = [], []
    for sequences, target in zip(comments, targets, strict=True):
        for tokens, following in zip(sequences, target["target_tokens"], strict=True):
            for place, (_, word) in enumerate(zip(tokens, following, strict=True), 1):
                if word != _PAD:
                    contexts.append([PADDING] * (len(tokens) - place) + tokens[:place])
                    words.append(word)
    # Longer than any in a vocabulary, so that a cut token matches none.
    kind = f"U{MAX_TOKEN_LENGTH + 1}"
    return np.array(contexts, kind), np.array(words, kind)
