"""Puts a daemon together from its folder, its policy and its data."""

import functools
import logging
import signal
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from fl_client.protocol.effects import Learner
from fl_client.protocol.policy import Policy
from fl_client.runtime.daemon import Daemon
from fl_client.runtime.datasets import Datasets
from fl_client.runtime.metrics import serve_metrics
from fl_client.runtime.reloading import Reading, ReloadingLearner
from fl_client.runtime.telemetry import JETSON_MAX_CELSIUS, Sensors, Thermostat
from fl_client.store.folder import ClientFolder
from fl_client.transport.channel import wait_without_spinning
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.base.files import locked, remove_partial_files
from fl_core.job.schema import Job
from fl_core.wire.messages import GPU_UNUSABLE
from shieldwall.site.caches import sweep_unserved
from shieldwall.site.data import SiteData
from shieldwall.site.followed import Followed
from shieldwall.site.supervisor import Supervisor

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
        supervisor = Supervisor(folder, policy_file)
        secret = folder.ledger().secret()
        followed = {name: Followed(own, folder.cache, lambda: supervisor.policy, secret) for name, own in data.items()}
        readings = _first_readings(followed, folder.cache)

        # Only now, so that a mistake in the policy or the data is reported without the wait for torch.
        from fl_client.training.fixed_time import REAL_CLOCK, fixed_time
        from fl_client.training.learner import TorchLearner
        from fl_core.learning.devices import device_name, gpu_problem, pick_device

        wanted, device = device, pick_device(device)
        has_fallen_back = wanted == "auto" and device == "cpu" and gpu_problem() is not None
        learner_of = functools.partial(TorchLearner, device=device)
        # Each reading is handed over, so that nothing here keeps its records once they are withdrawn.
        learners = {
            name: ReloadingLearner(files, readings.pop(name), learner_of, thermostat.wait_while_hot)
            for name, files in followed.items()
        }
        datasets = Datasets(learners)

        def prepare(job: Job) -> None:
            learner = datasets.of(job)
            learner.expect(job)
            # So that files which were added a moment ago count from round 1.
            with fixed_time(_LOOKING_SECONDS, REAL_CLOCK):
                learner.look()
            learner.prepare(job)

        def make_daemon(policy: Policy) -> Daemon:
            return Daemon(
                # Its certificate may have been renewed since the last one was made.
                ClientFolder.open(client_dir),
                policy,
                wrap(datasets),
                prepare=prepare,
                derive=datasets.derive,
                data=datasets,
                device=GPU_UNUSABLE if has_fallen_back else device_name(device),
                thermostat=thermostat,
                is_policy_current=supervisor.is_policy_current,
            )

        if metrics_port:
            serve_metrics(supervisor, folder, metrics_port)
        log.info("Training on the %s.", device_name(device))
        for learner in learners.values():
            threading.Thread(target=learner.watch, args=[supervisor.wake], name="watcher", daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: supervisor.stop())
        wait_without_spinning()
        supervisor.run(make_daemon)


def _first_readings(followed: Mapping[str, Followed], cache: Path) -> dict[str, Reading]:
    """What was withdrawn while the daemon was stopped leaves the caches, even if the daemon then cannot start."""
    readings = {}
    errors = []
    for name, files in followed.items():
        try:
            readings[name] = files.read()
        except ShieldwallError as error:
            errors.append(error)
            files.sweep(None)
        else:
            files.sweep(readings[name].holdings)
    sweep_unserved(cache, followed)
    if errors:
        raise errors[0]
    return readings


def _thermostat(max_celsius: float | None) -> Thermostat:
    sensors = Sensors()
    if max_celsius is not None and sensors.temperature_celsius() is None:
        raise InputError("--max-temperature: no processor's temperature can be read here, so it would never pause.")
    return Thermostat(sensors, max_celsius or (JETSON_MAX_CELSIUS if sensors.is_jetson else None))
