"""A site behind a web proxy, which gRPC reaches by CONNECT."""

import contextlib
import select
import socket
import socketserver
import threading

import pytest

from fl_client.transport import enrolment
from fl_core.base.errors import ShieldwallError
from testbed.toy import make_job

VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy")


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        method, target, _ = self.rfile.readline().decode().split()
        while self.rfile.readline().strip():
            pass
        self.server.asked.append((method, target))
        if target != self.server.allowed:
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        host, port = target.split(":")
        with socket.create_connection((host, int(port))) as far, contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while piece := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(piece)


@pytest.fixture
def proxy(monkeypatch, federation):
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        server.asked, server.allowed = [], federation.folder.settings.advertise
        server.url = f"http://site:s3cret@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_sites_join_and_train_through_it(federation, proxy, monkeypatch):
    monkeypatch.setenv("grpc_proxy", proxy.url)
    federation.run_sites(4)
    assert federation.finish(federation.remote.submit(make_job()).id).status == "completed"
    assert (set(proxy.asked), len(proxy.asked) >= 4) == ({("CONNECT", proxy.allowed)}, True)


def test_a_proxy_that_refuses_is_named_and_its_password_is_not(federation, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", proxy.url)
    proxy.allowed = None
    with pytest.raises(ShieldwallError, match="The proxy did not let.*through the proxy in https_proxy") as refusal:
        federation.join("site")
    assert "s3cret" not in str(refusal.value)


def test_a_variable_in_upper_case_is_ignored_and_the_message_says_so(federation, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    invitation = federation.invite("site")
    federation.stop_serving()
    with pytest.raises(ShieldwallError, match="gRPC ignores HTTPS_PROXY.*set https_proxy"):
        enrolment.join(invitation, federation.root / "site")
    assert proxy.asked == []
