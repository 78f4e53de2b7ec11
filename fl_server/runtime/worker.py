"""The one process of the coordinator that imports torch: it builds first models, and evaluates."""

import functools
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.metrics import Metric
from fl_core.base.processes import start_worker
from fl_core.data.dataset import Dataset
from fl_core.job.framing import Framing
from fl_core.job.schema import Job
from fl_core.learning.backdoors.findings import Scan
from fl_core.vectors.model_file import read_model
from fl_core.vectors.weights import Layout

if TYPE_CHECKING:
    from fl_core.data.sources import Sources

T = TypeVar("T")


class Worker:
    """Its methods block, and may be called from any thread. A worker that dies is replaced."""

    def __init__(self, evaluation_data: str | None) -> None:
        self.evaluation_data = evaluation_data
        self.evaluation_name = Path(evaluation_data or "").name
        """Stored with each score, since the coordinator may next be started with other data."""
        self._pool: ProcessPoolExecutor | None = None
        self._pid: int | None = None
        self._stopped = False
        self._lock = threading.Lock()

    def check_data(self) -> None:
        if self.evaluation_data:
            records = self.call(_count_records, self.evaluation_data)
            self.evaluation_name = f"{Path(self.evaluation_data).absolute().name}, {records:,} records"

    def with_hub(self, job: Job, init_file: Path | None) -> Job:
        """An `hf/` model gets its configuration."""
        return self.call(_with_hub, job, init_file) if job.model.library == "hf" else job

    def cache_words(self, job: Job) -> str | None:
        return self.call(_cache_words, job)

    def first_model(self, job: Job, init_file: Path | None = None) -> tuple[Layout, Floats]:
        """Raises InputError if the model, or the evaluation data, does not suit the job."""
        reads_the_data = job.backdoor_defence or not job.evaluates_at_clients
        return self.call(_first_model, job, init_file, self.evaluation_data if reads_the_data else None)

    def evaluate(self, job: Job, model: Path) -> tuple[Metric, ...]:
        return self.call(_evaluate, job, model, self.evaluation_data)

    def doubts(self, job: Job, model: Path) -> list[str]:
        """About the robust accuracy that `evaluate` gives."""
        return self.call(_doubts, job, model, self.evaluation_data)

    def test_loss(self, job: Job, model: Path) -> float:
        return self.call(_test_loss, job, model, self.evaluation_data)

    def descent(self, job: Job, model: Path) -> Floats | None:
        return self.call(_descent, job, model, self.evaluation_data)

    def repair(self, job: Job, model: Path) -> tuple[Floats, Scan]:
        """The repaired weights, and the scan of the model as it was."""
        return self.call(_repair, job, model, self.evaluation_data)

    def scan(self, job: Job, model: Path) -> Scan:
        return self.call(_scan, job, model, self.evaluation_data)

    def stop(self) -> None:
        self._stopped = True
        for child in multiprocessing.active_children():
            if child.pid == self._pid:
                child.kill()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs a module's own function in the worker's process."""
        with self._lock:
            for _ in range(2):
                if self._stopped:
                    break
                try:
                    if self._pool is None:
                        # Not a fork: gRPC's threads do not survive one.
                        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start_worker)
                        self._pid = self._pool.submit(os.getpid).result()
                    return self._pool.submit(function, *arguments).result()
                except BrokenProcessPool:
                    self._pool = None
        raise ShieldwallError("The coordinator's worker process died. The machine may be out of memory.")


@functools.cache
def _data(source: str) -> "Sources":
    # Here, so that only the worker loads what reads tables and images.
    from fl_core.data.readers import open_data

    return open_data(source).for_evaluation()


@functools.lru_cache(maxsize=2)
def _framed(source: str, framing: Framing) -> Dataset:
    return _data(source).framed(framing).train


def _count_records(source: str) -> int:
    return len(_data(source).train)


def _with_hub(job: Job, init_file: Path | None) -> Job:
    from fl_core.learning.models.factory import with_hub

    return with_hub(job, init_file)


def _cache_words(job: Job) -> str | None:
    from fl_core.learning.features.outlook import cache_words

    return cache_words(job)


def _first_model(job: Job, init_file: Path | None, source: str | None) -> tuple[Layout, Floats]:
    from fl_core.learning.backdoors.defence import require_clean_records
    from fl_core.learning.evaluation import HeldOut
    from fl_core.learning.models.factory import initial_weights

    if source:
        try:
            require_clean_records(_framed(source, job.framing), job)
            HeldOut.of_job(_framed(source, job.framing), job)
        except InputError as error:
            raise InputError(f"The job does not suit the coordinator's test data. {error}") from None
    return initial_weights(job, init_file=init_file)


def _evaluate(job: Job, model: Path, source: str) -> tuple[Metric, ...]:
    from fl_core.learning import evaluation
    from fl_core.learning.models import factory

    test = evaluation.HeldOut.of_job(_framed(source, job.framing), job)
    return evaluation.metrics_of(factory.load(model), test, job)


def _doubts(job: Job, model: Path, source: str) -> list[str]:
    from fl_core.learning import doubts, evaluation
    from fl_core.learning.models import factory

    test = evaluation.HeldOut.of_job(_framed(source, job.framing), job)
    return doubts.doubts_of_job(factory.load(model), test, job)


def _test_loss(job: Job, model: Path, source: str) -> float:
    from fl_core.learning import evaluation
    from fl_core.learning.models import factory

    return evaluation.mean_loss(factory.load(model), evaluation.HeldOut.of_job(_framed(source, job.framing), job))


def _descent(job: Job, model: Path, source: str) -> Floats | None:
    from fl_core.learning import descent, evaluation
    from fl_core.learning.models import factory

    test = evaluation.HeldOut.of_job(_framed(source, job.framing), job)
    return descent.descent_of(factory.of_job(job), read_model(model).weights, test)


def _repair(job: Job, model: Path, source: str) -> tuple[Floats, Scan]:
    from fl_core.learning.backdoors import defence
    from fl_core.learning.models import factory

    return defence.repaired(factory.of_job(job), read_model(model).weights, _framed(source, job.framing), job)


def _scan(job: Job, model: Path, source: str) -> Scan:
    from fl_core.learning import evaluation
    from fl_core.learning.backdoors import scanning
    from fl_core.learning.models import factory

    # Not the records that a repair has trained on.
    test = evaluation.HeldOut.of_job(_framed(source, job.framing), job)
    return scanning.scan(factory.load(model), test)
