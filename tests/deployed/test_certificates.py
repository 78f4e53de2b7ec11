import ssl
import time
from datetime import timedelta

import pytest

from fl_client.runtime import daemon
from fl_client.store.folder import ClientFolder
from fl_client.transport import channel
from fl_core.base import identity
from fl_core.base.addresses import split_address
from fl_core.base.errors import ShieldwallError
from fl_core.wire import messages as m
from fl_core.wire import versions
from fl_server.store.authority import Authority
from testbed.federation import Turnstile, eventually
from testbed.toy import make_job

SECONDS = 1 / 86400


def with_membership(folder, **changes):
    return ClientFolder(folder.path, folder.membership.model_copy(update=changes))


def expiry(pem):
    return identity.validity(pem.encode())[1]


@pytest.mark.field_report("NVFlare 5248")
def test_both_ends_certificates_renew_in_the_middle_of_a_round(stopped):
    stopped.configure(certificate_days=6 * SECONDS).serve_in_thread()
    remote, folder = stopped.remote, stopped.join("a")
    stopped.run_daemon(folder, policy=daemon.Policy(allow_unprotected=True), learner=(turnstile := Turnstile())("a"))
    job_id = remote.submit(make_job(secure_aggregation=None)).id
    # Connected with a certificate that was issued after the first ones of both ends had expired.
    eventually(lambda: remote.get("/clients")[0]["certificate_expires_at"] > expiry(folder.membership.certificate) + 6)
    turnstile.allowed = 1
    stopped.finish(job_id)
    assert [(record.status, record.faults) for record in remote.rounds(job_id)] == [("committed", [])]
    assert ClientFolder.open(folder.path).fingerprint() == remote.get("/clients")[0]["fingerprint"]


def test_the_dashboards_certificate_is_read_again_while_it_runs(stopped, tmp_path):
    file, key, authority = tmp_path / "own.pem", identity.generate_key(), stopped.folder.authority()

    def replace():
        certificate = authority.issue_for_hosts(["127.0.0.1"], key.public_key())
        (tmp_path / "new").write_bytes(certificate + identity.key_to_pem(key))
        (tmp_path / "new").replace(file)
        return certificate.decode()

    replace()
    stopped.configure(tls_certificate=file, tls_key=file)
    stopped.remote = type(stopped.remote).find(stopped.folder.path, None)
    stopped.serve_in_thread()
    second = replace()
    eventually(lambda: ssl.get_server_certificate(split_address(stopped.folder.settings.http, "")) == second)


def test_a_renewal_for_another_key_name_or_authority_is_not_kept(federation):
    folder, authority = federation.join("a"), federation.folder.authority()
    key = folder.key().public_key()
    for wrong in (
        authority.issue("client", "a", identity.generate_key().public_key()),
        authority.issue("client", "b", key),
        authority.issue("client", "a", key, timedelta(days=1)),
        Authority.create().issue("client", "a", key),
        b"",
    ):
        with pytest.raises(ShieldwallError, match="not a later certificate"):
            folder.renewed(wrong)
    assert ClientFolder.open(folder.path) == folder


def test_a_client_that_does_not_renew_is_cut_off_when_its_certificate_expires(stopped, monkeypatch, caplog):
    monkeypatch.setattr(daemon.Daemon, "_renew", lambda *_: None)
    stopped.configure(certificate_days=4 * SECONDS).serve_in_thread().run_sites(1)
    eventually(lambda: "The certificate expired on" in caplog.text)
    stopped.wait_for_clients(0)


@pytest.mark.field_report("Flower 6250")
def test_each_cause_of_failing_to_connect_has_its_own_words(federation, caplog, monkeypatch):
    folder = federation.join("a")
    expired = federation.folder.authority().issue("client", "a", folder.key().public_key(), timedelta(hours=-1))
    with type(federation)(federation.root / "other") as unused:
        for words, changes in {
            "is out of reach": {"address": unused.folder.settings.advertise},
            "TLS with": {"authority": Authority.create().certificate.decode()},
            "The certificate expired on": {"certificate": expired.decode()},
        }.items():
            running, _ = federation.run_daemon(with_membership(folder, **changes))
            eventually(lambda words=words: words in caplog.text)
            running.stop()
    federation.remote.revoke("a")
    _, errors = federation.run_daemon(folder)
    assert "revoked" in str(eventually(lambda: errors)[0])
    monkeypatch.setattr(time, "time", lambda: 0)
    problem = channel.clock_problem(folder.membership.certificate)
    monkeypatch.undo()
    assert problem == "This machine's clock says 1970-01-01, before its certificate was issued. Set the clock."


def test_a_later_client_speaks_our_protocol_if_it_can_and_otherwise_says_who_must_upgrade(federation, caplog):
    for name, oldest in [("later", m.PROTOCOL), ("much-later", m.PROTOCOL + 1)]:
        hello = m.Hello(m.PROTOCOL + 2, "record", 1e-5, 1.0, oldest_protocol=oldest)
        federation.run_daemon(
            federation.join(name), kind=type("Later", (daemon.Daemon,), {"_hello": lambda _, h=hello: h})
        )
    eventually(
        lambda: "protocol 3 to 4, and the coordinator 1 to 2. Upgrade Shieldwall at the coordinator." in caplog.text
    )
    federation.wait_for_clients(1)
    assert [client["connected"] for client in federation.remote.get("/clients")] == [True, False]
    with pytest.raises(versions.VersionError, match="Upgrade Shieldwall at this site"):
        versions.agree(client=(1, 1), coordinator=(2, 3))
