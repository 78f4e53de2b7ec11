"""The job's sections for Paper B's two learners. They are regularisers, and give no guarantee of privacy."""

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
    private_code: Width = 8
    stochastic: bool = True
    attention: bool = False
    adversary: Weight = 0.3
    private_head: Weight = 0.1
    independence: Weight = 0.01
    jacobian: Weight = 0
    reconstruction: Weight = 0.1
    kl: Weight = 0.01
    clip: Scale = 3
    noise: Weight = 1
    renyi_order: float = Field(default=2, gt=1, le=1000)
    renyi_cap: Scale | None = 8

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
    spread: float = Field(default=0.7, ge=0, lt=1)
    weight: Weight = 5
    batch_size: int = Field(default=64, ge=1, le=1024)
    warm_up: int = Field(default=5, ge=1, le=1_000_000)


class Ngpa(Section):
    graph: Graph | None = None
    batch_size: int = Field(default=32, ge=1, le=1024)
    attention: bool = False
    neighbours: Width = 3
    temperature: Scale = 0.5
    influence_cap: float = Field(default=0.9, gt=0, le=1)
    smoothing: Share = 0.05
    noise: Weight = 0.05
    noise_decay: Share = 0.9
    propagation: Weight = 0.1
    alignment: Weight = 0.1
    leakage: Weight = 0.01
    entropy: Weight = 0.01
    gradient: Weight = 0
    teacher: Weight = 2
    confidence: Share = 0.8
    warm_up: int = Field(default=10, ge=0, le=1_000_000)

    @model_validator(mode="after")
    def _graph_stands_alone(self) -> "Ngpa":
        only_with(self, self.graph is None, "an ngpa without graph", *sorted(self.model_fields_set - {"graph"}))
        return self

    @model_validator(mode="after")
    def _cap_can_be_met(self) -> "Ngpa":
        if self.influence_cap * self.neighbours < 1:
            raise ValueError(f"with {self.neighbours} neighbours, influence_cap is at least 1/{self.neighbours}")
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
