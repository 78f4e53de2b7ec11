"""The two state machines on a network that loses, repeats, reorders and delays, with crashes between any two effects.

All that happens follows from the seed. For a while there are faults; then they stop, and the job must end.
One seed in three has a hostile client, and one in six a hostile coordinator.
"""

import dataclasses
import hashlib
import heapq
import itertools
import math
import random
from collections import Counter

from cryptography.hazmat.primitives.asymmetric import ec

from fl_client.protocol import effects as client
from fl_client.protocol.keyholder import KeyHolder
from fl_client.protocol.participant import Participant
from fl_client.protocol.turn import Site
from fl_core.base import identity
from fl_core.base.errors import Reason
from fl_core.base.randomness import SecureRandom
from fl_core.wire import messages as m
from fl_core.wire.federation_pb2 import ClientFrame, CoordinatorFrame
from fl_core.wire.frames import Assembler, to_frames
from fl_core.wire.rounds import RoundId, RoundKind
from fl_server.protocol import effects as server
from fl_server.protocol.coordinator import Coordinator
from fl_server.protocol.progress import Progress
from fl_server.records.rounds import EvaluationRecord, RoundRecord
from fl_server.strategy.quarantine import Quarantine
from shieldwall.simulation.network import CONSENTING, HOLDER_IDENTITY
from testbed.faults.mangling import mangled
from testbed.faults.promises import Promises
from testbed.toy import RECORD_DP, ToyLearner, make_job, names, zero_model

DEADLINE = 20
HOLDER = "holder"
# Each is a number of clients, and what the job has besides masks in groups of 4.
JOBS = [
    (4, {}),
    (5, {"secure_aggregation": {"group_size": "all"}}),
    (8, {}),
    (3, {"secure_aggregation": None}),
    (3, {"secure_aggregation": None, "compression": {"density": "adaptive"}, "aggregation": {"weighting": "samples"}}),
    (5, {"privacy": RECORD_DP}),
    (4, {"privacy": {"unit": "client", "epsilon": 8}}),
    (4, {"evaluation": {"where": "clients", "every": 2}}),
    (4, {"training": {"algorithm": "scaffold"}, "compression": {"density": 0.5}}),
    (
        12,
        {
            "privacy": RECORD_DP,
            "compression": {"density": 0.3},
            "aggregation": {"rule": "trimmed_mean", "trim": 1},
        },
    ),
]
HOMOMORPHIC = (4, {"secure_aggregation": {"scheme": "homomorphic", "keyholder": HOLDER, "group_size": 4}})


class Disk:
    """What the coordinator's store keeps."""

    def __init__(self):
        self.model, self.groups, self.records = zero_model(), (), {}

    def status(self, number):
        return self.records[number].status if number in self.records else None

    def resume(self, job):
        for number, record in self.records.items():
            if record.status == "running":
                why = {"reason": Reason.INTERRUPTED} if isinstance(record, RoundRecord) else {}
                self.records[number] = record.model_copy(update={"status": "abandoned", **why})
        rounds = [record for record in self.records.values() if isinstance(record, RoundRecord)]
        evaluations = [record for record in self.records.values() if isinstance(record, EvaluationRecord)]
        quarantine = Quarantine()
        for record in rounds:
            quarantine.observe(record, job)
        return Progress(self.model, fixed_groups=self.groups, quarantine=quarantine).replay(job, rounds, evaluations)


