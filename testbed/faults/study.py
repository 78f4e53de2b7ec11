"""A whole study on links that break, with crashes between any two effects: jobs side by side, approvals and deliveries.

All that happens follows from the seed. For a while there are faults; then they stop, and every job that can end must.
In one seed of four the coordinator calls sites that have not agreed, and damages the models that it delivers.
"""

import dataclasses
import hashlib
import heapq
import itertools
import random
from collections import Counter

from cryptography.hazmat.primitives.asymmetric import ec

from fl_client.protocol import collector
from fl_client.protocol import effects as client
from fl_client.protocol.approval import Decision
from fl_client.protocol.participant import Participant
from fl_client.protocol.policy import Policy
from fl_client.protocol.turn import Site
from fl_core.base import identity
from fl_core.base.randomness import SecureRandom
from fl_core.job.files import spec_digest
from fl_core.wire import messages as m
from fl_server.protocol import effects as server
from fl_server.protocol.delivery import Courier
from fl_server.protocol.one_tally import coordinator_for
from fl_server.protocol.schedule import Demand, Queued, places
from testbed.cohort import no_model, statistics_job
from testbed.faults.chaos import DEADLINE, Disk, number_of
from testbed.faults.study_promises import StudyPromises
from testbed.toy import ToyLearner, make_job, names

SITES = names(7)
CAP = 2.5
UNWANTED = "unwanted"
STARTS_FROM = {"scores": "west"}
_LAST_SECONDS = 100 * DEADLINE


def study_jobs():
    """Together they cost a site more than its cap."""

    def sections(epsilon, sites=None):
        clients = {"deadline_seconds": DEADLINE} | ({"names": sites} if sites else {})
        privacy = {"unit": "record", "epsilon": epsilon}
        return {"clients": clients, "privacy": privacy, "secure_aggregation": {"group_size": "all"}}

    scored = {"name": "mlp", "input": [4], "hidden": 8, "init": "job:west"}
    return {
        UNWANTED: make_job(**sections(1)),
        "census": statistics_job(**sections(0.5)),
        "west": make_job(rounds=3, **sections(1, SITES[:4])),
        "east": make_job(rounds=3, **sections(1, SITES[4:])),
        "scores": make_job(kind="evaluate", model=scored, **sections(0.5, SITES[:4])),
        "dear": make_job(rounds=4, **sections(2.4)),
    }


@dataclasses.dataclass
class SiteDisk:
    charges: list = dataclasses.field(default_factory=list)
    groups: dict = dataclasses.field(default_factory=dict)
    tallies: dict = dataclasses.field(default_factory=dict)
    offers: dict = dataclasses.field(default_factory=dict)
    decisions: dict = dataclasses.field(default_factory=dict)
    endings: dict = dataclasses.field(default_factory=dict)
    models: dict = dataclasses.field(default_factory=dict)

    def open_jobs(self):
        return [job_id for job_id in self.offers if self.endings.get(job_id) != "" and job_id not in self.models]


class Store:
    """The coordinator's. It is also the couriers' shelf."""

    def __init__(self, jobs):
        self.jobs = jobs
        self.disks = {job_id: Disk() for job_id in jobs}
        self.disks["census"].model = no_model()
        self.ended, self.receipts = {}, set()

    def summed(self, job_id):
        committed = (own for own in self.disks[job_id].records.values() if own.status == "committed")
        return {name for record in committed for name in record.summed}

    def model(self, name, job_id):
        is_owed = self.jobs[job_id].trains and self.ended[job_id].status == "completed" and name in self.summed(job_id)
        return self.disks[job_id].model.weights.tobytes() if is_owed else b""

    def endings(self, name, job_ids):
        files = {job_id: self.model(name, job_id) for job_id in self.ended if job_id in job_ids}
        return [
            m.JobEnded(job_id, self.ended[job_id].status, hashlib.sha256(file).hexdigest() if file else "")
            for job_id, file in files.items()
        ]

    def note_receipts(self, name, job_ids):
        self.receipts |= {(name, job_id) for job_id in job_ids}


@dataclasses.dataclass
class Link:
    """One conversation, whose messages arrive in order until it ends."""

    courier: Courier
    collector: collector.Collector
    free_at: float = 0.0


