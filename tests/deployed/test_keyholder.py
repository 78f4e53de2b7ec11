import json
import signal

import numpy as np
import pytest

from fl_core.vectors.model_file import read_model
from shieldwall.simulation.network import CONSENTING
from testbed.federation import eventually
from testbed.toy import make_job, run


@pytest.mark.slow
def test_a_homomorphic_job_waits_for_its_key_holder_and_ends_as_its_masked_simulation(federation, tmp_path):
    holder, remote = federation.join("bank"), federation.remote
    federation.run_sites(4, policy=CONSENTING.model_copy(update={"keyholder": holder.fingerprint()}))
    sections = {"rounds": 3, "compression": {"density": 0.5}}
    secure = {"group_size": 4, "scheme": "homomorphic", "keyholder": "bank"}
    job = make_job(secure_aggregation=secure, **sections)
    assert remote.post("/checks", json.loads(job.to_json()))["clients"] == 4
    job_id = remote.submit(job).id
    eventually(lambda: "the key holder 'bank'" in (remote.job(job_id).waiting_for or ""))
    assert (remote.job(job_id).status, remote.rounds(job_id)) == ("waiting", [])

    process = federation.spawn("shieldwall", "keyholder", "run", "--client-dir", holder.path)
    assert federation.finish(job_id).status == "completed"
    (tmp_path / "model").write_bytes(remote.model(job_id, "3"))
    np.testing.assert_array_equal(read_model(tmp_path / "model").weights, run(make_job(**sections), 4).model.weights)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0
