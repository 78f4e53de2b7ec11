"""What a finished round's sums come to: the next model.

The groups' means are screened, weighted, combined by the job's rule and handed to the server's optimiser. A round
with fewer sums than its rule needs is abandoned, though the screen may leave too few to trim in full. The model never
becomes non-finite.
"""

import dataclasses
import math
from collections.abc import Mapping
from statistics import median_low

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.base.errors import Reason, refuse_unknown
from fl_core.job.sections.privacy import Privacy
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.privacy.skellam import NoiseGroup
from fl_core.review.uploads import own_coordinates
from fl_core.vectors.codec import Codec, clip_norm, norm
from fl_server.protocol.effects import CloseRound
from fl_server.protocol.global_model import Aggregate
from fl_server.protocol.group_sum import GroupSum
from fl_server.protocol.round import Round
from fl_server.records.rounds import GroupRecord, Marks, RoundRecord
from fl_server.strategy import adaptive_density, contribution, evidence, signal_norms
from fl_server.strategy.group_means import GroupMean, spread_over
from fl_server.strategy.rules.rule import Combination
from fl_server.strategy.rules.table import combine
from fl_server.strategy.screening import Screening


def round_record(opened: Round) -> RoundRecord:
    return RoundRecord(
        round=opened.id.number,
        status="running",
        selected=opened.selected,
        coordinates=opened.codec.count,
        bits=opened.codec.bits,
    )


def close_round(done: Round, now: float, descent: Floats | None = None) -> CloseRound:
    """With too few sums to trim as the job asks, the round is abandoned, never averaged plainly.

    `descent` is the direction in which the loss on the coordinator's data falls, with a value for each parameter.
    """
    job = done.job
    rule = job.aggregation
    used, means = _group_means(done)
    updates = {number: mean.update for number, mean in means.items()}
    verdict = _verdict(done, used, means, descent) if means else None
    screening = verdict.screening if verdict else None
    suspicions = verdict.suspicions if verdict else {}
    travelled = done.model.moments.get(contribution.TRAVELLED)
    marks = {}
    if screening and job.judges_contributions:
        marks = contribution.marks_of(updates, screening, rule, None if travelled is None else used.taken(travelled))
    record = round_record(done)
    record.groups = [
        _group_record(group, screening, marks.get(number), suspicions.get(number))
        for number, group in done.sums.items()
    ]
    record.status = "abandoned"
    record.faults = done.faults
    record.seconds = now - done.opened
    record.phase_seconds = done.phase_seconds
    record.training_seconds = done.training_seconds if job.clients.selection == "utility" else {}
    record.bytes_per_second = done.bytes_per_second if job.adapts_density else {}
    if screening is None or len(means) < rule.groups_needed or not rule.can_withstand(len(means)):
        needed = max(rule.groups_needed, len(means) + 1)
        record.reason, record.detail = Reason.TOO_FEW_GROUPS, f"{len(means)} sums arrived, and the job needs {needed}"
        if done.holder_left:
            record.reason, record.detail = Reason.KEYHOLDER_AWAY, "the key holder went away"
        return CloseRound(record, None)
    weights = {number: _weight(done, mean, marks.get(number)) for number, mean in means.items()}
    combination = combine(updates, weights, rule, screening)
    model = done.model.stepped(used, _aggregate(done, means, weights, combination, screening), job)
    if job.weighs_evidence and screening.next_reference:
        heading = evidence.next_heading(done.model.moments.get(evidence.HEADING), used, updates, screening)
        model = dataclasses.replace(model, moments={**model.moments, evidence.HEADING: heading})
    if rule.contribution == "progress":
        travelled = contribution.next_travelled(travelled, used, combination.update)
        model = dataclasses.replace(model, moments={**model.moments, contribution.TRAVELLED: travelled})
    # What never moves may hold a mask of -inf.
    moving = model.weights[: model.layout.moving]
    if not all(np.isfinite(values).all() for values in (moving, *model.moments.values())):
        record.reason, record.detail = Reason.NON_FINITE, "the step would overflow the model"
        return CloseRound(record, None)
    record.status = "committed"
    record.version = model.version
    record.trimmed = combination.trimmed if rule.traits.cuts_each_end else 0
    record.coordinates = used.count
    if not any(screening.norms.values()):
        # A site does not say why it sends nothing, since that would give its records away.
        record.detail = (
            "every sum was zero, so training has diverged or no record fits the job; the sites' logs say which"
        )
    whole = sum(weights[number] for number in combination.counted)
    for group in record.groups:
        if group.number in combination.counted:
            group.weight = weights[group.number] / whole
        else:
            group.outvoted = group.number in means and not group.screened
    return CloseRound(record, model)


def _verdict(done: Round, used: Codec, means: Mapping[int, GroupMean], descent: Floats | None) -> evidence.Verdict:
    heading = done.model.moments.get(evidence.HEADING)
    return evidence.judged(
        {number: mean.norm for number, mean in means.items()},
        {number: mean.update for number, mean in means.items()},
        done.job,
        done.model.reference_norm,
        heading=None if heading is None else used.taken(heading),
        descent=None if descent is None else used.taken(descent),
    )


