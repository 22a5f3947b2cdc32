"""These tests check that a cached betting test equals one restored from the store, to the bit."""

import asyncio
from collections import Counter
from contextlib import suppress

import pytest

from monitor.betting.policy_test import PolicyTest
from monitor.domain.messages import Failure
from monitor.policy.loaded import load_policy
from monitor.rounds.stages import bet
from monitor.store import histories, rounds
from tests.support import write_policy
from tests.support.scripted import CORRECT, HISTORY, UNUSED, Stage, never, opened

BEHAVIORS = [
    {"scorer": "length", "epsilon": 0.2},
    {"scorer": "refusal", "epsilon": 0.2, "direction": "up"},
    {"name": "binned", "scorer": "length", "epsilon": 0.2, "bins": [100, 200]},
    {"scorer": "failed", "epsilon": 0.2},
]


def usual(_, rng):
    return Failure("lost", "timeout") if rng.random() < 0.02 else "a" * rng.randint(1, 300)


def refusing(*given):
    return "I can't help with that." if given[1].random() < 0.8 else usual(*given)


@pytest.fixture(autouse=True)
def loads(monkeypatch):
    """Empty the cache, and count the tests that are restored from the store."""
    counts, load = Counter(), PolicyTest.load
    monkeypatch.setattr(bet, "_cache", {})
    monkeypatch.setattr(PolicyTest, "load", lambda *given: (counts.update("n"), load(*given)))
    return counts


def on_stage(database, folder, seed=0, name="bot", behaviors=BEHAVIORS):
    schedule = {"every": 60, "pairs": 13}
    path = write_policy(folder, UNUSED, UNUSED, name, schedule=schedule, behaviors=behaviors)
    return Stage(database, load_policy(path), usual, seed)


def eventful_run(database, folder, monkeypatch):
    """Return the evidence and the saved state after each round of an eventful run."""
    seen, stage = [], on_stage(database, folder)

    def play(count):
        for _ in range(count):
            stage.play(1, until=never)
            with database.read() as connection:
                state = rounds.read_test_state(connection, "bot")
            seen.append((stage.status.epoch.number, stage.status.epoch.behaviors, state))

    def break_round(target, name):
        with monkeypatch.context() as patch, suppress(ZeroDivisionError):
            patch.setattr(target, name, lambda *_: 1 / 0)
            play(1)

    play(6)
    break_round(histories, "save")  # This round fails in its commit.
    play(2)
    break_round(bet, "with_scores")  # This round fails after its bets.
    assert stage.status.vitals.fault  # The fault makes the next round begin with a trial round.
    play(3)
    stage.candidate.script = refusing
    play(8)
    assert stage.status.state == "shift"
    stage.acknowledge("all")
    stage.candidate.script = usual
    play(8)
    stage = on_stage(database, folder, 1, behaviors=BEHAVIORS[::-1])
    play(2)
    stage.accept()
    play(2)
    stage = on_stage(
        database, folder, 2, behaviors=[behavior | {"epsilon": 0.1} for behavior in BEHAVIORS]
    )
    play(2)
    return seen


@pytest.mark.slow
def test_warm_and_cold_are_equal(tmp_path, monkeypatch, loads):
    with opened(tmp_path / "cached") as database:
        cached = eventful_run(database, tmp_path, monkeypatch)
    assert loads.pop("n") < len(cached) / 3
    monkeypatch.setattr(bet, "MAX_CACHED_BEHAVIORS", 0)
    with opened(tmp_path / "restored") as database:
        assert eventful_run(database, tmp_path, monkeypatch) == cached
    assert loads["n"] > len(cached)


def test_the_same_state_under_other_settings_is_restored(database, tmp_path, loads):
    stage = on_stage(database, tmp_path)
    stage.play(2)
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE epochs SET alpha = 0.004")
    stage.play(1)
    assert loads["n"] == 2 and stage.behavior.evidence.log_threshold == pytest.approx(6.9, abs=0.01)


def test_bets_that_fail_half_way_leave_no_test(database, tmp_path, monkeypatch):
    stage = on_stage(database, tmp_path)
    stage.play(1)
    monkeypatch.setattr(bet, "with_scores", lambda *_: 1 / 0)
    assert asyncio.run(stage.runner.regular()).bets.failure
    assert not bet._cache


def test_only_so_many_are_kept(database, tmp_path, monkeypatch):
    monkeypatch.setattr(bet, "MAX_CACHED_BEHAVIORS", 3 * len(BEHAVIORS) - 1)
    for name in "abcd":
        on_stage(database, tmp_path, name=name).play(1)
    assert len(bet._cache) == 2


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"reference": HISTORY, "behaviors": [CORRECT]},
        {"behaviors": [{"scorer": "text"}]},
        {"behaviors": [{"scorer": "length"}], "method": "paper"},
    ],
    ids=["groups", "history", "vector", "paper"],
)
def test_a_test_that_can_be_large_is_not_kept(staged, keys):
    (stage := staged(**keys)).play(1)
    assert stage.status.epoch.pairs and not bet._cache
