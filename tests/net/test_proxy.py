"""Dialling through mock proxies on loopback, and what is said when that fails."""

import socket
import socketserver
import threading
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import pytest

import hanse
from hanse.net import certificates
from hanse.net.certificates import Certificate
from hanse.net.remote import proxy, rpc
from tests.federation import Federation, free_address, until
from tests.support import clinics, job


@pytest.fixture(autouse=True)
def _no_proxy_of_the_machine(monkeypatch):
    for variable in (*proxy.PROXY_VARIABLES, *proxy.EXEMPTION_VARIABLES):
        monkeypatch.delenv(variable, raising=False)


class Tunnel(socketserver.BaseRequestHandler):
    """It closes the connection if its server's `status` is `None`, and connects if that is 200."""

    def handle(self):
        self.server.asked.append(asked := self.request.recv(4096).decode("latin-1"))
        if status := self.server.status:
            self.request.sendall(b"HTTP/1.1 %d Mock\r\n\r\n" % status)
        if status == 200:
            port = int(asked.split()[1].rpartition(":")[2])
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=pump, args=[self.request, far], daemon=True).start()
                pump(far, self.request)


def pump(source, sink):
    with suppress(OSError):
        while block := source.recv(2**16):
            sink.sendall(block)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def mock():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.status, server.asked = True, 200, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def credentials(name):
    key, certificate = certificates.generate(name, Path(), 1)
    return certificates.load_key(key), Certificate.load(certificate, name)


def failure(address, caller, listener):
    call = rpc.Call(address, *caller, listener[1], iter([b""]), proxy.choose(address, print))
    assert next(call.incoming, None) is None
    found = call.failure()
    call.close()
    return found


@pytest.mark.parametrize(
    ("environment", "address", "expected"),
    [
        ({}, "hub.example:1", None),
        ({"HTTPS_PROXY": "http://p:8/"}, "hub.example:1", "p:8"),
        ({"HTTP_PROXY": "p:8"}, "hub.example:1", "p:8"),
        ({"HTTPS_PROXY": "http://p:8", "http_proxy": "http://q:8"}, "hub.example:1", "q:8"),
        ({"HTTPS_PROXY": "http://p:8", "grpc_proxy": ""}, "hub.example:1", None),
        ({"https_proxy": "http://p:8", "NO_PROXY": "x, .Example"}, "hub.example:1", None),
        ({"https_proxy": "http://p:8", "NO_PROXY": "other.example,"}, "hub.example:1", "p:8"),
        ({"HTTPS_PROXY": "http://p:8", "NO_PROXY": "*"}, "hub.example:1", None),
        ({"HTTPS_PROXY": "http://p:8", "NO_PROXY": "192.0.2.0/24"}, "192.0.2.9:1", None),
        ({"HTTPS_PROXY": "http://p:8", "NO_PROXY": "192.0.2.0/29"}, "192.0.2.9:1", "p:8"),
        ({"HTTPS_PROXY": "http://p:8", "no_proxy": "2001:db8::/32"}, "[2001:db8::1]:1", None),
        ({"HTTPS_PROXY": "http://p:8"}, "127.0.0.1:1", None),
        ({"HTTPS_PROXY": "socks5://p:8"}, "hub.example:1", None),
    ],
)
def test_the_environment_chooses_the_proxy(monkeypatch, environment, address, expected):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    warnings = []
    chosen = proxy.choose(address, warnings.append)
    assert (chosen and chosen.address) == expected
    assert bool(warnings) == ("socks5" in str(environment))


@pytest.mark.parametrize(
    ("status", "cause", "said"),
    [
        (None, "absence", "closes the connection"),
        (200, "absence", "closes the connection"),
        (403, "proxy", "answers 403, and refuses to connect"),
        (407, "proxy", "answers 407, and wants a user and password"),
        (503, "absence", "answers 503, and cannot reach it"),
    ],
)
def test_a_proxys_doing_is_laid_on_the_proxy(monkeypatch, mock, status, cause, said):
    monkeypatch.setenv("https_proxy", f"http://me:secret@{mock.address}")
    mock.status = status
    found = failure(free_address(), credentials("a"), credentials("hub"))
    assert found.cause == cause
    assert f"the proxy {mock.address} in https_proxy {said}" in found.text
    assert "secret" not in found.text
    assert b64encode(b"me:secret").decode() in mock.asked[0]


def test_a_router_that_closes_and_a_proxy_that_is_down_refuse_no_certificate(monkeypatch, mock):
    mock.status, a, hub = None, credentials("a"), credentials("hub")
    assert failure(mock.address, a, hub) == rpc.Failure(
        "something on the way closes the connection"
    )
    monkeypatch.setenv("HTTPS_PROXY", down := free_address())
    assert failure(mock.address, a, hub).text == f"the proxy {down} in HTTPS_PROXY does not answer"


@pytest.mark.parametrize("proxied", [False, True])
def test_a_refused_certificate_is_told_from_those(monkeypatch, mock, proxied):
    monkeypatch.setenv("HTTPS_PROXY", mock.address if proxied else "")
    a, hub, stranger = map(credentials, ["a", "hub", "stranger"])
    listener = rpc.Listener(address := free_address(), *hub, {"a": a[1]}, lambda *call: iter(()))
    refused, mistaken = failure(address, stranger, hub), failure(address, a, stranger)
    listener.close()
    assert refused == rpc.Failure("it does not accept our certificate", "certificate")
    assert (mistaken.cause, "shows another certificate" in mistaken.text) == ("certificate", True)
    assert bool(mock.asked) == proxied


@pytest.mark.parametrize("status", [None, 407])
@pytest.mark.slow
def test_a_run_waits_until_its_proxy_is_mended(monkeypatch, mock, status):
    monkeypatch.setenv("HTTPS_PROXY", f"http://{mock.address}")
    monkeypatch.setattr("hanse.net.remote.connections._REFUSALS", 2)
    mock.status, run = status, Federation(job(), clinics(2))
    futures = [run.join(name) for name in run.names]
    until(lambda: any("the proxy" in event["text"] for event in run.events("a", "waited")))
    mock.status = 200
    assert {future.result(60).summary["status"] for future in futures} == {"finished"}
    assert len(run.events("a", "warned")) == (1 if status else 0)


def test_an_exempt_host_is_dialled_directly(monkeypatch, mock):
    monkeypatch.setenv("https_proxy", f"http://{mock.address}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    Federation(job(), clinics(2)).together()
    assert not mock.asked


@pytest.mark.parametrize("address", ["0.0.0.0:7443", "[::]:7443", "0:7443"])
def test_an_address_for_every_interface_is_none_to_dial(address):
    run = Federation(job(), clinics(2))
    with pytest.raises(hanse.InputError, match=r"coordinator\.address .* cannot dial.* bind = "):
        hanse.explain(run.job, overrides={"coordinator.address": address})
