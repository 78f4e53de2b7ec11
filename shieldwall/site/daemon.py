"""Puts a daemon together from its folder, its policy and its data."""

import logging
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fl_client.protocol.effects import Learner
from fl_client.protocol.policy import load_policy
from fl_client.runtime.daemon import Daemon
from fl_client.runtime.metrics import serve_metrics
from fl_client.runtime.reloading import RelistingLearner, ReloadingLearner
from fl_client.runtime.telemetry import JETSON_MAX_CELSIUS, Sensors, Thermostat
from fl_client.store.folder import ClientFolder
from fl_core.base.errors import InputError
from fl_core.base.files import locked, remove_partial_files
from fl_core.data.images.photos import Photos
from fl_core.data.readers import Source, open_data, open_evaluation_data, open_unlabelled

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SiteData:
    data: str | Path
    eval_data: str | Path | None = None
    aux_data: str | Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [Path(path).expanduser() for path in (self.data, self.eval_data, self.aux_data) if path]

    def open(self, cache: Path) -> tuple[Source, Source | None]:
        """The records to train on, and any that are set aside for evaluation."""
        sources = open_data(self.data, cache=cache / "data")
        if self.eval_data is None:
            return sources.train, sources.test
        if sources.test is None and len({path.resolve() for path in self.paths[:2]}) == 1:
            raise InputError("--eval-data is the training data. Leave it out, and a tenth of that is held out.")
        return sources.train, open_evaluation_data(self.eval_data, cache=cache / "eval-data")

    def unlabelled(self, cache: Path) -> Source | None:
        return open_unlabelled(self.aux_data, cache=cache / "aux-data") if self.aux_data else None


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

        def sources() -> tuple[Source, Source | None, Source | None]:
            return *data.open(folder.cache), data.unlabelled(folder.cache)

        unused = [sources()]

        # Only now, so that a mistake in the policy or the data is reported without the wait for torch.
        from fl_client.training.learner import TorchLearner
        from fl_core.learning.devices import device_name, pick_device

        def load() -> Learner:
            records, held_out, unlabelled = unused.pop() if unused else sources()
            log.info("Found %d records%s.", len(records), f", and {len(unlabelled)} unlabelled" if unlabelled else "")
            return TorchLearner(
                records, held_out=held_out, unlabelled=unlabelled, label_map=policy.label_map, device=device
            )

        device, has_photos = pick_device(device), any(isinstance(source, Photos) for source in unused[0])
        learner = RelistingLearner(load) if has_photos else ReloadingLearner(data.paths, load)
        daemon = Daemon(
            folder, policy, wrap(learner), prepare=learner.prepare, device=device_name(device), thermostat=thermostat
        )
        if metrics_port:
            serve_metrics(daemon, folder, metrics_port)
        cap = policy.lifetime_epsilon
        words = "no cap on epsilon" if cap is None else f"epsilon capped at {cap:g} a {policy.unit}"
        log.info("Training on the %s. The site's policy: %s.", device_name(device), words)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()


def _thermostat(max_celsius: float | None) -> Thermostat:
    sensors = Sensors()
    if max_celsius is not None and sensors.temperature_celsius() is None:
        raise InputError("--max-temperature: no processor's temperature can be read here, so it would never pause.")
    return Thermostat(sensors, max_celsius or (JETSON_MAX_CELSIUS if sensors.is_jetson else None))
