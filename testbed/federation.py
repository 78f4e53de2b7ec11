"""Real coordinators and daemons on loopback."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import uvloop

from dashboard.serving import serve
from fl_client.protocol.policy import Policy
from fl_client.runtime.daemon import Daemon
from fl_client.transport import enrolment
from fl_core.base.invitation import Invitation
from fl_core.vectors.model_file import read_model
from fl_core.vectors.weights import Layout
from fl_server.runtime.worker import Worker
from fl_server.store.folder import ServerFolder
from shieldwall.demo import free_addresses
from shieldwall.remote import Remote
from shieldwall.simulation.network import CONSENTING
from testbed.faults.proxy import Proxy
from testbed.forking import Forked
from testbed.toy import PARAMETERS, ToyLearner, names, zero_model

ROOT = Path(__file__).parents[1]


def eventually(condition, seconds=90):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never came true"
        time.sleep(0.05)
    return result


def all_gone(processes):
    return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)


class InThisProcess(Worker):
    """The real worker's work, without the start of a process with torch."""

    def call(self, function, *arguments):
        with self._lock:
            return function(*arguments)


class ToyWorker(Worker):
    """Saves each test the start of a process with torch. The tests of the command line use the real one."""

    def __init__(self, parameters):
        super().__init__(None)
        self._parameters = parameters

    def cache_words(self, job):
        return None

    def first_model(self, job, init_file=None):
        return Layout((("w", (self._parameters,)),), self._parameters), zero_model(self._parameters).weights


class Turnstile:
    """Makes learners that train only as many rounds as the test has allowed."""

    def __init__(self):
        self.allowed = 0

    def __call__(self, name):
        learner, started = ToyLearner(name), itertools.count(1)

        def train(work, stopped):
            turn = next(started)
            eventually(lambda: turn <= self.allowed or stopped())
            return ToyLearner.train(learner, work, stopped)

        learner.train = train
        return learner


class Federation(contextlib.ExitStack):
    """Stops, on leaving, all that it started."""

    def __init__(self, root):
        super().__init__()
        self.root = root
        port, http = free_addresses(2)
        self.folder = ServerFolder.create(root / "coordinator", advertise=port, http=http)
        self.url = f"http://{http}"
        self.remote = Remote(self.url, self.folder.operator_token(), patience_seconds=60)

    def configure(self, **settings):
        file = self.folder.path / "server.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | settings, default=str))
        self.folder = ServerFolder.open(self.folder.path)
        return self

    def serve_in_thread(self, parameters=PARAMETERS, worker=None):
        loop, stop = uvloop.new_event_loop(), asyncio.Event()
        thread = threading.Thread(
            target=loop.run_until_complete, args=[serve(self.folder, worker or ToyWorker(parameters), stop)]
        )
        thread.start()

        def stop_serving():
            """Returns the tasks that were left unfinished."""
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            return asyncio.all_tasks(loop)

        self.stop_serving = stop_serving
        self.callback(loop.close)
        self.callback(stop_serving)
        self.remote.get("/jobs")
        return self

    def spawn(self, module, *arguments, **options):
        process = subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)], cwd=ROOT, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def fork(self, module, *arguments, **options):
        """As `spawn`, for a test that is not about how a process starts, or what it imports."""
        process = Forked(module, list(map(str, arguments)), cwd=ROOT, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def invite(self, name, **options):
        return Invitation.model_validate(self.remote.post("/invitations", {"name": name, **options}))

    def join(self, name):
        return enrolment.join(self.invite(name), self.root / name)

    def run_daemon(self, folder, *, policy=None, learner=None, kind=Daemon, **options):
        """Returns the daemon, and a list that gets the error which ends it, if any."""
        daemon, errors = (
            kind(folder, policy or Policy(), learner or ToyLearner(folder.membership.name), **options),
            [],
        )

        def run():
            try:
                daemon.run()
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=run)
        thread.start()
        daemon.thread = thread
        self.callback(thread.join)
        self.callback(daemon.stop)
        return daemon, errors

    def run_sites(self, count, learner=ToyLearner, policy=CONSENTING):
        sites = {name: self.run_daemon(self.join(name), policy=policy, learner=learner(name)) for name in names(count)}
        self.wait_for_clients(count)
        return sites

    def behind_proxy(self, **faults):
        """Sites that are invited from now on dial the proxy."""
        proxy = self.enter_context(Proxy(self.folder.settings.listen, **faults))
        self.configure(advertise=proxy.address)
        return proxy

    def weights(self, job_id, which="latest"):
        (path := self.root / "model.safetensors").write_bytes(self.remote.model(job_id, which))
        return read_model(path).weights

    def token(self, role, name=None):
        return self.remote.post("/tokens", {"name": name or role, "role": role})

    def wait_for_clients(self, count):
        eventually(lambda: sum(client["connected"] for client in self.remote.get("/clients")) == count)

    def finish(self, job_id):
        eventually(lambda: self.remote.job(job_id).ended_at, 200)
        return self.remote.job(job_id)
