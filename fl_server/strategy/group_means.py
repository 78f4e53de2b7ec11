"""From the groups' sums on the grid to their means, all over the same coordinates."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from fl_core.base.arrays import Floats
from fl_core.vectors.codec import Codec, from_grid, member_weight
from fl_server.protocol.round import Round


@dataclass(frozen=True)
class GroupMean:
    update: Floats
    statistics: Floats
    control: Floats
    shares: dict[str, float]
    """What each survivor weighs: 1, or so many records."""


def group_means(done: Round) -> tuple[Codec, dict[int, GroupMean]]:
    """Where clients chose their own coordinates, the codec has all that any of them sent."""
    means = {}
    for number, group in done.sums.items():
        if group.total is not None:
            full = group.group.full_weight_records
            scales = {name: member_weight(done.records.for_weights[name], full) for name in group.survivors}
            parts = from_grid(group.total, group.codec, members=len(scales), weight=sum(scales.values()))
            group.forget_total()
            means[number] = GroupMean(*parts, {name: scale * (full or 1) for name, scale in scales.items()})
    if not (means and done.job.own_coordinates):
        return done.codec, means
    chosen = np.logical_or.reduce([done.sums[number].codec.chosen for number in means])
    for number, mean in means.items():
        spread = np.zeros(np.count_nonzero(chosen), np.float32)
        spread[done.sums[number].codec.chosen[chosen]] = mean.update
        means[number] = dataclasses.replace(mean, update=spread)
    return dataclasses.replace(done.codec, chosen=chosen), means
