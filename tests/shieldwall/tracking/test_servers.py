"""MLflow's real client, against a server on loopback that answers as the test says."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from fl_core.base.errors import InputError
from shieldwall.demo import free_addresses
from shieldwall.tracking.address import parse_address
from shieldwall.tracking.files import require_in_the_store
from testbed.toy import make_job
from tests.shieldwall.commands import command

PASSWORD = "s3cret"


class Scripted(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        route = urlsplit(self.path).path.rpartition("/")[2]
        self.server.asked.append((route, self.headers.get("authorization")))
        status, document = self.server.answers.get(route, (200, {}))
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *arguments):
        pass


def experiment_at(location):
    return 200, {"experiment": {"experiment_id": "1", "lifecycle_stage": "active", "artifact_location": location}}


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        # MLflow remembers where the files of a run go, by its id.
        info = {
            "run_id": f"{server.server_port:032}",
            "artifact_uri": "mlflow-artifacts:/1/a/artifacts",
            "status": "RUNNING",
        }
        run = 200, {"run": {"info": info}}
        server.answers = {"get-by-name": experiment_at("mlflow-artifacts:/1"), "create": run, "get": run}
        server.asked = []
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def log(federation, capsys):
    job_id = federation.remote.cancel(federation.remote.submit(make_job()).id).id
    return lambda uri: command(capsys, "job", "log", job_id, "--mlflow", uri, "--server-dir", federation.folder.path)


def routes(server):
    return [route for route, _ in server.asked]


def test_a_password_reaches_the_server_and_is_not_printed_even_if_the_server_repeats_it(server, log):
    server.answers["get-by-name"] = 401, {"error_code": "UNAUTHENTICATED", "message": f"{PASSWORD}/ is wrong"}
    code, printed, error = log(f"http://ann:{PASSWORD}%2F@{server.host}")
    assert (code, printed, "is wrong" in error, PASSWORD in error) == (1, "", True, False)
    assert {login for _, login in server.asked} == {"Basic " + base64.b64encode(f"ann:{PASSWORD}/".encode()).decode()}


def test_a_server_that_is_not_there_is_named_without_its_password(log, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    (host,) = free_addresses(1)
    code, _, error = log(f"http://ann:{PASSWORD}@{host}")
    assert (code, f"Logging to http://{host} failed" in error, PASSWORD in error + caplog.text) == (1, True, False)


@pytest.mark.parametrize(("route", "words"), [("get-by-name", "failed"), ("rounds.jsonl", "did not keep rounds.jsonl")])
def test_a_redirect_is_not_followed_or_taken_for_a_success(server, log, route, words):
    server.answers[route] = 307, {}
    code, _, error = log(f"http://{server.host}")
    assert (code, words in error, "elsewhere" in routes(server)) == (1, True, False), error


def test_a_server_on_loopback_is_not_reached_through_a_proxy(server, log, monkeypatch):
    (proxy,) = free_addresses(1)
    monkeypatch.setenv("http_proxy", f"http://{proxy}")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    log(f"http://{server.host}")
    assert {"get-by-name", "rounds.jsonl"} <= set(routes(server))


def test_no_run_is_made_where_its_files_would_go_elsewhere(server, log, tmp_path):
    server.answers["get-by-name"] = experiment_at(str(tmp_path / "chosen by the server"))
    code, _, error = log(f"http://{server.host}")
    assert (code, "keeps its files somewhere other" in error) == (2, True)
    server.answers["server-info"] = 200, {"artifacts_presigned_only": True}
    code, _, error = log(f"http://{server.host}")
    assert (code, "only through its cloud storage" in error) == (2, True)
    assert "create" not in routes(server)


@pytest.mark.parametrize(
    ("store", "location"),
    [
        ("https://runs.invalid", "s3://bucket/1"),
        ("https://runs.invalid", "mlflow-artifacts://other.invalid/1"),
        ("https://runs.invalid", "http://runs.invalid/1"),
        ("sqlite:///runs.db", f"ftp://ann:{PASSWORD}@other.invalid/1"),
        ("runs", "file://other.invalid/1"),
    ],
)
def test_files_go_to_no_other_host(store, location):
    with pytest.raises(InputError, match="somewhere other") as refusal:
        require_in_the_store(location, parse_address(store))
    assert PASSWORD not in str(refusal.value)


@pytest.mark.parametrize(
    "uri",
    [
        "http://ann:{}@runs.invalid",
        "https://{}@runs.invalid",
        "https://runs.invalid?token={}",
        "https://ann:{}/x@runs.invalid",
        "https://ann:12/{}@runs.invalid",
        "https://ann:[{}@runs.invalid",
        "ann:{}@runs.invalid",
        "postgresql://ann:{}@runs.invalid/runs",
        "sqlite:///runs.db?key={}",
        "databricks://{}",
        "127.0.0.1:5000",
        "",
    ],
)
def test_a_uri_that_cannot_be_used_safely_is_refused_and_not_repeated(uri):
    with pytest.raises(InputError, match="--mlflow: ") as refusal:
        parse_address(uri.format(PASSWORD))
    assert PASSWORD not in str(refusal.value)
