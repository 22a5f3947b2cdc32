"""These tests cover policy files: their errors, defaults, fingerprints and schedules."""

from datetime import UTC, datetime

import pytest

from monitor import InputError
from monitor.config.cron import cron_trigger
from monitor.policy.fingerprint import fingerprint
from monitor.policy.loaded import load_policies, load_policy
from tests.support import dead_endpoint, write_policy

GOOD = """\
name: bot
reference: {api: openai, url: "http://127.0.0.1:8001/v1", model: prod}
candidate: {api: openai, url: "http://127.0.0.1:8002/v1", model: canary}
prompts: builtin:starter
schedule: {every: 5m, pairs: 32}
behaviors:
  - {scorer: length, epsilon: 0.1}
"""


@pytest.fixture
def load(tmp_path):
    def load(old="", new="", encoding="utf-8"):
        path = tmp_path / "bot.yaml"
        path.write_text(GOOD.replace(old, new, 1) if old else GOOD + new, encoding=encoding)
        return load_policy(path)

    return load


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("schedule", "shedule", ":5: shedule: unknown key; did you mean 'schedule'?"),
        ("epsilon", "epsilom", ":7: behaviors[0].epsilom: unknown key; did you mean 'epsilon'?"),
        (": 0.1", ": 5", ":7: behaviors[0].epsilon: epsilon must be at least 0 and below 1"),
        (": 0.1", ": lots", ":7: behaviors[0].epsilon: must be a number, like 0.02"),
        ("length", "lenght", ":7: behaviors[0].scorer: 'lenght' is not a scorer; did you mean"),
        ("length", "regex", ":7: behaviors[0].pattern: is required; add it"),
        ("length", "regex, pattern: '('", ":7: behaviors[0].pattern: is not a regular expression"),
        ("openai", "opnai", ":2: reference.api: is unknown; did you mean 'openai'?"),
        (", model: prod", "", ":2: reference.model: is required; add it"),
        ("http://127", "127", ":2: reference.url: is not an HTTP URL"),
        ("5m", "often", ":5: schedule.every: 'often' is not a duration; write it like 30s"),
        ("5m", "10ms", ":5: schedule.every: is too short; use 1s or more"),
        ("every: 5m", "cron: '61 * * * *'", ":5: schedule.cron: '61' is not a valid minute"),
        ("pairs: 32", "pairs: true", ":5: schedule.pairs: must be a number"),
        ("starter", "nope", ":4: prompts: 'nope' is no built-in set"),
        ("builtin:starter", "~nobody-here/a.jsonl", "a.jsonl: No such file or directory"),
        ("prod}", "prod, ca_file: ~nobody-here/a.pem}", ":2: reference.ca_file:"),
        ("every: 5m", "cron: '0 0 30 2 *'", ":5: schedule.cron: never matches a date"),
        ("length", "failed, bins: [0.5]", ":7: behaviors[0].bins: does not apply to failed"),
        ("builtin:starter", "gone.jsonl", "gone.jsonl: No such file or directory; check the path"),
        ("", "  - {scorer: length}", ":8: behaviors[1].name: 'length' is used twice"),
        ("", "name: again", ":8: name: is also set on line 1; keep one of the two"),
        ("  - {", "\t- {", ":7: has a tab, which YAML forbids here; use spaces"),
        ("", "alerts: [{type: webhook}]", ":8: alerts[0].url: set either url or url_env"),
        ("length", "latency, bins: [2, 1]", ":7: behaviors[0].bins: bins must be 1 to 63"),
        (
            "length, epsilon: 0.1",
            "latency, epsilon: 0",
            ":7: behaviors[0].epsilon: must be above 0",
        ),
        ("length", "text, direction: up", ":7: behaviors[0].direction: does not apply to a vector"),
        ("length", "length, tags: sience", ":7: behaviors[0].tags: no prompt has these tags; did"),
        ("prod}", "prod, body: {seed: 0}}", ":2: reference.body.seed: one seed in every round"),
        ("prod}", "prod, ca_file: gone.pem}", ":2: reference.ca_file:"),
        ("openai", "anthropic", "generation.max_tokens: is required by api anthropic"),
        ("", "---\nname: other", ":8: starts a second document"),
        ("", "x: " + "[" * 5000, "is nested over 32 levels deep"),
        ("", "x: &x [*x]", "expands past 100,000 values or 32 levels"),
        ("", "#" * (1 << 20), "is over the 1 MiB limit"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_policy_names_file_key_and_fix(load, old, new, message):
    with pytest.raises(InputError) as error:
        load(old, new)
    assert "bot.yaml" in str(error.value) and message in str(error.value)


def test_a_misplaced_secret_is_not_repeated(load):
    with pytest.raises(InputError) as error:
        load("model: prod", "model: prod, api_key_env: sk-12345")
    assert "sk-12345" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scalars_mean_what_people_mean(load, encoding):
    rows = "[{prompt: Is it é, expected: no}, {prompt: Agent, expected: 007}]\nalpha: 1e-3"
    loaded = load("builtin:starter", rows, encoding)
    assert loaded.policy.alpha == 0.001
    assert [prompt.expected for prompt in loaded.prompts] == [("no",), ("007",)]


def test_defaults_and_relative_paths(load, tmp_path):
    (tmp_path / "own.jsonl").write_text('{"prompt": "hi"}\n')
    loaded = load("builtin:starter", "own.jsonl")
    behavior = loaded.policy.behaviors[0]
    assert (loaded.policy.alpha, behavior.name, behavior.direction) == (0.01, "length", "any")
    assert loaded.prompts[0].text == "hi"


def test_match_needs_expected(load):
    with pytest.raises(InputError, match="'hi' has no `expected`"):
        load(GOOD[GOOD.index("builtin") :], "[hi]\nbehaviors: [{scorer: match}]")


def test_two_policies_cannot_share_a_name(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(GOOD)
    with pytest.raises(InputError, match=r"b\.yaml:1: name: is also the name in .*a\.yaml"):
        load_policies([tmp_path])


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("5m", "1h", True),
        ("prod", "prod, api_key_env: K, timeout: 5s, concurrency: 2", True),
        ("", "alerts: [{type: webhook, url: 'http://127.0.0.1:1'}]\nalpha: 0.01", True),
        ("canary", "other", False),
        (": 0.1", ": 0.2", False),
        ("length", "length, unit: words", False),
        ("", "alpha: 0.05", False),
        ("", "generation: {temperature: 1}", False),
        ("builtin:starter", "[hi]", False),
    ],
)
def test_only_what_is_tested_is_in_the_fingerprint(load, old, new, same):
    assert (fingerprint(load(old, new)) == fingerprint(load())) is same


