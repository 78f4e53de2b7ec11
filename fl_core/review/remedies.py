"""Changes to advise, as phrases. Each is given only to a job that has the key, and room to move it that way."""

from fl_core.job.schema import Job
from fl_core.job.sections.compression import MIN_BITS
from fl_core.job.sections.secure_aggregation import MAX_GROUP, MIN_GROUP


def any_of(*phrases: str) -> str:
    """As one sentence, or nothing if there are none."""
    if not phrases:
        return ""
    sentence = ", or ".join(phrases)
    return f"{sentence[0].upper()}{sentence[1:]}."


def more_clients(job: Job, clients: int) -> str:
    if job.clients.names and len(job.clients.names) <= clients:
        return "add to clients.names"
    return "add clients"


def plain_mean(job: Job) -> str:
    """For a job that compares groups. It gives up resistance to poisoning."""
    if job.aggregation.is_robust:
        return "use aggregation: {rule: mean}"
    return "remove aggregation.screen"


def to_need_fewer_clients(job: Job) -> list[str]:
    """Those that keep the job's protections, or else the one that does not."""
    phrases = [*less_trimming(job), *smaller_groups(job)]
    if not phrases and job.aggregation.groups_needed > 1:
        return [plain_mean(job)]
    return phrases


def less_trimming(job: Job) -> list[str]:
    rule = job.aggregation
    if rule.trim and rule.trim > 1:
        return ["lower aggregation.trim"]
    if rule.trim_fraction and rule.groups_needed > 2 + rule.traits.spare_groups:
        return ["lower aggregation.trim_fraction"]
    return []


def smaller_groups(job: Job) -> list[str]:
    if job.secure_aggregation is None or job.smallest_group == MIN_GROUP:
        return []
    if job.secure_aggregation.group_size == "all":
        return ["lower clients.minimum, which bounds the group"]
    return ["lower secure_aggregation.group_size"]


def larger_groups(job: Job) -> list[str]:
    if job.secure_aggregation is None or job.smallest_group == MAX_GROUP:
        return []
    if job.secure_aggregation.group_size != "all":
        return ["raise secure_aggregation.group_size"]
    if job.smallest_group == MAX_GROUP // 2:
        return ["set secure_aggregation.group_size to a larger number"]
    if job.selected_of(job.clients.minimum + 1) <= job.clients.minimum:
        return ["raise clients.per_round and clients.minimum, which bound the group"]
    return ["raise clients.minimum, which bounds the group"]


def to_allow_quarantine(job: Job) -> str:
    lacking = []
    if job.aggregation.screen_factor is None:
        lacking.append("aggregation.screen: 2")
    if not job.masked:
        lacking.append("secure_aggregation: {group_size: 4, regroup: every_round}")
    elif not job.regroups:
        lacking.append("secure_aggregation.regroup: every_round")
    return f"set {' and '.join(lacking)}"


def less_noise(job: Job) -> str:
    """For a job under DP."""
    if job.privacy and job.privacy.noise_multiplier:
        return "lower privacy.noise_multiplier"
    return "raise privacy.epsilon"


def fewer_bits(job: Job) -> list[str]:
    if job.bits == MIN_BITS:
        return []
    return [f"set compression.bits below {job.bits}"]


def fewer_evaluations(job: Job) -> list[str]:
    """They share one part of the job's ε."""
    if job.site_evaluations > 1:
        return ["raise evaluation.every"]
    return []


def fewer_columns(job: Job) -> list[str]:
    """In a statistics job they share the job's ε."""
    if not job.has_model and job.table and len(job.table.columns) > 1:
        return ["list fewer table.columns"]
    return []
