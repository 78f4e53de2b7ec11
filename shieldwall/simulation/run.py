"""A simulation from start to finish: deal the data, run the job, write the results."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from torch import nn
from typing_extensions import assert_never

from fl_client.protocol.effects import Learner, Work
from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.data import sensitive
from fl_core.data.dataset import Dataset
from fl_core.data.partition import client_name, is_natural
from fl_core.job.schema import Job
from fl_core.learning.backdoors import defence
from fl_core.learning.descent import descent_of
from fl_core.learning.doubts import doubts_of_job
from fl_core.learning.evaluation import HeldOut, mean_loss, metrics_of
from fl_core.learning.models import factory, starting
from fl_core.learning.models.fingerprint import fingerprint_of
from fl_core.learning.tasks.packages import with_task_package
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.review.feasibility import require_feasible
from fl_core.review.vetting import people_lacking
from fl_core.vectors.model_file import Personalisation, read_model, serialise_model
from fl_core.wire.messages import Message
from fl_server.protocol.effects import CloseEvaluation, CloseRound, Evaluate, Finish, Repair
from fl_server.protocol.global_model import GlobalModel
from fl_server.records.collapse import collapse_words, held_down_words, may_be_held_down
from fl_server.records.rounds import EvaluationRecord, RoundRecord
from fl_server.records.scores import Score, best_of
from fl_server.strategy.evidence import wants_descent
from shieldwall.simulation import results
from shieldwall.simulation.baselines import Site, baselines_of
from shieldwall.simulation.conditions import Dropouts
from shieldwall.simulation.farm import Farm, FarmedLearner
from shieldwall.simulation.network import Network, SimulatedClient, pinned_to_each_other
from shieldwall.simulation.poisoners import Poisoner, Spy, junk_in_place_of, poisoned_data
from shieldwall.simulation.poisonings import Poisoning, assign_poisoners
from shieldwall.simulation.scenario import Scenario
from shieldwall.simulation.scope import as_simulated
from shieldwall.trained.backdoor import Trigger, backdoor_success_rate
from shieldwall.trained.evaluating import class_report_of
from shieldwall.trained.masks import sample_masks

_STARTED_PERSONALISED = (
    "model.init was tuned on a site's own records without noise. No ε of this job covers those records, "
    "and the new model is marked as personalised too."
)


def run_simulation(
    job: Job,
    shares: Sequence[Dataset],
    test: Dataset,
    scenario: Scenario,
    farm: Farm,
    *,
    out: Path | None,
    build: factory.Builder = factory.build,
    on_round: Callable[[RoundRecord], None] = lambda _: None,
    with_report: bool = True,
    data: str | None = None,
    data_warnings: Sequence[str] = (),
    with_baselines: bool = False,
) -> dict[str, Any]:
    """Returns the summary. `on_round` sees a round when it closes, and again once it is evaluated."""
    started = time.monotonic()
    job = factory.with_hub(with_task_package(as_simulated(job, len(shares))))
    assigned = assign_poisoners(scenario.poison, len(shares), job.seed)
    poisonings = {client_name(index): poisoning for index, poisoning in sorted(assigned.items())}
    defence.require_clean_records(test, job)
    held_out = HeldOut.of_job(test, job)
    model = GlobalModel.initial(*factory.initial_weights(job, build))
    first_weights = model.weights.copy() if with_baselines else None
    if personalised := _mark_of_the_start(job):
        data_warnings = [*data_warnings, _STARTED_PERSONALISED]
    require_feasible(job, clients=len(shares), parameters=model.layout.parameters)
    shares, unlabelled = scenario.with_unlabelled([share.framed(job.framing) for share in shares], job)
    shares = scenario.with_noisy_labels(shares, job.seed)

    def poisoners_beside(name: str) -> int:
        """With itself. Only fixed groups are known before a site trains."""
        groups = ({member.name for member in group} for group in network.coordinator.progress.fixed_groups)
        return next((len(group & poisonings.keys()) for group in groups if name in group), 1)

    clients = _clients(job, shares, unlabelled, poisonings, poisoners_beside, build, farm)
    conditions = scenario.conditions(job.seed)
    dropouts = Dropouts(job, conditions)
    if out:
        out.mkdir(parents=True, exist_ok=True)

    def tap(name: str, message: Message) -> Message | None:
        return dropouts(name, junk_in_place_of(message, name, poisonings, job.seed))

    def module() -> nn.Module:
        return factory.finished(factory.of_job(job, build), model.weights, held_out.task.output_range)

    def model_file(weights: Floats) -> bytes:
        fingerprint: tuple[float, ...] = ()
        if build is not factory.build:
            scored = factory.finished(factory.of_job(job, build), weights, held_out.task.output_range)
            fingerprint = fingerprint_of(scored, job.model.input)
        return serialise_model(job, model.layout, weights, personalised, fingerprint)

    network = Network(job, model, clients, tap, conditions=conditions, begin=_begin)
    rounds: list[RoundRecord] = []
    evaluations: list[EvaluationRecord] = []
    scores: list[Score] = []
    closed_at: dict[int, float] = {}
    best = model
    unrepaired = None
    triggers = {poisoning.trigger for poisoning in poisonings.values() if poisoning.trigger}

    def note(score: Score) -> None:
        nonlocal best
        record = next(record for record in reversed(rounds) if record.version == score.version)
        record.measured_as(score.metrics)
        scores.append(score)
        best = model if best_of(scores, job) is score else best
        on_round(record)

    def probe() -> None:
        if wants_descent(job, model.layout) and model.version < job.rounds:
            found = descent_of(factory.of_job(job, build), model.weights, held_out)
            network.coordinator.take_descent(model.version, found)

    probe()
    for effect in network.run():
        match effect:
            case CloseRound(record, committed):
                rounds.append(record)
                closed_at[record.round] = network.now
                model = committed or model
                probe()
                on_round(record)
            case CloseEvaluation(evaluation, score):
                evaluations.append(evaluation)
                if score:
                    note(score)
            case Evaluate(version):
                if not scores or scores[-1].version != version:
                    note(Score(version, metrics_of(module(), held_out, job)))
            case Repair():
                weights, scan = defence.repaired(factory.of_job(job, build), model.weights, test, job)
                unrepaired = results.Unrepaired(model.weights, scan, _worst_backdoor(module(), held_out, triggers))
                network.take_repair(weights, scan)
            case Finish():
                ending = effect
            case _:
                assert_never(effect)

    collapse = collapse_words(scores, job)
    if collapse is None and scores and may_be_held_down(scores[-1], job):
        collapse = held_down_words(scores[-1], mean_loss(module(), held_out), job)
    outcome = results.Outcome(
        job=job,
        status=ending.status,
        detail=ending.adding(collapse).detail,
        collapse=collapse,
        rounds=rounds,
        parameters=model.layout.parameters,
        ledgers={name: client.participant.budget.charges for name, client in clients.items()},
        poisoners={name: poisoning.kind for name, poisoning in poisonings.items()},
        suspicions=network.coordinator.progress.quarantine.suspicions,
        seconds=time.monotonic() - started,
        backdoor_success_rate=_worst_backdoor(module(), held_out, triggers),
        unrepaired=unrepaired,
        evaluations=evaluations,
        closed_at=closed_at,
        tested=metrics_of(module(), held_out, job) if job.evaluates_at_clients and model.version else (),
        class_report=class_report_of(module(), held_out) if model.version else None,
        warnings=[*data_warnings, *(doubts_of_job(module(), held_out, job) if model.version else ())],
        settings=scenario.described(data) | {"test_records": len(held_out.data)},
    )
    if out:
        samples = sample_masks(module(), held_out) if with_report else []
        best_file = model_file(best.weights) if 0 < best.version < model.version and not unrepaired else None
        before = model_file(unrepaired.weights) if unrepaired else None
        last = model_file(model.weights)
        results.write(out, outcome, last, best_file, unrepaired=before, with_report=with_report, samples=samples)
    # Only now, so that the joint model is kept if they are interrupted.
    if first_weights is not None and model.version:
        sites = [Site(client_name(index), *own) for index, own in enumerate(zip(shares, unlabelled, strict=True))]
        by_site = is_natural(scenario.partition)
        baselines = baselines_of(job, first_weights, module(), sites, held_out, build, by_site=by_site)
        outcome = dataclasses.replace(outcome, baselines=baselines)
        if out:
            results.write_summary(out, outcome)
    return outcome.summary


def _worst_backdoor(model: nn.Module, test: HeldOut, triggers: Iterable[Trigger]) -> float | None:
    rates = (backdoor_success_rate(model, test, trigger) for trigger in triggers)
    return max((rate for rate in rates if rate is not None), default=None)


def _mark_of_the_start(job: Job) -> tuple[Personalisation, ...]:
    """What a model has learnt of a site's records stays in any that is trained from it."""
    path = job.model.init_file
    is_a_model_file = path is not None and starting.read_source(path).classes is not None
    return read_model(path).personalised if path and is_a_model_file else ()


