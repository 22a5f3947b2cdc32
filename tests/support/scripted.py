"""This module plays a policy's days through real rounds, with plain functions as endpoints."""

import asyncio
import itertools
import json
import random
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property
from unittest import mock

from monitor.domain.messages import Reply
from monitor.rounds import registration
from monitor.rounds import run as running
from monitor.rounds.executor import LocalExecutor
from monitor.rounds.sides import Sides
from monitor.rounds.sources import prompted
from monitor.store import epochs, views
from monitor.store.database import Database
from tests.support import FakeServer, asked, status_of, write_policy

MIDNIGHT = 20_000 * 86400.0
HISTORY = {"api": "history"}
UNUSED = {"api": "openai", "url": "http://127.0.0.1:1", "model": "m"}
CORRECT = {"name": "correct", "scorer": "match", "epsilon": 0.03, "direction": "down"}
BY_TAG = CORRECT | {"by": "tag", "group_epsilon": 0.15}
FOLLOW_UP_SECONDS = 20.0


def tagged_prompts(folder, prompts=400, tags=20):
    """Write prompts with the tags t0, t1 and so on, and return the file's name."""
    rows = ({"prompt": f"Q{n}", "expected": "42", "tags": [f"t{n % tags}"]} for n in range(prompts))
    (folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "prompts.jsonl"


def answering(accuracy=0.93, **by_tag):
    """Return a script that is right that often, or as often as is given for the prompt's first
    tag."""
    return lambda p, rng: "42" if rng.random() < by_tag.get(p.tags[0], accuracy) else "17"


def never(_):
    """Serve as an `until` that lets all rounds run."""
    return False


def recovered(result):
    return result.recovered


def alarms_of(conclusion):
    """Return the behaviors for which a round raised a shift alert."""
    return [alert.behavior for alert in conclusion.alerts if alert.kind == "shift"]


class Scripted:
    """A `Scripted` endpoint answers with `script(prompt, rng)`, which gives a reply's text or an
    outcome. A test may replace `script` at any time."""

    concurrency = 1

    def __init__(self, script, seed):
        self.script, self.calls = script, 0
        self._rng, self._seed, self._ids = random.Random(seed), seed, itertools.count()

    async def ask(self, prompt):
        self.calls += 1
        said = self.script(prompt, self._rng)
        return Reply(said, id=f"{self._seed} {next(self._ids)}") if isinstance(said, str) else said

    async def prepare(self):
        pass

    turn = aclose = prepare


@dataclass
class Played:
    """`Played` sums up some rounds. `seconds` is the time from the first round to the last, or to
    the alert that ended them."""

    calls: int
    seconds: float
    alerts: list


class Stage:
    """A `Stage` runs one policy's rounds on a simulated clock, in the daemon's order."""

    def __init__(self, database, loaded, script, seed=0, now=MIDNIGHT):
        self.database, self.loaded, self.now = database, loaded, now
        self.reference, self.candidate = (Scripted(script, f"{side} {seed}") for side in "xy")
        self.sides = Sides(self.reference if len(loaded.live) > 1 else None, self.candidate)
        with mock.patch.object(registration, "time", self):
            registration.register(database, loaded)

    def time(self):
        return self.now

    @property
    def calls(self):
        return self.reference.calls + self.candidate.calls

    @property
    def status(self):
        return status_of(self.database, self.loaded.name)

    @property
    def behavior(self):
        return self.status.epoch.behaviors[0]

    def pairs(self):
        with self.database.read() as connection:
            rows = views.all_pairs(connection, self.loaded.name, self.status.epoch.number)
            return [row.pair for row in rows]

    @cached_property
    def runner(self):
        return running.Rounds(self.database, self.loaded, self.executor())

    def executor(self):
        return LocalExecutor(self.loaded, self.sides)

    def acknowledge(self, which=None):
        with self.database.write(self.loaded.name) as connection:
            epochs.acknowledge(connection, self.loaded.name, self.now, which)

    def accept(self):
        with self.database.write(self.loaded.name) as connection:
            epochs.accept(connection, self.loaded.name, self.now)

    def play(self, count=None, calls=None, until=alarms_of):
        """Play that many scheduled rounds or calls, or fewer if a round meets `until`."""
        first_call, began, alerts = self.calls, self.now, []

        async def run():
            for _ in range(count) if count else itertools.count():
                following = self.now + self.loaded.policy.schedule.every
                result = await self.runner.regular()
                while result:
                    alerts.extend(result.alerts)
                    if until(result):
                        ended, self.now = self.now, following
                        return ended
                    self.now += min(FOLLOW_UP_SECONDS, (following - self.now) / 2)
                    result = await self.runner.follow_up()
                self.now = following
                if calls and self.calls - first_call >= calls:
                    break
            return self.now

        with ExitStack() as stack:
            for module in (running, prompted):
                stack.enter_context(mock.patch.object(module, "time", self))
            ended = asyncio.run(run())
        return Played(self.calls - first_call, ended - began, alerts)


def opened(folder):
    return closing(Database(folder))


class Vendor(FakeServer):
    """A `Vendor` is always right, except for the tag t3 once it is `broken`. Its `policy` watches
    it with groups, follow-ups and a history."""

    def __init__(self):
        super().__init__(self._answer)
        self.broken = False

    def _answer(self, body):
        return "17" if self.broken and asked(body).endswith("3") else "42"

    def policy(self, folder, name="bot", **keys):
        keys |= {
            "prompts": tagged_prompts(folder, 100, 10),
            "behaviors": [BY_TAG | {"epsilon": 0.2}],
        }
        keys["schedule"] = {"every": "1s", "pairs": 32, "follow_up": 256}
        return write_policy(folder, HISTORY, self.endpoint(cache="none"), name, **keys)
