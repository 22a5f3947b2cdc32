"""This module simulates one stream of traffic, with strong daily and weekly cycles in its topics.

Users have one to four turns, and share their luck. A reply is fine at a rate that depends on its
topic, and less often in later turns.
"""

import math
import random

from tests.support.scripted import MIDNIGHT, UNUSED
from tests.support.traffic import TRAFFIC

HOUR, DAY = 3600.0, 86400.0
WORDS = {
    "billing": "invoice refund charge payment card receipt",
    "shipping": "parcel courier delivery tracking address warehouse",
    "login": "password account locked reset email code",
    "coding": "python function error stack compile library",
}
RATES = {"billing": 0.95, "shipping": 0.85, "login": 0.75, "coding": 0.45}
FINE = {"name": "fine", "scorer": "regex", "pattern": "fine", "epsilon": 0.02, "direction": "down"}


def policy_keys(live=False, lag="7d", every="2h", **keys):
    return {
        "reference": TRAFFIC | {"lag": lag},
        "candidate": UNUSED if live else TRAFFIC,
        "schedule": {"every": every, "pairs": 100 if live else 1000},
        "traffic": {"pair_by": None, "settle": "1m", "block": "5m"} | keys.pop("traffic", {}),
        **keys,
    }


def weights(at, more_coding=1.0):
    """Return each topic's weight. Coding is asked at night and on weekends."""
    day, weekend = math.cos(2 * math.pi * at / DAY), (at // DAY) % 7 >= 5
    coding = (1.1 + day) * (3 if weekend else 1) * more_coding
    return [2.2 - 2 * day, 2, 1 + weekend, coding]


def reply(topic, rng, falls=None, luck=0.0):
    rate = RATES[topic] - (falls or {}).get(topic, 0.0) + luck * RATES[topic] * (1 - RATES[topic])
    return "fine" if rng.random() < rate else "sorry"


def model(falls=None):
    """Return the script of a live candidate. A prompt ends with its topic and its turn's luck."""

    def script(prompt, rng):
        *_, topic, luck = prompt.text.split()
        return reply(topic, rng, falls, float(luck))

    return script


def stream(start, end, seed=0, users=50, falls=None, more_coding=1.0, tagged=True):
    """Return the (time, row)s from day `start` to day `end`, with about that many users an hour."""
    rng, posted, at = random.Random(f"{seed} {start}"), [], start * DAY
    while (at := at + rng.expovariate(1.6 * users / HOUR)) < end * DAY:
        if rng.random() > (1 - 0.6 * math.cos(2 * math.pi * at / DAY)) / 1.6:
            continue
        (topic,), luck = rng.choices([*WORDS], weights(at, more_coding)), rng.choice([-0.7, 0.9])
        for turn in range(rng.choice([1, 1, 2, 4])):
            began, now = MIDNIGHT + at + 40 * turn, luck - 0.25 * bool(turn)
            row = {"id": f"{seed} {at} {turn}", "unit": f"{seed} {at}", "at": began}
            row["prompt"] = f"{' '.join(rng.sample(WORDS[topic].split(), 3))} {topic} {now}"
            row |= {"reply": reply(topic, rng, falls, now), "tags": [topic] * tagged}
            posted.append((began + 2, row))
    return sorted(posted, key=lambda timed: timed[0])


def send_log(feed, posted):
    rows = [row for at, row in posted if at <= feed.now]
    for start in range(0, len(rows), 2000):
        feed.post(rows[start : start + 2000])
