"""These tests run `watch` and `--once` as commands, against a host that can be made to change."""

import itertools
import json
import random
import stat
import zlib
from collections import deque
from pathlib import Path

import pytest
import yaml

from monitor.domain.errors import InputError
from monitor.workflows.watch import asking, choosing, vendors
from monitor.workflows.watch.writing import Allowance
from tests import ROOT
from tests.support import Answer, FakeServer, asked, completion, write_policy

PROMPTS = [f" {word} 語" for word in ("no", "1e3", 'say "x": y', "\u2028", *map(str, range(12)))]


class Host(FakeServer):
    """A `Host` has one answer to most prompts, and two to every other one."""

    def __init__(self):
        super().__init__(self.answer)
        self.model, self.name, self.hidden_tokens, self.lean = "old", "gpt-4.1-0414", 0, 0.5
        self.feels_load, self._foreign = False, deque(maxlen=20)
        self._rng, self._ids = random.Random(0), itertools.count()

    def answer(self, body):
        number = zlib.crc32(asked(body).encode())
        self._foreign.append(len(body["messages"]) > 1)
        lean = 0.1 + 0.8 * any(self._foreign) if self.feels_load else self.lean
        wavers = number % 2 and self._rng.random() < lean
        reply = completion(f"{self.model} {number % 97}{'!' * wavers}")
        reply["usage"]["prompt_tokens"] = len(asked(body)) + self.hidden_tokens
        return reply | {"id": f"r{next(self._ids)}", "model": self.name}


@pytest.fixture
def host():
    with Host() as host:
        yield host


