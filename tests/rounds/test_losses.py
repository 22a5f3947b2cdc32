"""These tests cover what failed requests do to the test, its verdict and its alerts."""

import itertools
import time

import pytest

from monitor.policy.loaded import load_policy
from tests.support import (
    BROKEN,
    REJECTED,
    Answer,
    alerts_of,
    asked,
    completion,
    dead_endpoint,
    play,
    sometimes,
    write_policy,
)

FAILED = {"scorer": "failed", "epsilon": 0.1, "direction": "up"}
LENGTH = {"scorer": "length", "epsilon": 0.3}


@pytest.fixture
def setup(server, tmp_path):
    def make(*behaviors, reference=None, **keys):
        candidate = server()
        sides = reference or server(), candidate.endpoint(retries=0)
        path = write_policy(tmp_path, *sides, behaviors=list(behaviors), **keys)
        return candidate, load_policy(path)

    return make


def every(nth, answer, otherwise="ok"):
    calls = itertools.count(1)
    return lambda _: otherwise if next(calls) % nth else answer


@pytest.mark.parametrize("answer", [BROKEN, Answer({}, 503)])
def test_a_pass_is_withdrawn_while_a_fifth_of_requests_fail(database, setup, answer):
    candidate, loaded = setup(LENGTH)
    assert play(database, loaded, 4).verdict() == "pass"
    candidate.respond = every(5, answer)
    status = play(database, loaded, 4)
    assert (status.state, status.epoch.verdict(), status.verdict()) == (
        "watching",
        "pass",
        "undecided",
    )
    candidate.respond = lambda _: "ok"
    assert play(database, loaded, 4).verdict() == "pass"


def test_rounds_of_one_pair_add_up_to_a_drop_rate(database, setup):
    candidate, loaded = setup({**LENGTH, "epsilon": 0.9}, schedule={"every": 1, "pairs": 1})
    candidate.respond = every(4, Answer({}, 503))
    assert "lack a reply" in play(database, loaded, 12).vitals.doubt


def test_lasting_losses_above_epsilon_raise_drop_rate(database, setup):
    candidate, loaded = setup({**LENGTH, "epsilon": 0.02})
    candidate.respond = every(16, REJECTED)
    assert not play(database, loaded, 4).firing
    status = play(database, loaded, 2)
    assert status.firing == {"drop_rate"} and status.drop_ratio < 0.1
    assert status.to_json()["behaviors"][0]["tolerance_in_effect"] == pytest.approx(0.08, abs=0.01)
    assert "(candidate: rejected) raise the tolerance of length" in alerts_of(database)[0].summary


def test_one_outage_is_not_a_lasting_loss(database, setup):
    candidate, loaded = setup({**LENGTH, "epsilon": 0.02})
    play(database, loaded)
    candidate.respond = lambda _: BROKEN
    play(database, loaded, 2)
    candidate.respond = lambda _: "ok"
    assert play(database, loaded, 6).epoch.behaviors[0].losses > 0.02
    assert not alerts_of(database)


def test_ties_count_as_drops_and_replay_as_ties(cli, database, server, tmp_path):
    def side(text):
        long = Answer({"error": {"code": "context_length_exceeded"}}, 400)
        return server(lambda body: {"bad": REJECTED, "long": long}.get(asked(body), text))

    keys = {"prompts": ["good", "bad", "long"], "alpha": 0.05}
    path = write_policy(tmp_path, side("ok"), side("changed"), **keys)
    status = play(database, load_policy(path), 6)
    (behavior,) = status.epoch.behaviors
    assert status.firing == {"drop_rate", "shift"} and behavior.losses == 0
    assert status.totals["pairs_incomplete"] / 96 == pytest.approx(2 / 3, abs=0.12)
    for name, exported, read in [
        ("texts.csv", [], ["--scorer", "length"]),
        ("scores.jsonl", ["--behavior", "length"], []),
    ]:
        cli("export", "bot", "--state", database.location, "--out", tmp_path / name, *exported)
        replayed = cli("replay", tmp_path / name, "--epsilon", 0.05, "--json", *read).json
        assert replayed["log_wealth"] == behavior.evidence.log_wealth
        assert 0 < replayed["incomplete"] <= status.totals["pairs_tied"]


