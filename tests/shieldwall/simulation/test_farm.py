import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from torch import nn

import shieldwall
from fl_core.base.errors import ShieldwallError
from fl_core.data.dataset import Dataset
from fl_core.data.streamed import Streamed
from shieldwall.simulation import local_farm
from testbed.federation import ROOT
from testbed.toy import job_document
from tests.fl_core.data.test_site_reader import MODULE
from tests.shieldwall.commands import DIGITS_JOB, command

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).random((120, 1, 4, 4), np.float32)
DATA = {"data": (X, (X.mean(axis=(1, 2, 3)) > 0.5).astype(int)), "clients": 3}
JOB = {"classes": 2, "model": {"name": "mlp", "input": [1, 4, 4]}, "rounds": 3, "evaluation": {"where": "clients"}}


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(local_farm, "WARM_UP_SECONDS", 0)


@pytest.mark.parametrize(
    "sections",
    [
        {"adversarial": {"radius": 0.1, "steps": "adaptive"}, "training": {"algorithm": "moon"}},
        {"adversarial": {"radius": 0.1}, "privacy": {"unit": "record", "noise_multiplier": 1}},
    ],
    ids=["with state", "with noise"],
)
def test_other_processes_give_the_same_model_to_the_byte(at_once, tmp_path, sections):
    class Own(nn.Sequential):
        def forward(self, inputs):
            (tmp_path / f"{os.getpid()}.pid").touch()
            return super().forward(inputs)

    model = Own(nn.Flatten(), nn.Linear(16, 8), nn.Dropout(), nn.Linear(8, 2))
    for workers in (1, 2):
        options = {"model": model, "poison": ["label-flip:1@2"], "workers": workers, "out": tmp_path / str(workers)}
        shieldwall.simulate(JOB | sections, **DATA, **options)
    assert len(list(tmp_path.glob("*.pid"))) > 1
    assert len({(tmp_path / folder / "model.safetensors").read_bytes() for folder in "12"}) == 1


def test_a_worker_that_dies_is_explained(at_once):
    here = os.getpid()

    class Dying(nn.Sequential):
        def forward(self, inputs):
            return super().forward(inputs) if os.getpid() == here else os._exit(1)

    with pytest.raises(ShieldwallError, match="A worker died"):
        shieldwall.simulate(JOB, **DATA, model=Dying(nn.Flatten(), nn.Linear(16, 2)), workers=2)


def test_streamed_photos_travel_as_their_pixels():
    pixels = np.arange(24, dtype=np.uint8).reshape(3, 2, 2, 2)
    data = Dataset(Streamed(lambda row: pixels[row], np.array([2, 0]), (2, 2, 2)), np.zeros(2))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data)).pixels(np.arange(2)), data.pixels(np.arange(2)))


@pytest.mark.long
def test_two_ray_nodes_give_the_local_model_though_a_worker_is_killed(tmp_path, capsys):
    (job := tmp_path / "job.yaml").write_text(DIGITS_JOB)
    common = ["simulate", job, "--data", "builtin:digits", "--clients", 6, "--set", "training.epochs=8", "--out"]
    assert command(capsys, *common, tmp_path / "local")[0] == 0
    script = [sys.executable, "-m", "tests.shieldwall.simulation.two_nodes", *map(str, common), tmp_path / "ray"]
    assert "Exit 0. Nodes that trained: 2. Workers killed: 1." in subprocess.check_output(script, cwd=ROOT, text=True)
    assert len({(tmp_path / folder / "model.safetensors").read_bytes() for folder in ("local", "ray")}) == 1


@pytest.mark.long
def test_a_reader_is_read_on_ray_as_it_is_here_in_one_cluster_after_another(tmp_path):
    (tmp_path / "ward_rows.py").write_text(MODULE)
    (tmp_path / "data.yaml").write_text("reader: ward_rows:rows")
    script = f"""
import shieldwall
for out, ray in (("here", None), ("first", "local"), ("second", "local")):
    shieldwall.simulate({job_document()}, data="data.yaml", clients=4, ray=ray, out=out)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert len({(tmp_path / out / "model.safetensors").read_bytes() for out in ("here", "first", "second")}) == 1
