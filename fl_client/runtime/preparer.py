"""Does slow work for offers beside the daemon, so that a round under way goes on."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from fl_client.protocol.policy import Policy
from fl_core.base.errors import ShieldwallError
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_core.review.feasibility import require_feasible
from fl_core.wire.messages import Offer

log = logging.getLogger(__name__)

# Over the number of jobs that a coordinator offers at once, so that none goes unanswered.
_MOST_WAITING = 256


class Preparer:
    def __init__(self, policy: Policy, prepare: Callable[[Job], object]) -> None:
        self.busy = False
        self._policy = policy
        self._prepare = prepare
        self._waiting: deque[tuple[Offer, Callable[[], None]]] = deque(maxlen=_MOST_WAITING)
        self._changed = threading.Condition()
        # A daemon thread, since decoding may take hours. The cache keeps what was done.
        threading.Thread(target=self._work, name="preparer", daemon=True).start()

    def add(self, offer: Offer, then: Callable[[], None]) -> None:
        """A job is offered on every new connection, so the oldest offers give way."""
        with self._changed:
            self._waiting.append((offer, then))
            self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                offer, then = self._waiting.popleft()
            self.busy = True
            try:
                # The participant meets the same error when it answers, or when it is sent a plan.
                with suppress(ShieldwallError):
                    job = job_from_json(offer.spec)
                    # The policy comes first, since checking a job may import its task.
                    if not any(self._policy.objections(job)):
                        require_feasible(job)
                        self._prepare(job)
            except Exception:
                log.exception("Preparing for a job failed.")
            self.busy = False
            then()
