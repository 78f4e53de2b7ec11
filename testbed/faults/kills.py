"""Kills real processes under running jobs, starts them again as a service manager would, and audits what is left."""

import os
import random
import signal
import time
from collections import Counter

import numpy as np
import psutil

from fl_client.protocol.policy import Policy
from testbed.federation import all_gone, eventually
from testbed.toy import make_job, names

# A process dies just before it stores, sends or starts the thing named.
STEPS = {
    "coordinator": [
        *("OpenRound", "Plan", "LedgerCopy", "Assignment", "Roster", "PeerShares", "Survivors", "UnmaskRequest"),
        *("CloseRound", "renaming the model", "renaming the history", "committing", "RoundClosed", "pruning", "Finish"),
    ],
    "daemon": [
        "StoreCharge",
        "LedgerCopy",
        "Train",
        "Ready",
        "Advert",
        "Shares",
        "Upload",
        "Confirmation",
        "UnmaskReply",
    ],
}
_ROUNDS = 12
_KINDS = [{"privacy": {"unit": "record", "noise_multiplier": 20}}, {"compression": {"density": 0.3}}]


class Kills:
    site_count = 4
    policy = Policy()

    def __init__(self, federation, *, seed, commands=lambda side, folder: [], **sections):
        self.federation, self._commands, self._sections = federation, commands, sections
        self.remote, self.rng, self.count = federation.remote, random.Random(seed), Counter()
        self._processes, self._jobs, self._history, self._ledgers = {}, [], {}, {}
        self._start("coordinator", federation.configure(keep_checkpoints=3).folder.path)
        self.sites = [federation.join(name) for name in names(self.site_count)]
        for site in self.sites:
            site.ledger().set_policy(self.policy)
            self._start("daemon", site.path)

    def kill(self, side, step):
        """At a step, or with None at a random moment."""
        folder = self.federation.folder.path if side == "coordinator" else self.rng.choice(self.sites).path
        self.federation.wait_for_clients(self.site_count)
        self._audit()
        self._keep_busy()
        process = self._processes[folder]
        tree = psutil.Process(process.pid).children(recursive=True)
        if step:
            (folder / "doom").write_text(step)
        else:
            time.sleep(self.rng.uniform(0, 0.5))
            os.killpg(process.pid, signal.SIGKILL)
        assert self._exit_of(process) == -signal.SIGKILL
        eventually(lambda: all_gone(tree))
        (folder / "doom").unlink(missing_ok=True)
        self.count[side, "at a step" if step else "at random"] += 1
        self._start(side, folder)
        if side == "daemon":
            # It may take a moment for the dead one's connection to be missed.
            eventually(lambda: self._is_back(folder.name))

    def finish_and_check(self):
        ended = [self.federation.finish(job_id) for job_id in self._jobs]
        assert {(job.status, job.rounds_completed) for job in ended} == {("completed", _ROUNDS)}
        self._audit()
        committed = {address for address, record in self._history.items() if record.status == "committed"}
        for job_id in self._jobs:
            rounds = self.remote.rounds(job_id)
            assert [record.round for record in rounds] == list(range(1, len(rounds) + 1))
            assert [record.version for record in rounds if record.version] == list(range(1, _ROUNDS + 1))
            assert all(record.version or record.reason for record in rounds)
            assert np.isfinite(self.federation.weights(job_id)).all()
        for site in self.sites:
            self._check_site(site, committed)
        own = [site.statement().model_dump() for site in self.sites]
        eventually(lambda: self.remote.get("/privacy") == own)
        assert not list(self.federation.folder.path.rglob("*.partial"))
        return Counter(jobs=len(ended), **Counter(f"{record.status} rounds" for record in self._history.values()))

    def _check_site(self, site, committed):
        paid = [(charge.job_id, charge.round) for charge in site.ledger().charges()]
        lines = Counter((site.path / "witness").read_text().splitlines())
        assert (len(set(paid)), max(lines.values())) == (len(paid), 1)
        for what, job_id, number in map(str.split, lines):
            assert (job_id, int(number)) in (committed if what == "committed" else paid)
        assert {address for address, record in self._history.items() if site.path.name in record.summed} <= set(paid)

    def _start(self, side, folder):
        self._started_at = time.time()
        arguments = (side, folder, *self._commands(side, folder))
        self._processes[folder] = self.federation.fork("testbed.faults.doomed", *arguments, start_new_session=True)

    def _exit_of(self, process):
        return process.wait(120)

    def _is_back(self, name):
        (client,) = (client for client in self.remote.get("/clients") if client["name"] == name)
        return client["connected"] and client["last_contact"] > self._started_at

    def _keep_busy(self):
        while sum(not self.remote.job(job_id).ended_at for job_id in self._jobs[-3:]) < 3:
            kind = _KINDS[len(self._jobs) % len(_KINDS)]
            job = make_job(rounds=_ROUNDS, clients={"minimum": self.site_count}, **kind, **self._sections)
            self._jobs.append(self.remote.submit(job).id)

    def _audit(self):
        """Nothing that was once closed, or charged, ever changes."""
        closed = {
            (job_id, record.round): record.measured_as(())
            for job_id in self._jobs
            for record in self.remote.rounds(job_id)
            if record.status != "running"
        }
        assert {address: closed.get(address) for address in self._history} == self._history
        self._history = closed
        for site in self.sites:
            before, now = self._ledgers.get(site.path, []), site.ledger().charges()
            assert now[: len(before)] == before
            self._ledgers[site.path] = now
