"""The sections of a job file, each with the checks that need no other section."""

import itertools
import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.base.identity import NAME_PATTERN
from fl_core.base.names import Label
from fl_core.job.framing import MAX_SIDE, Framing
from fl_core.job.sections.table import Regression, Table
from fl_core.privacy.events import MAX_NOISE, MIN_NOISE, Delta, Unit

MIN_GROUP, MAX_GROUP = 3, 128
UNCOMPRESSED_BITS = 22
SCHEDULE_RATIOS = {"constant": 1.0, "increasing": 2.0, "decreasing": 0.5}
# What `density: adaptive` chooses among.
ADAPTIVE_DENSITIES, COARSE_BITS = (0.05, 0.1, 0.2, 0.3, 0.5), 4
NOT_A_FILE = re.compile(r"pretrained$|job:|sha256:", re.IGNORECASE)

Count = Annotated[int, Field(ge=1, le=1_000_000)]
Positive = Annotated[float, Field(gt=0, le=1e6)]
Steps = Annotated[int, Field(ge=1, le=1000)]
Norm = Literal["linf", "l2", "l1"]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Size = Annotated[Side | tuple[Side, Side], expecting(f"a number of pixels up to {MAX_SIDE}, or [height, width]")]


def class_names(classes: int | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(str, range(classes))) if isinstance(classes, int) else classes


def _only_with(section: Section, applies: bool, what: str, *keys: str) -> None:
    if not applies and (key := next((key for key in keys if key in section.model_fields_set), None)):
        raise ValueError(f"{key} applies only to {what}; remove it")


class Model(Section):
    name: Annotated[Label, AnyCase]
    input: tuple[Annotated[int, Field(ge=1, le=100_000)], ...] = Field(min_length=1, max_length=3)
    hidden: int | None = Field(default=None, ge=1, le=8192)
    layers: int | None = Field(default=None, ge=1, le=16)
    activation: Annotated[Literal["relu", "tanh"] | None, AnyCase] = None
    init: Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00-\x1f]+$")] | None = None
    trainable: tuple[Label, ...] = Field(default=("all",), min_length=1, max_length=1000)
    batch_norm: Annotated[Literal["frozen", "shared", "group_norm"] | None, AnyCase] = None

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
    def batch_norm_mode(self) -> str:
        """Statistics that were never learnt are not worth freezing."""
        return self.batch_norm or ("frozen" if self.init else "shared")


class Clients(Section):
    minimum: Count = 1
    per_round: Annotated[Literal["all"] | Count, AnyCase, expecting("'all' or a count")] = "all"
    selection: Annotated[Literal["random", "utility"], AnyCase] = "random"
    deadline_seconds: Positive = 600


