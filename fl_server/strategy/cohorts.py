"""Sites that will be summed only with the peers that they had in an earlier job (the policy's `fixed_cohort`).

Each site enforces that itself. The coordinator deals such a cohort as a group again, so that the job can run.
"""

from collections.abc import Collection, Mapping

from fl_core.base.identity import fingerprint
from fl_core.job.sections.secure_aggregation import MAX_GROUP
from fl_core.wire.messages import Member
from fl_server.strategy.participation import Groups

Cohort = frozenset[Member]


def with_cohorts(
    available: set[Member],
    wishes: Mapping[Member, Collection[str]],
    fixed: Groups,
    earlier: Collection[Cohort],
    smallest: int,
) -> tuple[set[Member], Groups]:
    """Those that can be called, and the job's fixed groups with any cohorts that have yet to be dealt.

    `wishes` has the fingerprints of each such site's peers. A site whose cohort is not all there is left out.
    """
    if not wishes:
        return available, fixed
    by_fingerprint = {fingerprint(member.public_key): member for member in available}
    cohorts = {
        member: frozenset({member, *(by_fingerprint[peer] for peer in peers)})
        for member, peers in wishes.items()
        if member in available and set(peers) <= by_fingerprint.keys()
    }
    for _, cohort in sorted(cohorts.items(), key=lambda pair: pair[0]):
        # One client's word is not enough, or it could choose whom to be grouped with.
        is_real = cohort in earlier or all(cohorts.get(member) == cohort for member in cohort)
        if is_real and smallest <= len(cohort) <= MAX_GROUP and all(cohort.isdisjoint(group) for group in fixed):
            fixed += (tuple(sorted(cohort)),)
    dealt = set(map(frozenset, fixed))
    return {member for member in available if member not in wishes or cohorts.get(member) in dealt}, fixed
