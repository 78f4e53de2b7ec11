"""Readies the site's data for a job that is offered, beside the daemon, so that a round under way goes on."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

from fl_client.policy import Policy
from fl_core.errors import InputError
from fl_core.feasibility import require_feasible
from fl_core.job import Job, job_from_json
from fl_core.messages import Offer

log = logging.getLogger(__name__)

_MOST_WAITING = 16


class Preparer:
    def __init__(self, policy: Policy, prepare: Callable[[Job], None]) -> None:
        self.busy = False
        self._policy, self._prepare = policy, prepare
        self._waiting: queue.Queue[tuple[Offer, Callable[[], None]]] = queue.Queue(_MOST_WAITING)
        # A daemon thread, since decoding may take hours. The cache keeps what was done.
        threading.Thread(target=self._work, name="preparer", daemon=True).start()

    def add(self, offer: Offer, then: Callable[[], None]) -> None:
        try:
            self._waiting.put_nowait((offer, then))
        except queue.Full:
            log.warning("Over %d offers are waiting, so this one gets no answer.", _MOST_WAITING)

    def _work(self) -> None:
        while True:
            offer, then = self._waiting.get()
            self.busy = True
            try:
                # The participant meets the same error when it answers.
                with suppress(InputError):
                    require_feasible(job := job_from_json(offer.spec))
                    if not any(self._policy.objections(job)):
                        self._prepare(job)
            except Exception:
                log.exception("Preparing for a job failed.")
            self.busy = False
            then()