def test_two_different_rejections_are_no_tie(database, server, tmp_path):
    def side(status):
        return server(lambda body: Answer({}, status) if asked(body) == "bad" else "ok")

    path = write_policy(tmp_path, side(400), side(422), prompts=["good", "bad"])
    assert play(database, load_policy(path), 2).epoch.behaviors[0].losses > 0.5


def test_failed_sees_first_attempts_once_a_round_and_recovers(database, server, tmp_path):
    candidate = server(every(2, "ok", otherwise=BROKEN))
    keys = {"behaviors": [{**FAILED, "epsilon": 0.3}], "schedule": {"every": 1, "pairs": 4}}
    path = write_policy(tmp_path, server(), candidate.endpoint(concurrency=1), alpha=0.2, **keys)
    loaded = load_policy(path)
    status = play(database, loaded, 6)
    assert status.state == "shift" and status.epoch.behaviors[0].evidence.pairs == 6
    assert not status.totals["pairs_incomplete"] and status.totals["retried_losses/candidate"] == 24
    assert status.spend.calls == 24 + len(candidate.requests) == 72
    (alert,) = alerts_of(database)
    assert "failed went up from 0% to 100%." in alert.summary
    assert alert.evidence["examples"][0]["candidate"] == "[after a retry] ok"
    candidate.respond = lambda _: "ok"
    assert play(database, loaded, 30, lambda s: s.epoch.number > 1).epoch.number == 2


def test_failed_goes_on_through_an_outage_and_then_stops_paying(cli, database, server, setup):
    reference = server()
    candidate, loaded = setup(LENGTH, FAILED, reference=reference, alpha=0.2)
    play(database, loaded)
    candidate.respond = lambda _: BROKEN
    status = play(database, loaded, 12)
    length, failed = (behavior.evidence for behavior in status.epoch.behaviors)
    assert status.firing == {"shift", "no_data"} and length.pairs == 32
    assert len(reference.requests) == 32 + failed.pairs - 2 < 32 + 11
    assert len(cli("export", "bot", "--json", "--state", database.location).json) == 32
    assert cli("report", "bot", "--json", "--state", database.location).json["shifted"]
    shares = cli("export", "bot", "--behavior", "failed", "--json", "--state", database.location)
    assert [row["candidate"] for row in shares.json] == [0] + [1] * (failed.pairs - 1)
    assert "lost" not in shares.out


def test_a_deadline_that_passes_while_a_retry_waits_loses_nothing(database, server, tmp_path):
    throttled = server(every(4, Answer({}, 429, {"retry-after": 50})))
    keys = {"behaviors": [FAILED], "schedule": {"every": 1, "pairs": 8, "deadline": 3}}
    status = play(database, load_policy(write_policy(tmp_path, server(), throttled, **keys)))
    failures = {key: count for key, count in status.totals.items() if key.startswith("failures/")}
    assert failures == {"failures/candidate/dropped/rate_limited": 2}
    assert status.vitals.first_losses == (0, 0)


def test_a_reference_that_is_down_does_not_make_the_candidate_look_worse(database, setup):
    candidate, loaded = setup({**FAILED, "epsilon": 0}, reference=dead_endpoint())
    candidate.respond = sometimes(0.5, BROKEN)
    assert play(database, loaded, 2).epoch.behaviors[0].evidence.pairs == 0


def test_failed_against_the_past_leaves_outages_out(database, setup, monkeypatch):
    clock = itertools.count(time.time(), 10)
    monkeypatch.setattr(time, "time", lambda: next(clock))
    candidate, loaded = setup(FAILED, reference={"api": "past", "lag": 1})
    assert play(database, loaded, 3).epoch.behaviors[0].evidence.pairs == 2
    candidate.respond = lambda _: BROKEN
    assert play(database, loaded, 3).epoch.behaviors[0].evidence.pairs == 2


def test_finish_reasons_are_counted_under_a_bounded_number_of_names(database, setup):
    candidate, loaded = setup(LENGTH)
    reasons = itertools.chain([None, "ended", "a/b"], map("r{}".format, itertools.count()))
    candidate.respond = lambda _: completion("ok", next(reasons))
    totals = play(database, loaded, 4).totals
    counts = {key[18:]: n for key, n in totals.items() if key.startswith("replies/candidate/")}
    assert (counts["missing"], counts["ended"], sum(counts.values())) == (1, 1, 64)
    assert len(counts) <= 32 and counts["other"] > 1
