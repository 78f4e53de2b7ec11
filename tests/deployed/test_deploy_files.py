import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from shieldwall.cli import app
from shieldwall.demo import free_addresses
from shieldwall.remote import Remote
from testbed.federation import ROOT, eventually
from testbed.toy import make_job

DEPLOY = ROOT / "deploy"
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
# For each alert, series that should not fire it, and series that should.
CASES = {
    "DiskNearlyFull": ("shieldwall_disk_free_bytes", "2000000000x90", "500000000x90"),
    "ClientCopied": ("shieldwall_client_copied", "0x90", "1x90"),
    "CoordinatorDown": ('up{job="shieldwall"}', "1x90", "0x90"),
    "JobFailed": ("shieldwall_job_failed", "0x90", "1x90"),
    "GpuUnusable": ("shieldwall_client_gpu_unusable", "0x90", "1x90"),
    "ModelCollapsed": ("shieldwall_job_collapsed", "0x90", "0x70 1x20"),
    "JobWaiting": ('shieldwall_job_status{status="waiting"}', "0x70 1x20", "1x90"),
    "RoundsAbandoned": ('shieldwall_rounds_total{outcome="abandoned"}', "5x70 6x20", "0+1x90"),
    "ClientAway": ("shieldwall_client_connected", "1x70 0x20", "0x90"),
    "ClientQuarantined": ("shieldwall_client_quarantined", "0x90", "1x90"),
    "ClientHot": ("shieldwall_client_temperature_celsius", "60x90", "91x90"),
    "BudgetNearlySpent": ("shieldwall_client_epsilon_spent", "7x90", "7.5x90"),
    "CertificateExpiring": ("shieldwall_client_certificate_expiry_timestamp_seconds", "9000000x90", "900000x90"),
}


@pytest.mark.slow
def test_each_alert_fires_when_it_should_and_not_otherwise(tmp_path):
    tests = []
    for rule in RULES:
        series, quiet, firing = CASES[rule["alert"].removeprefix("Shieldwall")]
        for values, count in ((quiet, 0), (firing, 1)):
            given = [
                {"series": series, "values": values},
                {"series": "shieldwall_client_epsilon_cap", "values": "8x90"},
            ]
            fired = f'count(ALERTS{{alertname="{rule["alert"]}", alertstate="firing"}}) or vector(0)'
            check = {"expr": fired, "eval_time": "90m", "exp_samples": [{"labels": "{}", "value": count}]}
            tests.append({"interval": "1m", "input_series": given, "promql_expr_test": [check]})
    document = {"rule_files": [str(DEPLOY / "prometheus/alerts.yml")], "tests": tests}
    (tmp_path / "tests.yml").write_text(json.dumps(document))
    subprocess.run(["promtool", "test", "rules", tmp_path / "tests.yml"], check=True)


def test_alerts_and_grafana_ask_only_for_metrics_that_exist(federation, operator):
    federation.remote.submit(make_job())
    asked = re.findall(r"shieldwall_\w+", json.dumps(RULES) + (DEPLOY / "grafana.json").read_text())
    assert set(asked) <= set(re.findall(r"# TYPE (\w+)", operator.get("/metrics").text))


@pytest.mark.parametrize("unit", ["coordinator", "client"])
def test_the_units_give_commands_that_the_program_takes(unit):
    line = re.search(r"ExecStart=(.*) \$OPTIONS", (DEPLOY / f"systemd/shieldwall-{unit}.service").read_text())[1]
    _, group, command, *options = shlex.split(line)
    parsed = typer.main.get_command(app).commands[group].commands[command].make_context(command, options)
    assert {"state", "site"} & set(map(str, parsed.params.values()))


@pytest.mark.slow
def test_the_containers_entry_point_sets_up_once_and_gives_prometheus_a_viewers_token(tmp_path):
    port, http = free_addresses(2)
    settings = {"ADVERTISE": port, "LISTEN": port, "HTTP": http, "SCRAPE_DIR": str(tmp_path)}
    environment = os.environ | {f"SHIELDWALL_{name}": value for name, value in settings.items()}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    for _ in range(2):
        with subprocess.Popen([DEPLOY / "coordinator.sh"], cwd=tmp_path, env=environment) as coordinator:
            try:
                eventually(lambda: (tmp_path / "token").exists() and (tmp_path / "token").read_text())
                tokens = Remote(f"http://{http}", (tmp_path / "token").read_text().strip(), patience_seconds=60).get(
                    "/tokens"
                )
            finally:
                coordinator.terminate()
        assert coordinator.returncode == 0
        assert [(token["name"], token["role"]) for token in tokens] == [("prometheus", "viewer"), ("local", "operator")]


def test_every_recipe_that_runs_a_daemon_gives_it_a_policy():
    lines = [line for path in DEPLOY.rglob("*") if path.is_file() for line in path.read_text().splitlines()]
    daemons = [line for line in lines if re.search(r'client(", "| )run', line)]
    assert (len(daemons), all("/etc/shieldwall/policy.yaml" in line for line in daemons)) == (3, True)
