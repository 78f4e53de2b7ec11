"""Runs a sweep's simulations side by side. A run whose summary is on disk is not run again."""

import functools
import json
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import loky

from fl_core.base.errors import ShieldwallError
from fl_core.base.files import locked
from fl_core.base.plurals import counted
from fl_core.base.processes import start_worker
from fl_core.data.partition import is_natural
from fl_core.data.readers import read_data
from fl_core.review.survey import checked_against
from fl_server.records.scores import Measured
from shieldwall.simulation.ray_cluster import joined
from shieldwall.sweep.grid import Run, Sweep

_read_data = functools.lru_cache(maxsize=1)(read_data)


def run_sweep(
    sweep: Sweep, out: Path, *, workers: int | None, ray: str | None, say: Callable[[str], None], device: str = "auto"
) -> list[dict[str, Any]]:
    """Each run's summary, in the sweep's order."""
    out.mkdir(parents=True, exist_ok=True)
    with locked(out), joined(ray) if ray else nullcontext() as cluster:
        distinct = {run.key: run for run in sweep.runs}
        missing = [run for run in distinct.values() if not _summary_path(out, run).exists()]
        say(f"Still to do: {len(missing)} of {counted(len(distinct), 'run')}.")
        others = set(multiprocessing.active_children())
        # With fewer runs than cores, each run shares its clients among the spare ones.
        workers = workers or loky.cpu_count()
        farm = {
            "workers": None if cluster else max(1, workers // max(1, len(missing))),
            "ray": cluster,
            "device": device,
        }
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), start_worker)
        try:
            pending = {pool.submit(_simulate, run, _summary_path(out, run).parent, farm): run for run in missing}
            for count, done in enumerate(as_completed(pending), 1):
                run = pending[done]
                say(f"{count}/{len(missing)}: {' / '.join([*run.cell, f'seed {run.job.seed}'])}: {done.result()}")
        except BrokenProcessPool:
            raise ShieldwallError(
                "A worker died, perhaps for lack of memory. Run it again with fewer --workers."
            ) from None
        finally:
            # After an error or an interrupt, runs under way are not waited for.
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            pool.shutdown(cancel_futures=True)
        return [json.loads(_summary_path(out, run).read_bytes()) for run in sweep.runs]


def _summary_path(out: Path, run: Run) -> Path:
    return out / "runs" / run.key / "summary.json"


def _simulate(run: Run, folder: Path, where: dict[str, Any]) -> str:
    from shieldwall.simulation.farms import open_farm
    from shieldwall.simulation.run import run_simulation

    parts = checked_against(run.job, _read_data(run.data, run.job.framing, by_site=is_natural(run.scenario.partition)))
    shares, test = run.scenario.deal(parts, run.job.seed)
    with open_farm(**where, clients=len(shares)) as farm:
        summary = run_simulation(
            run.job,
            shares,
            test,
            run.scenario,
            farm,
            out=folder,
            with_report=False,
            data=run.data,
            data_warnings=parts.warnings,
        )
    return ", ".join([summary["status"], *Measured.model_validate(summary).phrases()[:1]])
