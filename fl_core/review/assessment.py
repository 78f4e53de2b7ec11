"""What a feasible job costs and withstands, and what its author should know. `job check` prints it."""

import math
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from fl_core.base.metrics import INTERVAL_DEVIATIONS
from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.calibration import calibrate, expected_turns, tally_noise_of
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.skellam import USUAL_COLLUDERS, NoiseGroup
from fl_core.privacy.tally_noise import SITE_WEIGHT
from fl_core.review import remedies
from fl_core.review.advice import Advice, advise, round_success
from fl_core.review.feasibility import require_feasible
from fl_core.review.noise_choice import NoiseChoice, noise_choice
from fl_core.review.protections import Protection, protections
from fl_core.review.remedies import any_of
from fl_core.review.tallies import tally_of
from fl_core.review.uploads import update_length, upload_size, usual_raise
from fl_core.secagg.group import group_sizes, largest_group, threshold
from fl_core.vectors.codec import MAX_RING_BITS, levels, ring_bits
from fl_core.vectors.weights import Layout

TYPICAL_RECORDS = (500, 3000, 20_000)
# The norm of the noise in the combined update, over the clip. An image model of 100k parameters
# still learnt at about 20, and did not at about 40.
_DROWNING_RATIO = 25
_WEAK_EPSILON = 20
# In a sum of gradients that all agree, in multiples of the RMS of its values.
_LARGE_VALUE = 3


class NoiseCost(BaseModel):
    records: int | None
    """The size of the site that this is for. Client-level noise does not depend on it."""
    rounds: int
    first_multiplier: float
    last_multiplier: float
    epsilon: float | None


class Assessment(BaseModel):
    protections: list[Protection]
    parameters: int
    group_sizes: list[int]
    absences_tolerated: int
    """By the group that tolerates the fewest."""
    upload_bytes: int
    """One client's update in a round after the first, at most."""
    round_success: float
    noise: list[NoiseCost]
    warnings: list[str]
    recommendation: Advice | None
    feature_cache: str | None = None
    """Whether the frozen layers run only once, in words. None if the job freezes none."""
    noise_choice: NoiseChoice | None = None
    """For the smallest of the sites' sizes, under DP for records or people."""
    counts_people: bool = False
    """Whether the sites' sizes are in people."""


def assess(
    job: Job,
    layout: Layout,
    *,
    clients: int,
    dropout: float = 0,
    records: Sequence[int] = TYPICAL_RECORDS,
    feature_cache: str | None = None,
) -> Assessment:
    require_feasible(job, clients=clients, parameters=layout.parameters)
    clients = min(clients, len(job.clients.names or range(clients)))
    sizes, parameters = group_sizes(job, job.selected_of(clients)), layout.parameters
    if not job.trains:
        return _assess_one_tally(job, parameters, sizes, dropout)
    length = update_length(job, layout.shapes, parameters)
    noise = list(_noise_costs(job, clients, length, records))
    count = job.sparse_counts(length)[-1]
    multiplier = noise[0].first_multiplier * usual_raise(job) if noise else 0
    width = mechanism_of(job).ring_width(count, job.bits, max(sizes), multiplier)
    success = round_success(job, clients, dropout)
    return Assessment(
        protections=protections(job),
        parameters=parameters,
        group_sizes=sizes,
        absences_tolerated=min(size - threshold(size) for size in sizes),
        upload_bytes=upload_size(job, count, width, statistics=layout.statistics, parameters=parameters),
        round_success=success,
        noise=noise,
        warnings=[
            *_consent_warnings(job),
            *_training_warnings(job, sizes, success),
            *_weighting_warnings(job, sizes, clients),
            *_rank_warnings(job, length, parameters),
            *_noise_warnings(job, noise, sizes, count),
            *_evaluation_warnings(job, clients),
        ],
        recommendation=advise(job, clients, dropout),
        feature_cache=feature_cache,
        noise_choice=_noise_choice(job, noise, sizes, count),
        counts_people=mechanism_of(job).counts_people,
    )


