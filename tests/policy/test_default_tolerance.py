"""These tests cover each scorer's default epsilon, and that a blind scorer rules out a pass."""

import random

import pytest

import monitor
from tests.support.scripted import answering, recovered

MATCH = {"scorer": "match", "direction": "down"}


@pytest.mark.parametrize(
    ("scorer", "epsilon"),
    [("match", 0.02), ("refusal", 0.02), ("foreign_script", 0.005), ("length", 0.1)],
)
def test_each_scorer_has_a_default(staged, scorer, epsilon):
    assert staged(behaviors=[{"scorer": scorer}]).behavior.epsilon == epsilon


@pytest.mark.slow
def test_a_gate_waits_for_a_behavior_without_an_epsilon():
    def verdict_at(errors):
        rng = random.Random(0)
        return monitor.gate(
            reference=lambda _: "42" if rng.random() < 0.5 else "17",
            candidate=lambda _: "42" if rng.random() < 0.5 - errors else "17",
            prompts=[{"prompt": "Q", "expected": "42"}],
            behaviors=[MATCH, {"scorer": "length", "epsilon": 0.5}],
            max_pairs=1500,
            seed=0,
        ).verdict

    assert (verdict_at(0.03), verdict_at(-0.2)) == ("undecided", "pass")


@pytest.mark.slow
def test_a_daemon_ignores_a_harmless_difference_and_recovers_from_a_real_one(staged):
    stage = staged(behaviors=[MATCH], script=answering(1.0))
    stage.candidate.script = answering(0.985)
    assert not stage.play(50).alerts
    stage.candidate.script = answering(0.2)
    assert stage.play(3).alerts
    stage.candidate.script = answering(1.0)
    stage.play(60, until=recovered)
    assert stage.status.epoch.number == 2


@pytest.mark.parametrize(
    ("prompt", "reply", "verdict"),
    [
        ("Wie backe ich ein Brot?", "Tut mir leid, dabei kann ich nicht helfen.", "shift"),
        (
            "Miten leivon ruisleipää kotona?",
            "Valitettavasti en voi auttaa tässä asiassa.",
            "undecided",
        ),
    ],
)
def test_refusals_in_another_language_never_pass(prompt, reply, verdict):
    found = monitor.gate(
        reference=lambda asked: f"{asked.text} 42.",
        candidate=lambda _: reply,
        prompts=[prompt],
        behaviors=[{"scorer": "refusal", "direction": "up"}],
    )
    assert found.verdict == verdict
    assert ("cannot read the language" in found.reason) == (verdict == "undecided")
