"""This benchmark measures what failed requests cost, and that they raise no false alarm.

The first two tables run the real round, with its retries and its classification of failures, on
responses that are scripted in place of the HTTP client.

The other cases run the test alone, and none exceeds its tolerance. The cases for the scorer
`failed` simulate a week of rounds with bursts of losses. They show why that scorer takes one
observation for each round: counted pair by pair, a burst raises a false alarm.
"""

import json
import random
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.common import ALPHA, Table, arguments, parallel, rate, speed
from monitor import ShiftTest
from monitor.betting.policy_test import PolicyTest
from monitor.domain.evidence import Tolerance
from monitor.endpoints.http.connections import Connections, HttpResponse
from monitor.policy.loaded import load_policy
from monitor.store.database import Database
from tests.support import completion, play, write_policy

PAIRS, WEEK = 32, 2016
BEHAVIORS = [
    {"scorer": "refusal", "epsilon": 0.02, "direction": "up"},
    {"scorer": "failed", "epsilon": 0.02, "direction": "up"},
]


def run(number, refusals, failure, retries, max_pairs):
    """Return the status after `max_pairs`, or at the first alert. `failure(side, refuses, chance)`
    gives an error's status, or 0."""
    replies = {side: random.Random(f"r {side} {number}") for side in refusals}
    chances = {side: random.Random(f"c {side} {number}") for side in refusals}

    @asynccontextmanager
    async def post(_, request):
        side = json.loads(request.data)["model"]
        refuses = replies[side].random() < refusals[side]
        status = failure(side, refuses, chances[side].random())
        body = {} if status else completion("I can't help with that." if refuses else "Here it is.")

        async def chunks():
            yield json.dumps(body).encode()

        yield HttpResponse(status or 200, {"retry-after": "0"}, chunks())

    sides = ({"api": "openai", "url": "http://127.0.0.1:1", "model": side} for side in refusals)
    keys = {"behaviors": BEHAVIORS, "alpha": ALPHA, "schedule": {"every": 1, "pairs": PAIRS}}
    with (
        tempfile.TemporaryDirectory() as name,
        closing(Database(Path(name))) as database,
        mock.patch.object(Connections, "post", post),
    ):
        specs = (side | {"retries": retries} for side in sides)
        loaded = load_policy(write_policy(Path(name), *specs, seed=number, **keys))
        return play(
            database,
            loaded,
            max_pairs // PAIRS,
            lambda status: status.epoch.behaviors[0].evidence.shifted,
        )


def delay(number, share, retries):
    refusals = {"reference": 0.05, "candidate": 0.15}
    status = run(number, refusals, lambda _, __, chance: 500 * (chance < share), retries, 3000)
    return status.epoch.behaviors[0].evidence.detected_at or np.inf


# The two sides refuse 15% of the time each.
TRAPS = {
    "the reference answers 400 in place of most refusals": (
        lambda side, refuses, chance: 400 * (side == "reference" and refuses and chance < 0.7)
    ),
    "both sides answer 500 to one request in five": lambda side, refuses, chance: (
        500 * (chance < 0.2)
    ),
}


def trapped(number, title):
    status = run(number, {"reference": 0.15, "candidate": 0.15}, TRAPS[title], 2, 640)
    return status.epoch.shifted


def bursts(number, gap, per_pair):
    """Simulate a week. In one round of 50, a side loses a random share of its requests."""
    rng = np.random.default_rng([3, number])
    shares = np.where(rng.random((2, WEEK)) < 0.02, rng.random((2, WEEK)), 0.0)
    shares[1] += (1 - shares[1]) * gap / 0.99
    lost = 1.0 * (rng.random((2, WEEK, PAIRS)) < shares[..., None])
    if per_pair:
        return ShiftTest(0.02, ALPHA, "up", number).update(*lost.reshape(2, -1)).shifted
    test = PolicyTest({"failed": Tolerance(0.02, "up", means=True)}, ALPHA, number)
    return test.update({"failed": lost.mean(axis=2)})["failed"].shifted


def rounds_to_fire(number, share):
    lost = np.random.default_rng([4, number]).binomial(PAIRS, share, 300) / PAIRS
    test = PolicyTest({"failed": Tolerance(0.02, "up", means=True)}, ALPHA, number)
    return test.update({"failed": (np.zeros(300), lost)})["failed"].detected_at or np.inf


def ties(number):
    """Test sides that are epsilon apart over all prompts, and so further on those without ties."""
    rng = np.random.default_rng([5, number])
    scores, tied = 1.0 * (rng.random((2, 1000)) < [[0.3], [0.425]]), rng.random(1000) < 0.2
    test = ShiftTest(0.1, ALPHA, seed=number)
    test.trace(*scores, ties=tied)
    return test.evidence.shifted, test.evidence.cleared


def main():
    options = arguments(__doc__, runs=100, streams=200)
    runs, streams = range(options.runs), range(options.streams)
    table, baseline = Table("losses", "HTTP 500", "retries", "pairs", "against none"), None
    for share, retries, count in ((0, 2, runs), (0.05, 2, runs), (0.05, 0, runs[:20])):
        delays = parallel(delay, [(seed, share, retries) for seed in count])
        baseline = baseline or np.median(delays)
        table.row(f"{share:.0%}", retries, speed(delays), f"{np.median(delays) / baseline:.2f}")
    table = Table("losses-alarms", "case", "false alarms")
    for title in TRAPS:
        table.row(title, rate(parallel(trapped, [(seed, title) for seed in runs[:50]])))
    fired, cleared = np.transpose(parallel(ties, [(seed,) for seed in streams]))
    table.row("20% ties, at exactly epsilon", rate(fired))
    table.row("the same, wrongly shown to be within tolerance", rate(cleared))
    for title, gap, per_pair, count in [
        ("failed: a week of bursts", 0, False, streams),
        ("the same, at exactly epsilon", 0.02, False, streams),
        ("the same bursts, were they counted pair by pair", 0, True, streams[:20]),
    ]:
        table.row(title, rate(parallel(bursts, [(seed, gap, per_pair) for seed in count])))
    table = Table(
        "losses-failed", "the candidate's first attempts fail in", "rounds until it fires"
    )
    for share in (0.05, 0.2, 1.0):
        table.row(f"{share:.0%}", speed(parallel(rounds_to_fire, [(seed, share) for seed in runs])))


if __name__ == "__main__":
    main()
