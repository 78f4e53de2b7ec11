import json
import subprocess
import sys

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fl_client.protocol.policy import Policy
from fl_client.runtime.metrics import serve_metrics
from fl_client.store.folder import ClientFolder
from fl_core.wire.messages import GPU_UNUSABLE
from shieldwall.demo import free_addresses
from testbed.federation import eventually
from testbed.toy import PARAMETERS, RECORD_DP, FixedLearner, make_job, names

pytestmark = pytest.mark.slow

NAME = 'a "quoted" \\ name'


def checked(text):
    lint = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")
    return {sample.name: sample for family in text_string_to_metric_families(text) for sample in family.samples}


@pytest.fixture
def sites(federation):
    sites = federation.run_sites(4, policy=Policy(lifetime_epsilon=5))
    federation.finish(federation.remote.submit(make_job(name=NAME, rounds=2, privacy=RECORD_DP)).id)
    eventually(lambda: not any(account["pending"] for account in federation.remote.get("/accounts")))
    return sites


def test_prometheus_scrapes_the_coordinator_with_a_viewers_token(federation, sites, operator, tmp_path):
    assert checked(operator.get("/metrics").text)["shieldwall_job_info"].labels["name"] == NAME
    scrape = {
        "job_name": "shieldwall",
        "scrape_interval": "1s",
        "authorization": {"credentials": federation.token("viewer")["secret"]},
        "static_configs": [{"targets": [federation.folder.settings.http]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    (address,) = free_addresses(1)
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", f"--web.listen-address={address}"]
    prometheus = subprocess.Popen(["prometheus", *flags], cwd=tmp_path)
    federation.callback(prometheus.wait)
    federation.callback(prometheus.kill)

    def query(expression):
        try:
            response = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False)
        except httpx.TransportError:
            return []
        return [float(one["value"][1]) for one in response.json()["data"]["result"]] if response.is_success else []

    assert eventually(lambda: query('shieldwall_rounds_total{outcome="committed"}')) == [2]
    exact = federation.remote.get("/privacy")[0]["epsilon_spent"]
    assert query("shieldwall_client_epsilon_spent / shieldwall_client_epsilon_cap") == pytest.approx([exact / 5] * 4)


def test_a_daemon_serves_its_own_metrics(federation, sites):
    server = serve_metrics(sites["c00"][0], ClientFolder.open(federation.root / "c00"), 0)
    federation.callback(server.server_close)
    federation.callback(server.shutdown)
    samples = checked(httpx.get(f"http://127.0.0.1:{server.server_port}/metrics", trust_env=False).text)
    assert [samples[f"shieldwall_site_{name}"].value for name in ("connected", "rounds_total", "epsilon_cap")] == [
        1,
        2,
        5,
    ]
    assert 1.9 < samples["shieldwall_site_epsilon_spent"].value <= 2


def test_logs_are_json_on_request(stopped):
    command = [sys.executable, "-m", "shieldwall", "server", "run", "--server-dir", stopped.folder.path, "--log-json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            stopped.token("viewer", NAME)
        finally:
            server.terminate()
        lines = list(map(json.loads, server.stderr))
    assert set(lines[-1]) == {"time", "level", "logger", "message"}
    assert any(NAME in line["message"] for line in lines)


def test_a_failed_job_is_reported_though_another_is_queued(federation, operator):
    federation.invite("absent")
    federation.run_sites(4, learner=lambda _: FixedLearner(np.zeros(1), PARAMETERS))
    failing = federation.remote.submit(make_job()).id
    queued = federation.remote.submit(make_job(clients={"minimum": 4, "names": [*names(3), "absent"]})).id
    assert federation.finish(failing).status == "failed"
    text = operator.get("/metrics").text
    assert f'shieldwall_job_failed{{job_id="{failing}"}} 1.0' in text
    assert f'shieldwall_job_failed{{job_id="{queued}"}} 0.0' in text


def test_the_operator_is_told_of_a_gpu_that_a_site_cannot_use(federation, operator):
    federation.run_daemon(federation.join("jetson"), device=GPU_UNUSABLE)
    federation.wait_for_clients(1)
    assert checked(operator.get("/metrics").text)["shieldwall_client_gpu_unusable"].value == 1
