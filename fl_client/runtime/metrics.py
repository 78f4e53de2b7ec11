"""A daemon's Prometheus metrics. They ask for no token, so they are on loopback only, and say nothing of the data."""

import math
from collections.abc import Iterator
from typing import Protocol
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fl_client.store.folder import ClientFolder
from fl_core.base.errors import InputError
from fl_core.wire.messages import Heartbeat


class Observed(Protocol):
    """A daemon. Both are read from the server's thread."""

    @property
    def connected(self) -> bool: ...

    def vitals(self) -> Heartbeat: ...


class _Metrics(Collector):
    def __init__(self, daemon: Observed, folder: ClientFolder) -> None:
        self._daemon, self._folder = daemon, folder

    def collect(self) -> Iterator[Metric]:
        vitals, own = self._daemon.vitals(), self._folder.statement()
        phase = GaugeMetricFamily("shieldwall_site_phase", "1 for what the daemon is doing.", labels=["phase"])
        phase.add_metric([vitals.phase], 1)
        yield phase
        rounds = sum(job.rounds for job in own.jobs)
        yield CounterMetricFamily("shieldwall_site_rounds_total", "Rounds in the ledger.", rounds)
        for name, words, value in (
            ("connected", "1 while it is connected.", self._daemon.connected),
            ("epsilon_spent", "Over all jobs. +Inf if unbounded.", math.inf if own.unbounded else own.epsilon_spent),
            ("epsilon_cap", "The policy's lifetime cap.", own.lifetime_epsilon),
            ("temperature_celsius", "Of the hottest processor.", vitals.temperature_celsius),
            ("power_watts", "The board's draw.", vitals.power_watts),
            ("memory_used_bytes", "Of the whole machine.", vitals.memory_used_bytes),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"shieldwall_site_{name}", words, value)


def serve_metrics(daemon: Observed, folder: ClientFolder, port: int) -> WSGIServer:
    registry = CollectorRegistry()
    registry.register(_Metrics(daemon, folder))
    ProcessCollector(registry=registry)
    try:
        return start_http_server(port, "127.0.0.1", registry)[0]
    except OSError as error:
        raise InputError(f"--metrics-port {port}: {error.strerror}.") from None
