"""The class of each algorithm."""

from fl_core.base.errors import refuse_unknown
from fl_core.job.schema import Job
from fl_core.learning.algorithms.algorithm import Algorithm
from fl_core.learning.algorithms.fednova import FedNova
from fl_core.learning.algorithms.fedprox import FedProx
from fl_core.learning.algorithms.moon import Moon
from fl_core.learning.algorithms.scaffold import Scaffold


def algorithm_of(job: Job) -> Algorithm:
    match name := job.training.algorithm:
        case "fedavg":
            return Algorithm(job)
        case "fedprox":
            return FedProx(job)
        case "fednova":
            return FedNova(job)
        case "scaffold":
            return Scaffold(job)
        case "moon":
            return Moon(job)
        case _:
            refuse_unknown("training.algorithm", name)
