"""A federation is never upgraded all at once. These run each release's own code against today's, over gRPC."""

import contextlib
import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from fl_client.store.folder import ClientFolder
from shieldwall.demo import free_addresses
from shieldwall.remote import Remote
from testbed import releases
from testbed.federation import eventually
from testbed.releases import TODAY, WHEELS, Release
from testbed.toy import job_document

pytestmark = [pytest.mark.slow, pytest.mark.long]

SITES = ("north", "south", "west")
COMMON = {"secure_aggregation": {"group_size": 3}, "training": {"steps": 1, "learning_rate": 0.5}, "rounds": 2}
JOBS = [
    {
        "rounds": 4,
        "privacy": {"unit": "record", "noise_multiplier": 1},
        "adversarial": {"radius_scale": 0.1},
        "compression": {"density": 0.5},
        "evaluation": {"where": "clients", "every": 2},
    },
    {"privacy": {"unit": "client", "noise_multiplier": 1}},
    {"training": {"steps": 1, "algorithm": "scaffold"}, "evaluation": {"where": "clients"}},
]


class Deployment(contextlib.ExitStack):
    def __init__(self, root):
        super().__init__()
        self.root = root
        self.at = ("--server-dir", root / "coordinator")

    def command(self, release, *arguments):
        assert release.python("-m", "shieldwall", *arguments).wait() == 0

    def start(self, release, *arguments):
        """Returns what kills it, with all of its children."""
        process = release.python(*arguments, start_new_session=True)

        def kill():
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

        self.callback(kill)
        return kill

    def coordinator(self, release):
        return self.start(release, "-m", "shieldwall", "server", "run", *self.at)

    def daemons(self, release):
        return self.start(release, "-c", Path(releases.__file__).with_name("daemons.py").read_text(), self.root, *SITES)

    def begin(self, *, coordinator, daemons):
        """Every folder is made by the release that first uses it. Returns what kills each side."""
        port, http = free_addresses(2)
        self.command(coordinator, "server", "init", *self.at, "--advertise", port, "--http", http)
        token = (self.root / "coordinator" / "operator.token").read_text().strip()
        self.remote = Remote(f"http://{http}", token, patience_seconds=60)
        kill_coordinator = self.coordinator(coordinator)
        self.remote.get("/jobs")
        (self.root / "policy.yaml").write_text("{}")
        for seed, name in enumerate(SITES):
            x = np.random.default_rng(seed).random((200, 4), np.float32)
            np.savez(self.root / f"{name}.npz", x=x, y=x[:, 0] > 0.5)
            invitation = self.root / f"{name}.json"
            invitation.write_text(json.dumps(self.remote.post("/invitations", {"name": name})))
            self.command(daemons, "client", "join", invitation, "--client-dir", self.root / name)
        kill_daemons = self.daemons(daemons)
        self.jobs = [self.remote.post("/jobs", job_document(**COMMON | job))["id"] for job in JOBS]
        return kill_coordinator, kill_daemons

    def assert_all_jobs_finish(self):
        eventually(lambda: self.remote.job(self.jobs[-1]).ended_at, 200)
        views = list(map(self.remote.job, self.jobs))
        assert [(view.status, view.detail, view.rounds_completed) for view in views] == [
            ("completed", "", view.rounds) for view in views
        ]
        assert ["accuracy" in view.metrics for view in views] == [True, False, True]
        for record in (record for job in self.jobs for record in self.remote.rounds(job)):
            assert record.status != "committed" or (sorted(record.summed), record.faults) == (list(SITES), [])
        # The coordinator took every entry of each ledger, and reads the same ε from it as the site does.
        for copy in self.remote.get("/privacy"):
            own = ClientFolder.open(self.root / copy["client"]).statement().jobs
            assert len(own) == len(JOBS)
            assert [(job["rounds"], job["evaluations"], job["epsilon"]) for job in copy["jobs"]] == [
                (job.rounds, job.evaluations, job.epsilon and pytest.approx(job.epsilon, rel=1e-3)) for job in own
            ]


@pytest.fixture(params=WHEELS)
def old(request, tmp_path):
    return Release.unpacked(request.param, tmp_path / "release")


@pytest.fixture
def deployment(tmp_path):
    with Deployment(tmp_path) as deployment:
        yield deployment


@pytest.mark.parametrize("daemons", ["old", "new"])
def test_a_job_that_an_earlier_release_began_is_finished_by_todays_coordinator(old, deployment, daemons):
    (hold := deployment.root / "hold").touch()
    kill_coordinator, kill_daemons = deployment.begin(coordinator=old, daemons=old)
    first = deployment.jobs[0]
    eventually(lambda: len(deployment.remote.rounds(first)) == 3)
    before = deployment.remote.get(f"/jobs/{first}")
    assert (before["rounds_completed"], "metrics" in before) == (2, old.version != "0.1.0")
    kill_coordinator()
    deployment.coordinator(TODAY)
    if daemons == "new":
        kill_daemons()
        deployment.daemons(TODAY)
    assert deployment.remote.get(f"/jobs/{first}")["metrics"]["accuracy"] == before["clean_accuracy"]
    hold.unlink()
    deployment.assert_all_jobs_finish()
    if daemons == "new" or old.version != "0.1.0":
        eventually(lambda: all(deployment.remote.job(first).delivered.values()))
        return
    # They are sent no message that they do not know, and a kind of job that they do not know holds up no other.
    counting = deployment.remote.post("/jobs", job_document(**COMMON, kind="statistics"))
    assert [refusal["client"] for refusal in counting["refusals"]] == list(SITES)
    last = deployment.remote.post("/jobs", job_document(**COMMON))["id"]
    eventually(lambda: deployment.remote.job(last).status == "completed")
    assert deployment.remote.job(last).delivered == dict.fromkeys(SITES)


def test_todays_daemons_serve_an_earlier_coordinator(old, deployment):
    deployment.begin(coordinator=old, daemons=TODAY)
    deployment.assert_all_jobs_finish()
    is_the_first = old.version == "0.1.0"
    assert ("metrics" not in deployment.remote.get(f"/jobs/{deployment.jobs[0]}")) == is_the_first
    # Today's commands work on it too, and one that it would carry out otherwise than asked is refused.
    for arguments in (("show",), ("download", "--out", deployment.root / "model")):
        deployment.command(TODAY, "job", *arguments, deployment.jobs[0], *deployment.at)
    if is_the_first:
        revoking = TODAY.python("-m", "shieldwall", "fleet", "revoke", "west", "--keep-invitation", *deployment.at)
        assert revoking.wait() == 2
    deployment.command(TODAY, "fleet", "revoke", "north", *deployment.at)
    assert [client["name"] for client in deployment.remote.get("/clients") if client["revoked_at"]] == ["north"]