def _assess_one_tally(job: Job, parameters: int, sizes: list[int], dropout: float) -> Assessment:
    noise = []
    if job.privacy:
        plan = calibrate(job, job.privacy, records=1, parameters=parameters, turns=1)
        multiplier = plan.multiplier(0)
        noise.append(
            NoiseCost(
                records=None, rounds=1, first_multiplier=multiplier, last_multiplier=multiplier, epsilon=plan.epsilon()
            )
        )
    return Assessment(
        protections=protections(job),
        parameters=parameters,
        group_sizes=sizes,
        absences_tolerated=min(size - threshold(size) for size in sizes),
        upload_bytes=upload_size(job, tally_of(job).shape.length, MAX_RING_BITS),
        round_success=round_success(job, sum(sizes), dropout),
        noise=noise,
        warnings=list(_one_tally_warnings(job, sum(sizes))),
        recommendation=None,
        counts_people=mechanism_of(job).counts_people,
    )


def _one_tally_warnings(job: Job, clients: int) -> Iterator[str]:
    if not job.masked:
        yield "Each site's own figures would show. Sites refuse that unless they set allow_own_figures."
    if (noise := tally_noise_of(job)) is None:
        yield (
            "Two such jobs over overlapping sites give one site's exact figures away. Sites refuse a job without DP "
            "unless they set allow_exact_figures, and it leaves their epsilon unbounded for good."
        )
        return
    if mechanism_of(job).counts_people:
        yield "One record of each person is counted. A site declines the job unless its description has `person`."
    first = tally_of(job).shape.parts[0]
    reach = INTERVAL_DEVIATIONS * math.sqrt(noise.variance(first) * clients) * noise.scale(first) / first.bound
    scale = f", where each site weighs {SITE_WEIGHT}" if mechanism_of(job).clips_update else " records"
    yield (
        f"Over {counted(clients, 'site')}, the noise leaves each count within about {reach:,.0f}{scale}, 19 times in "
        f"20. To lower that, {', or '.join([remedies.less_noise(job), *remedies.fewer_columns(job)])}."
    )


def _noise_choice(job: Job, noise: list[NoiseCost], sizes: list[int], count: int) -> NoiseChoice | None:
    smallest = min(noise, key=lambda cost: cost.records or 0, default=None)
    if smallest is None or smallest.records is None:
        return None
    multiplier = smallest.first_multiplier
    return noise_choice(
        job, sizes, records=smallest.records, rounds=smallest.rounds, multiplier=multiplier, count=count
    )


def _noise_costs(job: Job, clients: int, parameters: int, records: Sequence[int]) -> Iterator[NoiseCost]:
    if job.privacy is None:
        return
    turns = expected_turns(job, available=clients, rounds_left=job.rounds)
    for count in records if mechanism_of(job).clips_records else [None]:
        plan = calibrate(job, job.privacy, records=count or 1, parameters=parameters, turns=turns)
        cost = plan.epsilon()
        yield NoiseCost(
            records=count,
            rounds=turns,
            first_multiplier=plan.multiplier(0),
            last_multiplier=plan.multiplier(turns - 1),
            epsilon=cost if math.isfinite(cost) else None,
        )


def _consent_warnings(job: Job) -> Iterator[str]:
    if job.privacy is None and not job.masked:
        yield "Updates are neither masked nor noised. Sites refuse that unless they set allow_unprotected."
    if job.privacy is None and job.regroups:
        yield (
            "Regrouping without DP lets the coordinator solve for single updates. "
            "Sites refuse it unless they set allow_regrouping_without_dp."
        )
    if mechanism_of(job).counts_people:
        yield "A site declines this job unless its data description says, with `person`, whose each record is."
    if mechanism_of(job).needs_pinned_peers:
        yield (
            "Shared noise holds only if the other members are real. A site that has not pinned its peers adds the "
            "whole noise itself, which costs accuracy."
        )
    elif mechanism_of(job).shares_noise:
        yield (
            "Shared noise holds only if the other members are real. A site that caps its epsilon and has not "
            "pinned its peers adds the whole noise itself, which costs accuracy."
        )


