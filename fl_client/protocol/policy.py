"""The site's policy. It has the last word, whatever a job asks.

These are the objections that follow from the job file alone. `budget` applies the cap, and `turn` checks each group
against the pins. It assumes that the site got its pins from the peers themselves, and not from the coordinator.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fl_core.base import documents
from fl_core.base.documents import AnyCase, Section, expecting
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

Fingerprint = Annotated[
    str, Field(pattern=r"^[0-9a-f]{64}$"), AnyCase, expecting("the 64 characters that `client fingerprint` prints")
]


class Policy(Section):
    version: int = Field(default=1, ge=1, le=1)
    """The version of this file's format."""
    unit: Annotated[Unit, AnyCase] = "record"
    """Whose privacy the cap and `client budget` count: each record's, each person's, or the whole site's (`client`).
    For `person`, the data's description must say whose each record is.
    """
    lifetime_epsilon: float | None = Field(default=None, ge=0)
    """The cap on ε over all jobs. With a cap, the site refuses jobs without DP, and any whose own ε is higher. It stops
    before a round that would pass the cap.
    """
    delta: Delta = 1e-5
    """The δ at which the cap holds, whatever a job's own."""
    min_group_size: int = Field(default=MIN_GROUP, ge=MIN_GROUP, le=MAX_GROUP)
    """The smallest group that the site joins. After dropouts a sum may hold fewer, such as 7 of 10. Above 3, the site
    refuses jobs without secure aggregation.
    """
    min_colluders: int = Field(default=USUAL_COLLUDERS, ge=0, le=MAX_GROUP)
    """Where a group shares the adding of DP's noise, the site does not count on the shares of this many members,
    whatever the job says.
    """
    approval: Annotated[Literal["automatic", "manual"], AnyCase] = "automatic"
    """With `manual`, each job waits until someone at the site runs `shieldwall client approve`."""
    fixed_cohort: bool = False
    """Without DP, the site is summed only with the same peers from job to job, and only when all are there. Otherwise
    two sums could differ by just its update.
    """
    secret_seed: bool = False
    """The site shuffles, augments and attacks from its own randomness, so that nobody can replay a job exactly. Under
    DP it always does.
    """
    allow_unprotected: bool = False
    """Whether the site sends updates that have neither secure aggregation nor DP."""
    allow_regrouping_without_dp: bool = False
    """Whether the site takes jobs that deal new groups each round and have no DP. From the sums of changing groups, the
    coordinator can work out one site's update.
    """
    allow_exact_figures: bool = False
    """Whether the site answers `statistics` and `evaluate` jobs that have no DP. Two of those, over overlapping sites,
    can give away one site's figures.
    """
    allow_own_figures: bool = False
    """Whether the coordinator may see the site's figures in a `statistics` or `evaluate` job apart from its group's."""
    models: tuple[Annotated[Label, AnyCase], ...] | None = None
    """The only models that the site runs, such as `[cnn-small, mlp]`.

    Default: all
    """
    tasks: tuple[Annotated[Label, AnyCase], ...] | None = None
    """The only tasks that the site runs, built in or installed, such as `[classification, survival]`.

    Default: all
    """
    peers: tuple[Fingerprint, ...] | None = None
    """The fingerprints of the only sites to be grouped with, as in `[FIRST, SECOND]`. Without them, the coordinator
    could make up a site's peers. Ask each site itself, and not the coordinator, what `shieldwall client fingerprint`
    prints there. With them, the site refuses jobs without secure aggregation.

    Default: any
    """
    keyholder: Fingerprint | None = None
    """The fingerprint of the key holder that the site trusts to decrypt sums. Without one, it refuses jobs with
    the `homomorphic` scheme.
    """
    label_map: dict[Label, Label] = Field(default_factory=dict)
    """It turns the site's names for classes into the job's, as in `{Sick: ill}`."""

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
