"""Secure aggregation and the trimmed mean beside Flower's, in CPU seconds: FLOWER_PYTHON [sums|trims].

FLOWER_PYTHON is that of an environment with `flwr`. Each figure is a median, and each result is checked.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path
from statistics import median

import numpy as np

from fl_core.job.files import load_job
from fl_core.wire.messages import Message, Upload
from fl_server.protocol.effects import CloseRound
from fl_server.strategy.rules.averages import trimmed_mean
from shieldwall.simulation.network import Network
from testbed.toy import FixedLearner, make_clients, make_job, names, zero_model

OFFLINE = dict.fromkeys(["FLWR_DISABLE_UPDATE_CHECK", "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"], "1")
OFFLINE["FLWR_TELEMETRY_ENABLED"] = "0"
CLIENTS, PARAMETERS, REPEATS = 20, 1_000_000, 5


def flower(python: str, *request: object) -> dict[str, float]:
    script = Path(__file__).with_name("flower") / "in_process.py"
    runs = json.loads(subprocess.check_output([python, script, json.dumps(request)], env=os.environ | OFFLINE))
    return {name: median(run[name] for run in runs) for name in runs[0]}


def secure_sum(dropouts: int, **sections: object) -> tuple[float, float]:
    """Seconds, and bytes a parameter, for a whole round after the first: every party, and the wire format."""
    updates = np.random.default_rng(0).normal(0, 0.01, (CLIENTS, PARAMETERS)).astype(np.float32)
    learners = {name: FixedLearner(update) for name, update in zip(names(CLIENTS), updates, strict=True)}

    def tap(name: str, message: Message) -> Message | None:
        return None if isinstance(message, Upload) and name in names(dropouts) else message

    job, clients = make_job(rounds=2 + REPEATS, **sections), make_clients(CLIENTS, learners=learners)
    network = Network(job, zero_model(PARAMETERS), clients, tap)
    closings = ((time.process_time(), effect) for effect in network.run() if isinstance(effect, CloseRound))
    times = []
    for when, last in closings:  # noqa: B007
        times.append(when)
    if not job.compression:
        np.testing.assert_allclose(last.model.weights / job.rounds, updates[dropouts:].mean(axis=0), atol=1e-4)
    return float(np.median(np.diff(times)[1:])), last.record.upload_bytes / len(last.record.summed) / PARAMETERS


def sums(python: str) -> None:
    reference = load_job(Path(__file__).parents[1] / "examples" / "reference.yaml")
    protections = reference.model_dump(include={"compression", "secure_aggregation", "aggregation"}, exclude_unset=True)
    one_group = {"secure_aggregation": {"group_size": "all"}}
    peer = {dropouts: flower(python, "secure_sum", 3, CLIENTS, PARAMETERS, dropouts) for dropouts in (0, 2)}
    for name, dropouts, sections in [
        ("One group", 0, one_group),
        ("One group", 2, one_group),
        ("Reference", 0, protections),
    ]:
        (seconds, size), theirs = secure_sum(dropouts, **sections), peer[dropouts]
        print(
            f"{name}, {dropouts} dropouts: {seconds:.3f} s against {theirs['seconds']:.2f} s, "
            f"{theirs['seconds'] / seconds:.1f}×; {size:.2f} bytes a parameter against {theirs['bytes']:.1f}",
            flush=True,
        )


def trims(python: str) -> None:
    for clients, parameters in [(20, 1_000_000), (20, 11_000_000), (100, 1_000_000)]:
        rng = np.random.default_rng(0)
        vectors = [rng.standard_normal(parameters, np.float32) for _ in range(clients)]
        for trim in (1, clients // 5):
            theirs, times = flower(python, "trim", 3, clients, parameters, trim), []
            for _ in range(REPEATS):
                began = time.process_time()
                trimmed_mean(vectors, trim)
                times.append(time.process_time() - began)
            tracemalloc.start()
            mean = trimmed_mean(vectors, trim)
            memory = tracemalloc.get_traced_memory()[1] / mean.nbytes
            tracemalloc.stop()
            np.testing.assert_allclose(mean[0], theirs["first"], atol=1e-6)
            print(
                f"{clients} × {parameters:,}, trim {trim}: {median(times):.3f} s against {theirs['seconds']:.2f} s, "
                f"{theirs['seconds'] / median(times):.1f}×; {memory:.2f} vectors against {theirs['vectors']:.0f}",
                flush=True,
            )


if __name__ == "__main__":
    for part in sys.argv[2:] or ["sums", "trims"]:
        {"sums": sums, "trims": trims}[part](sys.argv[1])
