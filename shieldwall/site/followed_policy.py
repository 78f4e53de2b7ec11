"""Follows the policy's file under a running daemon.

Nobody says when an edit is finished, and half of a file may be a valid policy that lacks its cap. So a change is read
only once the file has stood still, and a safeguard is lifted only by a key that says so, never by a missing one.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from fl_client.protocol.policy import Policy, load_policy
from fl_core.base.errors import InputError
from shieldwall.site.file_states import state_of

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0
# A file that never stands still must not stop the daemon.
_MOST_WAITS = 3


class PolicyFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen = state_of(str(path))
        self._read = self._seen
        self._looking = threading.RLock()
        self.policy = load_policy(path)

    def look(self) -> bool:
        """Whether the policy has changed. The file must be the same at two looks running."""
        with self._looking:
            earlier = self._seen
            self._seen = state_of(str(self._path))
            if self._seen != earlier or self._seen == self._read:
                return False
            self._read = self._seen
            return self._read_again()

    def settled(self, sleep: Callable[[float], None]) -> Policy:
        """The policy, once any change that the file has had until now has been read."""
        with self._looking:
            if state_of(str(self._path)) == self._read:
                return self.policy
            self.look()
            for _ in range(_MOST_WAITS):
                if self._seen == self._read:
                    break
                sleep(LOOK_SECONDS)
                self.look()
            return self.policy

    def _read_again(self) -> bool:
        try:
            written = load_policy(self._path)
        except InputError as error:
            log.warning("The earlier policy stays in force. %s", error)
            return False
        if state_of(str(self._path)) != self._read:
            return False
        kept = {key: getattr(self.policy, key) for key in _lost_by_omission(self.policy, written)}
        if kept:
            log.warning(
                "%s no longer gives %s, so the earlier values stay until the daemon is restarted. "
                "To lift one now, give its key a value, such as null or false.",
                self._path,
                ", ".join(kept),
            )
        policy = written.model_copy(update=kept)
        if policy == self.policy:
            return False
        log.info("The policy has changed. It holds from the next round on.")
        self.policy = policy
        return True


def _lost_by_omission(earlier: Policy, written: Policy) -> Iterator[str]:
    """The keys that the file leaves out, but for those whose defaults are known to be stricter."""
    for key in Policy.model_fields:
        before = getattr(earlier, key)
        now = getattr(written, key)
        if key not in written.model_fields_set and before != now and not _is_stricter(key, before, now):
            yield key


def _is_stricter(key: str, before: float, now: float) -> bool:
    if key == "delta":
        return now < before
    if key == "min_colluders":
        return now > before
    return key == "keyholder" or key.startswith("allow_")