def _begin(learner: Learner, work: Work) -> None:
    if isinstance(learner, Poisoner):
        cast(FarmedLearner, learner.learner_for(work)).begin(learner.as_done(work))
    else:
        cast(FarmedLearner, learner).begin(work)


def _clients(
    job: Job,
    shares: Sequence[Dataset],
    unlabelled: Sequence[Dataset | None],
    poisonings: Mapping[str, Poisoning],
    poisoners_beside: Callable[[str], int],
    build: factory.Builder,
    farm: Farm,
) -> dict[str, SimulatedClient]:
    """The honest ones first, so that they have trained by the time that a poisoner spies on them."""
    clients, spy = {}, Spy()
    for index in sorted(range(len(shares)), key=lambda index: client_name(index) in poisonings):
        name, data = client_name(index), shares[index]
        task_of(job).answers(data)
        if problem := people_lacking(job, data.part):
            raise InputError(problem)
        if job.pirf and job.pirf.reads_attribute:
            sensitive.categories(data, "pirf")
        learner: Learner = FarmedLearner(data, build, farm, unlabelled[index])
        if poisonings:
            false_data = poisoned_data(poisonings[name], data, job) if name in poisonings else None
            learner = Poisoner(
                learner,
                poisonings.get(name),
                spy,
                FarmedLearner(false_data, build, farm, unlabelled[index]) if false_data else None,
                functools.partial(poisoners_beside, name),
            )
        clients[name] = SimulatedClient.seeded(name, learner, job.seed)
    if mechanism_of(job).needs_pinned_peers:
        return pinned_to_each_other(clients)
    return clients
