"""Watches a simulated study from outside, and raises as soon as a promise is broken."""

from collections import Counter

import numpy as np

from fl_client.protocol import collector
from fl_client.protocol import effects as client
from fl_core.privacy.totals import spent
from fl_core.wire import messages as m


class StudyPromises:
    def __init__(self, store, disks, policies, starts_from):
        self._store, self._disks, self._policies, self._starts_from = store, disks, policies, starts_from
        self.seen = Counter()

    def client_does(self, name, effect):
        disk = self._disks[name]
        match effect:
            case client.StoreCharge(charge):
                self._charges(disk, self._policies[name], charge)
            case client.StoreTally(job_id, tally):
                if (kept := disk.tallies.get(job_id)) and kept.sent is not None:
                    assert np.array_equal(kept.sent, tally.sent), "a tally was noised twice"
            case client.Send(m.Upload(job_id=job_id, round=number)):
                assert (job_id, number) in [(own.job_id, own.round) for own in disk.charges], "it left uncharged"
                if not self._store.jobs[job_id].trains:
                    assert disk.tallies[job_id].sent is not None, "a tally left before it was stored"
            case collector.StoreFinishedModel(job_id, _, file):
                assert file == self._store.disks[job_id].model.weights.tobytes(), "a site kept the wrong model"

    def _charges(self, disk, policy, charge):
        decision = disk.decisions.get(charge.job_id)
        if policy.asks_first:
            is_approved = decision and decision.is_approved and decision.spec_digest == charge.spec_digest
            assert is_approved, "a site paid for a job that it had not approved"
        assert spent([*disk.charges, charge], policy.unit, policy.delta) <= policy.lifetime_epsilon, "it passed its cap"
        self.seen["repeats"] += charge.repeat

    def opens(self, job_id, machines):
        called = Counter(name for machine in machines.values() for name in machine.in_its_round)
        assert max(called.values()) == 1, "a site is in two rounds at once"
        self.seen["side by side"] += sum(machine.round is not None for machine in machines.values()) > 1
        earlier = list(self._store.jobs)[: list(self._store.jobs).index(job_id)]
        self.seen["passed"] += any(own in machines and not machines[own].is_under_way for own in earlier)
        if source := self._starts_from.get(job_id):
            assert source in self._store.ended, "a job began before the one whose model it needs had ended"

    def at_the_end(self, machines, now):
        store = self._store
        for job_id in store.jobs.keys() - store.ended.keys():
            source = self._starts_from.get(job_id)
            if source is None or source in store.ended:
                assert job_id in machines, "a job was never offered"
                assert not machines[job_id].can_go_on(now), "a job that could go on has not ended"
        for job_id, ending in store.ended.items():
            self._check_outcome(job_id, ending)

    def _check_outcome(self, job_id, ending):
        store, job = self._store, self._store.jobs[job_id]
        committed = sum(record.status == "committed" for record in store.disks[job_id].records.values())
        assert committed == job.rounds or ending.detail, "a job ended early without a reason"
        assert committed <= job.rounds, "a round was committed twice"
        self.seen["ran out"] += "budget" in ending.detail
        for name, disk in self._disks.items():
            is_owed = bool(store.model(name, job_id))
            assert (job_id in disk.models, (name, job_id) in store.receipts) == (is_owed,) * 2, "a delivery was lost"
            assert job_id not in disk.offers or job_id in disk.endings, "a site never heard that a job had ended"
            self.seen["delivered"] += is_owed
