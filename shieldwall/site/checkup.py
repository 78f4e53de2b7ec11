"""`client check`: whether this site is ready to train. Nothing about its data is sent."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Literal

import grpc
import numpy as np
from pydantic import BaseModel

from fl_client.protocol.budget import Quote
from fl_client.protocol.effects import Profile, Train
from fl_client.protocol.policy import Policy
from fl_client.runtime.telemetry import Sensors
from fl_client.store.folder import ClientFolder
from fl_client.training.learner import TorchLearner
from fl_client.training.preparation import trained_on
from fl_client.transport.channel import channel_of, clock_problem, day, explain
from fl_core.base import identity
from fl_core.base.errors import InputError, ShieldwallError, printable
from fl_core.base.randomness import SecureRandom
from fl_core.data import sensitive
from fl_core.data.card import chosen_name
from fl_core.data.dataset import Dataset
from fl_core.data.holdings import Holdings
from fl_core.data.listing import skipped_words
from fl_core.data.sources import readout
from fl_core.data.streamed import TOKEN_NUMBER
from fl_core.job.files import load_job
from fl_core.job.schema import Job
from fl_core.learning.algorithms.algorithm import SiteState
from fl_core.learning.algorithms.table import algorithm_of
from fl_core.learning.devices import device_name, gpu_problem, pick_device
from fl_core.learning.models import factory, flat, hf_models
from fl_core.learning.tasks.table import task_of
from fl_core.privacy.events import Gaussian
from fl_core.privacy.gaussian import DpSgd
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.review.survey import survey
from fl_core.review.vetting import vet
from fl_core.wire import versions
from fl_core.wire.federation_pb2 import CheckRequest
from fl_core.wire.federation_pb2_grpc import FederationStub
from fl_core.wire.messages import OLDEST_PROTOCOL, PROTOCOL
from shieldwall.site.data import SiteData
from shieldwall.site.forecast import forecast
from shieldwall.site.own_statistics import own_statistics, unusable_words

Verdict = tuple[Literal["ok", "warning", "failed"], str]

_TIMEOUT_SECONDS = 15
_CLOCK_SECONDS = 300
_TIMED_STEPS = 4
_USUAL_MICRO_BATCH = 32
_ONLY_THE_COORDINATOR = "Only the coordinator downloads an hf/ model."
_STAND_IN = {"classes": 10, "model": {"name": "resnet20", "input": [3, 32, 32]}, "rounds": 1}


class Finding(BaseModel):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str


class Checkup:
    def __init__(
        self, client_dir: Path, data: Mapping[str, SiteData], job: Job | None, policy: Policy | None, device: str
    ) -> None:
        self._folder, self._data, self._job, self._wanted_device = ClientFolder.open(client_dir), data, job, device
        self._policy = policy or self._folder.ledger().policy()
        self._device: str | None = None
        self._clock_gap: float | None = None
        self._holdings: Holdings | None = None
        self._quote: Quote | None = None

    def findings(self) -> Iterator[Finding]:
        """One failure does not hide the others."""
        checks: dict[str, Callable[[], Verdict]] = {
            "device": self._check_device,
            "sensors": self._check_sensors,
            "tls": self._check_tls,
            "clock": self._check_clock,
            **self._checks_of_the_data(),
            **({"policy": self._check_policy, "budget": self._check_budget} if self._job else {}),
            **({"speed": self._check_speed} if self._job is None or self._job.trains else {}),
        }
        for name, check in checks.items():
            try:
                status, detail = check()
            except ShieldwallError as error:
                status, detail = "failed", str(error)
            yield Finding(check=name, status=status, detail=detail)

    def _checks_of_the_data(self) -> dict[str, Callable[[], Verdict]]:
        """Of the data set that the job means, or without a job of each."""
        if self._job is None and len(self._data) > 1:
            checks: dict[str, Callable[[], Verdict]] = {}
            for name in self._data:
                checks[f"data {name}"] = functools.partial(self._check_data, name)
                checks[f"card {name}"] = self._check_card
            return checks
        return {
            "data": functools.partial(self._check_data, self._job.dataset if self._job else None),
            **({"learners": self._check_learners} if self._job and _has_learners(self._job) else {}),
            **({"card": self._check_card} if self._data else {}),
        }

    def _check_device(self) -> Verdict:
        self._device = pick_device(self._wanted_device)
        if self._device == "cpu" and self._wanted_device == "auto" and (problem := gpu_problem()):
            return "warning", f"It would train on the CPU: {problem}"
        return "ok", device_name(self._device)

    def _check_sensors(self) -> Verdict:
        now = Sensors().heartbeat("")
        readings = [
            "no temperature" if now.temperature_celsius is None else f"{now.temperature_celsius:g} °C",
            "no power reading" if now.power_watts is None else f"{now.power_watts:g} W",
            "no memory reading"
            if now.memory_total_bytes is None
            else f"{now.memory_total_bytes / 2**30:.1f} GiB of memory",
        ]
        return "warning" if Sensors().is_jetson and now.temperature_celsius is None else "ok", ", ".join(readings)

    def _check_tls(self) -> Verdict:
        own = self._folder.membership
        try:
            with channel_of(self._folder) as channel:
                reply = FederationStub(channel).Check(CheckRequest(), timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            return "failed", explain(error, own.address, own.certificate)
        self._clock_gap = time.time() - reply.time
        versions.agree(client=(OLDEST_PROTOCOL, PROTOCOL), coordinator=(reply.oldest_protocol, reply.protocol))
        until = day(identity.validity(own.certificate.encode())[1])
        return "ok", f"{own.address} admits {own.name}. Its certificate lasts until {until}."

    def _check_clock(self) -> Verdict:
        if problem := clock_problem(self._folder.membership.certificate):
            return "failed", problem
        if self._clock_gap is None:
            return "warning", "It cannot be compared without the coordinator."
        words = f"{abs(self._clock_gap):.0f} s from the coordinator's."
        return ("ok", words) if abs(self._clock_gap) <= _CLOCK_SECONDS else ("warning", f"{words} Turn on NTP.")

    def _check_data(self, name: str | None) -> Verdict:
        if not self._data:
            return "warning", "Not checked. Give --data."
        self._holdings = None
        secret = bytes.fromhex(self._folder.ledger().notes().get("secret", ""))
        data = self._data[chosen_name(name, self._data)]
        self._holdings, sources = data.read(self._folder.cache, self._policy, secret)
        if self._job and not self._job.has_model:
            own = own_statistics(self._holdings, self._job)
            unusable = unusable_words(own)
            return "warning" if unusable else "ok", f"{own.records} records. {unusable or ''}".strip()
        found = survey(sources, self._job, self._policy.label_map)
        unknown = sum(found.unknown_classes.values())
        words = f"{found.samples} records" + f" of {found.people} people" * (self._holdings.card.people is not None)
        words += f" in {len(found.classes)} classes" * bool(found.classes)
        words += f", {len(found.skipped)} skipped"
        words += f", {unknown} of classes that the job lacks" if unknown else ""
        if not (found.skipped or found.warnings):
            return "ok", f"{words}."
        details = [*found.warnings, *skipped_words(found.skipped)[:1]]
        words = printable(" ".join([f"{words}.", *details, "See `shieldwall data check`."]), 2000)
        return "warning" if found.usable else "failed", words

    def _check_card(self) -> Verdict:
        if self._holdings is None:
            raise InputError("The data could not be read.")
        words = f"The coordinator is told of {self._holdings.card.describe()}."
        if self._job is None:
            return "ok", words
        verdict = vet(self._job, self._holdings.card)
        if verdict.misfit:
            return "failed", f"{words} The site refuses the job. {verdict.misfit}"
        if verdict.doubt:
            words += " That is too little to vet the job by, so the site accepts it unseen. Go by the data check above."
        return "ok", words

    def _check_budget(self) -> Verdict:
        if self._holdings is None or self._job is None:
            return "warning", "Not checked, since the price depends on the data, and none was read."
        if not _lacks_configuration(self._job):
            profile = TorchLearner(self._holdings).profile(self._job)
        elif mechanism_of(self._job).clips_update:
            return "warning", f"Not checked, since the price depends on the model's size. {_ONLY_THE_COORDINATOR}"
        else:
            # Any other price is the same whatever the model's size.
            card = self._holdings.card
            most = card.max_records_per_person
            profile = Profile(trained_on(card, self._job), 1, 1, lambda: (0.0, 0.0), max_records_per_person=most)
        found = forecast(self._job, profile, self._policy, self._folder.ledger().charges())
        self._quote = found.quote
        return found.status, found.words

    def _check_learners(self) -> Verdict:
        if (holdings := self._holdings) is None or (job := self._job) is None:
            return "warning", "Not checked. Give --data."
        words, enough = [], True
        if job.pirf and job.pirf.reads_attribute:
            ranks = sensitive.categories(readout(holdings.train, job.framing, keep=False).data, "pirf")
            words.append(f"{(ranks >= 0).sum()} records have the sensitive attribute, in {ranks.max() + 1} values.")
            enough = ranks.max() >= 1
        if job.ngpa:
            count = len(readout(holdings.unlabelled, job.framing, keep=False).data) if holdings.unlabelled else 0
            words.append(f"{count} unlabelled images." if count else "No unlabelled images. Give --aux-data.")
            enough = enough and count > 0
        return "ok" if enough else "warning", " ".join(words) or "They need no more data."

    def _check_policy(self) -> Verdict:
        job = self._job or load_job(_STAND_IN)
        objections = [*self._policy.objections(job), *(() if job.privacy else self._policy.objections_without_dp(job))]
        if objections:
            return "failed", f"It refuses the job: {'; '.join(objections)}."
        if not job.clients.includes(self._folder.membership.name):
            return "failed", "The job's clients.names leaves this site out."
        if mechanism_of(job).needs_pinned_peers and self._policy.peers is None:
            return "warning", "It allows the job, but lists no `peers`, so the site adds the whole noise itself."
        return "ok", "It allows the job."

    def _check_speed(self) -> Verdict:
        if self._device is None:
            raise InputError("There is no device to time.")
        job = self._job or load_job(_STAND_IN)
        if _lacks_configuration(job):
            return "warning", f"Not timed. {_ONLY_THE_COORDINATOR}"
        seconds = seconds_a_step(job, self._device)
        words = f"{seconds:.3g} s a step of {job.model.name}, at a batch of {job.training.batch_size}"
        if not (self._job and self._holdings):
            return "ok", f"{words}."
        records = max(1, trained_on(self._holdings.card, job))
        whole = seconds * job.training.steps_for(records) * job.training.batch_for(records) / job.training.batch_size
        if self._quote and self._quote.dp_sgd:
            whole *= _padded_share(self._quote.dp_sgd, job, records)
        deadline = job.clients.deadline_seconds
        return "ok" if whole < deadline else "failed", f"{words}: {whole:,.0f} s a round, of {deadline:,.0f} s allowed."


def _has_learners(job: Job) -> bool:
    return job.trains and bool(job.pirf or job.ngpa)


def _lacks_configuration(job: Job) -> bool:
    """Raises InputError if the site could not build an `hf/` model once it had that."""
    if job.model.library != "hf" or not job.has_model:
        return False
    hf_models.library()
    return True


def _padded_share(dp_sgd: DpSgd, job: Job, records: int) -> float:
    """A round's fixed work, over that of as many steps which each take exactly one batch."""
    padded, _ = dp_sgd.micro_batches(records, _USUAL_MICRO_BATCH, attacked_share=0)
    batch = min(records, job.training.batch_for(records))
    return padded / (dp_sgd.event.steps * math.ceil(batch / _USUAL_MICRO_BATCH))


