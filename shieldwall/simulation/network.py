"""Drives a coordinator and its participants in memory, on a simulated clock.

Every message goes through the real wire format, which is how its bytes are counted.
"""

import dataclasses
import heapq
import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from typing_extensions import assert_never

from fl_client.protocol import effects as client_effects
from fl_client.protocol.effects import Learner
from fl_client.protocol.keyholder import KeyHolder
from fl_client.protocol.participant import Participant
from fl_client.protocol.policy import Policy
from fl_client.protocol.turn import Site
from fl_core.base import identity
from fl_core.base.arrays import Floats
from fl_core.base.errors import InputError
from fl_core.base.randomness import SecureRandom, derive_seed
from fl_core.job.schema import Job
from fl_core.learning.backdoors.findings import Scan
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.frames import Assembler, Frame, to_frames, wire_size
from fl_core.wire.messages import Member, Message
from fl_server.protocol import effects as server_effects
from fl_server.protocol.effects import CloseEvaluation, CloseRound, Evaluate, Finish, Repair
from fl_server.protocol.global_model import GlobalModel
from fl_server.protocol.one_tally import coordinator_for
from fl_server.protocol.progress import Progress
from shieldwall.simulation.conditions import Conditions

HOLDER_IDENTITY = identity.generate_key()
_HOLDER_PUBLIC_KEY = identity.public_bytes(HOLDER_IDENTITY.public_key())
CONSENTING = Policy(
    allow_unprotected=True,
    allow_regrouping_without_dp=True,
    allow_exact_figures=True,
    keyholder=identity.fingerprint(_HOLDER_PUBLIC_KEY),
)

Kept = CloseRound | CloseEvaluation | Evaluate | Repair | Finish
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


def pinned_to_each_other(clients: Mapping[str, SimulatedClient]) -> dict[str, SimulatedClient]:
    """Before any has taken part in a round."""
    sites = {name: client.participant.site for name, client in clients.items()}
    peers = tuple(identity.fingerprint(identity.public_bytes(site.key.public_key())) for site in sites.values())
    pinned = {}
    for name, site in sites.items():
        learner = clients[name].learner
        own = dataclasses.replace(site, policy=site.policy.model_copy(update={"peers": peers}))
        pinned[name] = SimulatedClient(Participant(own, [], learner.profile), learner)
    return pinned


