"""This module writes policies that take traffic, and runs their rounds on a simulated clock."""

import itertools
import json
import math
import time
from collections import defaultdict

import yaml

from monitor.rounds.sides import Sides
from monitor.store import queue
from monitor.traffic.intake import take_in
from monitor.traffic.posted import read_posted
from tests.support.scripted import MIDNIGHT, UNUSED, Stage, never

TRAFFIC = {"api": "traffic"}
THUMBS = {"name": "thumbs", "scorer": "provided", "epsilon": 0.02, "direction": "down"}
LENGTH = {"scorer": "length", "epsilon": 0.05}
_IDS = itertools.count()


def traffic_policy(folder, mode, behaviors=None, name="bot", candidate=UNUSED, **keys):
    """Write a policy whose rows settle in a minute, with a round every minute. Return its path."""
    pair_by = {"mirrored": {"pair_by": "id"}, "canary": {"pair_by": "time"}}.get(mode, {})
    policy = {
        "name": name,
        "reference": TRAFFIC,
        "candidate": candidate if mode == "shadow" else TRAFFIC,
        "schedule": {"every": "1m"},
        "seed": 0,
        "behaviors": behaviors or [LENGTH if mode == "shadow" else THUMBS],
        **keys,
        "traffic": {"settle": "1m", **pair_by, **keys.get("traffic", {})},
    }
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(policy, sort_keys=False))
    return path


def row(side="reference", thumbs=1, **fields):
    """Return a row with a new id, which its prompt and its reply name."""
    name = fields.pop("id", f"r{next(_IDS)}")
    texts = {"prompt": f"Q {name}", "reply": f"{side} on {name}"}
    return {"id": name, "side": side, **texts, "scores": {"thumbs": thumbs}, **fields}


def rows(count, side="reference", thumbs=1, **fields):
    return [row(side, thumbs, **fields) for _ in range(count)]


def both(count, **fields):
    """Return that many rows of each side."""
    return rows(count, **fields) + rows(count, "candidate", **fields)


def twins(count, thumbs=1, **fields):
    """Return that many mirrored requests, each with a row of both sides. `thumbs` is the
    candidate's score."""
    first = rows(count, **fields)
    return first + [row("candidate", thumbs, id=twin["id"], **fields) for twin in first]


def lines(posted):
    return "\n".join(map(json.dumps, posted)).encode()


class Feed(Stage):
    """A `Feed` is a `Stage` that takes posted rows. In shadow, its candidate's reply names the side
    and the prompt's id."""

    def __init__(self, database, loaded, script=None, now=MIDNIGHT):
        script = script or (lambda prompt, rng: f"candidate on {prompt.id}")
        super().__init__(database, loaded, script, now=now)
        self.sides = Sides(None, self.candidate if loaded.live else None)

    @classmethod
    def beside(cls, daemon):
        """Return a feed that runs the rounds of a `DaemonThread` that has `max_rounds=0`. Its clock
        starts now, so the rows that were posted so far have settled if `settle` is 0."""
        (loaded,) = daemon.daemon.policies
        return cls(daemon.daemon.database, loaded, now=time.time())

    def post(self, posted):
        episodes = self.loaded.policy.traffic.rows == "episodes"
        parsed = read_posted(
            lines(posted), self.loaded.policy.sides_of_rows, self.now, episodes=episodes
        )
        return tuple(take_in(self.database, self.loaded, parsed, self.now).to_json().values())

    def rounds(self, count=2):
        """Run rounds, and return the status. Rows that were just posted are taken by the second
        round."""
        self.play(count, until=never)
        return self.status

    def live(self, posted, batch=30.0):
        """Post each (time, row) at the end of its `batch` of seconds, and yield the status after
        every round, until all have been posted."""
        batches = defaultdict(list)
        for at, fields in posted:
            batches[math.ceil(at / batch) * batch].append(fields)
        for at in sorted(batches):
            while self.now < at:
                yield self.rounds(1)
            parsed = read_posted(lines(batches[at]), self.loaded.policy.sides_of_rows, at)
            take_in(self.database, self.loaded, parsed, at)
        yield self.rounds(1)

    def count(self, *fates):
        """Return how many rows met each fate, and check that every row is accounted for."""
        traffic = self.status.traffic
        with self.database.read() as connection:
            held = queue.headers_until(connection, self.loaded.name, self.now + 1e6)
            assert len(held) == queue.read(connection, self.loaded.name).rows
        assert traffic.total("queued") == len(held)
        found = tuple(map(traffic.total, fates))
        return found if len(found) > 1 else found[0]
