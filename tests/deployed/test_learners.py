import json

import numpy as np
import pytest

from fl_core.job.files import load_job
from testbed.pictures import COLOURS, write_photos
from tests.shieldwall.commands import command

JOB = {
    "classes": list(COLOURS),
    "model": {"name": "mlp", "input": [3, 8, 8], "hidden": 16},
    "rounds": 3,
    "training": {"steps": 10},
    "pirf": {},
    "ngpa": {"warm_up": 1},
    "evaluation": {"attack": None},
}


@pytest.mark.slow
def test_a_daemon_trains_with_a_sensitive_column_and_unlabelled_photos(stopped, tmp_path, capsys):
    photos = write_photos(tmp_path / "photos", dict.fromkeys(COLOURS, 6))
    rows = "".join(f"{colour}/{index}.jpg,{colour},{'FM'[index % 2]}\n" for colour in COLOURS for index in range(6))
    (photos / "labels.csv").write_text(f"file,label,sensitive\n{rows}")
    unlabelled = write_photos(tmp_path / "unlabelled", dict.fromkeys(COLOURS, 4), first=6)
    (job := tmp_path / "job.json").write_text(json.dumps(JOB))
    (policy := tmp_path / "policy.yaml").write_text("allow_unprotected: true")
    stopped.spawn("shieldwall", "server", "run", "--server-dir", stopped.folder.path, "--eval-data", photos)
    site = ("--client-dir", stopped.join("a").path, "--data", photos, "--aux-data", unlabelled, "--policy", policy)
    stopped.fork("shieldwall", "client", "run", *site)
    stopped.wait_for_clients(1)

    findings = json.loads(command(capsys, "client", "check", *site, "--job", job, "--json")[1])
    found = next(finding["detail"] for finding in findings if finding["check"] == "learners")
    assert found == "18 records have the sensitive attribute, in 2 values. 12 unlabelled images."

    both, alone = (stopped.finish(stopped.remote.submit(load_job(job, own)).id) for own in ([], ["ngpa=null"]))
    assert (both.status, both.clean_accuracy) == ("completed", 1)
    assert not np.allclose(stopped.weights(both.id), stopped.weights(alone.id), atol=1e-4)

    newer = [
        "pirf=null",
        "ngpa={graph: {warm_up: 1}}",
        "compression={rank: 2}",
        "adversarial={method: n_fgsm, radius: 0.01}",
    ]
    graph = stopped.finish(stopped.remote.submit(load_job(job, newer)).id)
    assert (graph.status, graph.clean_accuracy) == ("completed", 1)
    first, *later = stopped.remote.rounds(graph.id)
    assert max(record.download_bytes for record in later) < first.download_bytes / 3
