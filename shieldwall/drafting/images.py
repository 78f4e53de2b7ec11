"""A first job for photos, scans, arrays or text."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.data.brightness import NEARLY_BLACK
from fl_core.data.card import listed
from fl_core.data.dataset import Dataset
from fl_core.data.fitting import WHERE_MASKS_GO
from fl_core.data.images.formats.image import UnreadableImageError, Window
from fl_core.data.images.formats.table import open_slices, stored_slices
from fl_core.data.images.framing import part_of
from fl_core.data.images.photos import Photos
from shieldwall.drafting.annotations import draft_annotated, draft_masks, draft_survival
from shieldwall.drafting.draft import Draft, DraftedTask, draft_task, rounded_outwards

_FILES_LOOKED_AT = 32
_SMALLEST_SIDE, _LARGEST_SIDE = 4, 64
_LARGEST_MASK_SIDE = 128
_MASKS_LOOKED_AT = 256
# Each is looked through only if the one before clips, since a wide window is a coarse one.
_WIDE_WINDOWS = (16.0, 2.0**17, 2.0**33)
_WINDOW_COMMENT = "  # The pixel values, in the files' own units, that become 0 and 1. Narrow it to what matters."


def draft_photos(photos: Photos, task: DraftedTask | None) -> Draft:
    if task == "regression":
        raise InputError("--task regression needs a table or arrays, and the data is image files.")
    draws_masks = "masks" in photos.annotations and task in (None, "segmentation")
    draft = _draft_masks(photos) if draws_masks else _draft_labels(photos, task)
    side = min(min(photo.header.height, photo.header.width) for photo in photos.files)
    side = min(_LARGEST_MASK_SIDE if draws_masks else _LARGEST_SIDE, max(_SMALLEST_SIDE, side))
    is_coloured = False
    if part_of(photos).needs_window or all(map(_is_dark, _pictures(photos, None))):
        draft.lines += _window_lines(*_extremes(photos))
    else:
        is_coloured = any(picture.mode == "RGB" for picture in _pictures(photos, None))
    if part_of(photos).slices:
        draft.lines.append("# This takes each slice of a volume. For whole volumes, give input: [1, 32, 64, 64].")
    model = "unet" if draws_masks else "cnn-small"
    draft.lines += [
        f"# Each image is scaled {'' if draws_masks else 'and cropped '}to the input: channels, height and width.",
        f"model: {{name: {model}, input: [{3 if is_coloured else 1}, {side}, {side}]}}",
    ]
    return draft


def _draft_labels(photos: Photos, task: DraftedTask | None) -> Draft:
    others = [photo.other_labels for photo in photos.files]
    if "outcomes" in photos.annotations and task in (None, "survival"):
        return draft_survival(np.array([own.outcome[0] for own in others if own.outcome]))
    labels = Counter(label for record in photos.records() for label in {photo.label for photo in record.files} - {""})
    if len(labels) == 1 or "images" in map(folded, labels):
        raise InputError(
            f"The images' classes would be {listed(sorted(labels))}. Put them in a folder for each of two classes or "
            f"more. If they have masks: {WHERE_MASKS_GO}"
        )
    return draft_task(labels, None, task, photos.label_map.values())


def _draft_masks(photos: Photos) -> Draft:
    draft = draft_masks(_masks(photos), photos.label_map.values())
    if any(photo.other_labels.mask.lower().endswith((".jpg", ".jpeg")) for photo in photos.files):
        draft.remarks.append("Some masks are JPEG files, which change small numbers. Check the classes, or use PNG.")
    return draft


def _masks(photos: Photos) -> Iterator[NDArray[Any]]:
    """Of some of the files, evenly spread."""
    for photo in photos.files[:: math.ceil(len(photos.files) / _MASKS_LOOKED_AT)]:
        if photo.other_labels.mask:
            with suppress(UnreadableImageError):
                yield from stored_slices(photos.root / photo.other_labels.mask)


def _pictures(photos: Photos, window: Window) -> Iterator[Image.Image]:
    """Of a few files, evenly spread."""
    for photo in photos.files[:: math.ceil(len(photos.files) / _FILES_LOOKED_AT)]:
        with suppress(UnreadableImageError):
            yield from open_slices(photos.root / photo.name, window)


def _is_dark(picture: Image.Image) -> bool:
    return picture.mode == "F" and np.asarray(picture).max() <= NEARLY_BLACK


def _extremes(photos: Photos) -> tuple[float, float]:
    """In the files' own units."""
    for reach in _WIDE_WINDOWS:
        greys = (np.asarray(picture) for picture in _pictures(photos, (-reach, reach)) if picture.mode == "F")
        extremes = np.array([(grey.min(), grey.max()) for grey in greys], np.float64)
        if not len(extremes):
            raise InputError("None of the images can be decoded. `shieldwall data check` says why.")
        if 0 < extremes.min() <= extremes.max() < 1:
            break
    values = (2 * extremes - 1) * reach
    return float(values.min()), float(values.max())


def draft_arrays(data: Dataset, task: DraftedTask | None) -> Draft:
    shape = data.x.shape[1:]
    if data.is_text:
        if task not in (None, "next_token"):
            raise InputError(f"--task {task} does not suit text. Leave it out.")
        return _draft_text(data)
    if data.annotations is None:
        labels = Counter(map(data.name_of, data.y.tolist()))
        is_numbered = data.y.dtype.kind == "i" and task is None
        numbers = data.y.tolist() if data.has_values else None
        draft = draft_task(labels, None if is_numbered else numbers, task)
    else:
        draft = draft_annotated(data, task)
    rows = np.linspace(0, len(data) - 1, _FILES_LOOKED_AT).astype(np.int64)
    records = [data.record(row) for row in rows]
    if records[0].dtype.kind != "f" and data.pixels(rows).max() <= NEARLY_BLACK:
        draft.lines += _window_lines(0, float(np.max(records)))
    is_image = len(shape) >= 3 and min(shape[1:]) >= _SMALLEST_SIDE
    model = "cnn-small" if is_image else "mlp"
    if len(data.part.annotation_shape) > 1:
        model = "unet"
    draft.lines.append(f"model: {{name: {model}, input: {list(shape)}}}")
    return draft


def _draft_text(data: Dataset) -> Draft:
    if max(map(len, data.y.tolist())) > 1:
        raise InputError(
            "The text is in words, so its job needs a vocabulary. Make one with `shieldwall data vocabulary`, "
            "and start from examples/paper-b/reddit.yaml."
        )
    lines = ["# It predicts the next character from this many.", f"model: {{name: lstm, input: [{data.x.shape[1]}]}}"]
    return Draft(lines, protects_records=False)


def _window_lines(lowest: float, highest: float) -> list[str]:
    low, high = rounded_outwards(lowest, highest)
    return ["images:", _WINDOW_COMMENT, f"  window: [{low}, {high}]"]
