"""Endpoints work through HTTP, HTTPS and SOCKS proxies, and send nothing past a failed one."""

import base64
import os
import socket
import ssl
import sys
import threading
from contextlib import ExitStack, suppress
from selectors import EVENT_READ, DefaultSelector
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import quote, urlsplit

import pytest
import trustme

from monitor.endpoints.http import connections
from tests.support import Answer, ask, free_port

PASSWORD = "hunter2 @/:"
LOGIN = f"me:{PASSWORD}"
BASIC = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
KINDS = ["http", "https", "socks5", "socks5h"]


class Proxy(ThreadingTCPServer):
    """This proxy relays to ports on loopback, and records each login that it is given."""

    daemon_threads = True

    def __init__(self, kind, tls):
        super().__init__(("127.0.0.1", 0), SocksHandler if "socks" in kind else HttpHandler)
        if kind == "https":
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.logins, self.hosts, self.refuses = [], [], False
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class HttpHandler(BaseRequestHandler):
    def handle(self):
        data = self.request.recv(1 << 16)
        first_line, *lines = data.partition(b"\r\n\r\n")[0].decode().split("\r\n")
        method, target, _ = first_line.split()
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        login = base64.b64decode(headers.get("proxy-authorization", "").removeprefix("Basic "))
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        self.server.logins.append(login.decode())
        self.server.hosts.append(url.hostname)
        if self.server.refuses:
            self.request.sendall(b"HTTP/1.1 407 Not %b\r\ncontent-length: 0\r\n\r\n" % login)
        elif method == "CONNECT":
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            relay(self.request, url.port)
        else:
            relay(self.request, url.port, data)


class SocksHandler(BaseRequestHandler):
    def handle(self):
        def read(size):
            return self.request.recv(size, socket.MSG_WAITALL)

        def read_field():
            read(1)  # This byte is the version, or the type of the address.
            return read(read(1)[0])

        read_field()
        self.request.sendall(b"\x05\x02")
        self.server.logins.append(f"{read_field().decode()}:{read(read(1)[0]).decode()}")
        self.request.sendall(bytes([1, self.server.refuses]))
        if not self.server.refuses:
            read(3)
            self.server.hosts.append(read_field().decode())
            port = int.from_bytes(read(2))
            self.request.sendall(b"\x05\x00\x00\x01" + bytes(6))
            relay(self.request, port)


def relay(client, port, first=b""):
    with (
        suppress(OSError),
        socket.create_connection(("127.0.0.1", port)) as target,
        DefaultSelector() as selector,
    ):
        target.sendall(first)
        selector.register(client, EVENT_READ, target)
        selector.register(target, EVENT_READ, client)
        while True:
            for key, _ in selector.select():
                if not (data := key.fileobj.recv(1 << 16)):
                    return
                key.data.sendall(data)


