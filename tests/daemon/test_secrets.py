"""Keys can be rotated, and neither they nor hostile text reach a place where they do harm."""

import base64
import html
import io
import json
import sqlite3
from contextlib import closing
from urllib.parse import quote, quote_plus

import httpx
import pytest

from monitor.datasets.export import write_csv
from monitor.policy.fingerprint import fingerprint
from monitor.policy.loaded import load_policy
from monitor.rounds.registration import register
from monitor.store import schema
from tests.support import Answer, DaemonThread, ask, play, write_policy
from tests.support.services import nginx
from tests.support.viewing import Viewer

KEY = "Zq9/Wm4+Xt7=Rv2&Kp5"
PLACES = {
    "variable": lambda spec, key: spec | {"api_key_env": "KEY"},
    "query": lambda spec, key: spec | {"url": f"{spec['url']}?v=1&key={quote(key, safe='')}"},
    "userinfo": lambda s, key: s | {"url": s["url"].replace("//", f"//me:{quote(key, safe='')}@")},
    "header": lambda spec, key: spec | {"headers": {"X-Api-Key": key}},
    "bearer": lambda spec, key: spec | {"headers": {"X-Gateway": f"Bearer {key}"}},
    "body": lambda spec, key: spec | {"body": {"extra": {"api_key": key}}},
}


def b64(text):
    return base64.b64encode(text.encode()).decode()


FORMS = [
    KEY,
    quote(KEY),
    quote_plus(KEY).replace("%2F", "%2f"),
    quote(quote(KEY, safe="")),
    html.escape(KEY),
    KEY.replace("/", "\\/").replace("&", "\\u0026"),
    *(b64(f"{user}:{KEY}") for user in ("", "m", "me")),
]


@pytest.mark.parametrize("place", PLACES)
def test_an_echoed_key_is_removed_in_any_form(server, monkeypatch, place):
    monkeypatch.setenv("KEY", KEY)
    fake = server()
    for form in FORMS:
        for answer in (Answer(f"bad: {form}".encode(), 401), f"you sent {form}"):
            fake.respond = lambda _, answer=answer: answer
            shown = repr(ask(PLACES[place](fake.endpoint(), KEY)))
            assert "[secret]" in shown and "Xt7" not in shown and form[8:18] not in shown, form


def test_a_placeholder_for_a_key_leaves_replies_alone(server, monkeypatch):
    monkeypatch.setenv("KEY", "EMPTY")
    spec = server(lambda _: "EMPTY question").endpoint(api_key_env="KEY")
    assert ask(spec | {"body": {"input_key": "question"}}).text == "EMPTY question"


@pytest.mark.parametrize("place", PLACES)
def test_rotating_a_key_begins_no_epoch_and_stores_none(database, server, tmp_path, place):
    def policy(key):
        spec = PLACES[place](fake.endpoint(), key)
        judge = {"scorer": "judge", "rubric": "Good?", "endpoint": spec}
        return load_policy(write_policy(tmp_path, spec, spec, behaviors=[judge]))

    fake = server()
    assert register(database, policy("first-secret")) and not register(database, policy("second"))
    with closing(sqlite3.connect(database.backend.name)) as db:
        assert "first-secret" not in "".join(db.iterdump())


@pytest.mark.parametrize(
    "changed",
    [
        {"url": "http://127.0.0.1:1/v1?v=2"},
        {"headers": {"x-route": "green"}},
        {"body": {"stop_token": "</s>"}},
        {"body": {"max_tokens": 5}},
    ],
)
def test_other_settings_still_begin_one(tmp_path, changed):
    spec = {"api": "openai", "url": "http://127.0.0.1:1/v1?v=1", "model": "m"}
    old, new = (load_policy(write_policy(tmp_path, spec, s)) for s in (spec, spec | changed))
    assert fingerprint(old) != fingerprint(new)