class Study:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        jobs = study_jobs()
        order = rng.sample(sorted(jobs.keys() - STARTS_FROM.keys()), len(jobs) - len(STARTS_FROM))
        order.insert(rng.randint(order.index("west") + 1, len(order)), "scores")
        self.store = Store({job_id: jobs[job_id] for job_id in order})
        self.keys = {name: ec.derive_private_key(rng.getrandbits(200), ec.SECP256R1()) for name in SITES}
        self.members = {name: m.Member(name, identity.public_bytes(self.keys[name].public_key())) for name in SITES}
        self.policies = {
            name: Policy(
                lifetime_epsilon=CAP,
                approval="automatic" if name == SITES[-1] else "manual",
                allow_own_figures=rng.random() < 0.3,
            )
            for name in SITES
        }
        self.disks = {name: SiteDisk() for name in SITES}
        self.is_hostile = seed % 4 == 3
        self.rates = {fault: rng.choice([0, 0.002, 0.01]) for fault in ("cut off", "client crash", "coordinator crash")}
        self.rates |= {"withdrawn": rng.choice([0, 0.1]), "overruled": 0.3 * self.is_hostile}
        self.rates["damaged"] = 0.5 * self.is_hostile
        self.machines, self.participants, self.links = None, {}, {}
        self.promises = StudyPromises(self.store, self.disks, self.policies, STARTS_FROM)
        self.now, self.stormy, self.seen = 0.0, True, Counter()
        self._events, self._order = [], itertools.count()

    def run(self):
        for name in SITES:
            self._start_client(name)
        self._start_coordinator()
        calm_at = self.rng.uniform(50, 600)
        self._after(calm_at, self._calm)
        for second in range(0, int(calm_at) + _LAST_SECONDS, DEADLINE // 2):
            self._after(second, self._look)
        while self._events:
            due = min((own.deadline for own in (self.machines or {}).values()), default=self._events[0][0])
            if due < self._events[0][0]:
                self.now = max(self.now, due)
                self._look()
            else:
                self.now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)
        self.promises.at_the_end(self.machines, self.now)
        self.seen += self.promises.seen + Counter(ending.status for ending in self.store.ended.values())
        return self

    def _after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def _happens(self, fault):
        happens = self.stormy and self.rng.random() < self.rates[fault]
        self.seen[fault] += happens
        return happens

    def _calm(self):
        """A model that came damaged is asked for again only in a new conversation."""
        self.stormy = False
        for name in SITES:
            self._after(4 * DEADLINE, self._connect, name)

    # The coordinator

    def _start_coordinator(self):
        self.machines = {}
        for name in SITES:
            self._after(self.rng.uniform(0, 2), self._connect, name)

    def _look(self):
        """As the engine does: the schedule first, and then whatever is due."""
        store, machines = self.store, self.machines
        if machines is None:
            return
        for job_id, source in STARTS_FROM.items():
            if source in store.ended and job_id not in {*store.ended, *machines}:
                store.disks[job_id].model = dataclasses.replace(store.disks[source].model, version=0)
        queue = [self._queued(job_id) for job_id in store.jobs if job_id not in store.ended]
        for job_id, place in places(queue, self.links).items():
            if job_id in machines:
                self._carry_out(job_id, machines[job_id].allot(has_turn=place.has_turn, busy=place.busy))
            elif place.is_offered:
                self._offer(job_id)
        if due := [job_id for job_id, machine in machines.items() if machine.deadline <= self.now]:
            self._carry_out(due[0], machines[due[0]].tick(self.now))

    def _queued(self, job_id):
        store, machine, source = self.store, self.machines.get(job_id), STARTS_FROM.get(job_id)
        has_begun = bool(store.disks[job_id].records)
        demand = Demand.of(machine, self.now) if machine else None
        return Queued(job_id, store.jobs[job_id], has_begun, demand, None if source in store.ended else source)

    def _offer(self, job_id):
        if (machines := self.machines) is None:
            return
        job = self.store.jobs[job_id]
        machine = coordinator_for(job_id, job, self.store.disks[job_id].resume(job), self.members.values())
        machine.allot(has_turn=False, busy=frozenset())
        machines[job_id] = machine
        self._carry_out(job_id, [effect for name in self.links for effect in machine.connect(self.members[name])])

    def _tell_each(self, event):
        for job_id, machine in list((self.machines or {}).items()):
            if self.machines is not None:
                self._carry_out(job_id, event(machine))

    def _at_coordinator(self, name, link, message):
        if isinstance(message, m.Inquiry | m.Collect):
            self._send_all(name, link.courier.receive(message))
            return
        if isinstance(message, m.Answer) and message.reason and self._happens("overruled"):
            message = m.Answer(message.job_id)
        self._tell_each(lambda machine: machine.receive(name, message, self.now))

    def _carry_out(self, job_id, effects):
        disk = self.store.disks[job_id]
        for effect in effects:
            if self.machines is None:
                return
            if (not isinstance(effect, server.Send) or self.rng.random() < 0.2) and self._happens("coordinator crash"):
                self.machines, self.links = None, {}
                self._after(self.rng.uniform(0, DEADLINE), self._start_coordinator)
                return
            match effect:
                case server.Send(name, message):
                    self._send_all(name, [message])
                case server.OpenRound(record, groups) | server.OpenEvaluation(record, groups):
                    self.promises.opens(job_id, self.machines)
                    disk.groups, disk.records[number_of(record)] = groups, record
                case server.CloseRound(record, model):
                    disk.model, disk.records[number_of(record)] = model or disk.model, record.model_copy(deep=True)
                case server.CloseEvaluation(record):
                    disk.records[number_of(record)] = record
                case server.Finish():
                    self.store.ended[job_id] = effect
                    del self.machines[job_id]
                    for name, link in self.links.items():
                        self._send_all(name, link.courier.tell([job_id]))

    # The links

    def _connect(self, name):
        if self.machines is None or name not in self.participants:
            return
        self._disconnect(name)
        if self.machines is None:
            return
        participant, disk = self.participants[name], self.disks[name]
        participant.leave_round()
        link = self.links[name] = Link(
            Courier(name, self.store), collector.Collector(participant.budget.has_trained_in)
        )
        self._act(name, link.collector.begin(disk.open_jobs(), list(disk.models)))
        self._tell_each(lambda machine: machine.connect(self.members[name]) if name in self.links else [])

    def _disconnect(self, name):
        if self.links.pop(name, None):
            self._tell_each(lambda machine: machine.disconnect(name, self.now))

    def _send_all(self, name, messages):
        for message in messages:
            is_damaged = isinstance(message, m.FinishedModel) and self._happens("damaged")
            self._transmit(name, m.FinishedModel(message.job_id, b"other") if is_damaged else message, self._at_client)

    def _transmit(self, name, message, arrive):
        def deliver():
            if self.links.get(name) is not link:
                return
            if self._happens("cut off"):
                self._disconnect(name)
                self._after(self.rng.uniform(0, 3 * DEADLINE), self._connect, name)
            else:
                arrive(name, link, message)

        if link := self.links.get(name):
            link.free_at = max(link.free_at, self.now) + self.rng.uniform(0.01, 0.2)
            self._after(link.free_at - self.now, deliver)

    # The sites

    def _start_client(self, name):
        disk, secrets = self.disks[name], SecureRandom(self.rng.randbytes(32))
        site = Site(name, self.keys[name], self.policies[name], secrets, dict(disk.groups))
        site.tallies, site.decisions = dict(disk.tallies), disk.decisions
        self.participants[name] = Participant(site, disk.charges, ToyLearner(name).profile)
        self._connect(name)

    def _at_client(self, name, link, message):
        if isinstance(message, m.JobEnded | m.FinishedModel):
            self._act(name, link.collector.receive(message))
            return
        if isinstance(message, m.Offer):
            link.collector.note_offer(message.job_id)
            is_new = message.job_id not in self.disks[name].offers
            self.disks[name].offers[message.job_id] = message
            if is_new and self.policies[name].asks_first:
                # Were the dear job always approved first, it would leave no budget for the others.
                seconds = self.rng.uniform(0, DEADLINE * (30 if message.job_id == "dear" else 1))
                self._after(seconds, self._decide, name, message, message.job_id != UNWANTED)
        self._act(name, self.participants[name].receive(message, self.now))

    def _decide(self, name, offer, is_approved):
        self.disks[name].decisions[offer.job_id] = Decision(spec_digest(offer.spec), is_approved)
        if is_approved and self._happens("withdrawn"):
            self._after(self.rng.uniform(0, 2 * DEADLINE), self._decide, name, offer, False)
        if name in self.participants:
            self._act(name, self.participants[name].receive(offer, self.now))

    def _worked(self, name, participant, work):
        if self.participants.get(name) is participant:
            self._act(name, participant.trained(work, client.perform(ToyLearner(name), work, lambda: False)))

    def _act(self, name, effects):
        disk = self.disks[name]
        for effect in effects:
            if name not in self.participants:
                return
            if self._happens("client crash"):
                del self.participants[name]
                self._disconnect(name)
                self._after(self.rng.uniform(0, 4 * DEADLINE), self._start_client, name)
                return
            self.promises.client_does(name, effect)
            match effect:
                case client.StoreCharge(charge):
                    disk.charges.append(charge)
                case client.StoreGroup(key, fingerprints):
                    disk.groups[key] = fingerprints
                case client.StoreTally(job_id, tally):
                    disk.tallies[job_id] = tally
                case collector.StoreEnding(job_id, _, sha256):
                    disk.endings[job_id] = sha256
                case collector.StoreFinishedModel(job_id, _, file):
                    disk.models[job_id] = file
                case client.Train() | client.Score():
                    self._after(self.rng.uniform(0.5, 5), self._worked, name, self.participants[name], effect)
                case client.Send(message):
                    self._transmit(name, message, self._at_coordinator)
