"""This benchmark counts calls and hours from an incident's onset to its alert, in real rounds.

Each run plays a quiet start once. Every incident then begins from a copy of that state.

The endpoints are scripted, and calls of all sides count. The floor is `log(1 / alpha)` over the
divergence per call. It is about what a test would need if it were told the incident, asked only
where the incident is, and had all of alpha. The baseline has two endpoints, without groups or
follow-ups. `--slow-runs` says how many runs are repeated without follow-ups, to show the hours that
follow-ups save.
"""

import math
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.common import Table, arguments, parallel, speed
from monitor.policy.loaded import load_policy
from monitor.workflows.check.power import divergence
from tests.support import write_policy
from tests.support.scripted import (
    BY_TAG,
    CORRECT,
    HISTORY,
    UNUSED,
    Stage,
    alarms_of,
    opened,
    tagged_prompts,
)

ALPHA, QUIET, LIMIT, EVERY = 0.01, 10_000, 20_000, 1800
OTHERS = [
    {"scorer": "foreign_script", "epsilon": 0.002, "direction": "up"},
    {"scorer": "refusal", "epsilon": 0.02, "direction": "up"},
]
# Each setting has the reference, the first behavior, and `follow_up`.
SETTINGS = {
    "history": (HISTORY, BY_TAG, 256),
    "two endpoints": (UNUSED, BY_TAG, 256),
    "no groups": (UNUSED, CORRECT, 0),
}


@dataclass(frozen=True)
class Rates:
    """`on_tag` is the accuracy under the first tag. Refusals rise by `creep` over `LIMIT` calls."""

    right: float = 0.93
    garbled: float = 0.0005
    refused: float = 0.02
    on_tag: float | None = None
    creep: float = 0.0

    def script(self, calls=lambda: 0):
        def reply(prompt, rng):
            right = self.on_tag if self.on_tag is not None and "t0" in prompt.tags else self.right
            refuses = rng.random() < self.refused + self.creep * min(calls() / LIMIT, 1)
            text = "I can't help with that request.\n" * refuses
            text += "漢字\n" * (rng.random() < self.garbled)
            return f"{text}Answer: {42 if rng.random() < right else 17}"

        return reply


# Each incident has what changes, and the behavior that should fire.
INCIDENTS = {
    "1% of replies are garbled": ({"garbled": 0.01}, "foreign_script"),
    "3% are garbled": ({"garbled": 0.03}, "foreign_script"),
    "accuracy falls to 80%": ({"right": 0.8}, "correct"),
    "on one tag it falls to 15%": ({"on_tag": 0.15}, "correct"),
    "on one tag it falls to 55%": ({"on_tag": 0.55}, "correct"),
    "refusals creep to 12% over 20,000 calls": ({"creep": 0.1}, "refusal"),
}


def policy_in(folder, setting, number, tags, follow_up=None):
    reference, first, usual = SETTINGS[setting]
    schedule = {"every": EVERY, "pairs": 32, "follow_up": usual if follow_up is None else follow_up}
    keys = {"behaviors": [first, *OTHERS], "alpha": ALPHA, "schedule": schedule, "seed": number}
    prompts = tagged_prompts(folder, max(400, 2 * tags), tags)
    return load_policy(write_policy(folder, reference, UNUSED, prompts=prompts, **keys))


def after_onset(folder, loaded, now, seed, usual, title):
    """Return the calls and hours until the alert.

    The onset is half an interval before the first round that can see it.
    """
    (changes, behavior), copy = INCIDENTS[title], folder / "copy"
    shutil.copytree(folder / "quiet", copy)
    with opened(copy) as database:
        stage = Stage(database, loaded, usual.script(), seed, now)
        stage.candidate.script = replace(usual, **changes).script(lambda: stage.calls)
        played = stage.play(calls=LIMIT, until=lambda result: behavior in alarms_of(result))
    shutil.rmtree(copy)
    found = any(alert.behavior == behavior for alert in played.alerts)
    return (played.calls, (played.seconds + EVERY / 2) / 3600) if found else (math.inf, math.inf)


def run(setting, number, tags, usual, titles, slow):
    """Return the quiet start's share of extra calls, its alerts, and each incident's delay.

    With `slow`, the incidents run a second time without follow-ups.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        loaded = policy_in(folder, setting, number, tags)
        with opened(folder / "quiet") as database:
            stage = Stage(database, loaded, usual.script(), number)
            quiet = stage.play(calls=QUIET, until=lambda _: False)
            totals = stage.status.totals
        extra = totals.get("follow_up_pairs", 0)
        variants = [loaded, *[policy_in(folder, setting, number, tags, 0)] * slow]
        found = [
            [after_onset(folder, variant, stage.now, f"{number} {t}", usual, t) for t in titles]
            for variant in variants
        ]
    return extra / (totals["pairs"] - extra), len(quiet.alerts), found


def floor(title, usual, paired):
    """Return the calls that a test needs if it is told the incident, and asks only where it is."""

    def per_call(*rates):
        return divergence(*rates, paired=paired) / (1 + paired)

    changes, behavior = INCIDENTS[title]
    new = replace(usual, **changes)
    if new.creep:
        rates = usual.refused + new.creep * np.arange(0, LIMIT, 50) / LIMIT
        won = np.cumsum([50 * per_call(rate, usual.refused, 0.02) for rate in rates])
        return 50 * np.searchsorted(won, -math.log(ALPHA))
    rates = 1 - new.right, 1 - usual.right, CORRECT["epsilon"]
    if new.on_tag is not None:
        rates = 1 - new.on_tag, 1 - usual.right, BY_TAG["group_epsilon"]
    if behavior == "foreign_script":
        rates = new.garbled, usual.garbled, OTHERS[0]["epsilon"]
    return -math.log(ALPHA) / per_call(*rates)


def main():
    options = arguments(
        __doc__, runs=50, slow_runs=20, tags=20, right=0.93, only="", setting="", first_run=0
    )
    usual, titles = Rates(options.right), [title for title in INCIDENTS if options.only in title]
    columns = ("setting", "incident", "calls", "floor", "hours", "without follow-ups", "ratio")
    table = Table("incidents", *columns)
    quiet = []
    for setting in (name for name in SETTINGS if options.setting in name):
        reference, _, follow_up = SETTINGS[setting]
        slow = options.slow_runs * bool(follow_up)
        jobs = [
            (setting, options.first_run + k, options.tags, usual, titles, k < slow)
            for k in range(options.runs)
        ]
        extra, alerts, found = zip(*parallel(run, jobs), strict=True)
        quiet.append(
            (setting, f"{np.mean(extra):.2%}", f"{np.count_nonzero(alerts)} of {len(jobs)}")
        )
        for index, title in enumerate(titles):
            calls, hours = np.transpose([variants[0][index] for variants in found])
            without = (
                np.median([variants[1][index][1] for variants in found[:slow]])
                if slow
                else math.nan
            )
            times = f"{np.median(hours):.1f}", f"{without:.1f}", f"{np.median(hours) / without:.2f}"
            least = floor(title, usual, reference is not HISTORY)
            table.row(setting, title, speed(calls), f"{least:,.0f}", *times)
    table = Table("incidents-quiet", "setting", "calls that follow-ups add", "runs with an alert")
    for row in quiet:
        table.row(*row)


if __name__ == "__main__":
    main()
