"""Real processes that start at once, since they are forked from one that has done the slow imports."""

import multiprocessing
import os
import runpy
import subprocess
import sys

_IMPORTED = ["dashboard.serving", "shieldwall.cli", "shieldwall.site.daemon", "torch._dynamo", "opacus"]


class Forked:
    """`python -m MODULE ARGUMENTS`, with as much of Popen as the tests use. Both outputs go to any `log` file."""

    def __init__(self, module, arguments, *, cwd, env=None, log=None, start_new_session=False):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_IMPORTED)
        given = (module, arguments, dict(env or os.environ), cwd, log, start_new_session)
        self._process = context.Process(target=_run, args=given)
        self._process.start()
        self.pid = self._process.pid
        self.kill = self._process.kill
        self.terminate = self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self._process.exitcode is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        return self._process.exitcode


def _run(module, arguments, environment, cwd, log, start_new_session):
    if start_new_session:
        os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    if log:
        with open(log, "a") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")
