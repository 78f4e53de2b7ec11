"""`task: next_token`: from a window of text, the token that follows. Its classes are the job's vocabulary."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from fl_core.base.arrays import Integers
from fl_core.base.errors import InputError
from fl_core.base.metrics import ACCURACY, Better
from fl_core.data.dataset import UNKNOWN_LABEL, Dataset
from fl_core.job.schema import Job
from fl_core.learning.tasks.classification import Classification
from fl_core.learning.tasks.task import AttackGoal
from fl_core.privacy.mechanisms.table import mechanism_of


class NextToken(Classification):
    words = "a job on text"
    metrics: ClassVar[Mapping[str, Better]] = {ACCURACY: "higher"}
    has_classes = False

    def problems(self, job: Job) -> Iterator[str]:
        if job.privacy and not mechanism_of(job).clips_update:
            yield (
                f"privacy.unit: {job.unit} would protect one window of text, but windows overlap, and each token is "
                "in many. Use unit: client."
            )

    def answers(self, data: Dataset) -> Integers:
        """A token outside the vocabulary is no error, but is never guessed."""
        return self.targets(data)

    def misfits(self, data: Dataset) -> list[str]:
        if count := np.count_nonzero(data.y == UNKNOWN_LABEL):
            return [f"{count} of {len(data)} labels are outside the vocabulary, and add nothing."]
        return []

    def attack_goal(self) -> AttackGoal:
        raise InputError("an attack moves each input a little, and tokens have no values in between")

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.spec.vocabulary or ()
