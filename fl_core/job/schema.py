"""A job. A protection whose section is left out is off.

Jobs are stored and sent with only the keys that their author set, so a default here is part of
the format and may never change.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator, model_validator

from fl_core.base.documents import AnyCase, Section, expecting, key_in, value_in
from fl_core.base.errors import refuse_unknown
from fl_core.base.names import DATASET_PATTERN, AsTyped, Label, folded
from fl_core.base.plurals import counted
from fl_core.job import kinds, task_keys
from fl_core.job.framing import Framing
from fl_core.job.kinds import Kind
from fl_core.job.sections.aggregation import Aggregation
from fl_core.job.sections.attacks import Adversarial, Evaluation
from fl_core.job.sections.backdoor_defence import BackdoorDefence
from fl_core.job.sections.clients import Clients
from fl_core.job.sections.compression import UNCOMPRESSED_BITS, Compression
from fl_core.job.sections.fields import Count
from fl_core.job.sections.installed_task import TaskOptions, TaskPackage
from fl_core.job.sections.learners import Additions, Ngpa, Pirf
from fl_core.job.sections.model import Images, Model, sides
from fl_core.job.sections.outcomes import Regression, Segmentation, Survival
from fl_core.job.sections.privacy import Privacy, Unit
from fl_core.job.sections.secure_aggregation import MAX_GROUP, MIN_GROUP, SecureAggregation
from fl_core.job.sections.statistics import Statistics
from fl_core.job.sections.table import Table
from fl_core.job.sections.training import Training
from fl_core.job.tasks import TaskSpec, class_names, implied_task
from fl_core.job.text import CHARACTERS, Token

_TASK_PATTERN = r"^[a-z0-9][a-z0-9._-]{0,63}$"
_DEFAULT_TOKENS = 128
_DATASET_WORDS = "a name of letters, digits, - and _"


class Job(Section):
    version: int = Field(default=1, ge=1, le=1)
    """The version of this file's format."""
    name: Label = "unnamed"
    """The job's name in lists and reports."""
    kind: Annotated[Kind, AnyCase] = "train"
    """`train` trains a model. `statistics` describes the sites' data, and `evaluate` scores `model.init` on it. Those
    two ignore the keys that only shape training.
    """
    task: Annotated[str, Field(pattern=_TASK_PATTERN), AnyCase, expecting("a task's name")] | None = None
    """What the model learns: `classification`, `multilabel`, `regression`, `segmentation`, `survival`, `next_token`, or
    an installed task.

    Default: `regression`, `survival` or `next_token` if their keys are given, else `classification`
    """
    task_options: TaskOptions | None = None
    """The settings of an installed task."""
    task_package: TaskPackage | None = None
    """The `NAME==VERSION` that an installed task must come from. The coordinator fills it in."""
    dataset: Annotated[str, Field(pattern=DATASET_PATTERN), AnyCase, AsTyped, expecting(_DATASET_WORDS)] | None = None
    """The name under which sites serve the data.

    Default: the site's only one
    """
    classes: Annotated[
        Annotated[int, Field(ge=1, le=100_000)] | Annotated[tuple[Label, ...], Field(min_length=2)],
        expecting("a list of at least two names, or a count"),
    ]
    """The classes' names, which sites match to their labels, or their count if labels are numbers from 0.

    Default: required, except for regression, survival, `next_token` and installed tasks
    """
    regression: Regression | None = None
    """This section makes the model predict a number."""
    survival: Survival | None = None
    """This section makes the model predict when an event happens."""
    segmentation: Segmentation | None = None
    """With `task: segmentation`, the model gives each pixel a class."""
    vocabulary: tuple[Token, ...] | None = Field(default=None, min_length=2, max_length=100_000)
    """The tokens that a `next_token` model predicts, or a file of them beside the job file.

    Default: 80 characters, for `lstm`
    """
    table: Table | None = None
    """This section says how a table's rows become records."""
    images: Images = Images()
    """This section says how images are prepared."""
    model: Model
    """This section chooses the model. Its *head* is whatever depends on the number of classes."""
    rounds: Count
    """How many rounds must succeed. Ten abandoned in a row fail the job."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """It sets the first weights, the groups and, without DP, the training. It never sets noise or keys."""
    clients: Clients = Clients()
    """This section says which sites are called to a round."""
    training: Training = Training()
    """This section says what a site does in a round."""
    adversarial: Adversarial | None = None
    """With this section, sites train on inputs that an attack has changed slightly to mislead the model."""
    compression: Compression | None = None
    """This section makes uploads smaller."""
    secure_aggregation: SecureAggregation | None = None
    """With this section, the coordinator sees only each group's sum."""
    aggregation: Aggregation = Aggregation()
    """This section says how the groups' updates become one change to the model. Without secure aggregation, each site
    is a group.
    """
    backdoor_defence: BackdoorDefence | None = None
    """With this section, the coordinator searches a finished image classifier for *triggers*, patterns planted to force
    an answer, and trains them away. It needs test data there.
    """
    privacy: Privacy | None = None
    """This section switches DP on."""
    pirf: Pirf | None = None
    """PIRF makes the data's `sensitive` attribute hard to read from the *task code*, the features that an image
    classifier's last layer gets. A *private code*, which stays at the site, holds the attribute instead. This is not
    DP, and is refused under DP for records or people. A weight of 0 switches its loss off.
    """
    ngpa: Ngpa | None = None
    """NGPA lets an image classifier learn from each site's unlabelled images (`--aux-data`). It is refused under DP for
    records or people. A weight of 0 switches its loss off.
    """
    evaluation: Evaluation = Evaluation()
    """This section says how the model is measured."""
    statistics: Statistics = Statistics()
    """With `kind: statistics`, this section says how numbers are described."""

    @model_validator(mode="before")
    @classmethod
    def _implied_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return _with_one_step(task_keys.with_implied(kinds.with_implied(given)))

    @field_validator("images", "clients", "training", "aggregation", "evaluation", "statistics", mode="before")
    @classmethod
    def _null_removes_a_section(cls, section: Any) -> Any:
        return {} if section is None else section

    @field_validator("model", mode="before")
    @classmethod
    def _input_follows_the_data(cls, model: Any, info: ValidationInfo) -> Any:
        images, table = info.data.get("images", Images()), info.data.get("table")
        if not isinstance(model, Mapping) or key_in(model, "input") is not None:
            return model
        if size := images.crop or images.resize:
            return {**model, "input": (3, *sides(size))}
        if table and table.text:
            return {**model, "input": (_DEFAULT_TOKENS,)}
        if info.data.get("kind") == "statistics" and not table and "table" in info.data:
            raise ValueError("give table.columns, or for pictures their size: images.resize, or model.input")
        return {**model, "input": (table.width,)} if table else model

    @field_validator("training", mode="before")
    @classmethod
    def _weights_by_name(cls, training: Any, info: ValidationInfo) -> Any:
        """A mapping becomes a list in the order of the classes. Those that it leaves out weigh 1."""
        key = key_in(training, "class_weights") if isinstance(training, Mapping) else None
        if key is None or not isinstance(training[key], Mapping) or "classes" not in info.data:
            return training
        given = {folded(str(name)): weight for name, weight in training[key].items()}
        names = list(map(folded, class_names(info.data["classes"])))
        if unknown := sorted(given.keys() - set(names)):
            raise ValueError(f"class_weights names '{unknown[0]}', which is not among the classes")
        if len(given) < len(training[key]):
            raise ValueError("class_weights names a class twice; keep one")
        return {**training, key: [given.get(name, 1) for name in names]}

    @model_validator(mode="after")
    def _sections_agree(self) -> "Job":
        images, shape, weights = self.images, self.model.input, self.training.class_weights
        if (images.resize or images.crop) and not self.framing.takes_images:
            raise ValueError("images.resize and images.crop need a model.input of [1 or 3, height, width]")
        if images.crop and sides(images.crop) != shape[1:]:
            raise ValueError(f"images.crop must be the size of model.input, {list(shape[1:])}; remove one of them")
        if images.resize and any(side < wanted for side, wanted in zip(sides(images.resize), shape[1:], strict=True)):
            raise ValueError(f"images.resize is smaller than the input of {list(shape[1:])}; raise it")
        if images.window and (self.table or self.tokens):
            raise ValueError("images.window is for images, and the job is on a table or on text; remove it")
        if self.has_model and self.framing.takes_texts != (self.model.library == "hf" and len(shape) == 1):
            raise ValueError("table.text goes with a model named hf/ORG/NAME, whose model.input is [tokens]")
        if isinstance(weights, tuple) and len(weights) != self.class_count:
            given = counted(len(weights), "weight")
            raise ValueError(f"training.class_weights has {given} for {counted(self.class_count, 'class', 'classes')}")
        return self

    @model_validator(mode="after")
    def _keys_suit_the_task(self) -> "Job":
        if self.has_labels:
            task_keys.require_agreement(self.task_spec, self.framing, self.images)
        elif self.framing.label_columns:
            raise ValueError("the table names a label, so give classes, regression or survival; or remove the label")
        return self

    @model_validator(mode="after")
    def _keys_suit_the_kind(self) -> "Job":
        if self.kind != "statistics" and "statistics" in self.model_fields_set:
            raise ValueError("statistics applies only to kind: statistics; add that, or remove it")
        if self.kind != "evaluate" and "records" in self.evaluation.model_fields_set:
            raise ValueError("evaluation.records applies only to kind: evaluate; remove it")
        if self.kind == "evaluate" and self.model.init is None:
            raise ValueError("kind: evaluate scores the model that model.init names; give job:ID, or a file")
        return self

    @field_validator("classes")
    @classmethod
    def _distinct_names(cls, classes: int | tuple[str, ...]) -> int | tuple[str, ...]:
        if isinstance(classes, tuple) and len(set(map(folded, classes))) < len(classes):
            raise ValueError("two classes have the same name (letter case is ignored); keep one")
        return classes

    @property
    def trains(self) -> bool:
        """Otherwise each site sends one tally, once."""
        match self.kind:
            case "train":
                return True
            case "evaluate" | "statistics":
                return False
            case _:
                refuse_unknown("kind", self.kind)

    @property
    def has_model(self) -> bool:
        match self.kind:
            case "train" | "evaluate":
                return True
            case "statistics":
                return False
            case _:
                refuse_unknown("kind", self.kind)

    @property
    def has_labels(self) -> bool:
        """Only statistics can do without."""
        return self.has_model or self.classes != 1 or bool(self.regression or self.survival)

    @property
    def class_count(self) -> int:
        return self.classes if isinstance(self.classes, int) else len(self.classes)

    @property
    def task_spec(self) -> TaskSpec:
        return TaskSpec(
            self.task or implied_task(self.regression, self.tokens, self.survival),
            self.classes,
            self.regression,
            self.tokens,
            self.survival,
            self.segmentation,
            self.model.input,
            self.task_options or "{}",
            self.task_package,
        )

    @property
    def framing(self) -> Framing:
        framing = Framing.of(self.images, self.model, self.table, self.task_spec)
        return framing if self.has_labels else dataclasses.replace(framing, labels="any")

    @property
    def additions(self) -> Additions:
        return Additions.of(self.pirf, self.ngpa)

    @property
    def tokens(self) -> tuple[str, ...] | None:
        """The vocabulary, if the job is on text."""
        return self.vocabulary or (CHARACTERS if self.model.name == "lstm" else None)

    @property
    def evaluates_at_clients(self) -> bool:
        match self.evaluation.where:
            case "coordinator":
                return False
            case "clients":
                return True
            case _:
                refuse_unknown("evaluation.where", self.evaluation.where)

    @property
    def reads_held_out(self) -> bool:
        """Whether a site sets records aside for it, if it has no test part."""
        match self.evaluation.records:
            case "held_out":
                return self.evaluates_at_clients and self.has_model
            case "training":
                return False
            case _:
                refuse_unknown("evaluation.records", self.evaluation.records)

    @property
    def last_version(self) -> int:
        """Each committed round makes a version of the model, and the repair of `backdoor_defence` makes one more."""
        return self.rounds + (self.backdoor_defence is not None)

    @property
    def site_evaluations(self) -> int:
        """How many times the sites evaluate."""
        if not self.evaluates_at_clients:
            return 0
        return math.ceil(self.rounds / (self.evaluation.every or self.rounds))

    @property
    def bits(self) -> int:
        return self.compression.bits if self.compression else UNCOMPRESSED_BITS

    @property
    def masked(self) -> bool:
        """Whether the coordinator sees only sums, by either scheme."""
        return self.secure_aggregation is not None

    @property
    def keyholder(self) -> str | None:
        """Its name, if the job is homomorphic."""
        if self.secure_aggregation is None:
            return None
        match scheme := self.secure_aggregation.scheme:
            case "masks":
                return None
            case "homomorphic":
                return self.secure_aggregation.keyholder
            case _:
                refuse_unknown("secure_aggregation.scheme", scheme)

    @property
    def unit(self) -> Unit | None:
        return self.privacy.unit if self.privacy else None

    @property
    def sums_gradients(self) -> bool:
        """Whether a round is one step, for which each site sends the sum of its clipped gradients."""
        return self.privacy is not None and self.privacy.is_shared

    @property
    def fixed_groups(self) -> bool:
        """Sums over changing groups can be solved for single updates, unless DP bounds the leak."""
        if self.secure_aggregation is None:
            return False
        if not self.trains:
            # A round that is tried again sums the very same tallies.
            return True
        match regroup := self.secure_aggregation.regroup:
            case None:
                return self.privacy is None
            case "never":
                return True
            case "every_round":
                return False
            case _:
                refuse_unknown("secure_aggregation.regroup", regroup)

    @property
    def regroups(self) -> bool:
        return self.masked and not self.fixed_groups

    @property
    def weighs_evidence(self) -> bool:
        """Whether each group is judged by its norm and its direction, and that is held against its members."""
        return self.regroups and self.aggregation.screen_factor is not None

    @property
    def quarantine_rate(self) -> float | None:
        """None where nobody can be quarantined."""
        return self.aggregation.quarantine if self.weighs_evidence else None

    @property
    def smallest_group(self) -> int:
        if self.secure_aggregation is None:
            return 1
        if self.secure_aggregation.group_size != "all":
            return self.secure_aggregation.group_size
        # `all` is whoever is ready, and a third of those called on may not be.
        return max(MIN_GROUP, min(2 * self.selected_of(self.clients.minimum) // 3 + 1, MAX_GROUP // 2))

    @property
    def quorum(self) -> int:
        """The clients that must be available before a round starts."""
        return self.quorum_with(self.clients.minimum)

    def concerns(self, client: str) -> bool:
        """Whether it is offered to that client."""
        return self.clients.includes(client) or client == self.keyholder

    def quorum_with(self, minimum: int) -> int:
        """A lower minimum never shrinks a group, or the number of groups that the rule needs."""
        return max(minimum, self.smallest_group * self.aggregation.groups_needed)

    def selected_of(self, available: int) -> int:
        return available if self.clients.per_round == "all" else min(available, self.clients.per_round)

    def sparse_counts(self, parameters: int) -> list[int]:
        """How many coordinates a round after the first may send, the fewest first."""
        return [
            max(1, round(parameters * share)) for share in (self.compression.densities if self.compression else [1])
        ]

    @property
    def adapts_density(self) -> bool:
        return self.compression is not None and self.compression.density == "adaptive"

    @property
    def judges_contributions(self) -> bool:
        return self.aggregation.weighting == "dynamic" or self.clients.selection == "utility"

    def to_json(self) -> str:
        return self.model_dump_json(exclude_unset=True)


def _with_one_step(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Under shared noise it goes without saying."""
    is_shared = str(value_in(value_in(given, "privacy"), "noise")).strip().lower() == "shared"
    training = value_in(given, "training")
    if not (is_shared and isinstance(training, Mapping)) or value_in(training, "epochs") or value_in(training, "steps"):
        return given
    return {**given, key_in(given, "training") or "training": {**training, key_in(training, "steps") or "steps": 1}}
