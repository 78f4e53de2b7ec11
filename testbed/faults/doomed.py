"""A coordinator or a daemon that sends SIGKILL to its whole process group at the step that a file names.

SIDE FOLDER runs one around the toy learner. With more arguments it is the real command line, given those.
"""

import os
import signal
import sys
import time
from pathlib import Path


def die_at(step):
    doom = folder / "doom"
    if doom.exists() and doom.read_text() == step:
        time.sleep(0.05)  # lets all that was sent arrive, which is the worst case
        os.killpg(0, signal.SIGKILL)


def before(owner, name, hook):
    original = getattr(owner, name)

    def hooked(*arguments, **options):
        hook(*arguments)
        return original(*arguments, **options)

    setattr(owner, name, hooked)


def step_of(effect):
    return type(getattr(effect, "message", effect)).__name__


def witness(what, message):
    with (folder / "witness").open("a") as file:
        file.write(f"{what} {message.job_id} {message.round}\n")


def doom_coordinator():
    from fl_server.runtime.job_run import JobRun
    from fl_server.store import checkpoints, deliveries, jobs, registry, round_rows

    before(JobRun, "_do", lambda _, effect: die_at(step_of(effect)))
    before(registry.Registry, "mirror", lambda *_: die_at("LedgerCopy"))
    before(os, "replace", lambda _, path: die_at(f"renaming the {Path(path).name.partition('-')[0]}"))
    before(round_rows, "count_attendance", lambda *_: die_at("committing"))
    before(checkpoints.Checkpoints, "keep_only", lambda *_: die_at("pruning"))
    before(jobs.JobStore, "replace_first_model", lambda *_: die_at("taking up a model"))
    before(deliveries.Deliveries, "endings", lambda _, __, job_ids: job_ids and die_at("JobEnded"))
    before(deliveries.Deliveries, "model", lambda *_: die_at("FinishedModel"))
    before(deliveries.Deliveries, "note_receipts", lambda *_: die_at("noting a receipt"))


def doom_daemon():
    from fl_client.runtime.correspondence import Correspondence
    from fl_client.runtime.daemon import Daemon
    from fl_client.store.inbox import Inbox

    carry_out = Daemon._carry_out

    def one_by_one(daemon, effects):
        for effect in effects:
            die_at(step_of(effect))
            if step_of(effect) in ("Ready", "Upload"):
                witness(step_of(effect), effect.message)
            carry_out(daemon, [effect])

    Daemon._carry_out = one_by_one
    before(Correspondence, "_do", lambda _, effect: die_at(step_of(effect)))
    before(Inbox, "add", lambda *_: die_at("filing an offer"))
    before(Inbox, "entries_of", lambda _, job_ids: job_ids and die_at("taking up a decision"))
    before(Inbox, "note_model", lambda *_: die_at("noting a model"))
    before(Daemon, "_receive", lambda _, message: getattr(message, "committed", 0) and witness("committed", message))


def run_toy_coordinator():
    from dashboard import serving
    from fl_server.store.folder import ServerFolder
    from testbed.federation import ToyWorker
    from testbed.toy import PARAMETERS

    serving.Worker = lambda _: ToyWorker(PARAMETERS)
    serving.run_coordinator(ServerFolder.open(folder), None)


def run_toy_daemon():
    from fl_client.runtime.daemon import Daemon
    from fl_client.store.folder import ClientFolder
    from testbed.toy import ToyLearner

    site = ClientFolder.open(folder)
    daemon = Daemon(site, site.ledger().policy(), ToyLearner(folder.name))
    signal.signal(signal.SIGTERM, lambda *_: daemon.stop())
    daemon.run()


if __name__ == "__main__":
    side, folder, command = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
    doom_coordinator() if side == "coordinator" else doom_daemon()
    if command:
        from shieldwall.cli import main

        main(command)
    else:
        run_toy_coordinator() if side == "coordinator" else run_toy_daemon()
