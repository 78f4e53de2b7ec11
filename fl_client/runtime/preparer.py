"""Does slow work for offers beside the daemon, so that a round under way goes on."""

import logging
import threading
from collections import deque
from collections.abc import Callable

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
        self._waiting: deque[tuple[Offer, Callable[[bool], None]]] = deque(maxlen=_MOST_WAITING)
        self._changed = threading.Condition()
        self._is_closed = False
        # A daemon thread, since decoding may take hours. The cache keeps what was done.
        threading.Thread(target=self._work, name="preparer", daemon=True).start()

    def add(self, offer: Offer, then: Callable[[bool], None]) -> None:
        """`then` is told whether the work failed. A job is offered on every connection, so the oldest give way."""
        with self._changed:
            self._waiting.append((offer, then))
            self._changed.notify()

    def close(self) -> None:
        """Its thread ends, once any work that it has begun is done."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if self._is_closed:
                    return
                offer, then = self._waiting.popleft()
            self.busy = True
            has_failed = self._fails(offer)
            self.busy = False
            then(has_failed)

    def _fails(self, offer: Offer) -> bool:
        try:
            job = job_from_json(offer.spec)
            # The policy comes first, since checking a job may import its task.
            if not any(self._policy.objections(job)):
                require_feasible(job)
                self._prepare(job)
        except ShieldwallError:  # the participant meets the same error when it answers, or else the log has it
            return True
        except Exception:
            log.exception("Preparing for a job failed.")
            return True
        return False
