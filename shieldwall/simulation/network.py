"""Drives a coordinator and its participants in memory, on a simulated clock.

Every message goes through the real wire format, which is how its bytes are counted.
"""

import dataclasses
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fl_client import effects as client_effects
from fl_client.effects import Learner
from fl_client.participant import Participant
from fl_client.policy import Policy
from fl_client.turn import Site
from fl_core import identity
from fl_core.job import Job
from fl_core.messages import Member, Message, Plan, RoundMessage
from fl_core.randomness import SecureRandom, derive_seed
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.frames import Assembler, Frame, to_frames
from fl_server import effects as server_effects
from fl_server.coordinator import Coordinator
from fl_server.effects import CloseEvaluation, CloseRound, Evaluate, Finish
from fl_server.global_model import GlobalModel
from fl_server.progress import Progress

CONSENTING = Policy(allow_unprotected=True, allow_regrouping_without_dp=True)

Kept = CloseRound | CloseEvaluation | Evaluate | Finish
Tap = Callable[[str, Message], Message | None]
"""Sees a client's name and a message to or from it. Returns what arrives, if anything."""


@dataclass(frozen=True)
class SimulatedClient:
    participant: Participant
    learner: Learner

    @classmethod
    def seeded(cls, name: str, learner: Learner, seed: int, policy: Policy = CONSENTING) -> "SimulatedClient":
        """Its noise can be predicted from the seed: a simulation measures DP, and does not give it."""
        rng = SecureRandom(derive_seed(seed, "secrets", name).to_bytes(32, "big"))
        return cls(Participant(Site(name, identity.generate_key(), policy, rng), [], learner.profile), learner)


class Dropouts:
    """Each selected client, with this probability, falls silent at a random step of the round."""

    def __init__(self, job: Job, probability: float) -> None:
        self._job, self._probability = job, probability
        self._messages_left: dict[str, float] = {}

    def __call__(self, name: str, message: Message) -> Message | None:
        if not isinstance(message, RoundMessage):
            return message
        if isinstance(message, Plan):
            rng = np.random.default_rng(derive_seed(self._job.seed, "dropout", message.round, name))
            # After the plan, answers and requests alternate, from Ready to the last answer.
            exchanged = 11 if self._job.masked else 3
            self._messages_left[name] = int(rng.integers(exchanged)) if rng.random() < self._probability else math.inf
            return message
        self._messages_left[name] -= 1
        return message if self._messages_left[name] >= 0 else None


class Network:
    def __init__(
        self,
        job: Job,
        model: GlobalModel,
        clients: Mapping[str, SimulatedClient],
        tap: Tap | None = None,
        job_id: str = "simulation",
    ) -> None:
        self.clients = clients
        self._members = [
            Member(name, identity.public_bytes(client.participant.site.key.public_key()))
            for name, client in clients.items()
        ]
        self.coordinator = Coordinator(job_id, job, Progress(model), self._members)
        self.now = 0.0
        self._tap = tap or (lambda _, message: message)
        self._inbox: deque[tuple[str, Message]] = deque()
        self._tasks: dict[str, client_effects.Task] = {}
        self._bytes = {"upload_bytes": 0, "download_bytes": 0}

    def run(self) -> Iterator[Kept]:
        """Yields what a deployed coordinator would store or compute."""
        for member in self._members:
            yield from self._carry_out(self.coordinator.connect(member))
        while not self.coordinator.finished:
            if self._inbox:
                yield from self._carry_out(self.coordinator.receive(*self._inbox.popleft(), self.now))
            elif self._tasks:
                self._train()
            elif self.coordinator.deadline == math.inf:
                # Nobody will come, and no operator will step in.
                yield from self._carry_out(self.coordinator.give_up())
            else:
                self.now = max(self.now, self.coordinator.deadline)
                yield from self._carry_out(self.coordinator.tick(self.now))

    def _carry_out(self, effects: list[server_effects.Effect]) -> Iterator[Kept]:
        for effect in effects:
            if isinstance(effect, server_effects.Send):
                if message := self._transmit(effect.client, effect.message, CoordinatorFrame, "download_bytes"):
                    self._act(effect.client, self.clients[effect.client].participant.receive(message, self.now))
            elif isinstance(effect, CloseRound | CloseEvaluation):
                yield dataclasses.replace(effect, record=effect.record.model_copy(update=self._bytes))  # type: ignore[arg-type]
                self._bytes = dict.fromkeys(self._bytes, 0)
            elif isinstance(effect, Evaluate | Finish):
                yield effect

    def _train(self) -> None:
        """In the order of `clients`, which lets poisoners wait for the honest updates."""
        for name, client in self.clients.items():
            if task := self._tasks.pop(name, None):
                self._act(
                    name, client.participant.trained(task, client_effects.perform(client.learner, task, lambda: False))
                )

    def _act(self, name: str, effects: list[client_effects.Effect]) -> None:
        for effect in effects:
            if isinstance(effect, client_effects.Task):
                self._tasks[name] = effect
            elif isinstance(effect, client_effects.Send) and (
                message := self._transmit(name, effect.message, ClientFrame, "upload_bytes")
            ):
                self._inbox.append((name, message))

    def _transmit(self, name: str, message: Message, kind: type[Frame], counter: str) -> Message | None:
        if (sent := self._tap(name, message)) is None:
            return None
        assembler, received = Assembler(), None
        for frame in to_frames(sent, kind):
            self._bytes[counter] += frame.ByteSize()
            received = assembler.add(frame, limit_bytes=sys.maxsize)
        return received
