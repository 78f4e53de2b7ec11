import asyncio
import re
import socket
import ssl

import httpx
import pytest

from dashboard.serving import serve
from dashboard.tls import local_trust
from fl_core.base import identity
from fl_core.base.addresses import split_address
from fl_core.base.errors import InputError
from fl_server.store.authority import Authority
from fl_server.store.folder import ServerFolder
from shieldwall.cli import main
from shieldwall.remote import Remote
from testbed.federation import ToyWorker
from testbed.toy import job_document, make_job

PAGES = ["/", "/jobs", "/jobs/x", "/jobs/x/rounds/1", "/fleet", "/privacy", "/audit", "/submit", "/csv/fleet", "/new"]


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def routes(http):
    found = [
        (method, path) for path, methods in http.get("/openapi.json").json()["paths"].items() for method in methods
    ]
    assert len(found) >= 25
    return found


def sign_in(http, secret):
    assert http.post("/login", data={"token": secret}).status_code == 303
    return {"X-CSRF-Token": re.search(r'name="csrf" content="(.+?)"', http.get("/jobs").text)[1]}


def test_every_route_but_the_health_checks_needs_a_token_that_is_in_force(federation, http):
    revoked = federation.token("operator")
    federation.remote.revoke_token(revoked["id"])
    for headers in ({}, bearer("wrong"), {"Authorization": "Bearer"}, bearer(revoked["secret"])):
        for method, path in routes(http):
            expected = 200 if path in ("/healthz", "/readyz") else 401
            assert http.request(method, path, headers=headers).status_code == expected
        for path in PAGES:
            assert http.get(path, headers=headers).headers["location"].partition("?")[0] == "/login"


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/fleet?q=a%26b&page=2", "/fleet?q=a%26b&page=2"),
        *((other, "/") for other in ("//example.org", "/\\example.org", "/\t/example.org", "https://example.org", "")),
    ],
)
def test_signing_in_leads_back_to_a_page_of_this_site_only(federation, http, wanted, reached):
    response = http.post("/login", params={"next": wanted}, data={"token": federation.token("viewer")["secret"]})
    assert response.headers["location"] == reached


def test_a_viewer_reads_everything_and_changes_nothing(federation, http):
    federation.join("site")
    job_id, secret = federation.remote.submit(make_job()).id, federation.token("viewer")["secret"]
    csrf = sign_in(http, secret)
    before = federation.remote.get("/audit")
    for headers in (bearer(secret), csrf):
        for method, path in routes(http):
            if method != "get":
                path = path.format(id=job_id, name="site", sha256="0" * 64, version=0)
                assert http.request(method, path, headers=headers, json=job_document()).status_code == 403
        assert http.get(f"/api/v1/jobs/{job_id}", headers=headers).json()["status"] == "waiting"
    assert federation.remote.get("/audit") == before


def test_a_login_changes_nothing_without_its_csrf_token_or_from_another_site(federation, http):
    pause = f"/api/v1/jobs/{federation.remote.submit(make_job()).id}/pause"
    secret = federation.token("operator")["secret"]
    outdated, csrf = sign_in(http, secret), sign_in(http, secret)
    foreign = [{"Sec-Fetch-Site": "same-site"}, {"Origin": "http://127.0.0.1:1"}]
    for headers in ({}, outdated, *(csrf | other for other in foreign)):
        assert http.post(pause, headers=headers).status_code == 403
    for headers in foreign:
        assert http.post("/login", data={"token": secret}, headers=headers).status_code == 403
    assert http.post(pause, headers=csrf | {"Origin": federation.url}).json()["status"] == "paused"


def test_a_login_ends_with_its_token_or_on_signing_out(federation, http):
    token = federation.token("viewer")
    csrf = sign_in(http, token["secret"])
    assert (http.post("/logout", headers=csrf).status_code, http.get("/fleet").status_code) == (204, 303)
    sign_in(http, token["secret"])
    federation.remote.revoke_token(token["id"])
    assert http.get("/fleet").status_code == 303
    assert http.post("/login", data={"token": token["secret"]}).status_code == 401


def test_a_token_made_while_stopped_works_and_is_stored_only_as_a_hash(stopped, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["token", "create", "--server-dir", str(stopped.folder.path), "--role", "Viewer"])
    (secret,) = capsys.readouterr().out.splitlines()
    stopped.serve_in_thread()
    assert [entry["action"] for entry in Remote(stopped.url, secret).get("/audit")] == ["create token"]
    assert not any(secret.encode() in file.read_bytes() for file in stopped.folder.path.rglob("*") if file.is_file())


def test_the_folders_own_token_is_replaced_when_it_is_revoked(federation):
    (local,) = federation.remote.get("/tokens")
    federation.remote.revoke_token(local["id"])
    with pytest.raises(InputError, match="missing or wrong"):
        federation.remote.get("/jobs")
    assert Remote.find(federation.folder.path, None).get("/jobs") == []


def test_off_loopback_there_is_only_tls(tmp_path):
    settings = ServerFolder.create(tmp_path, advertise="example.org:8443", http="0.0.0.0:8470").settings
    assert settings.local_url == "https://127.0.0.1:8470"


@pytest.mark.parametrize("given", [True, False], ids=["given", "issued"])
def test_the_dashboard_serves_tls(stopped, tmp_path, monkeypatch, given):
    settings, trusted = stopped.folder.settings, stopped.folder.path / "authority.crt"
    if given:
        other, key, trusted = Authority.create(), identity.generate_key(), tmp_path / "other.crt"
        settings = stopped.configure(tls_certificate=tmp_path / "own.crt", tls_key=tmp_path / "own.key").folder.settings
        settings.tls_certificate.write_bytes(other.issue_for_hosts(["127.0.0.1"], key.public_key()) + other.certificate)
        settings.tls_key.write_bytes(identity.key_to_pem(key))
        trusted.write_bytes(other.certificate)
    else:
        # Tests bind to loopback only, so it is made to look like any other address.
        monkeypatch.setattr("fl_server.store.folder.is_loopback", lambda host: False)
    url, secret = settings.local_url, stopped.folder.operator_token()
    stopped.remote = Remote(url, secret, folder=stopped.folder, patience_seconds=60)
    stopped.serve_in_thread()
    strict = ssl.create_default_context(cafile=trusted)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    cookie = httpx.post(f"{url}/login", data={"token": secret}, verify=strict, trust_env=False).headers["set-cookie"]
    assert all(part in cookie for part in ("__Host-", "Secure", "HttpOnly", "SameSite=strict"))
    assert bool(local_trust(stopped.folder).get_ca_certs()) is not given
    with pytest.raises(InputError, match="SSL_CERT_FILE"):
        Remote(url, secret).get("/jobs")
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{stopped.url}/healthz", trust_env=False)


def test_a_body_that_comes_after_its_token_was_revoked_does_nothing(federation, http):
    token, body = federation.token("operator"), b'{"name": "spare", "role": "operator"}'

    def slowly():
        yield body[:1]
        federation.remote.revoke_token(token["id"])
        yield body[1:]

    headers = bearer(token["secret"]) | {"Content-Length": str(len(body)), "Content-Type": "application/json"}
    assert http.post("/api/v1/tokens", content=slowly(), headers=headers).status_code == 401


def test_the_folder_is_not_locked_while_another_program_has_the_port(stopped):
    with (
        socket.create_server(split_address(stopped.folder.settings.http, "")),
        pytest.raises(InputError, match="listen"),
    ):
        asyncio.run(serve(stopped.folder, ToyWorker(1), asyncio.Event()))
    assert not (stopped.folder.path / "state.sqlite").exists()
