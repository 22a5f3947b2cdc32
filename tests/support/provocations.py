"""This module has unchanged models that could provoke a false alarm from groups, follow-ups or a
history.

Each function plays one seeded run, and says whether it fired. Where a rule of the design is what
prevents that, `rule=False` takes the rule away.
"""

import json
import random
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.domain.evidence import Tolerance
from monitor.domain.messages import Failure, Reply
from monitor.policy.grouping import PromptSets
from monitor.policy.loaded import load_policy
from monitor.rounds.sources.history import HistorySource
from tests.support import write_policy
from tests.support.scripted import BY_TAG, CORRECT, HISTORY, UNUSED, Stage, opened

ALPHA = 0.05
BUSY = Failure("dropped", "rate_limited", status=429)
LOST = Failure("lost", "server_error", status=500)


@contextmanager
def staged(seed, rows, script, behaviors, reference=UNUSED, candidate=UNUSED, **keys):
    """Stage a policy with follow-ups, on prompts that are given as rows."""
    with tempfile.TemporaryDirectory() as name, opened(Path(name) / "state") as database:
        (Path(name) / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
        schedule = {"every": 1800, "pairs": 32, "follow_up": 256}
        keys = {"alpha": ALPHA, "seed": seed, "schedule": schedule, "behaviors": behaviors, **keys}
        path = write_policy(Path(name), reference, candidate, prompts="prompts.jsonl", **keys)
        yield Stage(database, load_policy(path), script, seed)


def questions(tags):
    return [
        {"prompt": str(n), "expected": "42", "tags": prompt_tags}
        for n, prompt_tags in enumerate(tags)
    ]


def right(chance):
    """Return a script that is right with the probability `chance(number of the prompt)`."""
    return lambda prompt, rng: "42" if rng.random() < chance(int(prompt.text)) else "17"


def fed_directly(tolerance, seed, groups, pairs):
    """Feed a test without rounds, and return its findings. `groups` has each pair's group."""
    test, rows = PolicyTest({"x": tolerance}, ALPHA, seed), np.arange(len(pairs))
    grouped = rows if tolerance.groups else rows[:0]
    return test.feed("x", pairs, Feeds(rows, grouped, groups[grouped]))[0]


def groups_at_tolerance(seed, pairs=4000, *, history=False, yes_no=True):
    """Half of the groups are worse by exactly `group_epsilon`, and the overall rate by exactly
    epsilon."""
    rng = np.random.default_rng([6, seed])
    groups = rng.integers(10, size=pairs)
    moved = np.where(groups < 5, 0.15, -0.09) * (np.arange(pairs) >= pairs // 2 * history)
    bad = rng.random((pairs, 2)) < 0.3 + np.c_[0 * moved, moved]
    scores = 1.0 * bad if yes_no else bad + rng.random(bad.shape) / 2
    name = "own" if history else None
    tolerance = Tolerance(0.03, "up", yes_no=yes_no, groups=10, group_epsilon=0.15, history=name)
    return bool(fed_directly(tolerance, seed, groups, scores).fired)


def wandering_history(seed, replies=20_000, rate=0.07, epsilon=0.03):
    """The rate lies at its lowest long enough to be learned, then swings, then stays at the top."""
    rng, third = np.random.default_rng([7, seed]), replies // 3
    swings = (np.sin(np.arange(third) / 150) + 1) / 2
    rates = rate + epsilon * np.r_[np.zeros(third), swings, np.ones(third)]
    scores = np.c_[np.full(len(rates), np.nan), rng.random(len(rates)) < rates]
    tolerance = Tolerance(epsilon, "any", yes_no=True, history="own")
    return bool(fed_directly(tolerance, seed, np.zeros(len(rates), int), scores).fired)


def harmless_flips(seed, rounds=60, *, rule=True):
    """As many prompts turn right as turn wrong, and at most three of a group's twenty."""
    rng = random.Random(seed)
    worse = {20 * group + n for group in rng.sample(range(10), 3) for n in range(3)}
    better = set(rng.sample(sorted(set(range(200)) - worse), len(worse)))
    behavior = BY_TAG | {"group_epsilon": 0.15 if rule else CORRECT["epsilon"]}
    rows = questions([[f"t{n // 20}"] for n in range(200)])
    with staged(seed, rows, right(lambda n: n not in better), [behavior]) as stage:
        stage.candidate.script = right(lambda n: n not in worse)
        return bool(stage.play(rounds).alerts)


def overlapping_tags(seed, rounds=60, *, rule=True):
    """Two tags are each at their tolerance, all of it on the few prompts that they share. Other
    prompts got better, so the overall rate has not moved."""
    tags = [["a", "b"]] * 6 + [["a"]] * 34 + [["b"]] * 34 + [["c"]] * 26
    with (
        staged(seed, questions(tags), right(lambda n: n < 94), [BY_TAG]) as stage,
        ExitStack() as to,
    ):
        stage.candidate.script = right(lambda n: n >= 6)
        if not rule:
            fed = PromptSets.fed
            to.enter_context(mock.patch.object(PromptSets, "fed", lambda s, p, _: fed(s, p, None)))
        return bool(stage.play(rounds).alerts)


def short_lived_cache(seed, rounds=60, *, rule=True, ids=False):
    """Each side's gateway keeps a reply for ten minutes. Without the rule, they are said to have no
    cache."""
    model = right(lambda _: 0.5)

    def gateway(kept):
        def reply(prompt, rng):
            if kept.get(prompt.text, (None, 0))[1] <= stage.now:
                name = f"{prompt.text} {stage.now}" if ids else None
                kept[prompt.text] = Reply(model(prompt, rng), id=name), stage.now + 600
            return kept[prompt.text][0]

        return reply

    side = UNUSED if rule else UNUSED | {"cache": "none"}
    rows = questions([[f"t{n // 2}"] for n in range(200)])
    with staged(seed, rows, gateway({}), [BY_TAG], side, side) as stage:
        stage.candidate.script = gateway({})
        stage.play(rounds)
        return stage.status.epoch.shifted


def token_quota(seed, rounds=60, *, rule=True):
    """For the first half of the run, a quota turns away most long prompts, which are the hard
    ones."""
    model = right(lambda n: 0.5 if n < 30 else 0.97)

    def throttled(prompt, rng):
        return BUSY if int(prompt.text) < 30 and rng.random() < 0.9 else model(prompt, rng)

    with (
        staged(seed, questions([[]] * 100), throttled, [CORRECT], HISTORY) as stage,
        ExitStack() as to,
    ):
        if not rule:
            to.enter_context(
                mock.patch.object(HistorySource, "classify_failures", lambda _, asked: asked)
            )
        stage.play(rounds // 2)
        stage.candidate.script = model
        stage.play(rounds // 2)
        return stage.status.epoch.shifted


def bursts_of_losses(seed, rounds=100, *, history=True):
    """In one half hour of five, most wrong replies are lost, or most right ones, or all."""
    model, moods = right(lambda _: 0.8), random.Random(seed)
    lost = [moods.choice(["42", "17", "42 17"]) * (moods.random() < 0.2) for _ in range(rounds)]

    def flaky(prompt, rng):
        said, mood = model(prompt, rng), lost[int(stage.now // 1800) % rounds]
        return LOST if said in mood and (" " in mood or rng.random() < 0.8) else said

    behavior, rows = BY_TAG | {"direction": "any"}, questions([[f"t{n % 5}"] for n in range(100)])
    with staged(seed, rows, model, [behavior], HISTORY if history else UNUSED) as stage:
        stage.candidate.script = flaky
        stage.play(rounds)
        return stage.status.epoch.shifted
