"""Sites with folders of photos, a coordinator with no data, and a second job that goes on from the first."""

import json

import pytest
import yaml

import shieldwall
from fl_core.base.errors import InputError
from fl_core.job.files import load_job
from fl_core.vectors.model_file import read_model
from testbed.pictures import COLOURS, write_photos
from tests.shieldwall.commands import command

JOB = {
    "classes": list(COLOURS),
    "model": {"name": "mlp", "input": [3, 8, 8], "hidden": 200, "init": "start/model.safetensors", "trainable": "head"},
    "rounds": 3,
    "training": {"steps": 5, "learning_rate": 0.1},
    "secure_aggregation": {"group_size": 3},
    "evaluation": {"where": "clients", "every": 1, "attack": None},
}


@pytest.mark.slow
def test_two_jobs_on_photos_that_are_added_to_in_between(stopped, tmp_path, capsys):
    at, remote, job_file = ("--server-dir", stopped.folder.path), stopped.remote, tmp_path / "job.yaml"
    job_file.write_text(yaml.dump(JOB))
    stopped.spawn("shieldwall", "server", "run", *at)
    for lacking in COLOURS:
        folders = tmp_path / f"photos-{lacking}"
        write_photos(folders / "train", {colour: 8 for colour in COLOURS if colour != lacking})
        write_photos(folders / "test", {colour: 2 for colour in COLOURS if colour != lacking}, first=8)
        (folders / "train" / "damaged").mkdir()
        (folders / "train" / "damaged" / "patient-4711.jpg").write_bytes(b"")
        site = ("--client-dir", stopped.join(lacking).path, "--data", folders)
        stopped.fork("shieldwall", "client", "run", *site)
    barely = ["model.init=null", "rounds=1", "training.learning_rate=1e-6"]
    shieldwall.simulate(job_file, data=folders, clients=3, overrides=barely, out=tmp_path / "start")
    stopped.wait_for_clients(3)

    code, out, _ = command(capsys, "client", "check", *site, "--job", job_file, "--json")
    verdicts = {finding["check"]: finding["status"] for finding in json.loads(out)}
    # One photo is damaged, and the job has no DP.
    warned = [verdicts.pop("data"), verdicts.pop("budget")]
    assert (code, warned, set(verdicts.values())) == (0, ["warning", "warning"], {"ok"})
    assert {"device", "clock", "tls", "speed"} <= verdicts.keys()

    first = stopped.finish(remote.submit(load_job(job_file)).id)
    assert (first.status, first.clean_accuracy) == ("completed", 1)
    assert [record["samples"] for record in remote.get(f"/jobs/{first.id}/evaluations")] == [12] * 3

    write_photos(folders / "test", {"red": 5}, first=20)
    second = stopped.finish(remote.submit(load_job(job_file, [f"model.init=job:{first.id}@best", "rounds=1"])).id)
    assert [record["samples"] for record in remote.get(f"/jobs/{second.id}/evaluations")] == [17]
    for name, content in {"a": remote.model(first.id, "best"), "b": remote.model(second.id, "0")}.items():
        (tmp_path / name).write_bytes(content)
    assert read_model(tmp_path / "a").weights.tobytes() == read_model(tmp_path / "b").weights.tobytes()
    assert not any(b"patient" in path.read_bytes() for path in stopped.folder.path.rglob("*") if path.is_file())

    with pytest.raises(InputError, match="To start from a file, use `job submit`"):
        remote.post("/jobs", JOB | {"model": JOB["model"] | {"init": str(tmp_path / "a")}})


def test_client_check_says_which_part_fails(federation, capsys):
    site = federation.join("a").path
    federation.close()
    code, out, err = command(capsys, "client", "check", "--client-dir", site)
    assert (code, "out of reach" in out, err.strip()) == (1, True, "This site is not ready: tls.")
