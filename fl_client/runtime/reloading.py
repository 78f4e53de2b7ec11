"""Follows the site's data as its files change.

The files are read when the daemon starts, and when a look finds that they have changed. A job can bring the next look
forward, and cannot cause files that have not changed to be read. A new copy is readied for the job in hand before it is
swapped in.

Files that cannot be read count as withdrawn: the earlier copy never stands in for them. The daemon asks `is_current`
before each round, so none begins on records whose files have gone. A round that is under way ends on the copy that it
began with, and that copy then leaves memory and the caches on disk.
"""

import dataclasses
import functools
import gc
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from fl_client.protocol.effects import Learner, Profile, Score, Train
from fl_client.protocol.participant import CANNOT_READ
from fl_core.base.arrays import Floats, Integers
from fl_core.base.errors import InputError, ShieldwallError
from fl_core.data.card import Card
from fl_core.data.holdings import Holdings
from fl_core.job.schema import Job

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOOK_SECONDS = 1.0
# Listing many photos is slow, so the pause grows until looking takes only this share of the time.
_LOOKING_SHARE = 0.0001
# But a pause is never more than this share of the time for which the files have stayed the same.
_PATIENCE = 0.1
# Files that could not be read are tried again though they are the same: a package or a share may have been lacking.
_RETRYING_SHARE = 0.01
_LONGEST_RETRY_SECONDS = 300.0


class SiteLearner(Learner, Protocol):
    def derive(self, job: Job, weights: Floats, stopped: Callable[[], bool]) -> None: ...


@dataclass(frozen=True)
class Reading:
    holdings: Holdings
    edition: bytes = field(repr=False)
    """It differs from an earlier reading's if any record of that one may have been withdrawn."""
    is_intact: Callable[[], bool]
    """Whether every file that was read is as it was. It opens none, and does not notice new ones."""


class Files(Protocol):
    def read(self) -> Reading: ...

    def has_changed(self) -> bool:
        """Since they were last read, with success or not."""

    def sweep(self, holdings: Holdings | None) -> None:
        """Clears the caches on disk of all other records. Raises ShieldwallError if it cannot."""


class NoDataError(InputError):
    """Its words may be sent to the coordinator."""

    def __init__(self) -> None:
        super().__init__(CANNOT_READ)


@dataclass(frozen=True)
class _Copy:
    reading: Reading
    learner: SiteLearner


