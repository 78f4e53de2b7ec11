"""A job's one run in an experiment. What the run holds already is not logged again."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dashboard.schemas import JobView
from fl_core.base.errors import InputError, ShieldwallError
from shieldwall.tracking.address import Address
from shieldwall.tracking.files import location_for_new_experiment, require_direct_uploads, require_in_the_store
from shieldwall.tracking.session import client_of
from shieldwall.tracking.values import Point

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_JOB_TAG = "shieldwall.job_id"
# MLflow's limits for one request.
_POINTS_A_BATCH = 1000
_PARAMETERS_A_BATCH = 100
_STATUSES = {"completed": "FINISHED", "cancelled": "KILLED", "failed": "FAILED"}


class JobRun:
    def __init__(self, client: MlflowClient, run: Run) -> None:
        self._client = client
        self.id: str = run.info.run_id
        self._parameters = set(run.data.params)
        self._logged = {
            (key, point.step) for key in run.data.metrics for point in client.get_metric_history(self.id, key)
        }

    @classmethod
    def open(cls, address: Address, experiment: str, job: JobView) -> JobRun:
        """The run that an earlier command made for the job, or else a new one."""
        client = client_of(address)
        require_direct_uploads(address)
        experiment_id = _experiment_id(client, address, experiment)
        earlier = client.search_runs(
            [experiment_id], f"tags.`{_JOB_TAG}` = '{job.id}'", max_results=1, order_by=["attributes.start_time ASC"]
        )
        if earlier:
            run = earlier[0]
        else:
            started = _milliseconds(job.submitted_at)
            run = client.create_run(experiment_id, started, tags={_JOB_TAG: job.id}, run_name=job.name)
        require_in_the_store(run.info.artifact_uri, address)
        return cls(client, run)

    def add_parameters(self, parameters: Mapping[str, str]) -> None:
        from mlflow.entities import Param

        new = [Param(key, value) for key, value in parameters.items() if key not in self._parameters]
        for start in range(0, len(new), _PARAMETERS_A_BATCH):
            self._client.log_batch(self.id, params=new[start : start + _PARAMETERS_A_BATCH])
        self._parameters.update(parameters)

    def add_points(self, points: Iterable[Point]) -> None:
        from mlflow.entities import Metric

        now = _milliseconds(time.time())
        new = [point for point in points if (point.key, point.step) not in self._logged]
        for start in range(0, len(new), _POINTS_A_BATCH):
            batch = new[start : start + _POINTS_A_BATCH]
            self._client.log_batch(self.id, metrics=[Metric(own.key, own.value, now, own.step) for own in batch])
            self._logged.update((point.key, point.step) for point in batch)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_tag(self.id, key, value)

    def put_file(self, name: str, content: bytes) -> None:
        """It replaces any of that name."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            path.write_bytes(content)
            self._client.log_artifact(self.id, str(path))
        # MLflow takes a redirect that it did not follow for a success.
        sizes = {file.path: file.file_size for file in self._client.list_artifacts(self.id)}
        if sizes.get(name) != len(content):
            raise ShieldwallError(f"The tracking store did not keep {name}. It may have redirected the upload.")

    def end(self, job: JobView) -> None:
        if job.ended_at is None:
            raise ValueError("the job has not ended")
        self._client.set_terminated(self.id, _STATUSES[job.status], _milliseconds(job.ended_at))


def _experiment_id(client: MlflowClient, address: Address, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        experiment = client.get_experiment(client.create_experiment(name, location_for_new_experiment(address)))
    if experiment.lifecycle_stage != "active":
        raise InputError(f"The experiment '{name}' has been deleted. Restore it in MLflow, or name another.")
    require_in_the_store(experiment.artifact_location, address)
    return experiment.experiment_id


def _milliseconds(seconds: float) -> int:
    return round(1000 * seconds)
