"""The job that a model file came from, and the weights that the job started with."""

import dataclasses
from pathlib import Path

import torch

from fl_core.base.arrays import Floats
from fl_core.base.documents import validate
from fl_core.base.errors import InputError, refuse_unknown
from fl_core.job.files import load_job
from fl_core.job.schema import Job
from fl_core.learning.models import factory, flat
from fl_core.learning.tasks.packages import require_installed
from fl_core.vectors.model_file import ModelFile, start_of
from shieldwall.trained.at_home.solo import without_federation

_START_WORDS = {"random": "random weights", "pretrained": "pretrained weights", "earlier_model": "an earlier model"}


def job_of(stored: ModelFile, job_file: Path | None, seed: int) -> Job:
    """A job file keeps its own seed. With neither a file nor a recipe, the job trains as the defaults say."""
    if not stored.task_spec.is_built_in:
        require_installed(stored.task_spec)
    if job_file:
        return _matching(load_job(job_file), stored, job_file)
    sections = stored.recipe.sections if stored.recipe else {"rounds": 1}
    job = validate(Job, {**stored.job_keys, **sections, "seed": seed}, "The job in the model file")
    if job.additions != stored.additions:
        raise InputError("The model was trained with pirf or ngpa, and its file lacks their settings. Give --job.")
    return job


def _matching(job: Job, stored: ModelFile, job_file: Path) -> Job:
    job = without_federation(job)
    job = job.model_copy(update={"model": job.model.model_copy(update={"hub": stored.model.hub})})
    as_stored = job.model.model_copy(update={"init": None, "batch_norm": job.model.batch_norm_mode})
    agreement = {
        "task or classes": job.task_spec == dataclasses.replace(stored.task_spec, package=job.task_package),
        "model": as_stored == stored.model,
        "table or images": job.framing == stored.framing,
        "pirf or ngpa": job.additions == stored.additions,
    }
    if differing := [keys for keys, agrees in agreement.items() if not agrees]:
        raise InputError(f"{job_file} differs from the model in its {differing[0]}. Give the job that trained it.")
    if stored.recipe and stored.recipe.start != start_of(job.model):
        raise InputError(
            f"The model started from {_START_WORDS[stored.recipe.start]}, and {job_file} starts from "
            f"{_START_WORDS[start_of(job.model)]}. Give it the model.init that trained the model."
        )
    return job


def first_weights(stored: ModelFile, job: Job, *, has_job_file: bool) -> Floats:
    """Where the job's training began. Without the job's own seed, what was random is drawn afresh."""
    if has_job_file:
        start = start_of(job.model)
    elif stored.recipe:
        start = stored.recipe.start
    else:
        raise InputError("The model file is from a release that did not store its job. Give the job with --job FILE.")
    match start:
        case "random":
            return factory.initial_weights(job)[1]
        case "pretrained":
            return _pretrained(stored, job)
        case "earlier_model":
            if job.model.init_file is None:
                raise InputError(
                    "The job started from an earlier model, which this file does not hold. "
                    "Give --job FILE, with that model's file as its model.init."
                )
            return factory.initial_weights(job)[1]
        case _:
            refuse_unknown("The model's start", start)


def _pretrained(stored: ModelFile, job: Job) -> Floats:
    """If only the head and adapters were trained, the file still holds the pretrained part, and nothing is fetched."""
    if job.model.trainable != ("head",) or stored.layout.statistics:
        spec = job.model.model_copy(update={"init": "pretrained"})
        return factory.initial_weights(job.model_copy(update={"model": spec}))[1]
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        weights = flat.weights_of(factory.of_job(job))
    frozen = slice(stored.layout.moving, None)
    weights[frozen] = stored.weights[frozen]
    return weights
