"""The class of each task."""

from fl_core.base.errors import refuse_unknown
from fl_core.job.schema import Job
from fl_core.job.tasks import TaskSpec
from fl_core.learning.tasks.classification import Classification
from fl_core.learning.tasks.next_token import NextToken
from fl_core.learning.tasks.regression import Regression
from fl_core.learning.tasks.task import Task


def task_for(spec: TaskSpec) -> Task:
    match spec.name:
        case "classification":
            return Classification(spec)
        case "regression":
            return Regression(spec)
        case "next_token":
            return NextToken(spec)
        case _:
            refuse_unknown("task", spec.name)


def task_of(job: Job) -> Task:
    return task_for(job.task_spec)
