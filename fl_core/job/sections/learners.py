"""The job's sections for Paper B's two learners. They are regularisers, and give no guarantee of privacy."""

import math
from typing import Annotated

from pydantic import Field, model_validator

from fl_core.base.documents import Section
from fl_core.job.sections.fields import only_with

Weight = Annotated[float, Field(ge=0, le=1000)]
Scale = Annotated[float, Field(ge=1e-3, le=1000)]
Share = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=1024)]


class Pirf(Section):
    task_code: Width = 16
    """The task code's width."""
    private_code: Width = 8
    """The private code's width."""
    stochastic: bool = True
    """Whether training samples each code at random."""
    attention: bool = False
    """Whether the model learns to weigh its channels."""
    adversary: Weight = 0.3
    """The weight on hiding the attribute in the task code."""
    private_head: Weight = 0.1
    """The weight on reading it from the private code."""
    independence: Weight = 0.01
    """The weight against covariance between the codes."""
    jacobian: Weight = 0
    """The weight against both codes responding to the same changes."""
    reconstruction: Weight = 0.1
    """The weight on rebuilding the image from both codes."""
    kl: Weight = 0.01
    """The weight on keeping the codes near a standard Gaussian."""
    clip: Scale = 3
    """The private code's greatest length."""
    noise: Weight = 1
    """The noise on the private code."""
    renyi_order: float = Field(default=2, gt=1, le=1000)
    """The order of the Rényi divergence that estimates what the private code reveals."""
    renyi_cap: Scale | None = 8
    """The private code is shrunk until that estimate is within this, unless it is `null`."""

    @model_validator(mode="after")
    def _terms_are_finite(self) -> "Pirf":
        if self.kl and not self.stochastic:
            raise ValueError("without stochastic, the KL term is infinite; set kl: 0")
        if self.renyi_cap and self.noise < 1e-3:
            raise ValueError("without noise, the Rényi estimate is unbounded; set renyi_cap: null")
        return self

    @property
    def reads_attribute(self) -> bool:
        return bool(self.adversary or self.private_head)


class Graph(Section):
    """NGPA from the global model's guesses, over a graph of all of a site's images."""

    neighbours: int = Field(default=10, ge=1, le=100)
    """How many alike images each is joined to."""
    spread: float = Field(default=0.7, ge=0, lt=1)
    """The share of its guess that an image takes from them."""
    weight: Weight = 5
    """The weight of the unlabelled images' loss."""
    batch_size: int = Field(default=64, ge=1, le=1024)
    """The unlabelled images in a step."""
    warm_up: int = Field(default=5, ge=1, le=1_000_000)
    """The rounds over which that weight grows from 0."""


class Ngpa(Section):
    graph: Graph | None = None
    """With this, the model's guesses spread among alike images, and become their labels. It excludes the keys outside
    it.
    """
    batch_size: int = Field(default=32, ge=1, le=1024)
    """The unlabelled images in a step."""
    attention: bool = False
    """Whether the model learns to weigh channels and places."""
    neighbours: Width = 3
    """How many labelled images each unlabelled one borrows its label from."""
    temperature: Scale = 0.5
    """A lower one favours the nearest neighbours more."""
    influence_cap: float = Field(default=0.9, gt=0, le=1)
    """The limit on the sum of the neighbours' squared shares."""
    smoothing: Share = 0.05
    """How far a borrowed label is evened out among the classes."""
    noise: Weight = 0.05
    """The noise on an image's features."""
    noise_decay: Share = 0.9
    """Each round multiplies that noise by this."""
    propagation: Weight = 0.1
    """The weight on matching the borrowed label."""
    alignment: Weight = 0.1
    """The weight on alike images sharing a label."""
    leakage: Weight = 0.01
    """The weight against answers that reveal the labelled images."""
    entropy: Weight = 0.01
    """The weight against unsure borrowed labels."""
    gradient: Weight = 0
    """The weight against sensitivity to one labelled image."""
    teacher: Weight = 2
    """The weight on matching the answers of the round's model."""
    confidence: Share = 0.8
    """How sure that model must be to count."""
    warm_up: int = Field(default=10, ge=0, le=1_000_000)
    """The rounds over which these weights grow from 0."""

    @model_validator(mode="after")
    def _graph_stands_alone(self) -> "Ngpa":
        only_with(self, self.graph is None, "an ngpa without graph", *sorted(self.model_fields_set - {"graph"}))
        return self

    @model_validator(mode="after")
    def _cap_can_be_met(self) -> "Ngpa":
        if self.influence_cap * self.neighbours < 1:
            least = math.ceil(10_000 / self.neighbours) / 10_000
            raise ValueError(f"with neighbours: {self.neighbours}, set influence_cap to {least:g} or more")
        return self


class Additions(Section):
    """What the learners add to the shared model. A model file holds it, so that the model can be rebuilt."""

    task_code: Width | None = None
    stochastic: bool = False
    pirf_attention: bool = False
    ngpa_attention: bool = False

    @classmethod
    def of(cls, pirf: Pirf | None, ngpa: Ngpa | None) -> "Additions":
        return cls(
            task_code=pirf.task_code if pirf else None,
            stochastic=bool(pirf and pirf.stochastic),
            pirf_attention=bool(pirf and pirf.attention),
            ngpa_attention=bool(ngpa and ngpa.attention),
        )
