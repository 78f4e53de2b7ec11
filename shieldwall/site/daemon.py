"""Puts a daemon together from its folder, its policy and its data."""

import functools
import itertools
import logging
import signal
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from fl_client.protocol.effects import Learner
from fl_client.protocol.policy import Policy, load_policy
from fl_client.runtime.daemon import Daemon
from fl_client.runtime.datasets import Datasets
from fl_client.runtime.metrics import serve_metrics
from fl_client.runtime.reloading import ReloadingLearner
from fl_client.runtime.telemetry import JETSON_MAX_CELSIUS, Sensors, Thermostat
from fl_client.store.folder import ClientFolder
from fl_client.transport.channel import wait_without_spinning
from fl_core.base.errors import InputError
from fl_core.base.files import locked, remove_partial_files
from fl_core.data.holdings import Holdings
from fl_core.data.images.photos import Photos
from fl_core.data.listing import skipped_words
from fl_core.data.sources import Sources
from fl_core.data.tables.sheets import Sheet
from fl_core.job.schema import Job
from fl_core.wire.messages import GPU_UNUSABLE
from shieldwall.site.data import SiteData, photos_in
from shieldwall.site.policy_file import consent_words

log = logging.getLogger(__name__)

_LOOKING_SECONDS = 0.25


def run_site(
    client_dir: Path,
    data: Mapping[str, SiteData],
    *,
    policy_file: Path | None = None,
    device: str = "cpu",
    max_celsius: float | None = None,
    metrics_port: int | None = None,
    wrap: Callable[[Learner], Learner] = lambda learner: learner,
) -> None:
    """Returns on SIGINT or SIGTERM."""
    folder, thermostat = ClientFolder.open(client_dir), _thermostat(max_celsius)
    with locked(client_dir):
        remove_partial_files(client_dir, folder.cache, folder.models_folder)
        policy = load_policy(policy_file) if policy_file else folder.ledger().policy()

        followed = [_Followed(own, folder, policy) for own in data.values()]

        # Only now, so that a mistake in the policy or the data is reported without the wait for torch.
        from fl_client.training.fixed_time import REAL_CLOCK, fixed_time
        from fl_core.learning.devices import device_name, gpu_problem, pick_device

        wanted, device = device, pick_device(device)
        has_fallen_back = wanted == "auto" and device == "cpu" and gpu_problem() is not None
        learners = {name: own.learner(device, thermostat) for name, own in zip(data, followed, strict=True)}
        datasets = Datasets(learners)

        def prepare(job: Job) -> None:
            learner = datasets.of(job)
            learner.expect(job)
            # So that files which were added a moment ago count from round 1.
            with fixed_time(_LOOKING_SECONDS, REAL_CLOCK):
                learner.look()
            learner.prepare(job)

        daemon = Daemon(
            folder,
            policy,
            wrap(datasets),
            prepare=prepare,
            derive=datasets.derive,
            cards=datasets.cards,
            device=GPU_UNUSABLE if has_fallen_back else device_name(device),
            thermostat=thermostat,
        )
        if metrics_port:
            serve_metrics(daemon, folder, metrics_port)
        log.info("Training on the %s.", device_name(device))
        log.log(logging.WARNING if policy == Policy() else logging.INFO, "%s", consent_words(policy))
        for learner in learners.values():
            threading.Thread(
                target=learner.watch, args=[threading.Event(), daemon.wake], name="watcher", daemon=True
            ).start()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: daemon.stop())
        wait_without_spinning()
        daemon.run()


class _Followed:
    """One data set, which is read at once, and again whenever its files change."""

    def __init__(self, data: SiteData, folder: ClientFolder, policy: Policy) -> None:
        self._read = functools.partial(data.read, folder.cache, policy, folder.ledger().secret())
        stamp = functools.partial(data.stamp, folder.cache, policy)
        before = stamp(has_photos=False)
        self._unused: tuple[Holdings, Sources] | None = self._read()
        has_photos = bool(photos_in(self._unused[0]))
        self._stamp = functools.partial(stamp, has_photos=has_photos)
        self._stamp_of_unused = None if has_photos else before

    def learner(self, device: str, thermostat: Thermostat) -> ReloadingLearner:
        from fl_client.training.learner import TorchLearner

        return ReloadingLearner(
            self._stamp, lambda: TorchLearner(self._holdings(), device=device), thermostat.wait_while_hot
        )

    def _holdings(self) -> Holdings:
        """A large table is not read twice at the start. Photos are only listed again."""
        found, self._unused = self._unused, None
        if found is None or self._stamp_of_unused is None or self._stamp() != self._stamp_of_unused:
            found = self._read()
        holdings, sources = found
        parts = (holdings.train, holdings.held_out, holdings.unlabelled)
        listed = (own.skipped for own in parts if isinstance(own, Photos | Sheet))
        for words in (*sources.warnings, *skipped_words(itertools.chain(sources.skipped, *listed))):
            log.warning("%s", words)
        log.info("Found %s. That is on the card that the coordinator sees.", holdings.card.describe())
        return holdings


def _thermostat(max_celsius: float | None) -> Thermostat:
    sensors = Sensors()
    if max_celsius is not None and sensors.temperature_celsius() is None:
        raise InputError("--max-temperature: no processor's temperature can be read here, so it would never pause.")
    return Thermostat(sensors, max_celsius or (JETSON_MAX_CELSIUS if sensors.is_jetson else None))
