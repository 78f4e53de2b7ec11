"""Refuses a job that cannot do what it says, with the reason and the fix. Nothing degrades silently."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec

from fl_core.base import documents
from fl_core.base.errors import InputError, ProtocolError, missing_extra
from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.job.sections.aggregation import Aggregation
from fl_core.job.sections.secure_aggregation import MAX_GROUP
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.learning.backdoors import scope
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.calibration import calibrate, tally_noise_of
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.privacy.skellam import MAX_NOISE_STEPS
from fl_core.review import remedies
from fl_core.review.remedies import any_of
from fl_core.review.tallies import tally_of
from fl_core.review.uploads import usual_raise
from fl_core.secagg.group import colluders_tolerated, group_sizes, largest_group
from fl_core.vectors import codec


def require_feasible(job: Job, *, clients: int | None = None, parameters: int | None = None) -> None:
    """Checks what can be known: the fleet's size and the model's add checks of their own."""
    if job.clients.names:
        clients = min(clients or len(job.clients.names), len(job.clients.names))
    problems = _problems_of_training(job, clients) if job.trains else list(_problems_of_one_tally(job, clients))
    if job.keyholder and not all(map(find_spec, ("tenseal", "zstandard"))):
        problems.append(str(missing_extra("scheme: homomorphic", "homomorphic")))
    if job.keyholder and job.keyholder in (job.clients.names or ()):
        problems.append(f"clients.names has the key holder '{job.keyholder}', which holds no data. Remove it there.")
    if job.trains and parameters and not problems:
        problems += _noise_problems(job, clients, parameters)
    if problems:
        raise documents.refusal(f"The job '{job.name}'", problems)


def _problems_of_training(job: Job, clients: int | None) -> list[str]:
    return [
        *_group_problems(job, clients),
        *_ring_problems(job, clients),
        *_uncharged_problems(job),
        *_shared_noise_problems(job),
        *_colluder_problems(job),
        *_training_problems(job),
        *algorithm_of(job).problems(),
        *_control_problems(job),
        *_weighting_problems(job),
        *_task_problems(job),
        *_learner_problems(job),
    ]


def _problems_of_one_tally(job: Job, clients: int | None) -> Iterator[str]:
    if job.aggregation.groups_needed > 1:
        yield (
            f"kind: {job.kind} adds up the sites' counts, and no rule can tell a false count from a site that differs. "
            "Remove aggregation."
        )
    else:
        yield from _group_problems(job, clients)
    if job.keyholder:
        yield (
            f"kind: {job.kind} sends the same counts again after a lost round. A key holder could then open two sums "
            "that differ by one site, and no site could tell. Use secure_aggregation.scheme: masks."
        )
    if job.has_model:
        yield from _task_problems(job)
    elif mechanism_of(job).clips_update:
        yield "privacy.unit: client hides a whole site, and a site's counts have no bound. Use unit: record or person."
    else:
        yield from _tally_problems(job)


def _one_group(job: Job) -> bool:
    return job.secure_aggregation is not None and job.secure_aggregation.group_size == "all"


def _what_needs_groups(rule: Aggregation) -> str:
    if not rule.is_robust:
        return "screening" if rule.screen_factor else "a round"
    if rule.trim:
        return f"{rule.traits.words} with trim: {rule.trim}"
    return rule.traits.words


def _group_problems(job: Job, clients: int | None) -> Iterator[str]:
    groups = job.aggregation.groups_needed
    rule = _what_needs_groups(job.aggregation)
    if _one_group(job) and groups > 1:
        yield (
            f"{rule} compares at least {groups} group sums, but group_size: all gives only one. "
            f"Set secure_aggregation.group_size to a number such as 4, or {remedies.plain_mean(job)}."
        )
        return
    needed = groups * job.smallest_group
    need = f"{rule} needs {counted(needed, 'client')}"
    if job.masked:
        need += f" ({counted(groups, 'group')} of {job.smallest_group})"
    fewer = remedies.to_need_fewer_clients(job)
    if job.selected_of(needed) < needed:
        yield f"{need}, but clients.per_round is {job.clients.per_round}. {any_of('raise it', *fewer)}"
    if clients is None:
        return
    there_are = "there is 1" if clients == 1 else f"there are {clients}"
    more = remedies.more_clients(job, clients)
    if clients < needed:
        yield f"too few groups: {need}, but {there_are}. {any_of(more, *fewer)}"
    elif job.selected_of(needed) == needed:
        yield from _rounding_problems(job, len(group_sizes(job, job.selected_of(clients))))
    if clients < job.clients.minimum:
        yield f"clients.minimum is {job.clients.minimum}, but {there_are}. {any_of(more, 'lower it')}"
    if _one_group(job) and job.selected_of(clients) > MAX_GROUP:
        yield f"a group holds at most {MAX_GROUP} clients. Set secure_aggregation.group_size to a number."


def _rounding_problems(job: Job, groups: int) -> Iterator[str]:
    if not job.aggregation.can_withstand(groups):
        bad = job.aggregation.bad_groups(groups)
        rule = _what_needs_groups(job.aggregation)
        yield f"trim_fraction rounds up to {bad} of the {groups} groups, which {rule} cannot withstand. Lower it."


def _ring_problems(job: Job, clients: int | None) -> Iterator[str]:
    size = largest_group(job, clients)
    excess = codec.ring_bits(job.bits, size) - codec.MAX_RING_BITS
    if excess > 0:
        yield (
            f"the sum of a group, which may reach {size} clients, could wrap the {codec.MAX_RING_BITS}-bit ring. "
            f"Lower compression.bits to {job.bits - excess} or less."
        )


def _training_problems(job: Job) -> Iterator[str]:
    if "quarantine" in job.aggregation.model_fields_set and job.aggregation.quarantine and not job.quarantine_rate:
        yield (
            "aggregation.quarantine needs a screen, and groups that are dealt afresh each round. "
            f"{any_of(remedies.to_allow_quarantine(job), 'remove it')}"
        )
    if job.aggregation.average_last > job.rounds:
        yield f"aggregation.average_last is more than the job's {counted(job.rounds, 'round')}. Lower it."
    if job.model.batch_norm == "frozen" and not job.model.init:
        yield "model.batch_norm: frozen would keep unlearnt statistics. Add model.init, or use group_norm."
    if job.model.trainable != ("all",) and not job.model.init and job.model.library:
        key = "lora" if job.model.lora else "trainable"
        yield f"model.{key} would freeze layers at random weights. Add model.init: pretrained, or remove it."
    if job.images.augmentations and len(job.model.input) < 3:
        yield "images.augment needs a model.input of [channels, height, width], or one with a depth. Remove it."
    if job.privacy and job.adversarial and job.adversarial.step_size == "adaptive":
        yield (
            "step_size: adaptive reads each site's validation split, which DP does not charge for. Use step_size: auto."
        )


def _task_problems(job: Job) -> Iterator[str]:
    task = task_of(job)
    attacks = {"adversarial": job.adversarial, "evaluation.attack": job.evaluation.attack}
    for key, section in attacks.items():
        if section and job.framing.takes_texts:
            yield f"{key}: an attack moves numbers a little, and the job's records are texts. Remove it."
        elif section and (why := _refusal_of(task.attack_goal)):
            yield f"{key}: {why}. Remove it."
    if job.backdoor_defence and (why := scope.why_not(task, job.framing)):
        yield f"backdoor_defence: {why}. Remove it."
    problems = list(task.problems(job))
    yield from problems
    if job.evaluates_at_clients and not problems:
        yield from _tally_problems(job)


def _refusal_of(ask: Callable[[], object]) -> str | None:
    try:
        ask()
    except InputError as error:
        return str(error)
    return None


def _learners(job: Job) -> list[str]:
    return [key for key, section in {"pirf": job.pirf, "ngpa": job.ngpa}.items() if section]


def _learner_problems(job: Job) -> Iterator[str]:
    for key in _learners(job):
        if not task_of(job).has_classes or len(job.model.input) != 3:
            yield f"{key} classifies images, so it needs classes and a model.input of [channels, height, width]."


def _control_problems(job: Job) -> Iterator[str]:
    """These go by what an algorithm sends, so that a new one cannot forget them."""
    if not algorithm_of(job).sends_control:
        return
    name = job.training.algorithm
    if mechanism_of(job).clips_update:
        yield (
            f"{name} sends a second vector, which client-level DP neither clips nor charges for. "
            "Use privacy.unit: record, or another algorithm."
        )
    if job.compression and job.compression.rank:
        yield f"{name}'s control variate has no low rank, and would be sent whole. Use density in place of rank."
    if job.masked and job.aggregation.weighting == "samples":
        yield (
            f"{name}'s two sums would weight a group's members differently, and could be solved for one member's "
            "update. Use another aggregation.weighting."
        )


def _weighting_problems(job: Job) -> Iterator[str]:
    given = job.aggregation.model_fields_set
    by_samples = job.aggregation.weighting == "samples"
    if "max_samples" in given and not by_samples:
        yield "aggregation.max_samples applies only to weighting: samples. Remove it."
    if (keys := given & {"contribution", "sharpness", "memory"}) and not job.judges_contributions:
        yield f"aggregation.{min(keys)} applies only to weighting: dynamic and to selection: utility. Remove it."


def _tally_problems(job: Job) -> Iterator[str]:
    try:
        parts = tally_of(job).shape.parts
        noise = tally_noise_of(job)
    except InputError as error:
        yield str(error)
        return
    if noise and max(map(noise.variance, parts)) > MAX_NOISE_STEPS**2:
        fixes = any_of(remedies.less_noise(job), *remedies.fewer_evaluations(job), *remedies.fewer_columns(job))
        yield f"the noise on the sites' evaluations does not fit the ring. {fixes}"


def _uncharged_problems(job: Job) -> Iterator[str]:
    """What would read the data past the noise, unless the whole update is clipped."""
    if job.privacy is None or mechanism_of(job).clips_update:
        return
    if job.training.class_weights == "balanced":
        yield "class_weights: balanced counts each site's labels, which DP does not charge for. Give the weights."
    if job.tokens:
        yield (
            f"privacy.unit: {job.unit} clips windows of text, but windows overlap, and each token is in "
            "many. Use unit: client."
        )
    for key in _learners(job):
        yield (
            f"{key} makes each record's loss depend on the others, so clipping would not bound what one record "
            "gives away. Use privacy.unit: client, or remove it."
        )


def _shared_noise_problems(job: Job) -> Iterator[str]:
    if not job.sums_gradients:
        return
    training = job.training
    if not job.masked:
        yield "privacy.noise: shared holds only where the coordinator sees nothing but sums. Add secure_aggregation."
    if training.sample_rate is None:
        yield (
            "privacy.noise: shared samples the same share at every site. Give training.sample_rate, such as 0.1, "
            "in place of batch_size."
        )
    if training.epochs or (training.steps or 1) > 1:
        key = "epochs" if training.epochs else "steps"
        yield f"under privacy.noise: shared a round is one step. Remove training.{key}, and raise rounds."
    local = {
        "momentum": training.momentum,
        "weight_decay": training.weight_decay,
        "optimizer": training.optimizer != "sgd",
        "algorithm": training.algorithm != "fedavg",
    }
    for key in (key for key, is_used in local.items() if is_used):
        yield (
            f"under privacy.noise: shared a site sends only its gradients, so training.{key} has nothing to act on. "
            "Remove it. For momentum or Adam, use aggregation.server_optimizer."
        )
    if job.aggregation.weighting == "samples":
        yield "under privacy.noise: shared every record already weighs the same. Remove aggregation.weighting."


def _colluder_problems(job: Job) -> Iterator[str]:
    if job.privacy is None or job.privacy.colluders == 0:
        return
    # The tolerance rises in a saw-tooth of three sizes.
    tolerated = min(colluders_tolerated(job.smallest_group + extra) for extra in range(3))
    if not mechanism_of(job).shares_noise:
        yield "privacy.colluders applies only under masks, to noise: shared or to unit: client. Remove it."
    elif job.secure_aggregation and job.privacy.colluders > tolerated:
        fixes = any_of(f"lower privacy.colluders to {tolerated}", *remedies.larger_groups(job))
        yield (
            f"in groups of {job.smallest_group} or more, over {counted(tolerated, 'colluder')} could help the "
            f"coordinator to unmask one upload alone. {fixes}"
        )


def _noise_problems(job: Job, clients: int | None, parameters: int) -> Iterator[str]:
    if job.privacy is None or not mechanism_of(job).noises_on_grid:
        return
    plan = calibrate(job, job.privacy, records=1, parameters=parameters, turns=job.rounds)
    loudest = max(plan.multiplier(0), plan.multiplier(job.rounds)) * usual_raise(job)
    try:
        mechanism_of(job).ring_width(parameters, job.bits, largest_group(job, clients), loudest)
    except ProtocolError as error:
        yield f"the noise does not fit the ring: {error}. {any_of(remedies.less_noise(job), *remedies.fewer_bits(job))}"
