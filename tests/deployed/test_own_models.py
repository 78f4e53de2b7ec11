"""An installed model that draws an integer buffer, from real daemons to each command that reads its file."""

import json

import numpy as np
import onnxruntime
import pytest

import shieldwall
from fl_client.training.learner import TorchLearner
from fl_core.data.dataset import Dataset
from fl_core.job.files import load_job
from testbed.federation import InThisProcess
from testbed.own_models import TEST, WIDTH, accuracy, document, install, records
from tests.shieldwall.commands import command


@pytest.mark.slow
def test_every_site_and_every_command_has_the_buffers_that_the_coordinator_drew(stopped, tmp_path, monkeypatch, capsys):
    install(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    federation = stopped.serve_in_thread(worker=InThisProcess(None))
    federation.run_sites(3, lambda name: TorchLearner(Dataset(*records(60, int(name[1:]))), clock=None))
    sections = {"secure_aggregation": {"group_size": 3}, "evaluation": {"where": "clients", "attack": None}}
    job = load_job(document(model={"name": "shuffling", "input": [WIDTH]}, **sections))
    job_id = federation.remote.submit(job).id
    assert federation.finish(job_id).status == "completed"
    (path := tmp_path / "joint.safetensors").write_bytes(federation.remote.model(job_id, "latest"))
    model = shieldwall.load_model(path)
    assert accuracy(model) == 1

    def report(*arguments):
        status, printed, logged = command(capsys, *arguments, "--json")
        assert status == 0, logged
        return json.loads(printed)

    np.savez(data := tmp_path / "site.npz", x=TEST[0], y=TEST[1])
    assert report("evaluate", path, "--data", data)["clean_accuracy"] == 1
    assert [own["label"] for own in report("predict", path, data)] == list(map(str, TEST[1]))

    report("personalise", path, "--data", data, "--epochs", 1, "--out", tuned := tmp_path / "tuned.safetensors")
    assert (shieldwall.load_model(tuned).order.tolist(), accuracy(shieldwall.load_model(tuned))) == (
        model.order.tolist(),
        1,
    )

    exported = tmp_path / "model.onnx"
    assert command(capsys, "export", path, "--out", exported)[0] == 0
    (logits,) = onnxruntime.InferenceSession(exported).run(None, {"pixels": TEST[0]})
    assert logits.argmax(axis=1).tolist() == TEST[1].tolist()
