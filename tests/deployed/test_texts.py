"""An `hf/` job on real daemons, which have no model hub to turn to."""

import json
import os

import pytest
import yaml

from fl_core.job.files import load_job
from fl_core.vectors.model_file import read_model
from fl_server.runtime.worker import Worker
from testbed import hub
from testbed.federation import eventually
from testbed.toy import names
from tests.shieldwall.commands import command

pytestmark = pytest.mark.slow


@pytest.mark.long
def test_sites_with_only_the_coordinator_train_restart_and_predict(stopped, model_hub, tmp_path, monkeypatch, capsys):
    federation = stopped.serve_in_thread(worker=Worker(str(hub.write_texts(tmp_path / "test.csv", 100, seed=9))))
    without_a_hub = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty")}

    def start(name):
        arguments = ["client", "run", "--client-dir", tmp_path / name, "--data", tmp_path / f"{name}.csv"]
        (log := tmp_path / f"{name}.log").write_text("")
        return federation.fork("shieldwall", *arguments, env=without_a_hub, log=log)

    daemons = {}
    for seed, name in enumerate(names(3)):
        federation.join(name)
        hub.write_texts(tmp_path / f"{name}.csv", 900, seed)
        daemons[name] = start(name)
    federation.wait_for_clients(3)

    model = {"lora": {"rank": 2, "targets": "layer.1"}}
    document = hub.text_document(model=model, rounds=3, privacy={"unit": "record", "epsilon": 8})
    # A daemon's noise has no seed, so the batch is large enough to learn whatever is drawn.
    document["training"] = {"steps": 12, "batch_size": 192, "learning_rate": 0.6}
    view = federation.finish(federation.remote.submit(load_job(document)).id)
    assert (view.status, view.clean_accuracy > 0.8) == ("completed", True)
    log = (tmp_path / "c00.log").read_text()
    assert (log.count("frozen layers on 900"), log.index("frozen layers") < log.index("Training for round 1")) == (
        1,
        True,
    )

    (path := tmp_path / "model.safetensors").write_bytes(federation.remote.model(view.id, "latest"))
    layout = read_model(path).layout
    first, *later = (own["download_bytes"] for own in federation.remote.get_all(f"/jobs/{view.id}/rounds"))
    assert max(later) < 3 * (4 * layout.moving + 5000) < 3 * 4 * layout.size < first < 2 * 3 * 4 * layout.size

    daemons["c00"].terminate()
    daemons["c00"].wait()
    start("c00")
    eventually(lambda: "Found" in (tmp_path / "c00.log").read_text())
    document["model"]["init"] = f"job:{view.id}"
    assert federation.finish(federation.remote.submit(load_job(document | {"rounds": 1})).id).status == "completed"

    protected = {"secure_aggregation": {"group_size": 3}, "privacy": {"unit": "record", "epsilon": 8}}
    scores = {"kind": "evaluate", "model": {"init": f"job:{view.id}"}, "evaluation": {"records": "training"}}
    scored = federation.finish(federation.remote.post("/jobs", scores | protected)["id"])
    assert (scored.samples, scored.clean_accuracy > 0.8) == (pytest.approx(2700, abs=30), True)
    counted = federation.finish(federation.remote.submit(load_job(document | {"kind": "statistics"})).id).statistics
    (labels,) = counted.labels.values()
    assert sum(own.value for own in labels.values.values()) == pytest.approx(2700, abs=30)
    assert "frozen layers" not in (tmp_path / "c00.log").read_text()

    hub.use_only(tmp_path / "empty", monkeypatch)
    answers = json.loads(command(capsys, "predict", path, tmp_path / "test.csv", "--json")[1])
    right = [own["label"] == label for own, label in zip(answers, hub.texts(100, seed=9)[1], strict=True)]
    assert sum(right) == pytest.approx(100 * view.clean_accuracy)

    (tmp_path / "job.yaml").write_text(yaml.safe_dump(hub.text_document(privacy={"unit": "record", "epsilon": 1})))
    site = ["--client-dir", tmp_path / "c01", "--data", tmp_path / "c01.csv", "--job", tmp_path / "job.yaml"]
    code, printed, _ = command(capsys, "client", "check", *site)
    assert (code, "It would take 2 of the job's 2 rounds" in printed) == (0, True)
