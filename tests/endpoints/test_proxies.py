"""Endpoints and alerts read the proxy variables by one rule."""

import asyncio
import os
import socket
import time

import pytest
from pydantic import TypeAdapter

from monitor.alerts.base import open_client
from monitor.alerts.notifiers import open_notifier
from monitor.config.routes import RouteSpec
from monitor.domain.alerts import Alert
from tests.support import FakeServer, ask

NAME = "api.corp.test"
EXEMPTIONS = [
    # Each case has NO_PROXY, the host, and whether that host is reached directly.
    ("", "127.0.0.1", False),
    ("*", NAME, True),
    ("other.test, *", NAME, True),
    (NAME, NAME, True),
    ("corp.test", NAME, True),
    (".corp.test", NAME, True),
    (".corp.test", "corp.test", True),
    ("*.corp.test", NAME, True),
    ("orp.test", NAME, False),
    ("CORP.Test", NAME, True),
    ("corp.test.", NAME, True),
    ("other.test corp.test,,", NAME, True),
    ("corp.test:{port}", NAME, True),
    ("corp.test:1", NAME, False),
    ("http://api.corp.test", NAME, True),
    ("https://api.corp.test", NAME, False),
    ("127.0.0.1", "127.0.0.1", True),
    ("127.0.0.1:{port}", "127.0.0.1", True),
    ("127.0.0.1:1", "127.0.0.1", False),
    ("0.0.1", "127.0.0.1", False),
    ("localhost", "127.0.0.1", False),
    ("127.0.0.0/8", "127.0.0.1", True),
    ("127.0.0.9/24", "127.0.0.1", True),
    ("127.0.1.0/24", "127.0.0.1", False),
    ("127.0.0.0/8", NAME, False),
    ("fd00::/8,[,x:y,127.0.0.0/99,127.0.0.1", "127.0.0.1", True),
    ("::1", "[::1]", True),
    ("[::1]", "[::1]", True),
    ("0:0:0:0:0:0:0:1", "[::1]", True),
    ("[::1]:{port}", "[::1]", True),
    ("[::1]:1", "[::1]", False),
    ("::/120", "[::1]", True),
    ("fd00::/8,127.0.0.0/8", "[::1]", False),
]
CASES = [
    *(({"http_proxy": "{proxy}", "no_proxy": listed}, *rest) for listed, *rest in EXEMPTIONS),
    ({"HTTP_PROXY": "{proxy}"}, NAME, False),
    ({"HTTPS_PROXY": "{proxy}"}, NAME, True),
    ({"http_proxy": "127.0.0.1:{proxy_port}"}, NAME, False),
    ({"ALL_PROXY": "{proxy}"}, NAME, False),
    ({"ALL_PROXY": "{proxy}", "NO_PROXY": "corp.test"}, NAME, True),
    ({"all_proxy": "{target}", "HTTP_PROXY": "{proxy}"}, NAME, False),
    ({"HTTP_PROXY": "{target}", "http_proxy": "{proxy}"}, NAME, False),
    ({"http_proxy": "{proxy}", "NO_PROXY": "corp.test", "no_proxy": "other.test"}, NAME, False),
    ({"http_proxy": "socks://127.0.0.1:{proxy_port}", "no_proxy": "corp.test"}, NAME, True),
]


class Ipv6Server(FakeServer):
    address_family = socket.AF_INET6

    def server_bind(self):
        self.server_address = "::1", 0
        try:
            super().server_bind()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")


def alert(route):
    async def deliver():
        notifier = open_notifier(TypeAdapter(RouteSpec).validate_python(route))
        async with open_client() as client:
            await notifier.send(client, Alert("a", "shift", "bot", 1, "x", "moved", time.time()))

    asyncio.run(deliver())


@pytest.fixture(scope="module")
def servers():
    with FakeServer() as proxy, FakeServer() as target:
        yield proxy, target


@pytest.fixture
def no_network(monkeypatch):
    """Make every name stand for loopback, and remove the machine's proxy variables."""

    def resolve(host, *rest, **keys):
        return real("::1" if host in ("::1", b"::1") else "127.0.0.1", *rest, **keys)

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(("variables", "host", "direct"), CASES, ids=str)
def test_every_request_goes_the_same_way(
    servers, no_network, request, monkeypatch, variables, host, direct
):
    proxy, target = servers
    if host == "[::1]":
        request.addfinalizer((target := Ipv6Server()).__exit__)
    ports = {"port": target.server_port, "proxy_port": proxy.server_port}
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(proxy=proxy.url, target=target.url, **ports))
    address = f"{host}:{target.server_port}"
    monkeypatch.setenv("ROUTE", f"json://{address}/")
    senders = {
        "endpoint": lambda: ask({"api": "openai", "url": f"http://{address}/v1", "model": "m"}),
        "webhook": lambda: alert({"type": "webhook", "url": f"http://{address}/"}),
        "apprise": lambda: alert({"type": "apprise", "url_env": "ROUTE"}),
    }
    ways = {}
    for name, send in senders.items():
        proxy.requests, target.requests = [], []
        send()
        ways[name] = len(target.requests), len(proxy.requests)
    assert ways == dict.fromkeys(senders, (1, 0) if direct else (0, 1))