class Training(Section):
    algorithm: Annotated[Literal["fedavg", "fedprox", "fednova", "scaffold", "moon"], AnyCase] = "fedavg"
    mu: float | None = Field(default=None, ge=0, le=1000)
    temperature: float = Field(default=0.5, ge=0.01, le=100)
    epochs: int | None = Field(default=None, ge=1, le=1000)
    steps: Count | None = None
    batch_size: Count = 32
    learning_rate: Positive = 0.05
    momentum: float = Field(default=0, ge=0, lt=1)
    weight_decay: float = Field(default=0, ge=0, le=1)
    schedule: Annotated[Literal["constant", "cosine", "step"], AnyCase] = "constant"
    decay_every: Count = 50
    decay_factor: float = Field(default=0.1, gt=0, le=1)
    class_weights: Annotated[
        Literal["balanced"] | tuple[Positive, ...] | None,
        AnyCase,
        expecting("'balanced', or a weight above 0 for each class"),
    ] = None

    @model_validator(mode="after")
    def _one_length(self) -> "Training":
        if self.epochs and self.steps:
            raise ValueError("give epochs or steps, not both")
        _only_with(self, self.algorithm in ("fedprox", "moon"), "algorithm: fedprox or moon", "mu")
        _only_with(self, self.algorithm == "moon", "algorithm: moon", "temperature")
        _only_with(self, self.schedule == "step", "schedule: step", "decay_every", "decay_factor")
        return self

    @property
    def extra_weight(self) -> float:
        """μ, the weight of FedProx's or MOON's term in the loss."""
        return {"fedprox": 0.01, "moon": 1.0}.get(self.algorithm, 0.0) if self.mu is None else self.mu

    def steps_for(self, records: int) -> int:
        return self.steps or (self.epochs or 1) * -(-records // self.batch_size)

    def effective_steps(self, records: int) -> float:
        """How often, all told, a round applies its gradients: momentum applies each more than once."""
        steps, kept = self.steps_for(records), self.momentum
        return (steps - kept * (1 - kept**steps) / (1 - kept)) / (1 - kept)

    def rate_at(self, version: int, rounds: int) -> float:
        if self.schedule == "cosine":
            return self.learning_rate * (1 + math.cos(math.pi * version / rounds)) / 2
        if self.schedule == "step":
            return self.learning_rate * self.decay_factor ** (version // self.decay_every)
        return self.learning_rate


class Images(Section):
    resize: Size | None = None
    crop: Size | None = None
    augment: Annotated[
        bool | tuple[Annotated[Literal["crop", "flip"], AnyCase], ...],
        expecting("true, false, or a list of crop and flip"),
    ] = False

    @property
    def augmentations(self) -> tuple[str, ...]:
        return self.augment if isinstance(self.augment, tuple) else ("crop", "flip") * self.augment

    def framing(
        self, model: Model, vocabulary: tuple[str, ...] | None, table: Table | None, regression: Regression | None
    ) -> Framing:
        resizes_arrays = bool(self.resize or self.crop or model.library)
        return Framing(model.input, self.resize, resizes_arrays, vocabulary, table, regression is not None)


def sides(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


class Adversarial(Section):
    radius_scale: Positive | None = None
    radius: Positive | None = None
    steps: Annotated[Literal["adaptive"] | Steps, AnyCase, expecting("'adaptive', or 1 to 1000")] = 3
    max_steps: Steps = 5
    step_size: Annotated[
        Literal["auto", "adaptive"] | Positive, AnyCase, expecting("'auto', 'adaptive' or a number")
    ] = "auto"
    clean_fraction: float = Field(default=0.2, ge=0, lt=1)
    norm: Annotated[Norm, AnyCase] = "linf"
    momentum: float = Field(default=0, ge=0, le=1)

    @model_validator(mode="after")
    def _one_radius(self) -> "Adversarial":
        if (self.radius_scale is None) == (self.radius is None):
            raise ValueError("give either radius_scale (times each client's own σ) or a fixed radius")
        _only_with(self, self.steps == "adaptive", "steps: adaptive", "max_steps")
        _check_radius(self.radius or 0, self.norm)
        return self

    @property
    def most_steps(self) -> int:
        return self.max_steps if self.steps == "adaptive" else self.steps


def _check_radius(radius: float, norm: Norm) -> None:
    if norm == "linf" and radius > 1:
        raise ValueError(
            f"pixels run from 0 to 1, so a radius of {radius:g} is too wide; for {radius:g}/255, "
            f"write {radius / 255:.4f}"
        )


class Compression(Section):
    density: Annotated[
        Literal["adaptive"] | Annotated[float, Field(gt=0, le=1)],
        AnyCase,
        expecting("'adaptive', or a share above 0 and at most 1"),
    ] = 1
    bits: int = Field(default=8, ge=2, le=32)
    upload_seconds: Positive = 60

    @model_validator(mode="after")
    def _keys_apply(self) -> "Compression":
        _only_with(self, self.density == "adaptive", "density: adaptive", "upload_seconds")
        return self

    @property
    def densities(self) -> tuple[float, ...]:
        return ADAPTIVE_DENSITIES if self.density == "adaptive" else (self.density,)


class SecureAggregation(Section):
    scheme: Annotated[Literal["masks", "homomorphic"], AnyCase] = "masks"
    group_size: Annotated[
        Literal["all"] | Annotated[int, Field(ge=MIN_GROUP, le=MAX_GROUP)],
        AnyCase,
        expecting(f"'all' or {MIN_GROUP} to {MAX_GROUP} (in a pair, each could subtract its own update)"),
    ]
    regroup: Annotated[Literal["never", "every_round"] | None, AnyCase] = None
    keyholder: str = Field(default="keyholder", pattern=NAME_PATTERN)

    @model_validator(mode="after")
    def _keys_apply(self) -> "SecureAggregation":
        _only_with(self, self.scheme == "homomorphic", "scheme: homomorphic", "keyholder")
        return self


class Aggregation(Section):
    rule: Annotated[Literal["mean", "trimmed_mean", "median", "multi_krum"], AnyCase] = "mean"
    trim: Count | None = None
    trim_fraction: float | None = Field(default=None, gt=0, le=0.45)
    screen: float | None = Field(default=None, ge=1)
    quarantine: float | None = Field(default=0.01, gt=0, le=0.1)
    weighting: Annotated[Literal["uniform", "samples", "dynamic"], AnyCase] = "uniform"
    max_samples: int | None = Field(default=None, ge=1, le=2**40)
    sharpness: float = Field(default=2, ge=0, le=10)
    memory: float = Field(default=0.7, ge=0, lt=1)
    server_optimizer: Annotated[Literal["sgd", "momentum", "adam"], AnyCase] = "sgd"
    server_learning_rate: Positive | None = None
    server_momentum: float | None = Field(default=None, ge=0, lt=1)

    @model_validator(mode="after")
    def _trim_fits_the_rule(self) -> "Aggregation":
        given = (self.trim is not None) + (self.trim_fraction is not None)
        if self.rule in ("trimmed_mean", "multi_krum") and given != 1:
            raise ValueError(f"{self.rule} needs trim (the bad groups to withstand) or trim_fraction, and not both")
        if self.rule == "mean" and given:
            raise ValueError("a plain mean trims nothing; set rule: trimmed_mean, or remove trim")
        if self.rule == "median" and self.trim_fraction:
            raise ValueError("the median trims all that it can; remove trim_fraction")
        _only_with(self, self.server_optimizer != "sgd", "server_optimizer: momentum or adam", "server_momentum")
        return self

    @property
    def screen_factor(self) -> float | None:
        by_default = None if self.rule == "mean" else 2.0
        return self.screen if "screen" in self.model_fields_set else by_default

    @property
    def groups_needed(self) -> int:
        if self.rule == "mean":
            # A screen compares norms with their median, which resists nothing in fewer than three.
            return 3 if self.screen_factor else 1
        return next(filter(self.can_withstand, itertools.count(2 * (self.trim or 1) + self._spare_groups)))

    def bad_groups(self, groups: int) -> int:
        """How many of this many groups the rule is to withstand. A fraction rounds up."""
        if self.rule == "median":
            return max(self.trim or 1, (groups - 1) // 2)
        return self.trim or math.ceil(round((self.trim_fraction or 0) * groups, 9))

    def can_withstand(self, groups: int) -> bool:
        return groups >= 2 * self.bad_groups(groups) + self._spare_groups

    @property
    def _spare_groups(self) -> int:
        return 3 if self.rule == "multi_krum" else 1


class Privacy(Section):
    unit: Annotated[Unit, AnyCase]
    epsilon: float | None = Field(default=None, ge=0.01, le=1000)
    noise_multiplier: float | None = Field(default=None, ge=MIN_NOISE, le=MAX_NOISE)
    delta: Delta = 1e-5
    clip: float = Field(default=1, ge=1e-6, le=1e6)
    schedule: Annotated[
        Literal["constant", "increasing", "decreasing"] | Annotated[float, Field(ge=0.1, le=10)],
        AnyCase,
        expecting("constant, increasing, decreasing, or the last round's noise over the first's (0.1 to 10)"),
    ] = "constant"
    colluders: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _one_strength(self) -> "Privacy":
        if (self.epsilon is None) == (self.noise_multiplier is None):
            raise ValueError("give either epsilon or noise_multiplier")
        return self

    @property
    def final_noise_ratio(self) -> float:
        return SCHEDULE_RATIOS[self.schedule] if isinstance(self.schedule, str) else self.schedule


class EvaluationAttack(Section):
    radius: Positive = 0.1
    steps: Steps = 20
    samples: Count = 1000
    norm: Annotated[Norm, AnyCase] = "linf"

    @model_validator(mode="after")
    def _radius_suits_the_norm(self) -> "EvaluationAttack":
        if self.norm != "linf" and "radius" not in self.model_fields_set:
            raise ValueError(
                f"give a radius: the default of 0.1 is for linf, and would be a feeble attack in {self.norm}"
            )
        _check_radius(self.radius, self.norm)
        return self


class Evaluation(Section):
    where: Annotated[Literal["coordinator", "clients"], AnyCase] = "coordinator"
    every: Count | None = None
    attack: EvaluationAttack | None = EvaluationAttack()
