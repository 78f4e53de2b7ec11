"""An assessment in words, for the terminal and the dashboard alike."""

from collections.abc import Iterator

from fl_core.base.plurals import counted
from fl_core.job.schema import Job
from fl_core.privacy.statement import rounded_up
from fl_core.review.assessment import Assessment


def findings(found: Assessment, dropout: float, job: Job, *, with_flags: bool = True) -> Iterator[tuple[str, str]]:
    for protection in found.protections:
        yield protection.name, f"{'On' if protection.on else 'OFF'}. {protection.words}"
    if job.masked:
        sizes = " or ".join(map(str, sorted(set(found.group_sizes))))
        yield "Groups", f"{len(found.group_sizes)}, each of {sizes} clients. {_absence_words(found)}"
    if dropout:
        yield (
            "Dropouts",
            f"With {dropout:.0%} of clients vanishing in each round, {found.round_success:.1%} of rounds commit.",
        )
    yield "Upload", _upload_words(found) if job.trains else f"{found.upload_bytes:,} bytes of counts a client, once."
    if found.feature_cache:
        yield "Feature cache", found.feature_cache
    for cost in found.noise:
        multiplier = " to ".join(
            dict.fromkeys(f"{value:.3g}" for value in (cost.first_multiplier, cost.last_multiplier))
        )
        who = (
            f"A site with {cost.records:,} {'people' if found.counts_people else 'records'}"
            if cost.records
            else "Each site"
        )
        span = f"over its {counted(cost.rounds, 'round')}" if job.trains else "for its counts"
        yield "Noise", f"{who}: noise multiplier {multiplier}, and ε = {rounded_up(cost.epsilon)} {span}."
    if found.noise_choice:
        yield "Own or shared", found.noise_choice.describe()
    for warning in found.warnings:
        yield "Warning", warning
    if found.recommendation:
        yield "Recommended", found.recommendation.describe(as_flags=with_flags)


def _absence_words(found: Assessment) -> str:
    if found.absences_tolerated == 0:
        return "One absence can cost a group its round."
    return f"Each can lose at least {found.absences_tolerated} in a round."


def _upload_words(found: Assessment) -> str:
    share = found.upload_bytes / (4 * found.parameters)
    return (
        f"{found.upload_bytes:,} bytes a client a round for {found.parameters:,} parameters, "
        f"{share:.1%} of dense float32."
    )
