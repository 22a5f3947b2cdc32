"""This module simulates users' talks as rows for `Feed.live`. A reply is fine, or a refusal."""

import random

from tests.support.scripted import MIDNIGHT
from tests.support.traffic import row

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
FINE, REFUSAL = "Here it is.", "I'm sorry, but I can't help with that."
REFUSALS = {"scorer": "refusal", "epsilon": 0.02, "direction": "up"}
DEFAULTS = {"traffic": {"settle": "2m"}, "schedule": {"every": "5m"}}


def shadowed(prompt, rng):
    """Answer as a shadow candidate, with the reply that the prompt names."""
    return prompt.text


def request(mode, user, at, broken, side=None, **fields):
    """Return the (time, row)s of one request, to which the candidate's reply may be `broken`. In a
    canary, users with odd numbers have the candidate."""
    said = REFUSAL if broken else FINE
    side = side or ("candidate" if user % 2 else "reference")
    sides = {"shadow": ["reference"], "mirrored": ["reference", "candidate"], "canary": [side]}
    fields = {"id": f"{user} {at}", "unit": f"user {user}", "at": at, "prompt": said, **fields}
    return [
        (at + 3, row(name, reply=said if name == "candidate" else FINE, **fields))
        for name in sides[mode]
    ]


def talks(mode, minutes, per_minute, turns, gap, broken=lambda turn: False, **fields):
    """Simulate new users who keep coming. Each has that many `turns`, `gap` seconds apart."""
    posted, end = [], MIDNIGHT + minutes * MINUTE
    for user in range(int(minutes * per_minute)):
        for turn in range(turns(user) if callable(turns) else turns):
            if (at := MIDNIGHT + user * MINUTE / per_minute + turn * gap) < end:
                posted += request(mode, user, at, broken(turn), **fields)
    return posted


def regulars(mode, users, per_day, start, end, broken=0.0, seed=0):
    """Simulate the same users coming at random from day `start` to day `end`. The candidate refuses
    the share `broken` of their requests."""
    rng, count = random.Random(f"{seed} {start}"), int(users * per_day * (end - start))
    times = sorted(MIDNIGHT + DAY * rng.uniform(start, end) for _ in range(count))
    return [
        both
        for at in times
        for both in request(mode, rng.randrange(users), at, rng.random() < broken)
    ]
