"""Measures a model on the coordinator's test data as its job did, and adds intervals. It runs in the worker."""

from dataclasses import dataclass
from pathlib import Path

from dashboard.model_card.card import Figure
from fl_core.base.metrics import robust_name
from fl_core.data.dataset import people_among
from fl_core.job.schema import Job


@dataclass(frozen=True)
class Remeasured:
    records: int
    people: int | None
    """None where the data does not say whose each record is."""
    figures: dict[str, Figure]


def remeasured(job: Job, model_file: Path, source: str) -> Remeasured:
    # Here, so that only the worker loads torch.
    from dashboard.model_card.bootstrap import figures_with_intervals
    from fl_core.data.readers import open_data
    from fl_core.learning import evaluation
    from fl_core.learning.attacks import evasion
    from fl_core.learning.models import factory

    test = evaluation.HeldOut.of_job(open_data(source).for_evaluation().framed(job.framing).train, job)
    task = test.task
    model = factory.load(model_file)
    figures = figures_with_intervals(task, evaluation.assessed(model, test), test.data.people)
    if wanted := job.evaluation.attack:
        sample = test.sample(wanted.samples)
        attack = evasion.evaluation_attack(task.attack_goal(), wanted.radius, wanted.steps, wanted.norm)
        attacked = evaluation.assessed(model, sample, evaluation.by_gradient(model, attack))
        robust = figures_with_intervals(task, attacked, sample.data.people, only=task.main_metric)
        figures |= {robust_name(name): figure for name, figure in robust.items()}
    return Remeasured(len(test.data), people_among(test.data.people), figures)