def certified(host, ca_file):
    """Return a server's TLS context, and write the certificate of its new CA to `ca_file`."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    authority.cert_pem.write_to_path(ca_file)
    return context


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    connections._trust.cache_clear()
    yield
    connections._trust.cache_clear()


@pytest.fixture
def start_proxy(monkeypatch, tmp_path):
    def start(kind):
        proxy = stack.enter_context(Proxy(kind, certified("127.0.0.1", tmp_path / "proxy.pem")))
        address = f"me:{quote(PASSWORD, safe='')}@127.0.0.1:{proxy.server_address[1]}"
        monkeypatch.setenv("all_proxy", f"{kind}://{address}")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "proxy.pem"))
        return proxy

    with ExitStack() as stack:
        yield start


@pytest.fixture
def secure(server, tmp_path):
    return server(tls=certified("localhost", tmp_path / "model.pem"))


def by_name(model, **keys):
    return model.endpoint(url=model.url.replace("127.0.0.1", "localhost"), retries=0, **keys)


def assert_nothing_was_sent(outcome, model, reason="connection"):
    assert (outcome.kind, outcome.reason, model.requests) == ("dropped", reason, [])
    assert "hunter2" not in outcome.detail and BASIC[6:] not in outcome.detail


@pytest.mark.parametrize("kind", KINDS)
def test_plain_http_goes_through_a_proxy_with_its_login(start_proxy, server, kind):
    proxy = start_proxy(kind)
    assert ask(by_name(server())).text == "ok"
    assert (proxy.logins, proxy.hosts) == ([LOGIN], ["localhost"])


@pytest.mark.parametrize("trusted_by", ["ca_file", "SSL_CERT_FILE"])
@pytest.mark.parametrize("kind", KINDS)
def test_https_goes_through_a_tunnel(start_proxy, secure, tmp_path, kind, trusted_by):
    proxy, keys = start_proxy(kind), {}
    if trusted_by == "ca_file":
        keys["ca_file"] = tmp_path / "model.pem"
    else:
        with (tmp_path / "proxy.pem").open("a") as file:
            file.write((tmp_path / "model.pem").read_text())
    assert ask(by_name(secure, **keys)).text == "ok"
    assert (proxy.logins, proxy.hosts) == ([LOGIN], ["localhost"])
    assert "proxy-authorization" not in secure.requests[0]["headers"]


def test_each_request_on_a_kept_connection_has_the_login(server, monkeypatch):
    proxy = server()
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", f"//me:{quote('пароль')}@"))
    ask(by_name(server(), concurrency=1), "a", "b", "c")
    login = f"Basic {base64.b64encode('me:пароль'.encode()).decode()}"
    assert [sent["headers"]["proxy-authorization"] for sent in proxy.requests] == [login] * 3


@pytest.mark.parametrize("kind", KINDS)
def test_an_untrusted_server_behind_a_proxy_is_sent_nothing(start_proxy, secure, kind):
    start_proxy(kind)
    assert_nothing_was_sent(ask(by_name(secure)), secure)


def test_an_untrusted_proxy_is_sent_nothing(start_proxy, secure, tmp_path, monkeypatch):
    proxy = start_proxy("https")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "model.pem"))
    assert_nothing_was_sent(ask(by_name(secure)), secure)
    assert not proxy.logins


@pytest.mark.parametrize("kind", KINDS)
def test_a_proxy_that_refuses(start_proxy, secure, tmp_path, kind):
    start_proxy(kind).refuses = True
    assert_nothing_was_sent(ask(by_name(secure, ca_file=tmp_path / "model.pem")), secure)


def test_a_proxys_error_page_does_not_show_its_password(server, monkeypatch):
    proxy, model = server(lambda _: Answer(f"{BASIC} is {LOGIN}".encode(), 407)), server()
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", f"//me:{quote(PASSWORD, safe='')}@"))
    assert_nothing_was_sent(ask(by_name(model)), model, "auth")


@pytest.mark.parametrize("kind", KINDS)
def test_a_proxy_that_is_down_or_silent(secure, monkeypatch, kind):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (free_port(), silent.getsockname()[1]):
            monkeypatch.setenv("all_proxy", f"{kind}://me:hunter2@127.0.0.1:{port}")
            assert_nothing_was_sent(ask(by_name(secure, timeout=1)), secure)


@pytest.mark.parametrize("address", ["ftp://127.0.0.1:1", "http://", "http://127.0.0.1:99999"])
def test_a_proxy_that_cannot_be_used(server, monkeypatch, address):
    monkeypatch.setenv("all_proxy", address.replace("//", "//me:hunter2@"))
    assert_nothing_was_sent(ask(by_name(model := server())), model, "proxy")


def test_socks_needs_its_package(start_proxy, server, monkeypatch):
    start_proxy("socks5")
    monkeypatch.setitem(sys.modules, "aiohttp_socks", None)
    assert_nothing_was_sent(outcome := ask(by_name(model := server())), model, "proxy")
    assert "install aiohttp-socks" in outcome.detail
