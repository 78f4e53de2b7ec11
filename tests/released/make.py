"""Keeps what a release must be tested against for ever: `python -m tests.released.make`.

It writes what the release stores to VERSION.zip here, its names to VERSION.txt, and its wheel to `testbed/releases`.
Run it once for a release, and never change an earlier release's files. Its keys guard nothing.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import shieldwall
from fl_client.protocol.policy import Policy
from fl_core.base import release
from fl_core.job.files import load_job
from fl_core.learning.models.factory import initial_weights
from fl_core.vectors.model_file import serialise_model
from fl_server.runtime.worker import Worker
from fl_server.store.backup import back_up
from testbed.cohort import statistics_job
from testbed.federation import Federation, Turnstile, eventually
from testbed.tasks import EXAMPLES
from testbed.toy import RECORD_DP, make_job, names
from tests.pages import ROOT
from tests.surface import surface

TABLE = {"label": "price", "columns": [{"name": "size", "range": [0, 10]}, {"name": "lift", "values": ["no", "yes"]}]}
MODELS = {
    "mlp": {"classes": ["cat", "dog"], "model": {"name": "mlp", "input": [4], "hidden": 8}},
    "cnn-small": {"classes": 3, "model": {"name": "cnn-small", "input": [1, 4, 4]}},
    "lstm": {"vocabulary": ["a", "b", "c"], "model": {"name": "lstm", "input": [4], "hidden": 4}},
    "table": {"regression": {"range": [100, 300]}, "table": TABLE, "model": {"name": "mlp", "hidden": 4}},
    **{name: EXAMPLES[name].keys for name in ("multilabel", "segmentation", "survival")},
}


def write_models(root):
    for name, sections in MODELS.items():
        job, rng = load_job({"rounds": 1, **sections}), np.random.default_rng(0)
        (path := root / f"{name}.safetensors").write_bytes(serialise_model(job, *initial_weights(job)))
        shape = (2, *job.model.input)
        inputs = torch.tensor((rng.integers(3, size=shape) if name == "lstm" else rng.random(shape)).tolist())
        yield name, {"inputs": inputs.tolist(), "outputs": shieldwall.load_model(path)(inputs).tolist()}


def write_federation(root):
    """Two jobs have ended, and a third has a round open."""
    with Federation(root) as federation:
        remote, turnstile = federation.serve_in_thread(worker=Worker(None)).remote, Turnstile()
        sites = federation.run_sites(4, turnstile, Policy(min_group_size=4))
        (root / "invitation.json").write_text(federation.invite("late").model_dump_json())
        token, turnstile.allowed = federation.token("viewer")["secret"], 6
        jobs = [
            make_job(rounds=2, privacy=RECORD_DP, evaluation={"where": "clients"}),
            make_job(rounds=2, privacy={"unit": "client", "epsilon": 4}),
        ]
        ids = [federation.finish(remote.submit(job).id).id for job in jobs]
        private = {name: daemon._folder.statement().model_dump() for name, (daemon, _) in sites.items()}
        shutil.copy(root / "c00" / "ledger.sqlite", root / "private-ledger.sqlite")
        options = {"training": {"algorithm": "scaffold"}, "aggregation": {"server_optimizer": "adam"}}
        ids.append(remote.submit(make_job(rounds=4, compression={"density": 0.5}, **options)).id)
        eventually(lambda: {own["jobs"][-1]["rounds"] for own in remote.get("/privacy")} == {3})
        back_up(federation.folder, root / "backup.zip")
        closed = {job_id: remote.get(f"/jobs/{job_id}/rounds", limit=2) for job_id in ids}
        expected = {
            "token": token,
            "rounds": closed,
            "evaluations": remote.get(f"/jobs/{ids[0]}/evaluations"),
            "fingerprints": {client["name"]: client["fingerprint"] for client in remote.get("/clients")},
            "statements": remote.get("/privacy"),
            "private": private["c00"],
            "audit": remote.get("/audit"),
            "weights": {job_id: federation.weights(job_id).tolist() for job_id in ids},
        }
        federation.stop_serving()
    return expected


def write_study(root):
    """Jobs of every kind, a charge for people under shared noise, delivered models, and a job that a site declined."""
    with Federation(root) as federation:
        remote = federation.serve_in_thread(worker=Worker(None)).remote
        sites = [federation.join(name) for name in names(4)]
        policy = Policy(unit="person", peers=tuple(site.fingerprint() for site in sites))
        for site in sites:
            federation.run_daemon(site, policy=policy)
        federation.wait_for_clients(4)

        def finished(job):
            view = federation.finish(remote.submit(job).id)
            assert view.status == "completed", view.detail
            return view.id

        people = {"unit": "person", "epsilon": 2}
        trained = finished(make_job(rounds=2, privacy=people | {"noise": "shared"}, training={"sample_rate": 0.5}))
        model = {"name": "mlp", "input": [4], "hidden": 8, "init": f"job:{trained}"}
        scored = finished(make_job(kind="evaluate", model=model, privacy=people))
        counted = finished(statistics_job(privacy=people))
        eventually(lambda: all(remote.job(trained).delivered.values()))
        declined = remote.submit(make_job(privacy=people, clients={"minimum": 5})).id
        sites[0].inbox().decide(declined, is_approved=False)

        kept = {"kind", "status", "metrics", "intervals", "statistics", "delivered"}
        expected = {
            "jobs": {own: remote.job(own).model_dump(mode="json", include=kept) for own in (trained, scored, counted)},
            "model": {"job": trained, "sha256": hashlib.sha256(remote.model(trained)).hexdigest()},
            "declined": declined,
            "statement": sites[0].statement().model_dump(),
        }
        federation.stop_serving()
    return expected


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        expected = write_federation(Path(name)) | {"models": dict(write_models(Path(name)))}
        expected["study"] = write_study(Path(name) / "study")
        # It holds nothing, and a coordinator makes it again.
        for reserve in Path(name).rglob("reserve"):
            reserve.unlink()
        (Path(name) / "expected.json").write_text(json.dumps(expected))
        shutil.make_archive(str(Path(__file__).with_name(release.version())), "zip", name)
    Path(__file__).with_name(f"{release.version()}.txt").write_text("\n".join([*surface(), ""]), "utf-8")

    build = [
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--wheel",
        "--outdir",
        ROOT / "testbed" / "releases",
        ROOT,
    ]
    subprocess.run(build, check=True)