class Chaos:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        count, sections = HOMOMORPHIC if seed % 25 == 24 else rng.choice(JOBS)
        self.job = make_job(rounds=3, seed=seed, clients={"deadline_seconds": DEADLINE}, **sections)
        self.sites = names(count)
        self.keys = {name: ec.derive_private_key(rng.getrandbits(200), ec.SECP256R1()) for name in self.sites}
        self.keys |= {HOLDER: HOLDER_IDENTITY} if self.job.keyholder else {}
        self.members = {
            name: m.Member(name, identity.public_bytes(key.public_key())) for name, key in self.keys.items()
        }
        self.learners, self.ledgers = {name: ToyLearner(name) for name in self.sites}, {name: [] for name in self.sites}
        self.groups = {name: {} for name in self.sites}
        capped = {"lifetime_epsilon": 2.0} if self.job.unit == "record" else {}
        policy = CONSENTING.model_copy(update={"allow_unprotected": not self.job.masked, **capped})
        self.policies = dict.fromkeys(self.sites, policy)
        self.hostile = rng.choice([None, None, None, self.sites[0], self.sites[-1], "coordinator"])
        self.rates = {
            fault: rng.choice([0, 0.003, 0.01, 0.04])
            for fault in ("lost", "repeated", "reordered", "late", "cut off", "client crash", "coordinator crash")
        }
        self.rates["mangled"] = 0.04 if self.hostile == "coordinator" else 0.25
        self.disk, self.coordinator, self.parties, self.ending = Disk(), None, {}, None
        self.promises = Promises(self.job, self.disk, self.ledgers, self.learners, self.policies)
        self.now, self.stormy, self.seen, self.log = 0.0, True, Counter(), []
        self._events, self._order = [], itertools.count()

    def run(self):
        for name in self.members:
            self._start_client(name)
        self._start_coordinator()
        self._after(self.rng.uniform(20, 400), self._calm)
        while not self.ending and self.now < 1e5:
            due = self.coordinator.deadline if self.coordinator else math.inf
            if self._events and self._events[0][0] < due:
                self.now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
            elif due < math.inf:
                self.now = max(self.now, due)
                self._carry_out(self.coordinator.tick(self.now))
            else:
                break
            if self.coordinator:
                self.promises.between_events(self.coordinator, self.now)
        self.promises.at_the_end(self.ending)
        self.seen[self.ending.status] += 1
        self.seen["sums checked"] += self.promises.sums_checked
        return self

    @property
    def digest(self):
        return hashlib.sha256(
            "\n".join(self.log).encode() + self.disk.model.hash * (not self.job.keyholder)
        ).hexdigest()

    def _note(self, words):
        self.log.append(f"{self.now:8.3f} {words}")

    def _after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def _happens(self, fault, whom=""):
        if happens := self.stormy and self.rng.random() < self.rates[fault]:
            self.seen[fault] += 1
            self._note(f"{fault} {whom}")
        return happens

    def _calm(self):
        """A real link loses a message only by breaking, and so everyone connects once more."""
        self.stormy = False
        self._after(4 * DEADLINE, lambda: [self._connect(name) for name in self.members])

    def _start_coordinator(self):
        self.coordinator = Coordinator("job", self.job, self.disk.resume(self.job), self.members.values())
        for name in self.members:
            self._after(self.rng.uniform(0, 2), self._connect, name)

    def _start_client(self, name):
        if name == HOLDER:
            self.parties[name] = KeyHolder(name, self.keys[name])
        else:
            secrets = SecureRandom(self.rng.randbytes(32))
            site = Site(name, self.keys[name], self.policies[name], secrets, dict(self.groups[name]))
            self.parties[name] = Participant(site, self.ledgers[name], self.learners[name].profile)
        self._connect(name)

    def _connect(self, name):
        if (coordinator := self.coordinator) and name in self.parties:
            self._carry_out(coordinator.disconnect(name, self.now) + coordinator.connect(self.members[name]))

    def _disconnect(self, name):
        if self.coordinator and name not in self.parties:
            self._carry_out(self.coordinator.disconnect(name, self.now))

    def _reach(self, name, coordinator):
        if name in self.parties:
            coordinator.reach(name, reachable=True)

    def _transmit(self, sender, name, message, kind, arrive):
        self._note(f"{sender} sends {type(message).__name__} {getattr(message, 'round', '')} ({name})")
        if sender == self.hostile and self._happens("mangled", name):
            message = mangled(message, self.rng)
        assembler = Assembler()
        *_, message = (assembler.add(frame, limit_bytes=1 << 30) for frame in to_frames(message, kind))
        for copy in range(0 if self._happens("lost", name) else 1 + self._happens("repeated", name)):
            delay = self.rng.uniform(0, 3) if copy or self._happens("reordered", name) else 0.05
            self._after(
                delay + self._happens("late", name) * self.rng.uniform(0.5, 3) * DEADLINE, arrive, name, message
            )

    def _at_coordinator(self, name, message):
        if coordinator := self.coordinator:
            if self._happens("cut off", name):
                coordinator.reach(name, reachable=False)
                self._after(self.rng.uniform(0, DEADLINE), self._reach, name, coordinator)
            self._carry_out(coordinator.receive(name, message, self.now))

    def _at_client(self, name, message):
        if (party := self.parties.get(name)) and name == HOLDER:
            self._act(name, map(client.Send, party.receive(message)))
        elif party:
            self._act(name, party.receive(message, self.now))

    def _trained(self, name, participant, work):
        if self.parties.get(name) is participant:
            self._act(name, participant.trained(work, client.perform(self.learners[name], work, lambda: False)))

    def _act(self, name, effects):
        for effect in effects:
            if self._happens("client crash", name):
                del self.parties[name]
                self._after(self.rng.uniform(0, DEADLINE), self._disconnect, name)
                self._after(self.rng.uniform(0, 2 * DEADLINE), self._start_client, name)
                return
            match effect:
                case client.StoreCharge(charge):
                    self.ledgers[name].append(charge)
                    self.promises.client_stores(name)
                case client.StoreGroup(job_id, fingerprints):
                    self.groups[name][job_id] = fingerprints
                case client.Train() | client.Score():
                    self._after(self.rng.uniform(0.5, 5), self._trained, name, self.parties[name], effect)
                case client.Send(message):
                    self.promises.client_sends(name, message)
                    self._transmit(name, name, message, ClientFrame, self._at_coordinator)

    def _carry_out(self, effects):
        for effect in effects:
            # There are many sends, so a crash before one of them is made the rarer.
            if (not isinstance(effect, server.Send) or self.rng.random() < 0.2) and self._happens("coordinator crash"):
                self.coordinator = None
                self._after(self.rng.uniform(0, DEADLINE), self._start_coordinator)
                return
            match effect:
                case server.Send(name, message):
                    self.promises.coordinator_sends(message)
                    self._transmit("coordinator", name, message, CoordinatorFrame, self._at_client)
                case server.OpenRound(record, groups) | server.OpenEvaluation(record, groups):
                    self.promises.opens(number_of(record))
                    self.disk.groups = groups
                    self._store(record)
                case server.CloseRound(record, model):
                    self.promises.closes(record, model, honest=self.hostile is None)
                    self.disk.model = dataclasses.replace(model) if model else self.disk.model
                    self._store(record)
                case server.CloseEvaluation(record):
                    self._store(record)
                case server.Finish():
                    self.ending = effect

    def _store(self, record):
        self.disk.records[number_of(record)] = type(record).model_validate_json(record.model_dump_json())
        self.seen[f"{record.status} rounds"] += 1
        self._note(f"stored {number_of(record)} as {record.status} {record.detail}")


def number_of(record):
    return record.round if isinstance(record, RoundRecord) else RoundId(RoundKind.EVALUATION, record.number).serial