def _group_means(done: Round) -> tuple[Codec, dict[int, GroupMean]]:
    """Where clients chose their own coordinates, the codec has all that any of them sent."""
    sums = done.sums
    if done.job.privacy and done.job.sums_gradients:
        return done.codec, _gradient_means(done, done.job.privacy)
    means = {}
    for number, group in sums.items():
        if group.total is not None:
            records = {name: done.records.for_weights[name] for name in group.survivors}
            means[number] = GroupMean.of(group.total, group.codec, records, group.group.full_weight_records)
            group.forget_total()
    if not (means and own_coordinates(done.job)):
        return done.codec, means

    common = np.logical_or.reduce([sums[number].codec.chosen for number in means])
    for number, mean in means.items():
        means[number] = spread_over(mean, sums[number].codec.chosen, common)
    return dataclasses.replace(done.codec, chosen=common), means


def _gradient_means(done: Round, privacy: Privacy) -> dict[int, GroupMean]:
    training = done.job.training
    rate = training.rate_at(done.model.version, done.job.rounds) / (training.sample_rate or 1)
    totals = {number: group.total for number, group in done.sums.items() if group.total is not None}
    if not totals:
        return {}
    multipliers = signal_norms.believed({number: done.sums[number].noise_multiplier for number in totals})
    means = {}
    for number, total in totals.items():
        group = done.sums[number]
        deviation = multipliers[number] * privacy.clip / done.codec.step
        sharers = NoiseGroup(len(group.group.members), privacy.colluders)
        variance = signal_norms.sum_variance(deviation, sharers, group.survivors, done.adding_whole_noise)
        records = {name: done.records.for_divisors[name] for name in group.survivors}
        means[number] = GroupMean.of_gradients(total, done.codec, records, rate, variance)
        group.forget_total()
    return means


def _weight(done: Round, mean: GroupMean, marks: Marks | None) -> float:
    rule = done.job.aggregation
    match rule.weighting:
        case "uniform":
            return _even_weight(done, mean)
        case "samples":
            return sum(mean.shares.values())
        case "dynamic":
            merit = done.client_scores.group_merit(mean.shares, marks, rule) if marks else 1
            return _even_weight(done, mean) * merit
        case _:
            refuse_unknown("aggregation.weighting", rule.weighting)


def _even_weight(done: Round, mean: GroupMean) -> float:
    """A robust rule is over groups. A plain mean is over clients, or over records where they sum their gradients."""
    if done.job.aggregation.is_robust:
        return 1
    return sum(mean.shares.values()) if done.job.sums_gradients else len(mean.shares)


def _aggregate(
    done: Round,
    means: Mapping[int, GroupMean],
    weights: Mapping[int, float],
    combination: Combination,
    screening: Screening,
) -> Aggregate:
    job = done.job
    counted = {number: means[number] for number in combination.counted}
    statistics = combination.alike({number: mean.statistics for number, mean in counted.items()}, weights)
    aggregate = Aggregate(
        combination.update, screening.typical_norm, statistics, next_reference=screening.next_reference
    )
    if job.adapts_density:
        seen = adaptive_density.disagreement([mean.update for mean in counted.values()], combination.update)
        aggregate = dataclasses.replace(aggregate, disagreement=seen)
    if algorithm_of(job).normalises_updates:
        steps = {number: np.array([_effective_steps(done, mean)]) for number, mean in counted.items()}
        aggregate = dataclasses.replace(aggregate, steps=float(combination.alike(steps, weights)[0]))
    return _with_control(aggregate, done, counted, combination) if done.codec.control_step else aggregate


def _effective_steps(done: Round, mean: GroupMean) -> float:
    """A group's part of FedNova's τ_eff = Σ pᵢ ‖aᵢ‖₁."""
    steps = [done.job.training.effective_steps(done.records.for_steps[name]) for name in mean.shares]
    return float(np.average(steps, weights=list(mean.shares.values())))


def _with_control(
    aggregate: Aggregate, done: Round, counted: Mapping[int, GroupMean], combination: Combination
) -> Aggregate:
    """SCAFFOLD's c moves by |S| / N of the mean change. The screen reads only updates, so this is bounded apart."""
    typical = median_low(norm(mean.control) for mean in counted.values())
    factor = done.job.aggregation.screen_factor
    changes = {n: clip_norm(mean.control, factor * typical if factor else math.inf) for n, mean in counted.items()}
    change = combination.alike(changes, {number: _even_weight(done, mean) for number, mean in counted.items()})
    share = sum(len(mean.shares) for mean in counted.values()) / done.fleet
    return dataclasses.replace(aggregate, control=change * share, typical_control_norm=typical)


def _group_record(
    group: GroupSum, screening: Screening | None, marks: Marks | None, suspicion: float | None
) -> GroupRecord:
    number = group.group.number
    return GroupRecord(
        number=number,
        members=list(group.group.seats),
        survivors=list(group.survivors),
        left_out=group.left_out,
        norm=screening.norms.get(number) if screening else None,
        screened=screening is not None and number in screening.screened,
        suspicion=suspicion,
        marks=marks,
    )
