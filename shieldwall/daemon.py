"""Puts a daemon together from its folder, its policy and its data."""

import logging
import signal
from collections.abc import Callable
from pathlib import Path

from fl_client.daemon import Daemon
from fl_client.effects import Learner
from fl_client.folder import ClientFolder
from fl_client.policy import load_policy
from fl_client.reloading import ReloadingLearner
from fl_core.files import locked
from fl_core.learning.readers import read_data

log = logging.getLogger(__name__)


def run_site(
    client_dir: Path,
    data: str | Path,
    *,
    policy_file: Path | None = None,
    device: str = "cpu",
    wrap: Callable[[Learner], Learner] = lambda learner: learner,
) -> None:
    """Returns on SIGINT or SIGTERM."""
    folder = ClientFolder.open(client_dir)
    with locked(client_dir):
        policy = load_policy(policy_file) if policy_file else folder.ledger().policy()

        def load() -> Learner:
            records = read_data(data).train
            log.info("Read %d records.", len(records))

            # Only now, so that a mistake in the policy or the data is reported without the wait for torch.
            from fl_client.learner import TorchLearner
            from fl_core.learning.devices import pick_device

            return TorchLearner(records, label_map=policy.label_map, device=pick_device(device))

        daemon = Daemon(folder, policy, wrap(ReloadingLearner(Path(data).expanduser(), load)))
        cap = (
            "no cap on epsilon"
            if policy.lifetime_epsilon is None
            else f"epsilon capped at {policy.lifetime_epsilon:g} a {policy.unit}"
        )
        log.info("The site's policy: %s.", cap)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()
