"""Deployed rounds, with TLS and masks and no training: `flower FLOWER_PYTHON`, `memory`, `crowd`, `huge` or `idle`."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.aggregation import OFFLINE
from benchmarks.sites import UPDATE
from shieldwall.demo import free_addresses
from testbed.federation import Federation, eventually
from testbed.toy import make_job

_MOST_DAEMONS = 20
_SETTLING_SECONDS, _IDLE_SECONDS = 100, 60


@dataclass(frozen=True)
class Outcome:
    round_seconds: float
    """From one commit to the next."""
    coordinator_seconds: float
    idle_megabytes: float
    peak_megabytes: float
    api_seconds: list[float]


def megabytes(pid: int, name: str) -> float:
    return int(re.findall(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def deployed(clients: int, thousands: int, rounds: int) -> Outcome:
    """The model has that many thousand parameters, and two more. Round 1, which brings it whole, is not timed."""
    model = {"name": "mlp", "input": [thousands - 3], "hidden": 1000}
    with tempfile.TemporaryDirectory() as name, Federation(Path(name)) as federation:
        remote, quiet = federation.remote, {"stderr": subprocess.DEVNULL}
        server = psutil.Process(
            federation.spawn("shieldwall", "server", "run", "--server-dir", federation.folder.path, **quiet).pid
        )
        with ThreadPoolExecutor(4) as pool:
            folders = [own.path for own in pool.map(federation.join, (f"site-{index}" for index in range(clients)))]
        idle = megabytes(server.pid, "VmRSS")
        if clients > _MOST_DAEMONS:
            federation.spawn("benchmarks.light_sites", 1000 * thousands + 2, *folders)
        else:
            for folder in folders:
                federation.spawn("benchmarks.sites", 1000 * thousands + 2, folder)
        eventually(lambda: time.sleep(1) or sum(one["connected"] for one in remote.get_all("/clients")) == clients, 600)
        job_id = remote.submit(make_job(model=model, rounds=rounds, clients={"minimum": clients})).id
        commits, waits = {}, []
        while rounds not in commits:
            began, job = time.monotonic(), remote.job(job_id)
            waits.append(time.monotonic() - began)
            commits.setdefault(job.rounds_completed, (time.monotonic(), sum(server.cpu_times()[:2])))
            time.sleep(0.1 if clients <= _MOST_DAEMONS else 0.5)
        peak = megabytes(server.pid, "VmHWM")
        if any(len(record.summed) != clients for record in remote.rounds(job_id)):
            sys.exit("A client dropped out.")
        moved = federation.weights(job_id)[:1000] - federation.weights(job_id, "0")[:1000]
        np.testing.assert_allclose(moved, rounds * UPDATE, atol=1e-4)
    first = min(filter(None, commits))
    seconds, used = (np.subtract(commits[rounds], commits[first]) / (rounds - first)).tolist()
    return Outcome(seconds, used, idle, peak, waits)


def flowers_rounds(python: str) -> list[float]:
    """A SuperLink and four SuperNodes on loopback, without TLS."""
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        link, *nodes = free_addresses(5)
        programs, out = Path(python).parent, Path(home) / "seconds.json"
        env = os.environ | OFFLINE | {"FLWR_HOME": home, "PATH": f"{programs}:{os.environ['PATH']}"}
        (Path(home) / "config.toml").write_text(
            f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "{link}"\ninsecure = true\n'
        )

        def start(program: str, address: str, *more: str) -> None:
            command = [programs / program, "--insecure", "--host", "127.0.0.1", "--port", address.split(":")[1], *more]
            process = subprocess.Popen(command, env=env, stdout=sys.stderr, start_new_session=True)
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGTERM)

        start("flower-superlink", link, "--disable-runtime-dependency-installation")
        time.sleep(10)
        for address in nodes:
            start("flower-supernode", address, "--superlink", link)
        app = Path(__file__).with_name("flower") / "app"
        subprocess.run(
            [programs / "flwr", "run", app, "own", "-c", f"out='{out}'"], env=env, stdout=sys.stderr, check=True
        )
        return json.loads(eventually(lambda: out.exists() and out.read_text(), 900))


def flower(python: str) -> None:
    ours, theirs = deployed(4, 1000, 41).round_seconds, median(flowers_rounds(python))
    print(f"4 daemons × 1M: {ours:.3f} s a round against {theirs:.1f} s, {theirs / ours:.0f}×")


def memory() -> None:
    found = deployed(20, 11_000, 3)
    print(f"Idle: {found.idle_megabytes:.0f} MB. 20 × 11M: {found.peak_megabytes:.0f} MB, {found.round_seconds:.1f} s")


def crowd(*sizes: str) -> None:
    for clients in map(int, sizes or (100, 1000, 5000)):
        found = deployed(clients, 100, 4)
        print(
            f"{clients} clients: {found.round_seconds:.1f} s a round,",
            f"{1000 * found.round_seconds / clients:.1f} ms each,",
            f"of which the coordinator's CPU {1000 * found.coordinator_seconds / clients:.1f} ms;",
            f"{found.peak_megabytes:.0f} MB; the API in {1000 * median(found.api_seconds):.0f} ms,",
            f"at worst {1000 * max(found.api_seconds):.0f}",
            flush=True,
        )


def huge() -> None:
    found = deployed(4, 100_000, 3)
    copies = (found.peak_megabytes - found.idle_megabytes) / 400
    print(f"4 × 100M: {found.round_seconds:.1f} s; {found.peak_megabytes:.0f} MB, or {copies:.1f} copies above idle")


def idle() -> None:
    """A whole daemon with torch and a data set, which has no job."""
    with tempfile.TemporaryDirectory() as name, Federation(Path(name)) as federation:
        federation.spawn("shieldwall", "server", "run", "--server-dir", federation.folder.path)
        np.savez(data := Path(name) / "data.npz", x=np.zeros((100, 4), np.float32), y=np.arange(100) % 2)
        command = ["client", "run", "--client-dir", federation.join("site").path, "--data", data]
        daemon = psutil.Process(federation.spawn("shieldwall", *command).pid)
        federation.wait_for_clients(1)
        time.sleep(_SETTLING_SECONDS)
        before = nanoseconds_on_a_core(daemon)
        time.sleep(_IDLE_SECONDS)
        print(f"An idle daemon uses {(nanoseconds_on_a_core(daemon) - before) / 1e9 / _IDLE_SECONDS:.3%} of a core")


def nanoseconds_on_a_core(process: psutil.Process) -> int:
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))


if __name__ == "__main__":
    {"flower": flower, "memory": memory, "crowd": crowd, "huge": huge, "idle": idle}[sys.argv[1]](*sys.argv[2:])
