"""The job's `clients`: who is called to a round, and for how long they are waited for."""

from typing import Annotated, Literal

from fl_core.base.documents import AnyCase, Section, expecting
from fl_core.job.sections.fields import Count, Positive


class Clients(Section):
    minimum: Count = 1
    per_round: Annotated[Literal["all"] | Count, AnyCase, expecting("'all' or a count")] = "all"
    selection: Annotated[Literal["random", "utility"], AnyCase] = "random"
    deadline_seconds: Positive = 600
