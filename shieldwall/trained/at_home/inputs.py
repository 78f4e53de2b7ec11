"""What `personalise` and `compare` both begin with: the model, its job, and the site's records in two parts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fl_client.store.folder import ClientFolder
from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.data.dataset import people_among
from fl_core.data.readers import open_data
from fl_core.job.schema import Job
from fl_core.learning.models import factory
from fl_core.learning.models.stored import fitted_to
from fl_core.vectors.model_file import ModelFile, read_model
from shieldwall.trained.at_home import judging
from shieldwall.trained.at_home.fitting import Fit
from shieldwall.trained.at_home.holding_out import Division, divided
from shieldwall.trained.at_home.intervals import CONFIDENCE
from shieldwall.trained.at_home.recipes import job_of


@dataclass(frozen=True)
class Request:
    model: Path
    data: str
    client_dir: Path | None = None
    job_file: Path | None = None
    seed: int = 0
    device: str = "cpu"


@dataclass(frozen=True)
class Inputs:
    stored: ModelFile
    job: Job
    client: ClientFolder | None
    division: Division

    @classmethod
    def read(cls, request: Request) -> "Inputs":
        stored = read_model(request.model)
        if not np.isfinite(stored.weights[: stored.layout.moving]).all():
            raise InputError(f"{request.model} has weights that are not finite. Its training diverged; train it again.")
        job = job_of(stored, request.job_file, request.seed)
        stored = fitted_to(factory.of_job(job), stored, request.model)
        factory.require_as_scored(request.model)
        client = ClientFolder.open(request.client_dir) if request.client_dir else None
        return cls(stored, job, client, divided(open_data(request.data), stored, job, client, request.seed))

    def measured(self, weights: Floats) -> judging.Estimates:
        test = self.division.test
        model = factory.finished(factory.of_job(self.job), weights, test.task.output_range)
        return judging.measured(model, test, self.job)

    def report(self, comparison: judging.Comparison, fitted: Fit) -> dict[str, Any]:
        """The keys that both commands give."""
        train = self.division.train
        main_metric = self.division.test.task.main_metric
        return {
            "version": 1,
            "main_metric": main_metric,
            "verdict": comparison.verdict(main_metric),
            "confidence": CONFIDENCE,
            "difference": comparison.difference,
            "held_out": self.division.as_json(),
            "training": {"samples": len(train), "people": people_among(train.people), **fitted.as_json()},
            "warnings": list(self.division.warnings),
        }