def _training_warnings(job: Job, sizes: list[int], success: float) -> Iterator[str]:
    if job.adversarial and not isinstance(job.adversarial.step_size, str):
        reach = job.adversarial.most_steps * job.adversarial.step_size
        # No σ of pixels in [0, 1] is over a half.
        if reach < (job.adversarial.radius or (job.adversarial.radius_scale or 0) / 2):
            yield (
                f"The attack's steps reach only {reach:g}, so a radius beyond that has no effect. Use step_size: auto."
            )
    if (
        job.adversarial
        and job.adversarial.norm != "linf"
        and (job.adversarial.radius or job.adversarial.radius_scale or 0) < 1
    ):
        yield (
            f"In {job.adversarial.norm} the radius is shared among all the pixels, "
            "so one this small is a feeble attack."
        )
    if job.adversarial and job.adversarial.method == "n_fgsm" and mechanism_of(job).clips_records:
        yield (
            "Under this DP a site cannot test whether the model has learnt to mislead a single step, so only N-FGSM's "
            "noise guards against that. Watch the robust accuracy, with evaluation.attack and evaluation.every."
        )
    if job.model.library and not job.model.init:
        yield f"{job.model.name} starts from random weights. To fine-tune it, add model.init: pretrained."
    if job.masked and len(sizes) == job.aggregation.groups_needed:
        yield "There is no spare group, so one client that spoils its group's sum can stop every round."
    if success < 0.9:
        fix = "More clients in a round would help."
        if job.masked:
            fix = "Groups of 4, 7 and 10 tolerate 1, 2 and 3 absences; more groups help too."
        yield f"Only {success:.0%} of rounds would commit. {fix}"


def _rank_warnings(job: Job, length: int, parameters: int) -> Iterator[str]:
    if job.compression and job.compression.rank and length == parameters:
        fix = "Use compression.density in its place."
        if job.compression.rank > 1:
            fix = "Lower the rank, or use compression.density in its place."
        yield f"No matrix of this model is large enough for compression.rank, so every value is sent. {fix}"


def _weighting_warnings(job: Job, sizes: list[int], clients: int) -> Iterator[str]:
    rule = job.aggregation
    left = len(sizes) - 2 * rule.bad_groups(len(sizes)) * rule.traits.cuts_each_end
    if rule.weighting == "dynamic" and left < 2:
        fixes = any_of(*_to_leave_more_groups(job), "remove aggregation.weighting")
        yield f"Dynamic weights act between groups, and only one is left to weigh. {fixes}"
    if job.clients.selection == "utility" and job.selected_of(clients) == clients:
        fewer = remedies.more_clients(job, clients) + " and set clients.per_round"
        if clients > job.quorum_with(1):
            fewer = f"set clients.per_round below {clients}"
        fixes = any_of(fewer, "remove clients.selection")
        yield f"Every client is in every round, so selection: utility has nothing to choose. {fixes}"
    elif job.clients.selection == "utility" and job.privacy:
        yield "Under DP all clients get equally many turns, so selection: utility only sets their order."


def _to_leave_more_groups(job: Job) -> list[str]:
    if job.aggregation.traits.withstands == "minority":
        # However many there are, it leaves only the middle.
        return ["use another aggregation.rule"]
    if job.secure_aggregation and job.secure_aggregation.group_size == "all":
        return ["set secure_aggregation.group_size to a number"]
    return ["have more clients in a round", *remedies.less_trimming(job), *remedies.smaller_groups(job)]


