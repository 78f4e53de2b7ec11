"""Puts a daemon together from its folder, its policy and its data."""

import functools
import logging
import signal
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from fl_client.protocol.effects import Learner
from fl_client.protocol.policy import Policy, load_policy
from fl_client.runtime.daemon import Daemon
from fl_client.runtime.metrics import serve_metrics
from fl_client.runtime.reloading import ReloadingLearner
from fl_client.runtime.telemetry import JETSON_MAX_CELSIUS, Sensors, Thermostat
from fl_client.store.folder import ClientFolder
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.files import locked, remove_partial_files
from fl_core.data.description import described
from fl_core.data.holdings import Holdings
from fl_core.data.images.photos import Photos
from fl_core.data.listing import log_skipped
from fl_core.data.readers import open_data, open_evaluation_data, open_unlabelled
from fl_core.job.schema import Job
from shieldwall.site.policy_file import consent_words

log = logging.getLogger(__name__)

_LOOKING_SECONDS = 0.25


@dataclass(frozen=True)
class SiteData:
    data: str | Path
    eval_data: str | Path | None = None
    aux_data: str | Path | None = None

    def holdings(self, cache: Path, policy: Policy, secret: bytes = b"") -> Holdings:
        """Raises InputError if the data cannot be read, or cannot be published as its description says."""
        sources = open_data(self.data, cache=cache / "data")
        description = described(self.data)
        held_out = sources.test
        if self.eval_data is not None:
            paths = {Path(own.path).expanduser().resolve() for own in (description, described(self.eval_data))}
            if sources.test is None and len(paths) == 1:
                raise InputError("--eval-data is the training data. Leave it out, and a tenth of that is held out.")
            held_out = open_evaluation_data(self.eval_data, cache=cache / "eval-data")
        unlabelled = open_unlabelled(self.aux_data, cache=cache / "aux-data") if self.aux_data else None
        found = Holdings(sources.train, held_out, unlabelled, description.publish, policy.label_map, secret)
        _ = found.card
        return found

    def stamp(self, cache: Path, policy: Policy, *, has_photos: bool) -> object:
        """It changes when the files do. Photos lie at any depth, so they are listed again, though not read again."""
        try:
            given = [path for path in (self.data, self.eval_data, self.aux_data) if path]
            paths = {Path(own).expanduser() for path in given for own in (path, described(path).path)}
            if not has_photos:
                return _stamps(file for path in paths for file in (path.iterdir() if path.is_dir() else [path]))
            found = self.holdings(cache, policy)
            return _stamps(path for path in paths if not path.is_dir()), [own.files for own in _photos_in(found)]
        except (OSError, ShieldwallError):
            return None


def _stamps(files: Iterable[Path]) -> set[tuple[Path, int, int]]:
    return {(file, (status := file.stat()).st_mtime_ns, status.st_size) for file in files if file.exists()}


def _photos_in(holdings: Holdings) -> list[Photos]:
    sources = (holdings.train, holdings.held_out, holdings.unlabelled)
    return [source for source in sources if isinstance(source, Photos)]


def run_site(
    client_dir: Path,
    data: SiteData,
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
        remove_partial_files(client_dir, folder.cache)
        policy = load_policy(policy_file) if policy_file else folder.ledger().policy()

        read = functools.partial(data.holdings, folder.cache, policy, folder.ledger().secret())
        has_photos = bool(_photos_in(read()))
        # Only now, so that a mistake in the policy or the data is reported without the wait for torch.
        from fl_client.training.fixed_time import REAL_CLOCK, fixed_time
        from fl_client.training.learner import TorchLearner
        from fl_core.learning.devices import device_name, pick_device

        device = pick_device(device)

        def load() -> TorchLearner:
            holdings = read()
            for photos in _photos_in(holdings):
                log_skipped(photos.root, photos.skipped)
            log.info("Found %s. That is on the card that the coordinator sees.", holdings.card.describe())
            return TorchLearner(holdings, device=device)

        learner = ReloadingLearner(functools.partial(data.stamp, folder.cache, policy, has_photos=has_photos), load)

        def prepare(job: Job) -> None:
            # So that files which were added a moment ago count from round 1.
            with fixed_time(_LOOKING_SECONDS, REAL_CLOCK):
                learner.look()
            learner.prepare(job)

        daemon = Daemon(
            folder,
            policy,
            wrap(learner),
            prepare=prepare,
            card=learner.card,
            device=device_name(device),
            thermostat=thermostat,
        )
        if metrics_port:
            serve_metrics(daemon, folder, metrics_port)
        log.info("Training on the %s.", device_name(device))
        log.log(logging.WARNING if policy == Policy() else logging.INFO, "%s", consent_words(policy))
        threading.Thread(target=learner.watch, args=[threading.Event()], name="watcher", daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()


def _thermostat(max_celsius: float | None) -> Thermostat:
    sensors = Sensors()
    if max_celsius is not None and sensors.temperature_celsius() is None:
        raise InputError("--max-temperature: no processor's temperature can be read here, so it would never pause.")
    return Thermostat(sensors, max_celsius or (JETSON_MAX_CELSIUS if sensors.is_jetson else None))
