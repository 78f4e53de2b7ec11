"""Divides a site's records into those to train on and those to measure on, and says what the model has seen of them.

A model does better on records that it was trained on, so they flatter it against any rival. The daemon trains on all
of its records, unless the data has a test part, or the job has `evaluation.where: clients` and so sets a tenth aside.
A hold-out counts as unseen only where the model file and the site's ledger both bear that out.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fl_client.store.folder import ClientFolder
from fl_client.training.preparation import prepare
from fl_core.base.documents import value_in
from fl_core.base.errors import InputError
from fl_core.base.randomness import derive_seed
from fl_core.data.dataset import Dataset, people_among
from fl_core.data.holdings import Holdings
from fl_core.data.sources import Sources
from fl_core.job.schema import Job
from fl_core.job.sections.attacks import Evaluation
from fl_core.learning.evaluation import HeldOut
from fl_core.learning.tasks.table import task_of
from fl_core.vectors.model_file import ModelFile
from shieldwall.trained.at_home.units import count_of_units, folds_of

log = logging.getLogger(__name__)

Part = Literal["test", "daemon", "random"]

_PART_WORDS: Mapping[Part, str] = {
    "test": "the data's own test part",
    "daemon": "the tenth that the daemon sets aside, if it was given this same data and no --eval-data",
    "random": "a fifth of the data, chosen by the seed",
}
_OWN_TEST_PART = "For a fair figure, give records that no daemon has had as `test_path` in a data description."


@dataclass(frozen=True)
class Division:
    train: Dataset
    test: HeldOut
    part: Part
    doubt: str | None
    """Why the model may have been trained on the held-out records."""
    label_map: Mapping[str, str]
    warnings: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            "part": self.part,
            "description": _PART_WORDS[self.part],
            "samples": len(self.test.data),
            "people": people_among(self.test.data.people),
            "may_have_been_trained_on": self.doubt is not None,
            "reason": self.doubt,
        }


def divided(sources: Sources, stored: ModelFile, job: Job, client: ClientFolder | None, seed: int) -> Division:
    """With a client's folder, its policy's `label_map` applies, as it does in the daemon."""
    label_map = client.ledger().policy().label_map if client else {}
    parts = sources.framed(job.framing)
    warnings = list(parts.warnings)
    part: Part
    if parts.test:
        part = "test"
        train, test = parts.train, _without_people_of(parts.train, parts.test, warnings)
        doubt = None
    elif client:
        part = "daemon"
        train, test = _as_the_daemon_does(sources, job, client, label_map)
        doubt = _doubt_about_the_tenth(stored, client)
    else:
        part = "random"
        is_held_out = folds_of(parts.train, derive_seed(seed, "held out")) == 0
        train, test = (parts.train.take(np.flatnonzero(rows)) for rows in (~is_held_out, is_held_out))
        doubt = _doubt_about_a_fifth(stored)
    train = _with_targets(train, "train on", job, label_map, warnings)
    test = _with_targets(test, "hold out", job, label_map, warnings)
    return Division(train, _answered(test, job, label_map), part, doubt, label_map, tuple(warnings))


def _without_people_of(train: Dataset, test: Dataset, warnings: list[str]) -> Dataset:
    """They leave the test part, and not the training part, since the model may have learnt from their other records."""
    if train.people is None or test.people is None:
        return test
    is_in_both = np.isin(test.people, train.people)
    if is_in_both.all():
        raise InputError("Everyone in the test part is in the training part too. Keep each person in one of them.")
    if is_in_both.any():
        _warn(warnings, f"{is_in_both.sum():,} test records are left out, as their people are in the training part.")
    return test.take(np.flatnonzero(~is_in_both))


def _as_the_daemon_does(
    sources: Sources, job: Job, client: ClientFolder, label_map: Mapping[str, str]
) -> tuple[Dataset, Dataset]:
    """By the daemon's own code, since a row that does not fit the job still counts towards the others' places."""
    ledger = client.ledger()
    # Asking for the secret would make one, and only the daemon should.
    if "secret" not in ledger.notes():
        raise InputError(
            f"No daemon of this release has run in {client.path}, so it has held nothing out. "
            "Give the folder of the daemon that trained the model, or leave out --client-dir."
        )
    holdings = Holdings(sources.train, label_map=label_map, secret=ledger.secret())
    holding_out = job.model_copy(update={"evaluation": Evaluation(where="clients", attack=None)})
    prepared = prepare(holdings, holding_out, "cpu", quietly=True)
    train, test = (records.data.take(np.flatnonzero(records.known)) for records in (prepared.train, prepared.held_out))
    return train, test


def _sites_held_out(stored: ModelFile) -> bool:
    return stored.recipe is not None and value_in(stored.recipe.sections.get("evaluation"), "where") == "clients"


def _doubt_about_a_fifth(stored: ModelFile) -> str:
    if _sites_held_out(stored) and not stored.personalised:
        return "If this site took part in the job, its daemon trained on most of them. Give --client-dir."
    return f"If this site took part in the job or tuned the model, it trained on them. {_OWN_TEST_PART}"


def _doubt_about_the_tenth(stored: ModelFile, client: ClientFolder) -> str | None:
    recipe = stored.recipe
    if recipe is None:
        return f"The model file does not say whether its job had the sites set them aside. {_OWN_TEST_PART}"
    charges = [charge for charge in client.ledger().charges() if charge.spec_digest == recipe.job_digest]
    if not charges:
        return (
            f"The ledger in {client.path} has no round of this model's job, so it cannot vouch for them. "
            "If another daemon trained on this data, give that one's folder."
        )
    if not _sites_held_out(stored):
        return f"The job did not have `evaluation.where: clients`, so the daemon trained on them. {_OWN_TEST_PART}"
    if not all(charge.verified for charge in charges):
        return f"An earlier device trained in this job, and may have set other records aside. {_OWN_TEST_PART}"
    if recipe.start == "earlier_model":
        return f"The job started from an earlier model, which may have been trained on them. {_OWN_TEST_PART}"
    if stored.personalised:
        return "The model has been personalised, perhaps on them. Start from the joint model."
    return None


def _with_targets(data: Dataset, purpose: str, job: Job, label_map: Mapping[str, str], warnings: list[str]) -> Dataset:
    fix = "`shieldwall data check --job` says why, and `label_map` in a data description renames labels."
    if not data:
        raise InputError(
            f"No usable record is left to {purpose}. Give more, or check them with `shieldwall data check`."
        )
    known = task_of(job).targets(data, label_map).known
    if not known.any():
        raise InputError(f"None of the records to {purpose} has a label that the model's task can use. {fix}")
    if not known.all():
        _warn(warnings, f"{(~known).sum():,} of the records to {purpose} have no usable label, and are left out. {fix}")
    return data.take(np.flatnonzero(known))


def _answered(data: Dataset, job: Job, label_map: Mapping[str, str]) -> HeldOut:
    task = task_of(job)
    # A task with a range trains on other units than it answers in. Only the others have labels that can be mapped.
    answers = task.answers(data) if task.output_range else task.targets(data, label_map).values
    try:
        task.require_measurable(answers)
    except InputError as error:
        raise InputError(
            f"{error} The {count_of_units(data):,} held out have none. Give more data, or a larger `test_path`."
        ) from None
    return HeldOut(task, data, answers, job.model.input)


def _warn(warnings: list[str], words: str) -> None:
    log.warning("%s", words)
    warnings.append(words)
