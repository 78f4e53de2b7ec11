"""The model file: safetensors, with all that is needed to rebuild the model in its metadata."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors
from pydantic import BaseModel, ConfigDict

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.job.files import spec_digest
from fl_core.job.framing import Framing
from fl_core.job.schema import Job
from fl_core.job.sections.installed_task import TaskOptions, TaskPackage
from fl_core.job.sections.learners import Additions
from fl_core.job.sections.model import Images, Model
from fl_core.job.sections.outcomes import Regression, Segmentation, Survival
from fl_core.job.sections.table import Table
from fl_core.job.tasks import TaskSpec, implied_task
from fl_core.vectors.tensor_file import tensor_pieces
from fl_core.vectors.weights import Layout

METADATA_KEY = "shieldwall"
PERSONALISED_NOTICE = (
    "This model was tuned on a site's own records without noise, so that site's privacy guarantee no longer covers it. "
    "Guard it like those records."
)

Start = Literal["random", "pretrained", "earlier_model"]

# Not the seed: the first weights would follow from it, and they help an attacker to tell what training added.
_RECIPE_KEYS = {"rounds", "training", "adversarial", "pirf", "ngpa", "evaluation"}
_NOT_JOB_KEYS = {"version", "layout", "additions", "recipe", "personalised", "fingerprint"}


class Recipe(BaseModel):
    """How the model was trained, so that a site can tune it or train its like. Release 0.1.0 wrote none."""

    model_config = ConfigDict(frozen=True)

    job_digest: str
    """As in the ledger of each site that took part."""
    start: Start
    sections: dict[str, Any]
    """Of the job. They are checked only when they are used, so that a later release's keys do not spoil the file."""


class Personalisation(BaseModel):
    """One tuning on a site's own records, outside any privacy guarantee."""

    model_config = ConfigDict(frozen=True)

    site: str | None
    """The client's name, if its folder was given."""
    epochs: int


class _Metadata(BaseModel):
    version: Literal[1]
    model: Model
    images: Images
    classes: int | tuple[str, ...]
    layout: Layout
    regression: Regression | None = None
    vocabulary: tuple[str, ...] | None = None
    table: Table | None = None
    additions: Additions = Additions()
    task: str | None = None
    """Written only where the other keys do not imply it."""
    survival: Survival | None = None
    segmentation: Segmentation | None = None
    task_options: TaskOptions | None = None
    task_package: TaskPackage | None = None
    recipe: Recipe | None = None
    personalised: tuple[Personalisation, ...] = ()
    fingerprint: tuple[float, ...] = ()


@dataclass(frozen=True)
class ModelFile:
    model: Model
    task_spec: TaskSpec
    layout: Layout
    weights: Floats
    framing: Framing
    additions: Additions
    _metadata: _Metadata = field(repr=False)

    @property
    def recipe(self) -> Recipe | None:
        return self._metadata.recipe

    @property
    def personalised(self) -> tuple[Personalisation, ...]:
        """The earliest first. If there is any, no ε may be stated for this model."""
        return self._metadata.personalised

    @property
    def fingerprint(self) -> tuple[float, ...]:
        """Some of the answers of a model that was given to `simulate` as an object. Empty for any other."""
        return self._metadata.fingerprint

    @property
    def job_keys(self) -> dict[str, Any]:
        """Those of its job that say what the model is, what it reads and what it answers."""
        return self._metadata.model_dump(mode="json", exclude_unset=True, exclude=_NOT_JOB_KEYS)

    def laid_out(self, layout: Layout, weights: Floats) -> "ModelFile":
        """The same model, with its tensors in another order."""
        metadata = self._metadata.model_copy(update={"layout": layout})
        return replace(self, layout=layout, weights=weights, _metadata=metadata)

    def serialise_tuned(self, weights: Floats, tunings: Sequence[Personalisation]) -> bytes:
        """The same model with those weights, and with these tunings marked after any earlier ones."""
        marks = (*self.personalised, *tunings)
        metadata = self._metadata.model_copy(update={"personalised": marks} if marks else {})
        described = metadata.model_dump_json(exclude_unset=True, exclude={"fingerprint"})
        return b"".join(tensor_pieces(self.layout.split(weights), _header(described, is_personalised=bool(marks))))

    @property
    def classes(self) -> int | tuple[str, ...]:
        return self.task_spec.classes