@pytest.mark.parametrize(
    ("line", "day"),
    [
        ("0 0 * * 0", 7),
        ("0 0 * * 7", 7),
        ("0 0 * * mon-fri", 2),
        ("0 0 20 * 3", 3),
        ("@weekly", 7),
        ("0 0 * * sat-sun", 6),
    ],
)
def test_cron_means_what_crontab_means(line, day):
    monday_noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    assert cron_trigger(line, "UTC").get_next_fire_time(None, monday_noon).day == day


def test_rounds_per_day_of_a_cron_line(load):
    assert load("every: 5m", "cron: '*/30 * * * *'").policy.schedule.rounds_per_day() == 48


@pytest.mark.parametrize(
    ("line", "start", "wanted"),
    [
        # In Berlin, 02:00 to 03:00 is skipped on 29 March 2026, and comes twice on 25 October.
        ("30 2 * * *", "03-28 12:00", ["03-29 01:00", "03-30 00:30"]),
        ("30 2 * * *", "10-24 12:00", ["10-25 00:30", "10-26 01:30"]),
        ("30 2 * * *", "10-25 01:10", ["10-26 01:30"]),
        ("0 0 * * *", "03-28 12:00", ["03-28 23:00", "03-29 22:00"]),
        (
            "*/30 * * * *",
            "10-25 00:10",
            ["10-25 00:30", "10-25 01:00", "10-25 01:30", "10-25 02:00"],
        ),
        ("*/30 * * * *", "03-29 00:10", ["03-29 00:30", "03-29 01:00", "03-29 01:30"]),
    ],
)
def test_cron_across_a_clock_change(line, start, wanted):
    trigger, times = cron_trigger(line, "Europe/Berlin"), [None]
    now = datetime.fromisoformat(f"2026-{start}Z")
    for _ in wanted:
        times.append(now := trigger.get_next_fire_time(times[-1], now))
    assert [f"{time.astimezone(UTC):%m-%d %H:%M}" for time in times[1:]] == wanted


def test_header_values_keep_their_spelling(load):
    headers = "headers: {a: 1.10, b: 007, c: 1e3, d: True, <<: {e: 0.50}}, body: {n: 1.10}"
    spec = load("prod}", f"prod, {headers}}}").policy.reference
    assert spec.headers == {"a": "1.10", "b": "007", "c": "1e3", "d": "True", "e": "0.50"}
    assert spec.body == {"n": 1.1}


def test_latency_needs_two_live_endpoints_and_failed_does_not(tmp_path):
    def load(scorer):
        behaviors = [{"scorer": scorer, "epsilon": 0.1}]
        path = write_policy(tmp_path, {"api": "recorded"}, dead_endpoint(), behaviors=behaviors)
        return load_policy(path)

    assert load("failed").scorers
    with pytest.raises(InputError, match="needs two live endpoints"):
        load("latency")


def test_check_warns_if_the_sides_retry_differently(cli, tmp_path):
    path = write_policy(tmp_path, dead_endpoint(retries=0), dead_endpoint(retries=3))
    assert "candidate.retries: is 3, and the reference's is 0" in cli("check", path).out
