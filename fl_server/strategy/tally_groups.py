"""Who is summed with whom in a job that does not train."""

from collections import Counter
from collections.abc import Collection, Mapping

from fl_core.base.identity import fingerprint
from fl_core.wire.messages import Member
from fl_server.strategy.participation import Groups


def with_groups_of_one(available: set[Member], willing: Collection[Member], fixed: Groups, smallest: int) -> Groups:
    """Adds a group for each site that lets its own figures be seen.

    Such a site is in no other sum, since its figures could be subtracted from that. If too few others would be left to
    hide among, some of the willing stay with them.
    """
    undealt = available.difference(*fixed)
    alone = sorted(undealt.intersection(willing))
    others = len(undealt) - len(alone)
    if 0 < others < smallest <= len(undealt):
        alone = alone[smallest - others :]
    return fixed + tuple((member,) for member in alone)


def as_first_summed(available: set[Member], pins: Mapping[Member, tuple[str, ...]], fixed: Groups) -> set[Member]:
    """Those that can be called. A group that has confirmed its survivors is called as just those, or not at all."""
    callable_now = set(available)
    for group in fixed:
        if confirmed := Counter(pins[member] for member in group if member in pins):
            ((first, _),) = confirmed.most_common(1)
            survivors = {member for member in group if fingerprint(member.public_key) in first}
            callable_now -= set(group) - survivors if survivors <= available else set(group)
    return callable_now
