"""These seeded simulations check the false-alarm bound of the tests that remember each prompt."""

from dataclasses import replace

import numpy as np
import pytest

from monitor.betting.history.forecasts import Forecasts
from monitor.betting.memory.replies import MAX_OLD, MAX_RECENT, ReplyMemory
from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.betting.prompt_mix import PromptMix
from monitor.domain.evidence import Tolerance

ALPHA, ROUND = 0.1, 64
NO_GROUPS = np.empty(0, int), np.empty(0, int)
VECTORS = Tolerance(0.001, history="history", memory="memory", vectors=True)


def labelled(epsilon, memory="memory"):
    return Tolerance(epsilon, "down", yes_no=True, history="history", memory=memory)


def mix_of(prompts):
    return PromptMix(np.arange(prompts), np.full((1, prompts), 1 / prompts))


def begun(tolerance, prompts, seed=0, saved=(None, None)):
    test = PolicyTest({"b": tolerance}, ALPHA, seed)
    test.load(*saved, {"b": mix_of(prompts)})
    return test


def play(test, rng, prompts, reply, rounds, first=0):
    """Return the number of replies after which the test fired, or None."""
    for number in range(first, first + rounds):
        asked = rng.integers(prompts, size=ROUND)
        scores = reply(rng, asked, number)
        pairs = np.stack([np.full_like(scores, np.nan), scores], axis=1)
        test.feed("b", pairs, Feeds(np.arange(ROUND), *NO_GROUPS, asked))
        if test.evidence["b"].shifted:
            return test.evidence["b"].detected_at
    return None


def alarms(tolerance, prompts, reply, rounds, streams):
    runs = (
        (begun(tolerance, prompts, seed), np.random.default_rng(seed)) for seed in range(streams)
    )
    return [play(test, rng, prompts, reply, rounds) for test, rng in runs]


def free_text(rng, asked, _):
    """Return replies that never repeat, so that any witness can learn its sample by heart."""
    return (
        rng.random((len(asked), 256)) < 0.1 + 0.2 * (np.arange(256) % 8 == asked[:, None] % 8)
    ) * 1.0


def few_replies(rng, asked, _):
    return np.eye(16)[(asked + rng.geometric(0.5, len(asked))) % 16]


def commonest_lost_at_first(rng, asked, number):
    replies = np.eye(16)[rng.geometric(0.5, len(asked)) % 16]
    return np.where((replies[:, 1:2] == 1) & (number < 8), np.nan, replies)