class Network:
    """A client acts as soon as it is sent something, and its answers are dated for when they would arrive."""

    def __init__(
        self,
        job: Job,
        model: GlobalModel,
        clients: Mapping[str, SimulatedClient],
        tap: Tap | None = None,
        job_id: str = "simulation",
        conditions: Mapping[str, Conditions] | None = None,
        begin: Callable[[Learner, client_effects.Work], None] = lambda learner, work: None,
    ) -> None:
        """`begin` hears of each piece of work as it is set, before any of the round's is waited for."""
        self.clients, self._begin = clients, begin
        self._members = [
            Member(name, identity.public_bytes(client.participant.site.key.public_key()))
            for name, client in clients.items()
        ]
        if job.keyholder in clients:
            raise InputError(
                f"secure_aggregation.keyholder: '{job.keyholder}' is a simulated client. Use another name."
            )
        self.holder = KeyHolder(job.keyholder, HOLDER_IDENTITY) if job.keyholder else None
        self._members += [Member(job.keyholder, _HOLDER_PUBLIC_KEY)] if job.keyholder else []
        self.coordinator = coordinator_for(job_id, job, Progress(model), self._members)
        self.now = 0.0
        self._tap = tap or (lambda _, message: message)
        self._conditions = defaultdict(Conditions, conditions or {})
        self._inbox: list[tuple[float, int, str, Message]] = []
        self._sequence = itertools.count()
        self._work: dict[str, tuple[client_effects.Work, float]] = {}
        self._bytes = {"upload_bytes": 0, "download_bytes": 0}
        self._answered: list[server_effects.Effect] = []

    def run(self) -> Iterator[Kept]:
        """Yields what a deployed coordinator would store or compute."""
        for member in self._members:
            yield from self._carry_out(self.coordinator.connect(member))
        while self._answered or not self.coordinator.finished:
            arrival = self._inbox[0][0] if self._inbox else math.inf
            if self._answered:
                effects, self._answered = self._answered, []
                yield from self._carry_out(effects)
            elif self._work and arrival > self.now:
                self._train()
            elif self._inbox and arrival <= max(self.now, self.coordinator.deadline):
                self.now, _, name, message = heapq.heappop(self._inbox)
                yield from self._carry_out(self.coordinator.receive(name, message, self.now))
            elif self.coordinator.deadline == math.inf:
                # Nobody will come, and no operator will step in.
                yield from self._carry_out(self.coordinator.give_up())
            else:
                self.now = max(self.now, self.coordinator.deadline)
                yield from self._carry_out(self.coordinator.tick(self.now))

    def take_repair(self, weights: Floats, before: Scan) -> None:
        """The answer to a `Repair` that `run` has yielded."""
        self._answered = self.coordinator.take_repair(weights, before, self.now)

    def _carry_out(self, effects: list[server_effects.Effect]) -> Iterator[Kept]:
        for effect in effects:
            match effect:
                case server_effects.Send(client, sent):
                    message, seconds = self._transmit(client, sent, CoordinatorFrame, "download_bytes")
                    if message:
                        arrival = self.now + seconds
                        self._act(client, self._deliver(client, message, arrival), arrival)
                case CloseRound() | CloseEvaluation():
                    yield dataclasses.replace(effect, record=effect.record.model_copy(update=self._bytes))  # type: ignore[arg-type]
                    self._bytes = dict.fromkeys(self._bytes, 0)
                case Evaluate() | Repair() | Finish():
                    yield effect
                case server_effects.OpenRound() | server_effects.OpenEvaluation():
                    pass  # a simulation does not restart, so it need not store them
                case _:
                    assert_never(effect)

    def _deliver(self, name: str, message: Message, when: float) -> list[client_effects.Effect]:
        if self.holder and name not in self.clients:
            return list(map(client_effects.Send, self.holder.receive(message)))
        return self.clients[name].participant.receive(message, when)

    def _train(self) -> None:
        """In the order of `clients`, which lets poisoners wait for the honest updates."""
        for name, client in self.clients.items():
            if name in self._work:
                work, when = self._work.pop(name)
                if isinstance(work, client_effects.Train):
                    when += self._conditions[name].training_seconds(work.job, client.learner.profile(work.job).records)
                result = client_effects.perform(client.learner, work, lambda: False)
                self._act(name, client.participant.trained(work, result), when)

    def _act(self, name: str, effects: list[client_effects.Effect], when: float) -> None:
        for effect in effects:
            match effect:
                case client_effects.Train() | client_effects.Score():
                    self._work[name] = effect, when
                    self._begin(self.clients[name].learner, effect)
                case client_effects.Send(sent):
                    message, seconds = self._transmit(name, sent, ClientFrame, "upload_bytes")
                    if message:
                        heapq.heappush(self._inbox, (when + seconds, next(self._sequence), name, message))
                case (
                    client_effects.StoreCharge()
                    | client_effects.StoreGroup()
                    | client_effects.StoreCohort()
                    | client_effects.StoreTally()
                    | client_effects.StoreModel()
                ):
                    pass  # the participant keeps them in memory too
                case client_effects.StopTraining():
                    pass  # simulated work is done at once
                case _:
                    assert_never(effect)

    def _transmit(self, name: str, message: Message, kind: type[Frame], counter: str) -> tuple[Message | None, float]:
        """What arrives, and how many seconds later."""
        if (sent := self._tap(name, message)) is None:
            return None, 0.0
        assembler, received, size = Assembler(), None, wire_size(sent, kind)
        for frame in to_frames(sent, kind):
            received = assembler.add(frame, limit_bytes=sys.maxsize)
        self._bytes[counter] += size
        return received, self._conditions[name].transfer_seconds(size)