def personalised_report(tunings: Sequence[Personalisation]) -> dict[str, Any] | None:
    """The mark, as reports and exported files give it. None for a model that no site has tuned."""
    if not tunings:
        return None
    return {"notice": PERSONALISED_NOTICE, "tunings": [tuning.model_dump() for tuning in tunings]}


def start_of(model: Model) -> Start:
    if model.init is None:
        return "random"
    return "pretrained" if model.init == "pretrained" else "earlier_model"


def serialise_model(
    job: Job,
    layout: Layout,
    weights: Floats,
    personalised: Sequence[Personalisation] = (),
    fingerprint: Sequence[float] = (),
) -> bytes:
    return b"".join(model_pieces(job, layout, weights, personalised, fingerprint))


def model_pieces(
    job: Job,
    layout: Layout,
    weights: Floats,
    personalised: Sequence[Personalisation] = (),
    fingerprint: Sequence[float] = (),
) -> Iterator[bytes | memoryview]:
    """`personalised` is the mark of the model that the job started from."""
    # Where the first weights came from may be a path on its author's machine.
    model = job.model.model_copy(update={"init": None, "batch_norm": job.model.batch_norm_mode})
    metadata = _Metadata(
        version=1,
        model=model,
        images=job.images,
        classes=job.classes,
        layout=layout,
        regression=job.regression,
        vocabulary=job.tokens,
        table=job.table,
        additions=job.additions,
        task=job.task_spec.name,
        survival=job.survival,
        segmentation=job.segmentation,
        task_options=json.loads(job.task_options) if job.task_options else None,
        task_package=job.task_package,
        recipe=_recipe_of(job),
        personalised=tuple(personalised),
        fingerprint=tuple(fingerprint),
    )
    unused = _unused_keys(job)
    if not personalised:
        unused["personalised"] = True
    if not fingerprint:
        unused["fingerprint"] = True
    described = metadata.model_dump_json(exclude=unused)
    return tensor_pieces(layout.split(weights), _header(described, is_personalised=bool(personalised)))


def _header(described: str, *, is_personalised: bool) -> dict[str, str]:
    """The notice stands by itself, so that any viewer of safetensors shows it."""
    if is_personalised:
        return {METADATA_KEY: described, "privacy": PERSONALISED_NOTICE}
    return {METADATA_KEY: described}


def _recipe_of(job: Job) -> Recipe:
    return Recipe(
        job_digest=spec_digest(job.to_json()),
        start=start_of(job.model),
        sections=job.model_dump(mode="json", exclude_unset=True, include=_RECIPE_KEYS),
    )


def _unused_keys(job: Job) -> dict[str, Any]:
    """Those that release 0.1.0 lacks are written only where they matter, so that it can read every other file."""
    later = ("survival", "segmentation", "task_options", "task_package")
    unused: dict[str, Any] = {key: True for key in later if getattr(job, key) is None}
    if job.task_spec.name == implied_task(job.regression, job.tokens):
        unused["task"] = True
    unused["model"] = {
        "zero_head",
        *(key for key in ("lora", "hub", "normalise_features") if not getattr(job.model, key)),
    }
    if job.images.window is None:
        unused["images"] = {"window"}
    if job.table:
        unused["table"] = set() if job.table.text else {"text"}
        if not job.table.keeps_missing:
            unused["table"].add("missing")
        if job.table.time is None:
            unused["table"] |= {"time", "event"}
    return unused


def read_model(path: Path) -> ModelFile:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the model's own file, such as {path / 'model.safetensors'}.")
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = _Metadata.model_validate_json((file.metadata() or {})[METADATA_KEY])
            tensors = [file.get_tensor(name).reshape(shape).ravel() for name, shape in metadata.layout.tensors]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise InputError(f"{path} is damaged, from a later release, or not a Shieldwall model.") from None
    task_spec = TaskSpec(
        metadata.task or implied_task(metadata.regression, metadata.vocabulary),
        metadata.classes,
        metadata.regression,
        metadata.vocabulary,
        metadata.survival,
        metadata.segmentation,
        metadata.model.input,
        metadata.task_options or "{}",
        metadata.task_package,
    )
    framing = Framing.of(metadata.images, metadata.model, metadata.table, task_spec)
    weights = np.concatenate(tensors)
    return ModelFile(metadata.model, task_spec, metadata.layout, weights, framing, metadata.additions, metadata)
