import asyncio
import hmac
import json
import time
from contextlib import closing

import pytest
from pydantic import TypeAdapter

from monitor.alerts.notifiers import open_notifier
from monitor.config.routes import RouteSpec
from monitor.daemon.scheduler.dispatch import Dispatcher
from monitor.domain.alerts import Alert
from monitor.store import epochs, outbox
from monitor.store.database import Database
from tests.support import Answer, dead_endpoint, status_of, wait_for, write_policy

pytestmark = pytest.mark.both_stores

EXAMPLE = {"prompt": "q", "reference": "fine", "candidate": "<!channel> & \x1b[2J"}
ALERT = Alert("a1", "shift", "bot", 1, "length", "it moved", time.time(), {"examples": [EXAMPLE]})


@pytest.fixture(autouse=True)
def _frequent_polls(monkeypatch):
    monkeypatch.setattr("monitor.daemon.scheduler.dispatch.POLL_SECONDS", 0.02)


def dispatch(database, routes, until, resolved=False):
    with database.write() as connection:
        epochs.register(
            connection, epochs.Registration("bot", {}, [], dict.fromkeys(routes, ("page",))), 0
        )
        outbox.fire(connection, ALERT)
        if resolved:
            outbox.resolve(connection, "bot", "acknowledged", time.time())
    parse = TypeAdapter(RouteSpec).validate_python
    notifiers = {name: open_notifier(parse(route)) for name, route in routes.items()}

    async def run():
        task = asyncio.create_task(Dispatcher(database, {"bot": notifiers}).run())
        await asyncio.to_thread(wait_for, until)
        task.cancel()

    asyncio.run(run())


def hook(receiver, kind="webhook", **keys):
    return {"type": kind, "url": receiver.url, **keys}


def test_redelivery_keeps_id_and_order(database, server):
    answers = iter([Answer({}, 503), {}, {}])
    receiver = server(lambda _: next(answers))
    routes = {"hook": hook(receiver)}
    dispatch(database, routes, lambda: not status_of(database).pending_deliveries, resolved=True)
    sent = [(body["id"], body["status"]) for body in receiver.bodies]
    assert sent == [("a1", "firing"), ("a1", "firing"), ("a1", "resolved")]


def test_a_hung_receiver_delays_no_other(database, server):
    hung, live = server(lambda _: time.sleep(120)), server()
    routes = {"hung": hook(hung, timeout=100), "live": hook(live)}
    dispatch(database, routes, lambda: len(live.requests) == 2, resolved=True)
    assert [body["status"] for body in live.bodies] == ["firing", "resolved"]


def test_a_message_refused_for_its_content_is_not_retried(database, server):
    receiver = server(lambda _: Answer({}, 400))
    dispatch(database, {"hook": hook(receiver)}, lambda: not status_of(database).pending_deliveries)
    assert status_of(database).totals == {"deliveries/hook/rejected": 1}


def test_alertmanager_hears_of_a_firing_alert_again(database, server):
    receiver = server()
    routes = {"am": hook(receiver, "alertmanager", resend=0.1, labels={"team": "ml"})}
    dispatch(database, routes, lambda: len(receiver.requests) >= 3)
    (first,), (again,) = receiver.bodies[0], receiver.bodies[2]
    assert receiver.requests[0]["path"] == "/api/v2/alerts"
    assert first["labels"] == again["labels"] and first["labels"]["team"] == "ml"
    assert first["endsAt"] > first["startsAt"]
    assert "\x1b" not in first["annotations"]["description"]


def delivered(database, route):
    dispatch(database, {"r": route}, lambda: not status_of(database).pending_deliveries, True)


def test_a_signed_webhook(database, server, monkeypatch):
    monkeypatch.setenv("SECRET", "s3")
    receiver = server()
    delivered(database, hook(receiver, secret_env="SECRET"))
    headers, raw = receiver.requests[0]["headers"], receiver.requests[0]["raw"]
    signed = headers["x-shiftwatch-timestamp"].encode() + b"." + raw
    assert (
        headers["x-shiftwatch-signature"] == "sha256=" + hmac.digest(b"s3", signed, "sha256").hex()
    )


def test_a_reply_cannot_mention_a_slack_channel(database, server):
    receiver = server()
    delivered(database, hook(receiver, "slack"))
    firing, resolved = map(json.dumps, receiver.bodies)
    assert "&lt;!channel&gt; &amp;" in firing and "<" not in firing
    assert "resolved: acknowledged" in resolved


def test_pagerduty_resolves_with_the_same_key(database, server, monkeypatch):
    monkeypatch.setenv("KEY", "routing")
    receiver = server(lambda _: Answer({}, 202))
    delivered(database, hook(receiver, "pagerduty", routing_key_env="KEY"))
    events = [(b["routing_key"], b["dedup_key"], b["event_action"]) for b in receiver.bodies]
    assert events == [("routing", "a1", "trigger"), ("routing", "a1", "resolve")]
    assert receiver.bodies[0]["payload"]["severity"] == "critical"


@pytest.mark.parametrize(
    ("said", "outcome"),
    [
        (b"Invalid routing key", "delivered"),
        ({"errors": ["Length of 'routing_key' is incorrect"]}, "delivered"),
        ({}, "delivered"),
        ({"errors": ["'payload.summary' is missing or blank"]}, "rejected"),
    ],
)
def test_a_page_outlasts_a_wrong_pagerduty_key(tmp_path, server, monkeypatch, said, outcome):
    monkeypatch.setenv("KEY", "wrong")
    answers = iter([Answer(said, 400), Answer({}, 202)])
    route = hook(server(lambda _: next(answers)), "pagerduty", routing_key_env="KEY")
    with closing(Database(tmp_path)) as database:
        dispatch(database, {"r": route}, lambda: not status_of(database).pending_deliveries)
        assert status_of(database).totals[f"deliveries/r/{outcome}"] == 1


def test_apprise(database, server):
    receiver = server()
    delivered(database, {"type": "apprise", "url": receiver.url.replace("http", "json")})
    assert [body["type"] for body in receiver.bodies] == ["failure", "success"]


def test_the_test_alert_reports_each_route(cli, server, tmp_path):
    receiver, dead = server(), dead_endpoint()
    routes = [hook(receiver), {"type": "slack", "url": dead["url"]}]
    done = cli("test-alert", write_policy(tmp_path, dead, dead, alerts=routes), "--json")
    assert done.status == 4 and done.json["webhook"]["delivered"] and done.json["slack"]["error"]
    assert [(b["kind"], b["status"]) for b in receiver.bodies] == [
        ("test", "firing"),
        ("test", "resolved"),
    ]