@pytest.mark.parametrize(
    ("reply", "prompts"),
    [(free_text, 8), (few_replies, 8), (few_replies, 300), (commonest_lost_at_first, 4)],
)
@pytest.mark.parametrize("streams", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_an_unchanged_model_stays_within_alpha_against_a_sample_of_itself(reply, prompts, streams):
    fired = alarms(VECTORS, prompts, reply, 16 if streams < 10 else 40, streams)
    assert sum(map(bool, fired)) <= ALPHA * streams


def test_a_witness_does_not_depend_on_the_replies_that_bound_it():
    def values(test):
        witness, probes = test.behaviors["b"].witness, np.stack([np.zeros((16, 16)), np.eye(16)], 1)
        witness._bounded = None
        sides = witness.bets(probes).values
        return sides[:, 0], sides[:, 1] / sides[:, 1].max(axis=0)

    test = begun(VECTORS, 4)
    play(test, np.random.default_rng(0), 4, few_replies, 8)
    bounds, witnesses = values(test)
    old = test.memory_of("b")._old
    old[old[:, 2] == 1, 1] = 0
    new_bounds, new_witnesses = values(test)
    assert np.allclose(witnesses, new_witnesses) and not np.allclose(bounds, new_bounds)


def test_a_memory_is_bounded():
    memory, rng = ReplyMemory(), np.random.default_rng(0)
    memory.use(mix_of(10))
    for _ in range(12):
        memory.add(rng.integers(10, size=1000), rng.normal(size=(1000, 4)))
    state = memory.state()
    assert MAX_OLD - 10 <= len(state["old"]) <= MAX_OLD and len(state["recent"]) == MAX_RECENT
    assert len(state["vectors"]) <= MAX_OLD + MAX_RECENT


def right(rates):
    """Return replies that are right at each prompt's rate, which may depend on the round."""
    return lambda rng, asked, number: (rng.random(len(asked)) < rates(number)[asked]) * 1.0


HALF = np.arange(20) % 2 * 1.0


@pytest.mark.parametrize(
    "reply",
    [
        right(lambda number: HALF * (1 - 0.04 * (number >= 15))),
        right(lambda number: HALF if number % 10 < 5 else 1 - HALF),
        right(lambda number: np.where(number >= 15, 0.48, HALF)),
        right(lambda _: np.r_[np.ones(19), 0.0]),
        lambda rng, asked, number: np.where(HALF[asked] == (number >= 15), np.nan, HALF[asked]),
    ],
    ids=["at epsilon", "forecasts upside down", "forecasts useless", "one hard prompt", "lost"],
)
def test_forecasts_keep_false_alarms_within_alpha(reply):
    assert sum(map(bool, alarms(labelled(0.02), 20, reply, 40, 10))) <= ALPHA * 10


def test_forecasts_find_a_fall_sooner():
    reply = right(lambda number: HALF * (1 - 0.2 * (number >= 30)))
    delays = [
        np.median(
            [(row or 9999) - 30 * ROUND for row in alarms(labelled(0.02, memory), 20, reply, 90, 5)]
        )
        for memory in ("memory", None)
    ]
    assert 0 < 2 * delays[0] < delays[1]


def test_each_test_has_the_mean_forecast_of_its_prompts():
    forecasts, shares = Forecasts(), np.array([[0.25, 0.25, 0.25], [0.0, 0.5, 0.5]])
    forecasts.use(PromptMix(np.arange(3), shares))  # A fourth prompt is beyond the memory's size.
    ids = np.arange(4)
    forecasts.of(ids, np.zeros(4, int), 1)
    forecasts.learn(ids, np.array([[1.0], [0.0], [np.nan], [1.0]]))
    rates = forecasts.of(ids, np.zeros(4, int), 1).of_prompt[:, 0]
    means = forecasts.of(ids[:2], np.arange(2), 1).of_test[:, 0]
    assert rates[1] < rates[2] < rates[0] and np.allclose(means, [rates.mean(), rates[1:3].mean()])


def test_a_test_that_was_saved_without_forecasts_keeps_its_evidence():
    reply, rng = right(lambda number: HALF * (1 - 0.25 * (number >= 30))), np.random.default_rng(0)
    old = begun(labelled(0.02, None), 20)
    assert not play(old, rng, 20, reply, 36)
    new = begun(labelled(0.02), 20, saved=(old.save(), old.save_histories("b")))
    assert new.evidence["b"].log_wealth == pytest.approx(old.evidence["b"].log_wealth)
    assert play(new, rng, 20, reply, 60, first=36)


def heads(before, after, onset, lost=0.0):
    """Return replies of two kinds. Over the first ten rounds, a share of them is `lost`."""

    def reply(rng, asked, number):
        kinds = (rng.random(len(asked)) < (before if number < onset else after)) == asked % 2
        return np.where(
            rng.random((len(asked), 1)) < lost * (number < 10), np.nan, np.eye(2)[kinds * 1]
        )

    return reply


@pytest.mark.parametrize(
    "reply", [heads(0.8, 0.42, 6), heads(0.8, 0.55, 30, 0.4)], ids=["young", "lossy"]
)
def test_a_young_or_lossy_memory_does_not_hide_a_change(reply):
    assert all(alarms(replace(VECTORS, epsilon=0.05), 10, reply, 60, 2))
