"""Follows the site's data as its files change.

The files are read when the daemon starts, and when a look finds that they have changed. A job that the site has
accepted brings the next look forward, and cannot cause files that have not changed to be read.
A new copy is readied for the job in hand before it is swapped in, so it takes effect between two rounds.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from fl_client.protocol.effects import Learner, Profile, Score, Train
from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import ShieldwallError
from fl_core.data.card import Card
from fl_core.data.holdings import Holdings
from fl_core.job.schema import Job

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
# Listing many photos is slow, so the pause grows until looking takes only this share of the time.
_LOOKING_SHARE = 0.0001
# But a pause is never more than this share of the time for which the files have stayed the same.
_PATIENCE = 0.1


class SiteLearner(Learner, Protocol):
    @property
    def holdings(self) -> Holdings: ...

    def derive(self, job: Job, weights: Floats, stopped: Callable[[], bool]) -> None: ...


class ReloadingLearner:
    """Training runs the mechanism that was charged, whichever copy of the data it meets."""

    def __init__(
        self,
        stamp: Callable[[], object],
        load: Callable[[], SiteLearner],
        cool_down: Callable[[Callable[[], bool]], None] = lambda _: None,
    ) -> None:
        """`stamp` gives something else whenever the files have changed. `cool_down` waits while the machine is hot."""
        self._cool_down = cool_down
        self._stamp = stamp
        self._load = load
        self._seen = stamp()
        self._learner = load()
        self._in_hand: Job | None = None
        self._weights_in_hand: Floats | None = None
        """None once the job is taken to be over."""
        self._looking = threading.Lock()

    def card(self) -> Card:
        return self._learner.holdings.card

    def watch(self, stop: threading.Event, on_change: Callable[[], None] = lambda: None) -> None:
        """It looks, since the system reports no change on a network share. Files that stay the same get fewer looks."""
        pause = _LOOK_SECONDS
        changed_at = time.monotonic()
        while not stop.wait(pause):
            began = time.thread_time()
            try:
                changed = self.look()
            except Exception:  # the files must go on being followed
                log.exception("Looking at the data failed.")
                continue
            if changed:
                on_change()
                pause, changed_at = _LOOK_SECONDS, time.monotonic()
            else:
                wanted = max(_LOOK_SECONDS, (time.thread_time() - began) / _LOOKING_SHARE)
                pause = min(wanted, max(_LOOK_SECONDS, _PATIENCE * (time.monotonic() - changed_at)))

    def look(self) -> bool:
        """Whether the files had changed."""
        with self._looking:
            if (stamp := self._stamp()) == self._seen:
                return False
            self._seen = stamp
            try:
                newer = self._load()
            except ShieldwallError as error:
                log.warning("The data has changed, but the earlier copy stays in use. %s", error)
                return True
            if job := self._in_hand:
                # If it no longer fits, the next plan is refused with the reason.
                with suppress(ShieldwallError):
                    newer.profile(job).pixel_moments()
                    self._derive_ahead(newer, job)
            self._learner = newer
            return True

    def _derive_ahead(self, newer: SiteLearner, job: Job) -> None:
        """If this is cut short, the next round does the rest."""

        def is_over() -> bool:
            return self._in_hand != job or self._weights_in_hand is None

        def stopped() -> bool:
            self._cool_down(is_over)
            return is_over()

        if (weights := self._weights_in_hand) is not None:
            newer.derive(job, weights, stopped)

    def expect(self, job: Job) -> None:
        """No word comes that a job has ended, so the offer of another stands for it."""
        if job != self._in_hand:
            self._weights_in_hand = None

    def prepare(self, job: Job) -> None:
        self._learner.profile(job).pixel_moments()

    def derive(self, job: Job, weights: Floats, stopped: Callable[[], bool]) -> None:
        self._in_hand = job
        self._weights_in_hand = weights
        self._learner.derive(job, weights, stopped)

    def profile(self, job: Job) -> Profile:
        return self._learner.profile(job)

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        self._in_hand = work.job
        self._weights_in_hand = work.weights if work.version + 1 < work.job.rounds else None
        return self._learner.train(work, stopped)

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        return self._learner.score(work, stopped)
