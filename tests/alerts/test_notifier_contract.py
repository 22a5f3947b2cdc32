"""Every notifier must pass these checks."""

import asyncio
import time
from dataclasses import replace
from typing import get_args

import pytest
from pydantic import TypeAdapter

from monitor.alerts.base import DeliveryError, open_client
from monitor.alerts.notifiers import NOTIFIERS, open_notifier
from monitor.config.routes import RouteSpec
from monitor.domain.alerts import Alert
from monitor.domain.errors import InputError
from monitor.domain.status import AlertKind
from tests.support import Answer, dead_endpoint

SECRET = "hush-hush-hush"
EXAMPLE = {"prompt": "猫 \ud800", "reference": "x" * 50_000, "candidate": "\x1b[2J"}
ALERT = Alert("a1", "shift", "bot", 1, "length", "it moved", time.time(), {"examples": [EXAMPLE]})
EXTRA_KEYS = {"pagerduty": {"routing_key_env": "ROUTING_KEY"}}


@pytest.fixture(params=NOTIFIERS)
def send(request, monkeypatch):
    kind = request.param

    def run(url, *alerts, **keys):
        async def deliver():
            async with open_client() as client:
                for alert in alerts:
                    await notifier.send(client, alert)

        monkeypatch.setenv("ROUTING_KEY", "r" * 32)
        if url:
            scheme = "json" if kind == "apprise" else "http"
            monkeypatch.setenv("ROUTE", f"{url.replace('http', scheme)}/{SECRET}")
        route = {"type": kind, "url_env": "ROUTE", **EXTRA_KEYS.get(kind, {}), **keys}
        notifier = open_notifier(TypeAdapter(RouteSpec).validate_python(route))
        asyncio.run(deliver())

    return run


def test_the_table_has_every_type_of_route():
    assert set(TypeAdapter(RouteSpec).json_schema()["discriminator"]["mapping"]) == set(NOTIFIERS)


def test_each_message_goes_out_once_and_resolving_differs_from_firing(send, server):
    receiver = server()
    send(receiver.url, ALERT, replace(ALERT, resolved_at=time.time(), reason="acknowledged"))
    firing, resolved = (request["raw"] for request in receiver.requests)
    assert b"it moved" in firing and b"\x1b" not in firing
    assert b"acknowledged" in resolved or b'"resolve"' in resolved


def test_every_kind_of_alert_can_be_sent(send, server):
    receiver, kinds = server(), get_args(AlertKind)
    send(receiver.url, *(Alert("a", kind, "bot", 0, None, f"<{kind}>", 1.0) for kind in kinds))
    for kind, request in zip(kinds, receiver.requests, strict=True):
        assert kind.encode() in request["raw"]


@pytest.mark.parametrize("fault", ["dead", "hung", 401, 429, 503])
def test_a_failure_that_can_be_mended_is_retried_and_keeps_the_url_secret(send, server, fault):
    receiver = server(lambda _: time.sleep(60) if fault == "hung" else Answer({}, fault))
    url = dead_endpoint()["url"] if fault == "dead" else receiver.url
    with pytest.raises(DeliveryError) as failure:
        send(url, ALERT, timeout=0.3 if fault == "hung" else 30)
    assert failure.value.retry and SECRET not in str(failure.value)


def test_a_missing_address_is_found_before_any_alert(send):
    with pytest.raises(InputError, match="ROUTE"):
        send(None)
