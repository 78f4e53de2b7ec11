"""A real daemon's ledger vouches for the model that the coordinator hands out."""

import pytest

from testbed.federation import InThisProcess, eventually
from tests.shieldwall.trained.at_home.sites import AT_SITES, report_of, table_job, write_table


@pytest.mark.slow
def test_a_running_daemons_own_tenth_is_held_out(stopped, tmp_path, capsys):
    federation = stopped.serve_in_thread(worker=InThisProcess(None))
    remote = federation.remote
    write_table(tmp_path / "rows.csv", 600, people=300)
    (tmp_path / "data.yaml").write_text("path: rows.csv\nperson: code")
    (tmp_path / "policy.yaml").write_text("allow_unprotected: true")
    given = ["--client-dir", federation.join("north").path, "--data", tmp_path / "data.yaml"]
    federation.fork("shieldwall", "client", "run", *given, "--policy", tmp_path / "policy.yaml")
    eventually(lambda: all(client["cards"] for client in remote.get("/clients")))
    view = federation.finish(remote.submit(table_job(**AT_SITES)).id)
    (model := tmp_path / "joint").write_bytes(remote.model(view.id, "latest"))

    report = report_of(capsys, "personalise", model, *given, "--out", tmp_path / "own")

    assert (report["held_out"]["part"], report["held_out"]["reason"]) == ("daemon", None)
    assert report["before"]["metrics"]["accuracy"] == pytest.approx(view.metrics["accuracy"])
