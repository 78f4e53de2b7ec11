"""Chooses where a simulation's clients train."""

from contextlib import closing

import loky

from fl_core.base.errors import InputError
from fl_core.learning.devices import pick_device
from shieldwall.simulation.farm import Farm
from shieldwall.simulation.local_farm import LocalFarm
from shieldwall.simulation.ray_farm import RayFarm


def open_farm(*, workers: int | None, ray: str | None, clients: int, device: str = "auto") -> "closing[Farm]":
    if workers is not None and (ray or workers < 1):
        raise InputError("Give a number of workers from 1 up, or a Ray cluster, but not both.")
    if ray:
        return closing(RayFarm(ray, device))
    device = pick_device(device)
    # Each worker would hold a copy of CUDA's context, and a Jetson's memory has room for few.
    usual = loky.cpu_count() if device == "cpu" else 1
    return closing(LocalFarm(min(workers or usual, clients), device))
