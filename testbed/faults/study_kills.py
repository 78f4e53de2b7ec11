"""Kills real processes under a whole study: jobs side by side, sites that approve each one, and deliveries."""

import contextlib
import threading
from collections import Counter

from fl_client.protocol.policy import Policy
from fl_core.job.files import job_from_json
from fl_core.privacy.totals import spent
from shieldwall.remote import UnreachableError
from testbed.cohort import statistics_job
from testbed.faults.kills import Kills
from testbed.federation import eventually
from testbed.toy import make_job, names

STUDY_STEPS = {
    "coordinator": [
        *("Offer", "CloseRound", "OpenEvaluation", "UnmaskRequest", "CloseEvaluation", "Finish"),
        *("taking up a model", "JobEnded", "FinishedModel", "noting a receipt"),
    ],
    "daemon": [
        *("filing an offer", "taking up a decision", "StoreTally", "StoreCharge", "StoreGroup", "Upload"),
        *("StoreEnding", "Collect", "StoreFinishedModel", "noting a model", "Inquiry"),
    ],
}
_CAP = 60
_ROUNDS = 6
_WEST, _EAST = names(6)[:3], names(6)[3:]


def _sections(sites, **privacy):
    clients = {"names": sites, "minimum": len(sites)}
    return {"clients": clients, "privacy": {"unit": "record", **privacy}, "secure_aggregation": {"group_size": 3}}


class StudyKills(Kills):
    site_count = 6
    policy = Policy(approval="manual", lifetime_epsilon=_CAP)

    def __init__(self, federation, *, seed):
        super().__init__(federation, seed=seed)
        stop = threading.Event()
        people = threading.Thread(target=self._approve_until, args=[stop])
        people.start()
        federation.callback(people.join)
        federation.callback(stop.set)
        # At the head of the queue for good, since nobody approves it.
        self._unwanted = self.remote.submit(make_job(name="unwanted", **_sections(_WEST + _EAST, epsilon=1))).id

    def finish_and_check(self):
        self._keep_busy()
        ended = [self.federation.finish(job_id) for job_id in self._jobs]
        assert {job.status for job in ended} == {"completed"}
        dear = self.federation.finish(self.remote.submit(make_job(rounds=50, **_sections(_WEST, epsilon=_CAP))).id)
        assert "budget" in dear.detail
        assert self.remote.job(self._unwanted).awaiting_approval == _WEST + _EAST
        self._audit()
        for job in ended:
            self._check_job(job)
        for site in self.sites:
            self._check_consent(site)
        own = [site.statement().model_dump() for site in self.sites]
        eventually(lambda: self.remote.get("/privacy") == own)
        repeats = sum(charge.repeat for site in self.sites for charge in site.ledger().charges())
        return Counter(f"{job.kind} jobs" for job in ended) + Counter({"tallies sent again at no cost": repeats})

    def _check_job(self, job):
        if job.kind != "train":
            assert (job.summed, bool(job.statistics or job.metrics)) == (job.job["clients"]["names"], True)
            return
        assert job.rounds_completed == _ROUNDS
        eventually(lambda: all(self.remote.job(job.id).delivered.values()))
        for site in self.sites:
            if site.path.name in job.job["clients"]["names"]:
                assert site.finished_models().read(job.id) == self.remote.model(job.id)
            else:
                assert job.id not in [entry.offer.job_id for entry in site.inbox().entries()]

    def _check_consent(self, site):
        charges, decisions = site.ledger().charges(), site.inbox().decisions()
        assert self._unwanted not in decisions
        assert all(decisions[charge.job_id].spec_digest == charge.spec_digest for charge in charges)
        assert spent(charges, "record", self.policy.delta) <= _CAP
        paid = Counter(charge.job_id for charge in charges if charge.job_kind != "train" and charge.events)
        assert set(paid.values()) == {1}
        for _, job_id, number in map(str.split, (site.path / "witness").read_text().splitlines()):
            assert (job_id, int(number)) in [(charge.job_id, charge.round) for charge in charges]

    def _approve_until(self, stop):
        while not stop.wait(0.2):
            for inbox in (site.inbox() for site in self.sites):
                for entry in inbox.entries():
                    if entry.decision is None and job_from_json(entry.offer.spec).name != "unwanted":
                        inbox.decide(entry.offer.job_id, is_approved=True)

    def _exit_of(self, process):
        """Some steps come only when jobs are submitted, so those go on coming."""

        def has_died():
            if process.poll() is None:
                with contextlib.suppress(UnreachableError):
                    self._keep_busy()
            return process.poll()

        return eventually(has_died, 300)

    def _keep_busy(self):
        # A coordinator that is killed while it answers may have stored the job all the same.
        listed = self.remote.get_all("/jobs")
        self._jobs = [job["id"] for job in listed if job["id"] != self._unwanted]
        if sum(job["ended_at"] is None for job in listed) > 2:
            return
        for sites in (_WEST, _EAST):
            trained = self.remote.submit(make_job(rounds=_ROUNDS, **_sections(sites, noise_multiplier=20))).id
            model = {"name": "mlp", "input": [4], "hidden": 8, "init": f"job:{trained}"}
            scores = make_job(kind="evaluate", model=model, **_sections(sites, noise_multiplier=2))
            self._jobs += [trained, self.remote.submit(scores).id]
        self._jobs.append(self.remote.submit(statistics_job(**_sections(_WEST + _EAST, epsilon=0.5))).id)
