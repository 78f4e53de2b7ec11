"""The job's `model`, and the `images` that it takes."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fl_core.base.documents import AnyCase, Section, expecting, key_in, value_in
from fl_core.base.names import Label
from fl_core.job.sections.fields import Range

MAX_SIDE = 4096
MAX_VOLUME_SIDE = 512
MAX_CONFIG_BYTES = 1 << 16
MAX_TOKENISER_BYTES = 32 << 20
HUB_PREFIX = "hf/"
NOT_A_FILE = re.compile(r"pretrained$|job:|sha256:", re.IGNORECASE)
_REPOSITORY = re.compile(r"(?!.*(\.\.|--))\w[\w.-]*/\w[\w.-]*", re.ASCII)

Activation = Literal["relu", "tanh"]
BatchNormMode = Literal["frozen", "shared", "group_norm"]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]

Size = Annotated[Side | tuple[Side, Side], expecting(f"a number of pixels up to {MAX_SIDE}, or [height, width]")]


def _one_name_is_a_list(names: Any) -> Any:
    return (names,) if isinstance(names, str) else names


def _folded_name(name: Any) -> Any:
    """Letter case matters only in the name of a repository on the hub."""
    if not isinstance(name, str):
        return name
    name = name.strip()
    if name.lower().startswith(HUB_PREFIX):
        return HUB_PREFIX + name[len(HUB_PREFIX) :]
    return name.lower()


LayerNames = Annotated[tuple[Label, ...], Field(min_length=1, max_length=1000), BeforeValidator(_one_name_is_a_list)]


class Lora(Section):
    rank: int = Field(default=8, ge=1, le=1024)
    """The matrices' thin side."""
    targets: LayerNames | None = None
    """The layers that get an adapter.

    Default: linear layers but the head, else convolutions
    """
    alpha: float | None = Field(default=None, ge=0.1, le=10_000)
    """An adapter's output is multiplied by `alpha` / `rank`.

    Default: twice `rank`
    """

    @property
    def scale(self) -> float:
        """What an adapter's output is multiplied by."""
        return self.alpha / self.rank if self.alpha else 2.0


class Hub(Section):
    """What a site needs to build an `hf/` model. The coordinator writes it when the job is submitted."""

    config: str = Field(max_length=MAX_CONFIG_BYTES)
    """The model's configuration, as JSON."""
    tokeniser_bytes: int = Field(default=0, ge=0, le=MAX_TOKENISER_BYTES)
    """The size of its tokeniser."""


