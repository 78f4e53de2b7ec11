"""Puts a daemon together from its folder, its policy and its data."""

import logging
import signal
from collections.abc import Callable
from pathlib import Path

from fl_client.daemon import Daemon
from fl_client.effects import Learner
from fl_client.folder import ClientFolder
from fl_client.policy import load_policy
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
        records = read_data(data).train

        # Only now, so that a mistake above is reported without the wait for torch.
        from fl_client.learner import TorchLearner
        from fl_core.learning.devices import pick_device

        learner = TorchLearner(records, label_map=policy.label_map, device=pick_device(device))
        daemon = Daemon(folder, policy, wrap(learner))
        cap = (
            "no cap on epsilon"
            if policy.lifetime_epsilon is None
            else f"epsilon capped at {policy.lifetime_epsilon:g} a {policy.unit}"
        )
        log.info("%d records, with %s.", len(records), cap)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: daemon.stop())
        daemon.run()
