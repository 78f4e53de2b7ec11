"""Watches a simulated federation from outside, and raises as soon as a promise is broken."""

import math
from collections import Counter

import numpy as np

from fl_core.privacy.totals import spent
from fl_core.vectors.weights import apply_changes, is_chained
from fl_core.wire import messages as m

_NEEDS_A_CHARGE = (m.Ready, m.Advert, m.Shares, m.Upload, m.Confirmation, m.UnmaskReply)
# Training, keys, shares, upload, confirmation and unmasking.
_STEPS = 6


class Promises:
    def __init__(self, job, disk, ledgers, learners, policies):
        self._job, self._disk, self._ledgers, self._learners, self._policies = job, disk, ledgers, learners, policies
        self._given = Counter()
        self._open_round = None
        self.sums_checked = 0

    def client_sends(self, name, message):
        if isinstance(message, _NEEDS_A_CHARGE):
            address = (message.job_id, message.round)
            assert address in [(charge.job_id, charge.round) for charge in self._ledgers[name]], "it left uncharged"
            self._given[name, address, type(message)] += 1
            assert self._given[name, address, type(message)] == 1, "a client answered one step twice"

    def client_stores(self, name):
        policy, ledger = self._policies[name], self._ledgers[name]
        assert len({(charge.job_id, charge.round) for charge in ledger}) == len(ledger), "a round was charged twice"
        assert policy.lifetime_epsilon is None or spent(ledger, policy.unit, policy.delta) <= policy.lifetime_epsilon
        assert policy.allow_unprotected or all(charge.masked or charge.unit for charge in ledger), "it broke its policy"

    def coordinator_sends(self, message):
        if isinstance(message, m.Plan):
            assert self._disk.status(message.round) == "running", "a round was announced before it was stored"
            assert self._is_of_the_stored_model(message), "a plan is not of the last committed model"
        if isinstance(message, m.RoundClosed):
            told = "committed" if message.committed else "abandoned"
            assert self._disk.status(message.round) == told, "an outcome was announced that is not on disk"

    def _is_of_the_stored_model(self, plan):
        model = self._disk.model
        if not is_chained(plan.model_hash):
            return plan.model_hash == model.hash
        changed = apply_changes(model.weights, plan.changed, plan.values, model.layout.moving)
        return plan.version == model.version and np.array_equal(changed, model.weights)

    def opens(self, number):
        assert self._disk.status(number) is None, "a round's number was used again"

    def closes(self, record, model, *, honest):
        before = self._disk.model
        assert self._disk.status(record.round) == "running", "a round was closed twice"
        if model is None:
            assert record.status == "abandoned"
            assert record.reason, "a round was abandoned without a reason"
            return
        assert (record.status, record.version) == ("committed", before.version + 1), "a round was lost or repeated"
        assert np.isfinite(model.weights).all(), "the model is not finite"
        job = self._job
        plain = job.aggregation.rule == "mean" and job.aggregation.weighting == "uniform" and not job.compression
        if honest and plain and job.unit != "client" and job.training.algorithm == "fedavg":
            updates = [(self._learners[name].target - before.weights) / 3 for name in record.counted]
            assert np.allclose(model.weights - before.weights, np.mean(updates, 0), atol=2e-3), "the sum is wrong"
            self.sums_checked += 1

    def between_events(self, coordinator, now):
        assert coordinator.finished or coordinator.waiting_for, "the job does not say what it waits for"
        if coordinator.round:
            assert math.isfinite(coordinator.deadline), "a round has no deadline"
            allowed = _STEPS * self._job.clients.deadline_seconds + 1e-6
            assert now - coordinator.round.opened <= allowed, "a round has outlived its deadlines"

    def at_the_end(self, ending):
        assert ending, "the job has not ended, though all has long been well"
        assert "running" not in [record.status for record in self._disk.records.values()]
        whole = ending.status == "completed" and self._disk.model.version == self._job.rounds
        assert whole or ending.detail, "the job ended early without a reason"
