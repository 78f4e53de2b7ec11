"""The job's `model`, and the `images` that it takes."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.base.names import Label
from fl_core.job.sections.fields import Range

MAX_SIDE = 4096
MAX_VOLUME_SIDE = 512
NOT_A_FILE = re.compile(r"pretrained$|job:|sha256:", re.IGNORECASE)

Activation = Literal["relu", "tanh"]
BatchNormMode = Literal["frozen", "shared", "group_norm"]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]

Size = Annotated[Side | tuple[Side, Side], expecting(f"a number of pixels up to {MAX_SIDE}, or [height, width]")]


class Model(Section):
    name: Annotated[Label, AnyCase]
    input: tuple[Annotated[int, Field(ge=1, le=100_000)], ...] = Field(min_length=1, max_length=4)
    hidden: int | None = Field(default=None, ge=1, le=8192)
    layers: int | None = Field(default=None, ge=1, le=16)
    activation: Annotated[Activation | None, AnyCase] = None
    init: Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00-\x1f]+$")] | None = None
    trainable: tuple[Label, ...] = Field(default=("all",), min_length=1, max_length=1000)
    batch_norm: Annotated[BatchNormMode | None, AnyCase] = None

    @field_validator("init")
    @classmethod
    def _words_in_any_case(cls, init: str | None) -> str | None:
        return init.lower().replace(" ", "") if init and NOT_A_FILE.match(init.strip()) else init

    @field_validator("trainable", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, names: Any) -> Any:
        return ("all",) if names is None else (names,) if isinstance(names, str) else names

    @property
    def library(self) -> str | None:
        prefix, slash, _ = self.name.partition("/")
        return prefix if slash and prefix in ("timm", "torchvision") else None

    @property
    def init_file(self) -> Path | None:
        return Path(self.init) if self.init and not NOT_A_FILE.match(self.init) else None

    @property
    def batch_norm_mode(self) -> BatchNormMode:
        """Statistics that were never learnt are not worth freezing."""
        return self.batch_norm or ("frozen" if self.init else "shared")


class Images(Section):
    resize: Size | None = None
    crop: Size | None = None
    augment: Annotated[
        bool | tuple[Annotated[Literal["crop", "flip"], AnyCase], ...],
        expecting("true, false, or a list of crop and flip"),
    ] = False
    window: Range | None = None

    @property
    def augmentations(self) -> tuple[str, ...]:
        return self.augment if isinstance(self.augment, tuple) else ("crop", "flip") * self.augment


def sides(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
