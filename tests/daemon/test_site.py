"""These tests share one running daemon, and cover its links, its token and reloading."""

import os
import signal
from urllib.parse import urljoin

import pytest

from tests.support import DaemonProcess, FakeServer, wait_for, write_policy
from tests.support.viewing import Viewer, words_of

HOSTILE = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\"><b>hi"
TOKEN = {"authorization": "Bearer open-sesame"}
# This is only a header, as a proxy in front would add it.
REMOTE = {"x-forwarded-for": "192.0.2.1"}

pytestmark = [pytest.mark.xdist_group("site"), pytest.mark.services]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with FakeServer() as same, FakeServer(lambda _: HOSTILE) as changed, FakeServer() as receiver:
        alerts = [{"type": "webhook", "url": receiver.url}]
        write_policy(folder, same, changed, alerts=alerts, prompts=["<i>one</i>", "two"])
        env = {**os.environ, "SHIFTWATCH_TOKEN": "open-sesame"}
        with DaemonProcess(folder, folder / "state", env=env) as daemon:
            daemon.folder, daemon.same, daemon.receiver = folder, same, receiver
            wait_for(lambda: receiver.requests)
            yield daemon


def test_an_alert_links_to_its_incident_and_its_policy(daemon):
    body = daemon.receiver.bodies[0]
    assert body["url"] == f"{daemon.url}/policies/bot?epoch=1"
    assert body["incident_url"] == f"{daemon.url}/policies/bot/incidents/1"
    for address in (body["url"], body["incident_url"]):
        assert "length went up from 2 to" in words_of(
            daemon.client.get(address, headers=TOKEN).text
        )


@pytest.mark.parametrize("far", [{}, REMOTE, {"host": "elsewhere.example"}])
def test_text_needs_the_token_from_any_address(daemon, far):
    get = daemon.client.get
    pages = "", "/report", "/incidents/1", "/behaviors/length", "/pairs/1/1"
    for path in (*(f"/policies/bot{page}" for page in pages), "/api/v1/policies/bot/pairs"):
        assert get(path, headers=far).status_code == 401
        assert "onerror" in get(path, headers=far | TOKEN).text
    assert get("/policies/bot", headers=far, auth=("", "open-sesame")).status_code == 200
    for path in (
        "/",
        "/metrics",
        "/api/v1/policies",
        "/api/v1/policies/bot",
        "/api/v1/policies/bot/incidents",
    ):
        answer = get(path, headers=far)
        assert answer.status_code == 200 and "onerror" not in answer.text


def test_without_a_token_any_forwarding_header_hides_the_text(staged):
    path = "/api/v1/policies/bot/pairs"
    names = "X-Real-IP X-Forwarded-Host X-Forwarded-Proto X-Forwarded-Port Via Forwarded"
    with Viewer(staged().database, token=None) as site:
        for name in [
            *names.split(),
            "CF-Connecting-IP",
            "True-Client-IP",
            "X-Envoy-External-Address",
        ]:
            assert site.client.get(path, headers={name: "x"}).status_code == 403, name
        assert site.client.get(path, headers={"host": "elsewhere.example"}).status_code == 403
        assert site.client.get(path).status_code == 200


def test_changing_state_needs_the_token(daemon):
    post = daemon.client.post
    for path in ("/-/reload", "/api/v1/policies/bot/ack", "/api/v1/policies/bot/pause?for=1h"):
        assert post(path).status_code == post(path, auth=("", "open-sesame")).status_code == 401
    assert post("/api/v1/policies/bot/pause?for=soon", headers=TOKEN).status_code == 400
    for span, idle in (("1h", "paused"), ("0s", None), ("1m", "paused"), ("0m", None)):
        assert post(f"/api/v1/policies/bot/pause?for={span}", headers=TOKEN).json()["idle"] == idle
    assert post("/api/v1/policies/bot/ack", headers=TOKEN).json()["state"] == "shift"
    wait_for(lambda: daemon.receiver.bodies[-1]["reason"] == "acknowledged")
    assert daemon.metric("shift_acknowledged", policy="bot") == 1


def test_the_verdict_is_always_200(daemon):
    answers = [daemon.client.get(f"/api/v1/policies/{name}/verdict") for name in ("bot", "gone")]
    assert [(a.status_code, a.json()["verdict"]) for a in answers] == [
        (200, "shift"),
        (200, "unknown"),
    ]


def test_reloading(daemon):
    path = write_policy(daemon.folder, daemon.same, daemon.same, "extra")
    wait_for(lambda: daemon.metric("pairs_total", policy="extra"))

    path.write_text(path.read_text() + "alfa: 1\n")
    refused = daemon.client.post("/-/reload", headers=TOKEN)
    assert refused.status_code == 400 and "alfa: unknown key" in refused.text
    assert daemon.metric("config_last_reload_successful") == 0
    assert "last reload failed" in daemon.client.get("/").text
    pairs = daemon.policy("extra")["pairs"]
    wait_for(lambda: daemon.policy("extra")["pairs"] > pairs)

    path.unlink()
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: daemon.metric("config_last_reload_successful"))
    assert daemon.metric("pairs_total", policy="extra") is None
    assert daemon.policy("bot")["epoch"] == 1


def test_a_trailing_slash_redirects_within_a_proxys_prefix(database, staged):
    staged()
    with Viewer(database) as site:
        moved = site.client.get("/policies/bot/?epoch=1").headers["location"]
        assert site.client.get("/policies/bot/", follow_redirects=True).is_success
    public = "https://example.com/watch/policies/bot"
    assert urljoin(f"{public}/", moved) == f"{public}?epoch=1"
