"""The one thread on which a daemon trains, scores and derives features."""

import dataclasses
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fl_client.protocol.effects import (
    Learner,
    Result,
    Work,
    perform,
)
from fl_client.runtime.telemetry import Thermostat
from fl_core.base.arrays import Floats
from fl_core.base.errors import ShieldwallError
from fl_core.job.files import job_from_json
from fl_core.job.schema import Job
from fl_core.wire.messages import (
    Offer,
)

log = logging.getLogger(__name__)

Derive = Callable[[Job, Floats, Callable[[], bool]], None]


@dataclass(frozen=True)
class Derivation:
    """Work for the trainer's thread: the tokens and features of the offer's job."""

    offer: Offer
    weights: Floats = dataclasses.field(repr=False, compare=False)


class Trainer:
    """`deliver` is given each piece of work with its result, on this thread."""

    def __init__(
        self,
        learner: Learner,
        derive: Derive | None,
        thermostat: Thermostat,
        is_stopping: Callable[[], bool],
        deliver: Callable[[object, object], None],
    ) -> None:
        self.work: Work | Derivation | None = None
        """Any other that is still running stops at its next step."""
        self.phase = ""
        self._learner = learner
        self._derive = derive
        self._thermostat = thermostat
        self._is_stopping = is_stopping
        self._deliver = deliver
        self._thread = ThreadPoolExecutor(1, "trainer")

    @property
    def derives(self) -> bool:
        return self._derive is not None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def start(self, work: Work | Derivation, phase: str) -> None:
        self.phase = phase
        self.work = work
        self._thread.submit(self._do, work)

    def _do(self, work: Work | Derivation) -> None:
        def cancelled() -> bool:
            return self._is_stopping() or self.work is not work

        def between_steps() -> bool:
            self._thermostat.wait_while_hot(cancelled)
            return cancelled()

        if isinstance(work, Derivation):
            self._deliver(work, self._problem_deriving(work, between_steps))
        else:
            self._deliver(work, self._result_of(work, between_steps))

    def _result_of(self, work: Work, stopped: Callable[[], bool]) -> Result | None:
        try:
            return perform(self._learner, work, stopped)
        except Exception as error:  # the cause stays here: it may quote the data
            log.error("Training failed: %s", error, exc_info=not isinstance(error, ShieldwallError))
            return None

    def _problem_deriving(self, derivation: Derivation, stopped: Callable[[], bool]) -> str | None:
        try:
            if self._derive:
                self._derive(job_from_json(derivation.offer.spec), derivation.weights, stopped)
        except Exception as error:  # the cause stays here: it may quote a path
            log.error("The model cannot be used: %s", error, exc_info=not isinstance(error, ShieldwallError))
            return "the site cannot use the job's model on its data; its log has the cause"
        return None