def _noise_warnings(job: Job, noise: list[NoiseCost], sizes: list[int], count: int) -> Iterator[str]:
    if job.privacy is None:
        return
    if any(cost.epsilon is None or cost.epsilon > _WEAK_EPSILON for cost in noise):
        yield f"An epsilon over {_WEAK_EPSILON} promises very little. Sites treat one over 100 a record as no DP."
    if any(cost.records and cost.records * job.privacy.delta >= 1 for cost in noise):
        yield "delta is not below one over the number of records, so it would allow a record to leak whole. Lower it."
    if job.sums_gradients:
        yield from _shared_noise_warnings(job, noise, count)
    elif mechanism_of(job).clips_records and (factor := job.aggregation.screen_factor):
        quietest, *_, loudest = sorted([*noise, noise[0]], key=lambda cost: _noise_norm(job, cost))
        ratio, size = _noise_norm(job, loudest) / _noise_norm(job, quietest), min(sizes)
        if math.sqrt((ratio**2 + size - 1) / size) > factor:
            fixes = any_of(f"set aggregation.screen above {factor:g}", *remedies.larger_groups(job))
            yield (
                f"A site of {counted(loudest.records or 1, 'record')} sends {ratio:.1f} times the noise of one of "
                f"{quietest.records:,}. Among such sites it would be screened out, and perhaps quarantined. {fixes}"
            )
    if mechanism_of(job).clips_update:
        colluders = max(job.privacy.colluders, USUAL_COLLUDERS)
        variance = sum(size * NoiseGroup(size, colluders).share_of(1) for size in sizes)
        ratio = max(noise[0].first_multiplier, noise[0].last_multiplier) * math.sqrt(count * variance) / sum(sizes)
        if ratio > _DROWNING_RATIO:
            yield (
                f"The noise will drown the signal: in the combined update it is {ratio:.0f} times the clip. "
                f"{any_of(*_to_be_heard(job))}"
            )


def _to_be_heard(job: Job) -> Iterator[str]:
    """Over the noise of `unit: client`."""
    if job.secure_aggregation is None:
        yield "add secure_aggregation, so that a group shares its noise"
    elif job.secure_aggregation.group_size != "all":
        yield from remedies.larger_groups(job)
    yield "use more clients or a smaller model"
    if not (job.tokens or job.pirf or job.ngpa):
        yield "use unit: record"


def _shared_noise_warnings(job: Job, noise: list[NoiseCost], count: int) -> Iterator[str]:
    if job.aggregation.groups_needed > 1:
        fix = "" if job.training.sample_rate == 1 else " A higher sample_rate shows more of it."
        yield f"Shared noise hides a poisoner whose sum is small beside it.{fix}"
    reach = levels(job.bits) * (mechanism_of(job).grid_step(count) or 0)
    clip = job.privacy.clip if job.privacy else 0
    for records in sorted(cost.records or 1 for cost in noise):
        if _LARGE_VALUE * job.training.batch_for(records) * clip / math.sqrt(count) > reach:
            fix = "Lower training.sample_rate."
            if ring_bits(job.bits + 1, largest_group(job, None)) <= MAX_RING_BITS:
                fix = f"Set compression.bits above {job.bits}."
            yield (
                f"At a site of {counted(records, 'record')}, the largest values of a sum may be cut off at the end of "
                f"the grid. {fix}"
            )
            return


def _evaluation_warnings(job: Job, clients: int) -> Iterator[str]:
    if job.evaluates_at_clients and (noise := mechanism_of(job).tally_noise()):
        main = task_of(job).tally(job).shape.parts[0]
        deviation = math.sqrt(noise.variance(main) * clients) * noise.scale(main) / main.bound
        scale = f", where each site weighs {SITE_WEIGHT}" if mechanism_of(job).clips_update else " records"
        charged = f"at the sites is charged, and its counts are off by up to about {deviation:,.0f}{scale}"
        if job.site_evaluations == 1:
            yield f"The evaluation {charged}."
        else:
            yield f"Each of the {job.site_evaluations} evaluations {charged}. Evaluating less often lowers that."


def _noise_norm(job: Job, cost: NoiseCost) -> float:
    """In proportion to the noise in one round's update."""
    records = cost.records or 1
    batch = job.training.rate_for(records) * records
    return cost.first_multiplier * math.sqrt(job.training.steps_for(records)) / batch
