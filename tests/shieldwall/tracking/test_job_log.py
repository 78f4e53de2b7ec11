"""`job log`, with a real coordinator and MLflow's own local stores."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from fl_core.job.files import load_job
from fl_server.records.rounds import RoundRecord
from shieldwall.tracking.address import parse_address
from shieldwall.tracking.session import client_of, mlflow_loaded
from shieldwall.tracking.values import parameters_of, points_of
from testbed.federation import Turnstile, eventually
from testbed.toy import RECORD_DP, job_document, make_job
from tests.pages import ROOT
from tests.shieldwall.commands import command

AT_THE_SITES = {"where": "clients", "every": 1}
NOISED = {"privacy": RECORD_DP | {"epsilon": 100}, "evaluation": AT_THE_SITES}


def log(capsys, federation, job_id, uri, *options):
    return command(capsys, "job", "log", job_id, "--mlflow", uri, "--server-dir", federation.folder.path, *options)


def runs_in(uri, experiment="shieldwall"):
    """Each run, with its points by key."""
    address = parse_address(uri)
    with mlflow_loaded(address):
        client = client_of(address)
        found = client.get_experiment_by_name(experiment)
        runs = client.search_runs([found.experiment_id]) if found else []
        return [(run, {key: points(client, run, key) for key in run.data.metrics}) for run in runs]


def points(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, key))


def files_of(run):
    return {path.name: path for path in Path(url2pathname(urlsplit(run.info.artifact_uri).path)).iterdir()}


@pytest.mark.parametrize("store", [pytest.param("sqlite:///{}/new/runs.db", marks=pytest.mark.slow), "{}/new/my runs"])
def test_a_job_is_logged_whole_and_only_once(federation, capsys, tmp_path, monkeypatch, store):
    remote = federation.remote
    uri = store.format(tmp_path)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    federation.run_sites(4)
    job_id = federation.finish(remote.submit(make_job(name="it's 'ours'", rounds=3, **NOISED)).id).id
    first = log(capsys, federation, job_id, uri)
    second = log(capsys, federation, job_id, uri)

    ((run, history),) = runs_in(uri)
    assert first[:2] == second[:2] == (0, f"{run.info.run_id}\n")
    assert (run.info.status, run.info.run_name) == ("FINISHED", "it's 'ours'")
    wanted = {"rounds": "3", "privacy.unit": "record", "task": "classification", "protection.compression": "off"}
    assert wanted.items() <= run.data.params.items()
    rounds = remote.rounds(job_id)
    measured = [record for record in rounds if record.metrics]
    assert measured
    assert history["accuracy"] == [(record.version, record.metrics["accuracy"]) for record in measured]
    assert history["accuracy.low"] == [(record.version, record.intervals["accuracy"][0]) for record in measured]
    assert history["accuracy.high"] == [(record.version, record.intervals["accuracy"][1]) for record in measured]
    assert history["round.sites_summed"] == [(1, 4), (2, 4), (3, 4)]

    files = files_of(run)
    card = remote.model_card(job_id)
    assert files["model.safetensors"].read_bytes() == remote.model(job_id)
    assert files["model-card.md"].read_text("utf-8") == remote.model_card_markdown(job_id)
    assert json.loads(files["model-card.json"].read_bytes()) == card.model_dump(mode="json")
    assert list(map(RoundRecord.model_validate_json, files["rounds.jsonl"].read_bytes().splitlines())) == rounds
    assert run.data.tags["shieldwall.model_sha256"] == hashlib.sha256(remote.model(job_id)).hexdigest()
    assert run.data.tags["shieldwall.largest_epsilon"].startswith(f"{card.sites[0].epsilon.value:.2f} per record")
    assert list(Path().iterdir()) == []


@pytest.mark.slow
def test_it_follows_a_running_job_and_goes_on_after_it_is_killed(federation, tmp_path):
    turnstile = Turnstile()
    federation.run_sites(4, turnstile)
    uri = str(tmp_path / "runs")
    job_id = federation.remote.submit(make_job(rounds=3, evaluation=AT_THE_SITES)).id
    arguments = ["job", "log", job_id, "--mlflow", uri, "--server-dir", federation.folder.path]

    def follow_until(words):
        process = federation.spawn("shieldwall", *arguments, stderr=subprocess.PIPE, text=True)
        assert any(line.startswith(words) for line in process.stderr)
        return process

    turnstile.allowed = 1
    follow_until("round 1:").kill()
    ((run, history),) = runs_in(uri)
    assert (run.info.status, history["accuracy"]) == ("RUNNING", [(1, 0.1)])
    again = follow_until("round 1:")
    turnstile.allowed = 3
    eventually(lambda: again.poll() is not None)
    ((run, history),) = runs_in(uri)
    assert (again.returncode, run.info.status) == (0, "FINISHED")
    assert history["accuracy"] == [(1, 0.1), (2, 0.2), (3, 0.3)]
    assert "accuracy.low" not in history
    assert run.data.tags["shieldwall.largest_epsilon"].startswith("unbounded (no differential privacy)")


def test_a_job_without_a_round_is_logged_without_a_model_and_each_job_has_its_own_run(federation, capsys, tmp_path):
    uri = (tmp_path / "runs").as_uri()
    for _ in range(2):
        job_id = federation.remote.cancel(federation.remote.submit(make_job()).id).id
        code, _, error = log(capsys, federation, job_id, uri, "--experiment", "trial")
        assert (code, "no model and no model card" in error) == (0, True)
    found = [(run.info.status, list(files_of(run))) for run, _ in runs_in(uri, "trial")]
    assert found == [("KILLED", ["rounds.jsonl"])] * 2


def test_a_deleted_experiment_and_an_unknown_job_are_refused(federation, capsys, tmp_path):
    uri = str(tmp_path / "runs")
    code, _, error = log(capsys, federation, "nothing", uri)
    assert (code, "There is no job" in error, Path(uri).exists()) == (2, True, False)
    address = parse_address(uri)
    with mlflow_loaded(address):
        client_of(address).delete_experiment(client_of(address).create_experiment("shieldwall"))
    code, _, error = log(capsys, federation, federation.remote.submit(make_job()).id, uri)
    assert (code, "has been deleted" in error) == (2, True)


def test_a_noised_figure_is_logged_after_its_interval_or_not_at_all():
    figures = {"metrics": {"accuracy": 0.5, "auc": 0.6}, "intervals": {"accuracy": (0.4, 0.7)}}
    record = RoundRecord(round=5, version=4, status="committed", selected=[], coordinates=1, bits=8, **figures)
    found = [point for point in points_of(record, make_job(**NOISED)) if not point.key.startswith("round.")]
    assert found == [("accuracy.low", 4, 0.4), ("accuracy.high", 4, 0.7), ("accuracy", 4, 0.5)]
    assert list(points_of(record.model_copy(update={"status": "abandoned", "version": None}), make_job())) == []


def test_mlflow_takes_the_parameters_of_a_job_with_many_classes_and_odd_options(tmp_path):
    classes = [f"class {number}" for number in range(2000)]
    parameters = parameters_of(load_job(job_document(task="own", task_options={"../a?": 1}, classes=classes)))
    address = parse_address(str(tmp_path / "runs"))
    with mlflow_loaded(address):
        client = client_of(address)
        run_id = client.create_run("0").info.run_id
        for key, value in parameters.items():
            client.log_param(run_id, key, value)
        stored = client.get_run(run_id).data.params
    assert stored == parameters
    assert (stored["task_options"], stored["classes"][-1]) == ('{"../a?": 1}', "…")


@pytest.mark.slow
def test_mlflow_has_no_telemetry_and_connects_to_nothing_but_the_coordinator(federation, tmp_path):
    """MLflow keeps quiet by itself under pytest and in CI, so the command gets an environment without their marks."""
    federation.run_sites(4)
    job_id = federation.finish(federation.remote.submit(make_job()).id).id
    script = """
import sys
from shieldwall.cli import main

def refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect") and "127.0.0.1" not in str(arguments):
        print("It tried", arguments)
        raise OSError("refused")

sys.addaudithook(refuse_other_hosts)
try:
    main(sys.argv[1:])
except SystemExit as ended:
    from mlflow.telemetry import client
    print(ended.code, client._MLFLOW_TELEMETRY_CLIENT)
"""
    arguments = ["job", "log", job_id, "--mlflow", tmp_path / "runs", "--server-dir", federation.folder.path]
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], "MLFLOW_DISABLE_TELEMETRY": "false"}
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    ((run, _),) = runs_in(str(tmp_path / "runs"))
    assert done.stdout.splitlines() == [run.info.run_id, "0 None"], done.stderr
