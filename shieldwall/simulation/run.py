"""A simulation from start to finish: deal the data, run the job, write the results."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fl_client.effects import Learner
from fl_client.learner import TorchLearner
from fl_core.errors import InputError
from fl_core.feasibility import require_feasible
from fl_core.job import Job
from fl_core.learning import flat, models
from fl_core.learning.dataset import Dataset
from fl_core.learning.evaluation import accuracies
from fl_core.learning.partition import client_name
from fl_core.model_file import serialise_model
from fl_server.effects import CloseRound, Evaluate
from fl_server.global_model import GlobalModel
from fl_server.records import RoundRecord
from shieldwall import results
from shieldwall.poisoners import Poisoner, assign_poisoners
from shieldwall.simulation.network import Dropouts, Network, SimulatedClient


def run_simulation(
    job: Job,
    shares: Sequence[Dataset],
    test: Dataset,
    *,
    out: Path | None,
    poison: Sequence[str] = (),
    dropout: float = 0.0,
    build: models.Builder = models.build,
    on_round: Callable[[RoundRecord], None] = lambda _: None,
) -> dict[str, Any]:
    """Returns the summary. `on_round` sees a round when it closes, and again once it is evaluated."""
    started = time.monotonic()
    if not 0 <= dropout < 1:
        raise InputError(f"--dropout {dropout}: give a probability from 0 up to, but not, 1.")
    poisoners = assign_poisoners(poison, len(shares), job.seed)
    for data in (*shares, test):
        data.labels_of_job(job)
    model = GlobalModel.initial(*models.initial_weights(job, build))
    require_feasible(job, clients=len(shares), parameters=model.layout.parameters)
    if out:
        out.mkdir(parents=True, exist_ok=True)

    clients = {}
    for index, data in enumerate(shares):
        learner: Learner = TorchLearner(data, build=build)
        learner = Poisoner(learner, poisoners[index]) if index in poisoners else learner
        clients[client_name(index)] = SimulatedClient.seeded(client_name(index), learner, job.seed)

    rounds: list[RoundRecord] = []
    for effect in Network(job, model, clients, Dropouts(job, dropout)).run():
        if isinstance(effect, CloseRound):
            rounds.append(effect.record)
            model = effect.model or model
            on_round(effect.record)
        elif isinstance(effect, Evaluate):
            record = next(record for record in reversed(rounds) if record.version == effect.version)
            if record.clean_accuracy is None:
                module = build(job.model, job.class_count)
                flat.load_weights(module, model.weights)
                record.clean_accuracy, record.robust_accuracy = accuracies(module, test, job)
                on_round(record)
        else:
            ending = effect

    outcome = results.Outcome(
        job=job,
        status=ending.status,
        detail=ending.detail,
        rounds=rounds,
        parameters=model.layout.parameters,
        ledgers={name: client.participant.budget.charges for name, client in clients.items()},
        poisoners={client_name(index): kind for index, kind in sorted(poisoners.items())},
        seconds=time.monotonic() - started,
    )
    if out:
        results.write(out, outcome, serialise_model(job, model.layout, model.weights))
    return outcome.summary