class ReloadingLearner:
    """Training runs the mechanism that was charged, whichever copy of the data it meets."""

    def __init__(
        self,
        files: Files,
        first: Reading,
        learner_of: Callable[[Holdings], SiteLearner],
        cool_down: Callable[[Callable[[], bool]], None] = lambda _: None,
    ) -> None:
        """`cool_down` waits while the machine is hot."""
        self.changes = 0
        """How often the copy has been replaced or dropped. It is also the number of the present one."""
        self._files = files
        self._learner_of = learner_of
        self._cool_down = cool_down
        self._copy: _Copy | None = _Copy(first, learner_of(first.holdings))
        self._card = first.holdings.card
        self._in_hand: Job | None = None
        self._weights_in_hand: Floats | None = None
        """None once the job is taken to be over."""
        self._problem = ""
        self._retry_at = 0.0
        self._users: Counter[int] = Counter()
        """By the number of the copy that they are working on."""
        self._awaits_sweep = False
        self._looking = threading.Lock()
        self._swapping = threading.Lock()
        self._nudged = threading.Event()

    def card(self) -> Card:
        return self._card

    def is_current(self) -> bool:
        """False if the copy may hold records that have been withdrawn, until the next look."""
        copy = self._copy
        return copy is None or copy.reading.is_intact()

    def watch(self, on_change: Callable[[], None]) -> None:
        """It looks, since the system reports no change on a network share. Files that stay the same get fewer looks."""
        pause = _LOOK_SECONDS
        changed_at = time.monotonic()
        while True:
            is_nudged = self._nudged.wait(pause)
            self._nudged.clear()
            began = time.thread_time()
            try:
                changed = self._look(nudges=False)
            except Exception:  # the files must go on being followed
                log.exception("Looking at the data failed.")
                continue
            if changed:
                on_change()
            if changed or is_nudged or self._copy is None:
                pause = _LOOK_SECONDS
                changed_at = time.monotonic()
            else:
                wanted = max(_LOOK_SECONDS, (time.thread_time() - began) / _LOOKING_SHARE)
                pause = min(wanted, max(_LOOK_SECONDS, _PATIENCE * (time.monotonic() - changed_at)))

    def look(self) -> bool:
        """Whether the copy has been replaced or dropped."""
        return self._look(nudges=True)

    def _look(self, *, nudges: bool) -> bool:
        with self._looking:
            changed = self._needs_reading() and self._read_again()
            self._sweep()
        if changed and nudges:
            self._nudged.set()
        return changed

    def _needs_reading(self) -> bool:
        if self._copy is None and time.monotonic() >= self._retry_at:
            return True
        return not self.is_current() or self._files.has_changed()

    def _read_again(self) -> bool:
        began = time.monotonic()
        try:
            reading = self._files.read()
            newer = _Copy(reading, self._learner_of(reading.holdings))
        except Exception as error:  # whatever the cause, the earlier copy may hold what the files no longer do
            pause = (time.monotonic() - began) / _RETRYING_SHARE
            self._retry_at = time.monotonic() + min(max(_LOOK_SECONDS, pause), _LONGEST_RETRY_SECONDS)
            return self._withdraw(error)
        self._ready(newer.learner)
        self._problem = ""
        self._swap(newer, reading.holdings.card)
        return True

    def _withdraw(self, error: Exception) -> bool:
        """False if there was no copy."""
        if (problem := f"{error}" or repr(error)) != self._problem:
            self._problem = problem
            log.warning(
                "The data cannot be read, so the site takes no round on it until it can. %s",
                problem,
                exc_info=not isinstance(error, ShieldwallError),
            )
        if self._copy is None:
            return False
        self._swap(None, self._card.emptied())
        return True

    def _swap(self, copy: _Copy | None, card: Card) -> None:
        with self._swapping:
            self._copy = copy
            self._card = card
            self.changes += 1
        self._awaits_sweep = True

    def _sweep(self) -> None:
        """Only once no work is left on an earlier copy, which could fill the caches again."""
        with self._swapping:
            is_in_use = any(count for number, count in self._users.items() if number != self.changes)
        if is_in_use or not self._awaits_sweep:
            return
        # A learner's own caches refer back to it, so only the collector frees its records.
        gc.collect()
        try:
            self._files.sweep(self._copy.reading.holdings if self._copy else None)
        except ShieldwallError as error:
            log.error("Withdrawn records are still in the folder `cache`. %s", error)
        else:
            self._awaits_sweep = False

    def _ready(self, newer: SiteLearner) -> None:
        """If this fails or is cut short, the next round does the rest, or is refused with the reason."""
        if (job := self._in_hand) is None:
            return

        def is_over() -> bool:
            return self._in_hand != job or self._weights_in_hand is None

        def stopped() -> bool:
            self._cool_down(is_over)
            return is_over()

        try:
            with suppress(ShieldwallError):
                newer.profile(job).pixel_moments()
                if (weights := self._weights_in_hand) is not None:
                    newer.derive(job, weights, stopped)
        except Exception:  # a site's own model can fail in any way, and the earlier copy must go all the same
            log.exception("Readying the changed data for the job in hand failed.")

    def _with_copy(self, work: Callable[[_Copy], T]) -> T:
        """Raises NoDataError while the files cannot be read."""
        with self._swapping:
            if (copy := self._copy) is None:
                raise NoDataError
            number = self.changes
            self._users[number] += 1
        try:
            return work(copy)
        finally:
            del copy
            with self._swapping:
                self._users -= Counter([number])
                if number != self.changes:
                    self._nudged.set()

    def expect(self, job: Job) -> None:
        """No word comes that a job has ended, so the offer of another stands for it."""
        if job != self._in_hand:
            self._weights_in_hand = None

    def prepare(self, job: Job) -> tuple[float, float]:
        return self._with_copy(lambda copy: copy.learner.profile(job).pixel_moments())

    def derive(self, job: Job, weights: Floats, stopped: Callable[[], bool]) -> None:
        """If the copy is replaced meanwhile, it leaves that one, and goes on with the new one."""
        self._in_hand = job
        self._weights_in_hand = weights

        def has_finished(copy: _Copy) -> bool:
            copy.learner.derive(job, weights, lambda: copy is not self._copy or stopped())
            return copy is self._copy or stopped()

        with suppress(NoDataError):
            while not self._with_copy(has_finished):
                log.info("The data has changed, and is readied for the job again.")

    def profile(self, job: Job) -> Profile:
        """It holds no reference to the records, since a round keeps it."""
        pixel_moments = functools.cache(functools.partial(self.prepare, job))

        def of(copy: _Copy) -> Profile:
            own = copy.learner.profile(job)
            return dataclasses.replace(own, pixel_moments=pixel_moments, edition=copy.reading.edition)

        return self._with_copy(of)

    def train(self, work: Train, stopped: Callable[[], bool]) -> Floats:
        self._in_hand = work.job
        self._weights_in_hand = work.weights if work.version + 1 < work.job.rounds else None
        return self._with_copy(lambda copy: copy.learner.train(work, stopped))

    def score(self, work: Score, stopped: Callable[[], bool]) -> Integers:
        return self._with_copy(lambda copy: copy.learner.score(work, stopped))