class Model(Section):
    name: Annotated[Label, BeforeValidator(_folded_name)]
    """`linear`, `mlp`, `cnn-small`, `cnn`, `resnet20`, `unet`, `lstm`, `timm/NAME`, `torchvision/NAME`, `hf/ORG/NAME`,
    or an installed model. The manual's page on models describes each."""
    input: tuple[Annotated[int, Field(ge=1, le=100_000)], ...] = Field(min_length=1, max_length=4)
    """A record's shape: `[channels, height, width]`, `[1, depth, height, width]`, `[features]` or `[tokens]`.

    Default: from `images` or `table`; `[128]` for `table.text`
    """
    hidden: int | None = Field(default=None, ge=1, le=8192)
    """The width of the hidden layers, of `lstm`, or of `unet`'s first level.

    Default: by model
    """
    layers: int | None = Field(default=None, ge=1, le=16)
    """The number of layers in `mlp` or `lstm`, or of levels in `unet`.

    Default: 2; 5 for `unet`
    """
    activation: Annotated[Activation | None, AnyCase] = None
    """The function between a built-in model's layers.

    Default: `tanh`; `relu` for `resnet20` and `unet`
    """
    init: Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00-\x1f]+$")] | None = None
    """The starting weights: `pretrained`, a safetensors file, or an earlier job's model as `job:ID`, `job:ID@best` or
    `job:ID@N`.

    Default: random; `pretrained` for `hf/`
    """
    trainable: LayerNames = ("all",)
    """The layers that train, such as `[layer4, head]`. A `*` stands for any characters.

    Default: `all`; `head` with `lora`
    """
    batch_norm: Annotated[BatchNormMode | None, AnyCase] = None
    """`frozen` keeps BatchNorm layers as they start. `shared` sends their statistics with the update, which needs 8
    bits or more and no DP. `group_norm` turns them into GroupNorm.

    Default: `frozen` with `init`, else `shared`
    """
    lora: Lora | None = None
    """It trains an *adapter*, a product of two thin matrices, beside frozen layers of an `hf/`, `timm/` or
    `torchvision/` model.
    """
    normalise_features: bool = False
    """It gives each record's features a mean of 0 and a variance of 1 before a linear head. Such a model exports only
    to ONNX.
    """
    zero_head: bool = False
    """It starts the head at zero, except what `init` gives. That helps with few labels."""
    hub: Hub | None = None
    """The coordinator writes this for an `hf/` model, over anything given."""

    @model_validator(mode="before")
    @classmethod
    def _implied_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        if str(_folded_name(value_in(given, "name"))).startswith(HUB_PREFIX) and key_in(given, "init") is None:
            given = {**given, "init": "pretrained"}
        if value_in(given, "lora") is not None and value_in(given, "trainable") is None:
            given = {**given, key_in(given, "trainable") or "trainable": "head"}
        return given

    @model_validator(mode="after")
    def _keys_suit_the_name(self) -> "Model":
        if self.library == "hf" and not _REPOSITORY.fullmatch(self.name.removeprefix(HUB_PREFIX)):
            raise ValueError("write the name as hf/ORG/NAME, such as hf/sentence-transformers/all-MiniLM-L6-v2")
        if self.hub and self.library != "hf":
            raise ValueError("hub is the coordinator's note on an hf/ model; remove it")
        if self.lora and not self.library:
            raise ValueError("lora adapts an hf/, timm/ or torchvision/ model; use one of those, or remove it")
        if self.lora and "all" in map(str.lower, self.trainable):
            raise ValueError("lora takes the place of training all the layers; remove trainable: all, or lora")
        return self

    @field_validator("init")
    @classmethod
    def _words_in_any_case(cls, init: str | None) -> str | None:
        return init.lower().replace(" ", "") if init and NOT_A_FILE.match(init.strip()) else init

    @field_validator("trainable", mode="before")
    @classmethod
    def _null_trains_all(cls, names: Any) -> Any:
        return ("all",) if names is None else names

    @property
    def library(self) -> str | None:
        prefix, slash, _ = self.name.partition("/")
        return prefix if slash and prefix in ("hf", "timm", "torchvision") else None

    @property
    def init_file(self) -> Path | None:
        return Path(self.init) if self.init and not NOT_A_FILE.match(self.init) else None

    @property
    def batch_norm_mode(self) -> BatchNormMode:
        """Statistics that were never learnt are not worth freezing."""
        return self.batch_norm or ("frozen" if self.init else "shared")


class Images(Section):
    resize: Size | None = None
    """Images are scaled to this shorter side, or `[height, width]`.

    Default: just covers the input
    """
    crop: Size | None = None
    """This much of the centre is kept.

    Default: the input's size
    """
    augment: Annotated[
        bool | tuple[Annotated[Literal["crop", "flip"], AnyCase], ...],
        expecting("true, false, or a list of crop and flip"),
    ] = False
    """In training, `crop` shifts an image by up to an eighth of its side, and `flip` mirrors it. `true` does both."""
    window: Range | None = None
    """The two pixel values that become 0 and 1.

    Default: from the file's bit depth
    """

    @property
    def augmentations(self) -> tuple[str, ...]:
        return self.augment if isinstance(self.augment, tuple) else ("crop", "flip") * self.augment


def sides(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
