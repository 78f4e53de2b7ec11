"""Chooses where a simulation's clients train."""

from contextlib import closing

import loky

from fl_core.base.errors import InputError
from shieldwall.simulation.farm import Farm
from shieldwall.simulation.local_farm import LocalFarm
from shieldwall.simulation.ray_farm import RayFarm


def open_farm(*, workers: int | None, ray: str | None, clients: int) -> "closing[Farm]":
    if workers is not None and (ray or workers < 1):
        raise InputError("Give a number of workers from 1 up, or a Ray cluster, but not both.")
    if ray:
        return closing(RayFarm(ray))
    return closing(LocalFarm(min(workers or loky.cpu_count(), clients)))