def seconds_a_step(job: Job, device: str) -> float:
    """The job's own training, with its attack and its DP, on random images. The first step only warms up."""
    size = job.training.batch_size
    steps = {
        "training": job.training.model_copy(update={"epochs": None, "steps": _TIMED_STEPS + 1, "sample_rate": None})
    }
    short = job.model_copy(update=steps | {"evaluation": job.evaluation.model_copy(update={"where": "coordinator"})})
    pixels = np.random.default_rng(0).integers(256, size=(size, *job.model.input), dtype=np.uint8)
    pixels = np.zeros_like(pixels, TOKEN_NUMBER) if job.tokens else pixels  # type: ignore[assignment]
    names = None if isinstance(job.classes, int) else job.classes
    data = Dataset(pixels, np.arange(size) % job.class_count, names, sensitive=(np.arange(size) % 2).astype(str))
    data = dataclasses.replace(data, people=np.arange(size))
    if job.framing.labels in ("marks", "outcome", "mask"):
        data = dataclasses.replace(data, annotations=task_of(job).made_up_targets(size), class_names=None)
    unlabelled = data.take(np.arange(job.ngpa.batch_size) % size) if job.ngpa else None
    short = short.model_copy(update={"ngpa": job.ngpa and job.ngpa.model_copy(update={"warm_up": 0})})
    learner = TorchLearner(Holdings(data, unlabelled=unlabelled), device=device, clock=None)
    dp_sgd = None
    if mechanism_of(job).clips_records:
        dp_sgd = DpSgd(Gaussian(noise_multiplier=1, steps=_TIMED_STEPS + 1), sensitivity=1)
    model = factory.build_checked(short)
    weights = flat.weights_of(model)
    terms = algorithm_of(job).terms(SiteState(), flat.layout_of(model).parameters)
    times: list[float] = []

    def note_time() -> bool:
        times.append(time.perf_counter())
        return False

    learner.train(Train(short, 1, 0, weights, 0, 0.03, dp_sgd, SecureRandom(), terms), note_time)
    # Every step asks equally often whether to stop.
    return float(np.median(np.diff(times[:: len(times) // (_TIMED_STEPS + 1)])))