@pytest.fixture
def watch(cli, host, tmp_path, monkeypatch):
    """Return a function that runs `watch --once` on the host, with a short set-up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-tests")
    monkeypatch.setattr(choosing, "MAX_CALLS", 0)
    (tmp_path / "mine.jsonl").write_text("\n".join(json.dumps({"prompt": p}) for p in PROMPTS))

    def run(*flags, model="gpt-4.1", status=0):
        return cli(
            "watch",
            model,
            "--url",
            f"{host.url}/v1",
            "--prompts",
            "mine.jsonl",
            "--once",
            *flags,
            status=status,
        )

    return run


def written():
    return yaml.safe_load(Path("policy.yaml").read_text("utf-8"))


def test_watch_sets_up_goes_on_and_fires_on_its_first_day(watch, host, server, tmp_path, cli):
    hook = server(lambda _: {})
    said = watch("--dollars", "1", "--alert", hook.url)
    assert "Setting up takes up to 778 short calls, which cost about $0.0" in said.out
    assert "another model: in about" in said.out
    policy = written()
    assert [one["scorer"] for one in policy["behaviors"]] == [
        "unusual",
        "text",
        "prompt_tokens",
        "failed",
    ]
    assert policy["behaviors"][1]["epsilon"] >= 0.05 and policy["budget"] == {"dollars": 0.0322}
    assert (
        {text for text in map(asked, host.bodies) if not text.startswith("Count up from")}
        == {*PROMPTS}
        == {p["prompt"] for p in policy["prompts"]}
    )
    assert host.requests[0]["headers"]["authorization"] == "Bearer sk-of-the-tests"
    assert stat.S_IMODE((tmp_path / "policy.yaml").stat().st_mode) == 0o600
    calls = len(host.requests)
    watch("--dollars", "1", "--alert", hook.url)
    assert len(host.requests) - calls == policy["schedule"]["pairs"] and not hook.requests
    host.model = "new"
    assert ', now "new ' in watch(status=1).out
    assert hook.bodies[0]["behavior"] == "unusual"
    assert hook.bodies[0]["examples"][0]["candidate_extracted"].startswith('usually "old ')
    assert "--calls differs from policy.yaml" in watch("--calls", "50", status=2).err
    assert "is another policy" in watch(model="gpt-5", status=2).err
    cli("ack", "gpt-4.1", "--restart")
    assert "has not learned the prompts" in watch().out
    host.hidden_tokens = 1
    watch(status=1)
    assert (hook.bodies[-1]["behavior"], hook.bodies[-1]["severity"]) == ("prompt_tokens", "ticket")


def test_a_second_run_neither_replaces_a_policy_nor_begins_an_epoch(watch, host, monkeypatch):
    monkeypatch.setenv("SHIFTWATCH_FLEET_ALPHA", "0.01")
    watch()
    assert "epoch 1," in watch().out
    calls = len(host.requests)
    assert "has a policy named gpt-4.1 already" in watch("--out", "b.yaml", status=2).err
    assert len(host.requests) == calls


def test_a_model_that_reasons_and_rejects_settings_is_asked_as_it_likes(watch, host):
    def fussy(body):
        for key, why in (
            ("temperature", "Unsupported value: 'temperature'"),
            ("max_tokens", "Use 'max_completion_tokens' instead."),
        ):
            if key in body:
                return Answer({"error": {"message": why}}, 400)
        if body.get("reasoning_effort") == "none":
            return Answer({"error": {"message": "'none' is not supported"}}, 400)
        reply = (
            host.answer(body) if body["max_completion_tokens"] > 100 else completion("", "length")
        )
        reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": 9}
        return reply

    host.respond = fussy
    watch("--calls", "100")
    policy = written()
    assert policy["generation"] == {"max_tokens": asking.ROOM_TOKENS}
    assert policy["candidate"]["body"] == {"reasoning_effort": "minimal"}
    assert policy["budget"] == {"calls": 100}


def test_an_endpoint_that_cannot_be_watched_leaves_no_policy(watch, host, tmp_path):
    numbers = itertools.count()
    host.respond = lambda _: f"Reply {next(numbers)}"
    assert "too unsteady to watch" in watch(status=4).err
    host.respond = lambda _: Answer({"error": {"message": "Incorrect key sk-of-the-tests"}}, 401)
    calls, error = len(host.requests), watch(status=4).err
    assert "does not answer (auth" in error and "sk-of-the-tests" not in error
    assert len(host.requests) - calls == 3 and not (tmp_path / "policy.yaml").exists()


def test_a_set_up_stops_at_once_when_the_account_is_empty(watch, host):
    empty = Answer({"error": {"message": "No credit", "code": "insufficient_quota"}}, 429)
    host.respond = lambda body: host.answer(body) if len(host.requests) < 50 else empty
    assert "has stopped answering (billing" in watch(status=4).err and len(host.requests) < 200


def test_the_promised_times_keep_to_the_dollars(watch, cli, tmp_path):
    watch("--dollars", "0.1")

    def hours():
        return cli("check", "policy.yaml", "--json").out.partition('"hours": ')[2].partition(",")[0]

    within = float(hours())
    Path("policy.yaml").write_text(yaml.safe_dump(written() | {"budget": {"dollars": 9}}))
    assert float(hours()) < within / 2


def test_nothing_is_asked_before_the_user_agrees_or_after_a_bad_flag(watch, host, monkeypatch):
    assert "buys under 10 calls a day" in watch("--dollars", "0.0001", status=2).err
    assert "--alert takes a URL" in watch("--alert", "NOT_SET", status=2).err
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
    assert "declined" in watch(status=2).err
    assert not host.requests


@pytest.mark.parametrize(
    ("model", "api", "host", "variable"),
    [
        ("gpt-4.1", "openai", "api.openai.com", "OPENAI_API_KEY"),
        ("o3-pro", "responses", "api.openai.com", "OPENAI_API_KEY"),
        ("claude-sonnet-4-5", "anthropic", "api.anthropic.com", "ANTHROPIC_API_KEY"),
        ("gemini-2.5-flash", "gemini", "generativelanguage.googleapis.com", "GEMINI_API_KEY"),
        ("mistral-small-latest", "openai", "api.mistral.ai", "MISTRAL_API_KEY"),
    ],
)
def test_a_name_gives_the_vendor_whose_key_goes_nowhere_else(
    monkeypatch, model, api, host, variable
):
    monkeypatch.delenv(variable, raising=False)
    monkeypatch.delenv(variable.replace("API_KEY", "BASE_URL"), raising=False)
    with pytest.raises(InputError, match=f"{variable} is not set"):
        vendors.endpoint_of(model, None, None, None)
    monkeypatch.setenv(variable, "key")
    endpoint = vendors.endpoint_of(model, None, None, None)
    assert (endpoint["api"], endpoint["api_key_env"]) == (api, variable)
    assert endpoint["url"].startswith(f"https://{host}")
    assert "api_key_env" not in vendors.endpoint_of(model, None, "https://other.example/v1", None)


@pytest.mark.parametrize("per_call", [1e-6, 1.3e-4, 2e-3])
def test_a_schedule_uses_most_of_its_dollars_and_never_more(per_call):
    allowance = Allowance.of(1.0, None, per_call)
    schedule = allowance.schedule
    minutes = int(schedule["every"][:-1]) * (60 if schedule["every"][-1] == "h" else 1)
    assert (
        0.7
        < 31 * schedule["pairs"] * 1440 / minutes * per_call
        < 31 * allowance.budget["dollars"]
        <= 1
    )


def test_run_once_keeps_to_a_budget_in_dollars_and_leaves_other_policies_alone(cli, host, tmp_path):
    priced = host.endpoint(price={"input": 0, "output": 500})  # A reply costs $0.001.
    keys = {"schedule": {"every": "1h", "pairs": 8}, "generation": {"max_tokens": 2}}
    keys |= {"behaviors": [{"scorer": "length"}], "prompts": ["Hi"], "budget": {"dollars": 0.0205}}
    state = "--state", tmp_path / "state"
    paths = [write_policy(tmp_path, {"api": "history"}, priced, name, **keys) for name in "ab"]
    for _ in range(4):
        cli("run", paths[0], "--once", *state)
    assert len(host.requests) == 20
    cli("run", paths[1], "--once", *state)
    assert cli("status", "a", "--json", *state).json["idle"] == "budget_spent"
    unpriced = write_policy(tmp_path, {"api": "history"}, host.endpoint(), "c", **keys)
    assert "no price is known for m" in cli("run", unpriced, "--once", *state, status=2).err


def test_the_scheduled_workflow_keeps_the_state_even_after_a_shift():
    steps = yaml.safe_load((ROOT / "deploy/ci/watch.yaml").read_text())["jobs"]["watch"]["steps"]
    restore, run, save = steps[-3:]
    assert "--once" in run["run"] and "always()" in save["if"]
    assert restore["with"]["path"] == save["with"]["path"] == "shiftwatch-state"


@pytest.mark.models
def test_the_demo_learns_a_real_model_and_catches_its_swap(cli):
    said = cli("demo", "--json", status=0).json
    assert 0 < said["pairs"] - said["swapped_at"] <= 32
    assert said["alerts"][0]["examples"][0]["candidate_extracted"].startswith('usually "')


def test_frequencies_that_depend_on_the_load_are_not_watched(watch, host):
    host.feels_load = True
    assert "depends on its load" in watch().out
    unusual, *others = written()["behaviors"]
    assert unusual["epsilon"] > 0.05 and "text" not in [one["scorer"] for one in others]
