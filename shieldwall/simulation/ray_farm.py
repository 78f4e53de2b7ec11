"""Simulated clients' work on a Ray cluster. Ray runs a piece again if its worker or its node dies."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from fl_core.base.errors import InputError, ShieldwallError
from fl_core.data.dataset import Dataset
from fl_core.learning.devices import pick_device
from shieldwall.simulation.farm import Done, WorkOrder
from shieldwall.simulation.ray_cluster import joined

_MOST_ON_ONE_GPU = 4


class RayFarm:
    def __init__(self, address: str, device: str = "auto") -> None:
        self._stack = ExitStack()
        self._stack.enter_context(joined(address))
        import ray

        self._ray: Any = ray
        has_gpus = bool(self._ray.cluster_resources().get("GPU"))
        if device == "cuda" and not has_gpus:
            self._stack.close()
            raise InputError("--device cuda: the Ray cluster has no GPU. Use --device cpu.")
        self._device = device if has_gpus else "cpu"
        self._do = self._ray.remote(num_gpus=(self._device != "cpu") / _MOST_ON_ONE_GPU, max_retries=5)(_do)
        self._stored: dict[Dataset, Any] = {}

    def begin(self, order: WorkOrder) -> Callable[[], Done]:
        """A client's records are sent once."""
        if order.data not in self._stored:
            try:
                self._stored[order.data] = self._ray.put((order.data, order.unlabelled))
            except TypeError:
                raise InputError(
                    "The data set cannot be pickled for Ray. Give it as a description's `reader`."
                ) from None
        bare: Any = None
        future = self._do.remote(
            dataclasses.replace(order, data=bare, unlabelled=None), self._stored[order.data], self._device
        )
        return lambda: self._result(future)

    def close(self) -> None:
        self._stored.clear()
        self._stack.close()

    def _result(self, future: Any) -> Done:
        try:
            return self._ray.get(future)
        except self._ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), ShieldwallError):
                raise cause from None
            raise ShieldwallError(f"Ray could not train a client. Has every node this Shieldwall? {error}") from None


def _do(order: WorkOrder, data: tuple[Dataset, Dataset | None], device: str) -> Done:
    return dataclasses.replace(order, data=data[0], unlabelled=data[1]).do(pick_device(device))
