"""`data check`: what a data set holds, and what would be left out of training."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from PIL import Image
from pydantic import BaseModel

from fl_core.base.errors import InputError
from fl_core.base.names import folded
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset
from fl_core.data.images.photos import Photos
from fl_core.data.listing import Skipped
from fl_core.data.readers import Source, Sources
from fl_core.data.tables.sheets import Sheet
from fl_core.job.schema import Job
from fl_core.job.tasks import class_names
from fl_core.learning.tasks.table import task_of

_DIM = 1 / 16


class Survey(BaseModel):
    samples: int
    """Of the training part, as are the classes."""
    classes: dict[str, int]
    test_samples: int
    skipped: list[dict[str, str]]
    unknown_classes: dict[str, int] = {}
    missing_classes: list[str] = []
    warnings: list[str]


def survey(sources: Sources, job: Job | None = None, label_map: Mapping[str, str] | None = None) -> Survey:
    """Decodes every image in full, as training would."""
    skipped: list[Skipped] = []
    warnings: list[str] = []
    train = _labels_of(sources.train, job, skipped, warnings)
    has_classes = not train.is_text and train.y.dtype.kind != "f" and (job is None or task_of(job).has_classes)
    found = Survey(
        samples=len(train),
        classes=_counts(train) if has_classes else {},
        test_samples=len(_labels_of(sources.test, job, skipped, warnings)) if sources.test else 0,
        skipped=[entry._asdict() for entry in skipped],
        warnings=warnings,
    )
    if job and len(train):
        if isinstance(sources.train, Dataset):
            train = sources.train.framed(job.framing)
        elif isinstance(sources.train, Photos) and not job.framing.takes_images:
            raise InputError("The data is image files, so the job's model.input must be [1 or 3, height, width].")
        task = task_of(job)
        labels = task.targets(train, label_map)
        found.warnings += task.misfits(train)
        if not task.has_classes:
            return found
        found.unknown_classes = _counts(train.take(np.flatnonzero(labels == UNKNOWN_LABEL)))
        present = set(labels.tolist())
        found.missing_classes = [name for place, name in enumerate(class_names(job.classes)) if place not in present]
    return found


def _labels_of(source: Source, job: Job | None, skipped: list[Skipped], warnings: list[str]) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, Sheet):
        found = source.readout(job.framing if job else source.own_framing())
        skipped += found.skipped
        return found.fitting
    labels = np.array(list(_readable_labels(source, skipped, warnings)), str)
    return Dataset(np.zeros((len(labels), 0)), labels)


def _readable_labels(photos: Photos, skipped: list[Skipped], warnings: list[str]) -> Iterator[str]:
    skipped += photos.skipped
    dim = 0
    for batch in photos.decoded(_is_dim, photos.files):
        for photo, outcome in batch:
            if isinstance(outcome, Skipped):
                skipped.append(outcome)
            else:
                dim += outcome
                yield photo.label
    if dim:
        warnings.append(
            f"{dim} 16-bit images use only the lowest sixteenth of their range, so they are nearly black. "
            "If they come from a 12-bit sensor, multiply them by 16."
        )


def _is_dim(picture: Image.Image) -> bool:
    return picture.mode == "F" and float(np.asarray(picture).max()) <= _DIM


def _counts(data: Dataset) -> dict[str, int]:
    """Names that differ only in letter case are one class, under its commonest spelling."""
    spellings = Counter(
        {data.name_of(label): int(count) for label, count in zip(*np.unique(data.y, return_counts=True), strict=True)}
    )
    commonest = {folded(name): name for name, _ in reversed(spellings.most_common())}
    counts: Counter[str] = Counter()
    for name, count in spellings.items():
        counts[commonest[folded(name)]] += count
    return dict(counts)
