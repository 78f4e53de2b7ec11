"""The site's policy. It has the last word, whatever a job asks.

These are the objections that follow from the job file alone. `budget` applies the cap, and `turn` checks each group
against the pins. It assumes that the site got its pins from the peers themselves, and not from the coordinator.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fl_core.base import documents
from fl_core.base.documents import AnyCase, Section
from fl_core.base.errors import refuse_unknown
from fl_core.base.identity import fingerprint
from fl_core.base.names import Label
from fl_core.job.schema import Job
from fl_core.job.sections.privacy import Delta, Unit
from fl_core.job.sections.secure_aggregation import MAX_GROUP, MIN_GROUP
from fl_core.privacy.mechanisms.table import mechanism_for
from fl_core.privacy.skellam import USUAL_COLLUDERS
from fl_core.wire.messages import Member

# A job could otherwise pass for private by adding a trace of noise.
MEANINGFUL_EPSILON = 100.0
# A noise multiplier, of about ε = 24. With less, the noise on most counts would round to nothing.
FAINTEST_TALLY_NOISE = 0.25

Fingerprint = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$"), AnyCase]


class Policy(Section):
    version: int = Field(default=1, ge=1, le=1)
    unit: Annotated[Unit, AnyCase] = "record"
    lifetime_epsilon: float | None = Field(default=None, ge=0)
    delta: Delta = 1e-5
    min_group_size: int = Field(default=MIN_GROUP, ge=MIN_GROUP, le=MAX_GROUP)
    min_colluders: int = Field(default=USUAL_COLLUDERS, ge=0, le=MAX_GROUP)
    approval: Annotated[Literal["automatic", "manual"], AnyCase] = "automatic"
    fixed_cohort: bool = False
    secret_seed: bool = False
    allow_unprotected: bool = False
    allow_regrouping_without_dp: bool = False
    allow_exact_figures: bool = False
    allow_own_figures: bool = False
    models: tuple[Annotated[Label, AnyCase], ...] | None = None
    tasks: tuple[Annotated[Label, AnyCase], ...] | None = None
    peers: tuple[Fingerprint, ...] | None = None
    keyholder: Fingerprint | None = None
    label_map: dict[Label, Label] = Field(default_factory=dict)

    @field_validator("label_map", mode="before")
    @classmethod
    def _null_maps_nothing(cls, label_map: Any) -> Any:
        return {} if label_map is None else label_map

    @property
    def asks_first(self) -> bool:
        """Whether each job waits for someone at the site to approve it."""
        match self.approval:
            case "automatic":
                return False
            case "manual":
                return True
            case _:
                refuse_unknown("approval", self.approval)

    def objections(self, job: Job) -> Iterator[str]:
        """What the job file alone shows that this site will not do."""
        if job.has_model and self.models is not None and job.model.name.lower() not in self.models:
            yield f"the model '{job.model.name}' is not among the site's models"
        if job.has_model and self.tasks is not None and job.task_spec.name not in self.tasks:
            yield f"the task '{job.task_spec.name}' is not among the site's tasks"
        if self.lifetime_epsilon is not None:
            yield from self._objections_of_the_cap(job)
        if job.masked and job.smallest_group < self.min_group_size:
            yield (
                f"the job allows groups of {job.smallest_group}, and the site's min_group_size is {self.min_group_size}"
            )
        if job.masked and self.peers is not None and len(self.peers) + 1 < job.smallest_group:
            yield f"the job's groups have at least {job.smallest_group} members, and the site has pinned too few peers"
        if job.keyholder and self.keyholder is None:
            yield "the job is homomorphic, and the site has pinned no keyholder"
        if not job.masked and (self.min_group_size > MIN_GROUP or self.peers is not None):
            yield "the site sets min_group_size or pins its peers, and the job has no secure_aggregation"
        if not (job.trains or job.masked or self.allow_own_figures):
            yield "with no secure_aggregation the site's own figures would show, and its allow_own_figures is false"

    def objections_without_dp(self, job: Job) -> Iterator[str]:
        """What it will do only under meaningful noise."""
        if not job.trains and not self.allow_exact_figures:
            yield "the job asks for figures with no noise in them, and the site's allow_exact_figures is false"
        if job.trains and not job.masked and not self.allow_unprotected:
            yield "the update would be neither masked nor noised, and the site's allow_unprotected is false"
        if job.regroups and not self.allow_regrouping_without_dp:
            yield "regrouping without DP undoes masks, and the site's allow_regrouping_without_dp is false"
        if self.fixed_cohort and (job.privacy or job.keyholder or not job.fixed_groups):
            # A key holder opens a sum of any threshold of the group, and the site cannot check which.
            yield "the site sets fixed_cohort, which needs masks in fixed groups"
        if self.fixed_cohort and job.aggregation.weighting == "samples":
            yield "the site sets fixed_cohort, and two sums that weighted its members differently would give one away"

    def shows_own_figures(self, job: Job) -> bool:
        """Whether the site's scores may go to the coordinator outside any group."""
        is_held_to_a_cohort = self.fixed_cohort and job.privacy is None
        return job.kind == "evaluate" and self.allow_own_figures and not is_held_to_a_cohort

    def accepts_peer(self, peer: Member) -> bool:
        return self.peers is None or fingerprint(peer.public_key) in self.peers

    def _objections_of_the_cap(self, job: Job) -> Iterator[str]:
        if job.unit is None:
            also = "" if job.trains or self.allow_exact_figures else "; its allow_exact_figures is false too"
            yield f"the site caps its epsilon, and the job has no privacy section{also}"
        elif self.unit not in (*mechanism_for(job.unit).accounts, *mechanism_for(job.unit).grouped_accounts):
            capped = mechanism_for(self.unit).protects
            yield f"the site caps its epsilon for {capped}, which unit: {job.unit} does not bound"


def load_policy(path: Path) -> Policy:
    return documents.validate(Policy, documents.read_mapping(path), str(path))
