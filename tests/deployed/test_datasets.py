"""Real daemons that each serve a table, scans and their own reader."""

import json

import numpy as np
import pytest
import yaml

from fl_client.store.folder import ClientFolder
from fl_core.base.errors import InputError
from shieldwall.site.data import SiteData, served
from testbed.federation import InThisProcess, eventually
from testbed.scans import PATIENT, write_series
from testbed.toy import job_document, make_job
from tests.fl_core.data.test_site_reader import MODULE
from tests.shieldwall.commands import command

SITES = ("north", "south", "west")
PRIVATE = {"secure_aggregation": {"group_size": 3}, "privacy": {"unit": "record", "epsilon": 2}}
JOBS = {
    "heart": {"table": {"columns": [{"name": "age", "range": [0, 99]}], "missing": "keep"}, "model": {"name": "mlp"}},
    "scans": {"images": {"window": [0, 99]}, "model": {"name": "cnn-small", "input": [1, 8, 8]}},
    "own": {},
}


@pytest.mark.slow
def test_a_job_picks_one_of_a_daemons_data_sets_and_one_ledger_pays(stopped, tmp_path, capsys):
    federation = stopped.serve_in_thread(worker=InThisProcess(None))
    (tmp_path / "heart.data").write_text("".join(f"{row or '?'},{row % 2}\n" for row in range(50)))
    (tmp_path / "heart.yaml").write_text("path: heart.data\nheader: [age, label]\npublish: [columns, classes]")
    (tmp_path / "ward_rows.py").write_text(MODULE)
    (tmp_path / "own.yaml").write_text("reader: ward_rows:rows")
    for number in range(6):
        volume = np.random.default_rng(number).integers(99, size=(3, 8, 8), dtype=np.int16)
        write_series(tmp_path / "scans" / str(number % 2) / str(number), volume)
    paths = {"heart": "heart.yaml", "Scans": "scans", "own": "own.yaml"}
    data = [word for name, path in paths.items() for word in ("--data", f"{name}={tmp_path / path}")]
    for name in SITES:
        folder = federation.join(name).path
        federation.fork("shieldwall", "client", "run", "--client-dir", folder, *data, log=tmp_path / "log")
    eventually(lambda: all(client["cards"] for client in federation.remote.get("/clients")))
    clients = federation.remote.get("/clients")
    assert {card["name"]: card["records"] for card in clients[0]["cards"]} == {"heart": 50, "scans": 6, "own": 39}

    for dataset, words in ((None, "needs a `dataset`"), ("lungs", "no data set 'lungs'"), ("scans", "image files")):
        with pytest.raises(InputError, match=words):
            federation.remote.submit(make_job(dataset=dataset, **PRIVATE))
    for dataset, sections in JOBS.items():
        view = federation.finish(federation.remote.submit(make_job(dataset=dataset, **sections, **PRIVATE)).id)
        assert (view.status, federation.remote.rounds(view.id)[0].summed) == ("completed", list(SITES))
    folder = ClientFolder.open(tmp_path / "north")
    assert [charge.events[0].sample_rate for charge in folder.ledger().charges()] == [32 / 50, 1, 32 / 39]
    assert 3 < folder.statement().epsilon_spent < 6
    assert PATIENT not in (tmp_path / "log").read_text() + json.dumps(clients)

    (job := tmp_path / "job.yaml").write_text(yaml.safe_dump(job_document(dataset="heart", **JOBS["heart"], **PRIVATE)))
    checks = json.loads(
        command(capsys, "client", "check", "--client-dir", folder.path, *data[:4], "--job", job, "--json")[1]
    )
    assert "heart: 50 rows" in next(own["detail"] for own in checks if own["check"] == "card")


def test_a_name_comes_before_an_equals_sign_unless_the_whole_is_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "year=2024").mkdir()
    assert served(["year=2024", "Heart=a=b.csv"], ["heart=c"], ["d"]) == {
        "default": SiteData("year=2024", aux_data="d"),
        "heart": SiteData("a=b.csv", "c", name="heart"),
    }
    for data, words in (
        (["a", "b"], "twice"),
        (["a=1", "A=2"], "twice"),
        (["a="], "no data"),
        (["a=1", "b=2"], "NAME="),
    ):
        with pytest.raises(InputError, match=words):
            served(data, ["c"], [])
