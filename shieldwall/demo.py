"""A real federation on loopback: a coordinator and 16 daemons, each in a process of its own."""

import contextlib
import functools
import importlib
import logging
import multiprocessing
import re
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Final

import numpy as np

from dashboard.reports.privacy_report import as_html, as_markdown
from dashboard.serving import run_coordinator
from fl_client.store.folder import ClientFolder
from fl_client.transport import enrolment
from fl_core.base.documents import read_mapping
from fl_core.base.errors import ShieldwallError
from fl_core.base.files import write_atomically
from fl_core.base.invitation import Invitation
from fl_core.base.names import DEFAULT_DATASET
from fl_core.base.processes import exit_with_parent
from fl_core.data.dataset import Dataset
from fl_core.data.partition import client_name, split, write_split
from fl_core.data.readers import read_data
from fl_core.job.files import load_job
from fl_core.job.schema import Job
from fl_core.privacy.mechanisms.table import mechanism_of
from fl_core.review.feasibility import require_feasible
from fl_server.store.folder import ServerFolder
from shieldwall.remote import Remote
from shieldwall.simulation import results
from shieldwall.simulation.poisoners import Poisoner
from shieldwall.simulation.poisonings import Poisoning
from shieldwall.site.daemon import run_site
from shieldwall.site.data import SiteData

CLIENTS = 16
POISONER = client_name(CLIENTS - 1)
POISON: Final = "sign-flip"


@contextlib.contextmanager
def run_demo(
    data: str, out: Path, overrides: Sequence[str], say: Callable[[str], None]
) -> Iterator[tuple[results.Outcome, str]]:
    """Gives the outcome, and the way to the dashboard, which stays up until the block ends."""
    started = time.monotonic()
    shares, test = split(read_data(data), CLIENTS, "iid", limit=None, seed=0)
    job = demo_job([*shares, test], overrides)
    require_feasible(job, clients=CLIENTS)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="shieldwall-") as scratch, _children() as children:
        root, names = Path(scratch), [client_name(index) for index in range(CLIENTS)]
        *data_files, test_file = write_split(root / "data", shares, test)
        port, http = free_addresses(2)
        folder = ServerFolder.create(root / "coordinator", advertise=port, http=http)
        say(f"Starting a coordinator on {port}, and {CLIENTS} clients over mutual TLS. {POISONER} is a poisoner.")
        _start(children, "The coordinator", run_coordinator, folder, str(test_file))
        _preload_torch(job)
        remote = Remote(f"http://{http}", folder.operator_token(), patience_seconds=60)
        token = remote.post("/tokens", {"name": "demo", "role": "operator"})["secret"]
        say(dashboard := f"The dashboard is at {folder.settings.local_url}. Sign in with {token}")
        for name, data_file in zip(names, data_files, strict=True):
            invitation = Invitation.model_validate(remote.post("/invitations", {"name": name}))
            _start(children, name, _run_client, invitation, root / name, data_file)

        while sum(client["connected"] for client in remote.get("/clients")) < CLIENTS:
            _require_alive(children)
            time.sleep(0.2)
        job_id = remote.submit(job).id
        for view, closed in remote.follow(job_id):
            for record in closed:
                say(record.describe())
            _require_alive(children)
            if view.status == "waiting" and re.search("refused by|in quarantine", view.waiting_for or ""):
                raise ShieldwallError(f"The job cannot go on. It waits for {view.waiting_for}")

        sites = [ClientFolder.open(root / name) for name in names]
        ledgers = {site.membership.name: site.ledger().charges() for site in sites}
        rounds, seconds = remote.rounds(job_id), time.monotonic() - started
        outcome = results.Outcome(
            job,
            view.status,
            view.detail,
            rounds,
            view.parameters,
            ledgers,
            {POISONER: POISON},
            remote.suspicions(job_id),
            seconds,
            settings={"clients": CLIENTS, "poison": [f"{POISON}:1"], "test_records": len(test)},
        )
        report = as_markdown([site.statement() for site in sites], from_site=True, now=time.time())
        write_atomically(out / "privacy.html", as_html(report).encode(), private=False)
        results.write(out, outcome, remote.model(job_id, str(view.latest_version)))
        yield outcome, dashboard


def demo_job(parts: Sequence[Dataset], overrides: Sequence[str] = ()) -> Job:
    document = read_mapping(Path(__file__).with_name("demo.yaml"))
    labels = np.unique(np.concatenate([part.y for part in parts]))
    document["classes"] = parts[0].class_names or (
        int(labels.max()) + 1 if labels.dtype.kind == "i" else labels.tolist()
    )
    document["model"]["input"] = parts[0].x.shape[1:]
    return load_job(document, overrides)


def poisoner_account(outcome: results.Outcome) -> str:
    groups = [group for record in outcome.rounds for group in record.groups if group.norm is not None]
    poisoned = [group.screened for group in groups if POISONER in group.survivors]
    honest = [group.screened for group in groups if POISONER not in group.survivors]
    return (
        f"{POISONER} sent −10 × its update. The screen caught {sum(poisoned)} of its {len(poisoned)} sums, "
        f"and {sum(honest)} of the {len(honest)} honest ones."
    )


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in held]


def _preload_torch(job: Job) -> None:
    """Once, for every client to inherit. Nothing is computed: torch's threads, like gRPC's, do not survive a fork."""
    importlib.import_module("fl_client.training.learner")
    importlib.import_module("torch._dynamo")
    if mechanism_of(job).clips_records:
        importlib.import_module("fl_core.learning.models.dp_check")


def _run_client(invitation: Invitation, folder: Path, data: Path) -> None:
    enrolment.join(invitation, folder, patience_seconds=60)
    run_site(
        folder,
        {DEFAULT_DATASET: SiteData(data)},
        wrap=lambda honest: Poisoner(honest, Poisoning(POISON)) if invitation.name == POISONER else honest,
    )


def _start(children: list[BaseProcess], name: str, function: Callable[..., None], *arguments: Any) -> None:
    child = multiprocessing.get_context("fork").Process(
        target=_as_child, args=(functools.partial(function, *arguments),), name=name
    )
    child.start()
    children.append(child)


def _require_alive(children: list[BaseProcess]) -> None:
    if dead := next((child for child in children if not child.is_alive()), None):
        raise ShieldwallError(f"{dead.name} stopped unexpectedly.")


def _as_child(work: Callable[[], None]) -> None:
    exit_with_parent()
    logging.disable(logging.WARNING)
    try:
        work()
    except ShieldwallError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


@contextlib.contextmanager
def _children() -> Iterator[list[BaseProcess]]:
    children: list[BaseProcess] = []
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield children
    finally:
        for child in children:
            child.terminate()
        give_up = time.monotonic() + 10
        for child in children:
            child.join(max(0, give_up - time.monotonic()))
            child.kill()
            child.join()
        signal.signal(signal.SIGTERM, earlier)