RELEASED = """\
name: bot
reference: &side
  api: openai
  url: "http://127.0.0.1:1/v1?key=first-secret"
  model: m
  headers: {authorization: Bearer first-secret, x-version: 1.10, x-agent: "007"}
candidate: {api: openai, url: "http://127.0.0.1:1/v1", model: m, headers: {x-route: blue}}
prompts: [hello]
behaviors: [{scorer: judge, rubric: Good, endpoint: *side}]
"""
# The release with storage format 0001 stored this fingerprint for that policy.
STORED = {
    "reference": "6f7d49e2a2d54528fb9fa7f792260695",
    "candidate": "f0b703cc6a07a6f58601f6ce1713537e",
    "prompts": "e7fe4b711bd8fe79c5bb3ba03683106e",
    "behaviors": "c8df733baa3bdddf5ae84db1a12f770c",
    "test settings": "44136fa355b3678a1146ad16f7e8649e",
}


@pytest.mark.parametrize(("old", "new"), [("", ""), ("blue", "green"), ("1.10", "1.20")])
def test_an_epoch_of_format_0001_goes_on_unless_its_policy_changed(database, tmp_path, old, new):
    def load(text):
        (tmp_path / "bot.yaml").write_text(text)
        return load_policy(tmp_path / "bot.yaml")

    register(database, load(RELEASED))
    with database.write() as connection:
        connection.execute(schema.epochs.update(), {"fingerprint": STORED})
        connection.exec_driver_sql("UPDATE policies SET receivers = NULL, vitals = NULL")
    text = RELEASED.replace(old, new)
    assert bool(register(database, load(text))) == bool(old)
    assert not register(database, load(text.replace("first-secret", "second-secret")))


@pytest.mark.parametrize(
    ("options", "directives", "status"),
    [
        ({}, ["proxy_http_version 1.1"], 401),
        ({"token": None, "traffic_token": "sesame"}, ["proxy_http_version 1.1"], 403),
        ({"token": None}, ["proxy_http_version 1.0"], 403),
        (
            {"token": None},
            ["proxy_http_version 1.1", "proxy_set_header X-Real-IP $remote_addr"],
            403,
        ),
        ({"token": None, "external_url": "https://w.example"}, ["proxy_http_version 1.1"], 403),
        ({"require_token": True, "token": None}, ["proxy_http_version 1.1"], 403),
    ],
)
def test_behind_nginx_replies_need_the_token(
    database, server, tmp_path, options, directives, status
):
    fake = server(lambda _: "private")
    play(database, load_policy(path := write_policy(tmp_path, fake, fake)))
    with (
        DaemonThread(database, path, max_rounds=0, **{"token": "sesame", **options}) as daemon,
        nginx(tmp_path, daemon.url, *directives) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        assert client.get("/api/v1/policies/bot/pairs").status_code == status
        assert "private" not in client.get("/policies/bot").text
        allowed = client.get("/api/v1/policies/bot/pairs", auth=("", "sesame"))
        assert ("private" in allowed.text) == (status == 401)


def test_a_lone_surrogate_that_is_already_stored_can_be_served(database, server, tmp_path):
    play(database, load_policy(write_policy(tmp_path, server(), server())))
    with database.write() as connection:
        reply = {"text": "a", "logprobs": [["\ud83d", -1.0]]}
        connection.execute(schema.pairs.update(), {"candidate": reply})
    with Viewer(database) as site:
        pairs = site.client.get("/api/v1/policies/bot/pairs?limit=999")
    assert json.loads(pairs.text)[0]["candidate"]["logprobs"] == [["\ud83d", -1.0]]


@pytest.mark.parametrize("terminal", [True, False])
def test_csv_cannot_steer_a_terminal_and_stays_exact_in_a_file(terminal):
    file = io.StringIO()
    file.isatty = lambda: terminal
    write_csv([{"candidate": "a\x1b[2J\x9b\u202e"}], file)
    assert ("a\\x1b[2J\\x9b\\u202e" if terminal else "a\x1b[2J\x9b\u202e") in file.getvalue()
