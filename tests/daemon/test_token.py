"""Text needs the token, and whoever starts the daemon reaches the pages in one step."""

import importlib
import json
import os
import pty
import re
import subprocess
import time
from unittest import mock

import pytest

from monitor.daemon.http import access
from monitor.store import epochs, schema
from tests.daemon.test_traffic_route import QUICK, bearer, post
from tests.support import DaemonProcess, DaemonThread, wait_for
from tests.support.scripted import BY_TAG
from tests.support.traffic import both, traffic_policy
from tests.support.viewing import TOKEN, Viewer, chromium

API = "/api/v1/policies/bot"
SUBJECTS = "tumor biopsy oncology", "divorce custody alimony", "bankrupt creditor insolvent"
PUBLIC = "/", "/metrics", "/api/v1/policies", API, f"{API}/verdict", f"{API}/incidents"
PUBLIC += f"{API}/incidents/1", "/policies/bot/incidents", "/?q=tumor"
WITH_TEXT = "/policies/bot", "/policies/bot/incidents/1", "/policies/bot/behaviors/correct"


@pytest.fixture
def broken_topic(staged, tmp_path):
    """Stage a policy with prompts on three private topics, and an incident in the first."""
    prompts = ({"prompt": f"{SUBJECTS[n % 3]} {n}", "expected": "42"} for n in range(60))
    (tmp_path / "private.jsonl").write_text("\n".join(map(json.dumps, prompts)))
    behavior = BY_TAG | {"by": "topic", "topics": 3, "epsilon": 0.5, "group_metrics": True}
    stage = staged(behaviors=[behavior], prompts="private.jsonl", script=lambda *_: "42")
    stage.play(2)
    stage.candidate.script = lambda prompt, _: "17" if "tumor" in prompt.text else "42"
    (alert,) = stage.play(20).alerts
    assert "tumor" in alert.summary
    return stage


def private_words(site, paths):
    pages = {path: site.client.get(path).raise_for_status().text for path in paths}
    pages["/?q=tumor"] = re.sub("q=tumor|value=.tumor", "", pages["/?q=tumor"])
    return {
        (path, word) for path in paths for word in " ".join(SUBJECTS).split() if word in pages[path]
    }


@pytest.mark.parametrize("token", [TOKEN, None])
def test_topics_are_numbered_for_whoever_may_not_read_prompts(broken_topic, token):
    with Viewer(broken_topic.database, token, local=bool(token), signed_in=False) as site:
        assert not private_words(site, PUBLIC + WITH_TEXT * (not token))
        assert "No policy matches" in site.words("/?q=tumor")
        (number,) = re.findall(r"in the group (topic \d)\.", site.words("/"))
        assert site.client.get(f"{API}/verdict").json()["shifted"] == [f"correct/{number}"]
        assert f'group="{number}",incident="1"' in site.client.get("/metrics").text
        if token:
            site.client.headers.update(bearer(token))
            said = site.client.get(API).json()
            words = said["open_incidents"][0]["group"]
            assert "tumor" in words and said["topics"][words] == number
            assert f"{words} {number}" in site.words("/policies/bot")
            assert "tumor" not in site.client.get("/metrics").text


def test_an_upgrade_numbers_the_topics_that_are_stored(broken_topic):
    migration = importlib.import_module("monitor.store.migrations.versions.0007_rows_and_topics")
    with broken_topic.database.write() as connection:
        connection.execute(schema.policies.update(), {"topics": None})
        migration._number_topics(connection)
    with Viewer(broken_topic.database, signed_in=False) as site:
        assert not private_words(site, PUBLIC)


@pytest.mark.parametrize("tokens", [{"token": "post"}, {"traffic_token": "post"}])
def test_once_a_token_is_set_loopback_sees_no_text_and_the_log_has_none(
    database, tmp_path, capsys, tokens
):
    path = traffic_policy(tmp_path, "canary", **QUICK)
    with DaemonThread(database, path, **tokens) as daemon:
        post(daemon, both(5, prompt="a secret", reply="a secret") + both(5, error="a secret"))
        wait_for(lambda: "reported" in (daemon.policy()["last_error"] or ""))
        with database.write("bot") as connection:
            epochs.pause(connection, "bot", 60, time.time(), "a secret")
        paths = "/", API, f"{API}/pairs", "/policies/bot", "/policies/bot/pairs/1/1", "/metrics"
        for path in (*paths, "/policies/bot/report", "/sign-in", "/sign-in?code=1.a"):
            response = daemon.client.get(path)
            assert "a secret" not in response.text and not response.cookies, path
        shown = daemon.client.get(f"{API}/pairs", headers=bearer("post")).text
        assert ("a secret" in shown) == ("token" in tokens)
    log = capsys.readouterr().err
    assert "reported" in log and "a secret" not in log


def test_a_link_runs_out_and_its_cookie_cannot_stand_for_a_bearer_token(broken_topic):
    with Viewer(broken_topic.database, signed_in=False) as site:
        with mock.patch.object(access, "LINK_SECONDS", -1):
            assert site.client.get(access.sign_in_link("", TOKEN)).status_code == 401
        assert site.client.get(access.sign_in_link("", "another")).status_code == 401
        link = access.sign_in_link("", TOKEN, "//elsewhere.invalid")
        assert TOKEN not in link and site.client.get(link).headers["location"] == "./"
        assert "tumor" in site.client.get(f"{API}/pairs").text
        assert site.client.post(f"{API}/ack").status_code == 401
        assert site.client.post("/policies/bot/actions", data={"action": "ack"}).status_code == 403


@pytest.mark.services
@pytest.mark.parametrize("variable", ["SHIFTWATCH_TOKEN", "SHIFTWATCH_TRAFFIC_TOKEN"])
def test_on_a_terminal_one_link_leads_to_the_replies(tmp_path, variable):
    path = traffic_policy(tmp_path, "canary", **QUICK)
    daemon = DaemonProcess(path, tmp_path / "state", env=os.environ | {variable: "post"})
    with daemon:
        assert "sign-in" not in daemon.log.read_text()
    screen, terminal = pty.openpty()
    with (
        subprocess.Popen(daemon.command, stderr=terminal, env=daemon.env) as process,
        os.fdopen(screen) as lines,
        chromium() as browser,
    ):
        try:
            os.close(terminal)
            link = next(line for line in lines if "/sign-in" in line).strip()
            browser.get(link)
            assert browser.current_url == f"{daemon.url}/"
            daemon = DaemonProcess(path, tmp_path / "state")
            daemon.client.base_url = browser.current_url
            post(daemon, both(3, reply="a secret"))
            wait_for(lambda: daemon.policy()["pairs"])
            browser.get(f"{browser.current_url}policies/bot/pairs/1/1")
            assert "a secret" in browser.page_source
        finally:
            process.kill()
