"""This benchmark compares what `check` says that a shift takes to find with what real rounds take.

The cases cover yes/no, continuous and text scores and failed requests, against live, `past` and
`history` references. Shifts that need a history of over 28 days are left out. The estimates of
`check` were tuned on these same cases.
"""

import math
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import Table, arguments, parallel
from monitor.domain.messages import Reply
from monitor.policy.loaded import load_policy
from monitor.workflows.check import power
from tests.support import write_policy
from tests.support.scripted import (
    BY_TAG,
    CORRECT,
    HISTORY,
    MIDNIGHT,
    UNUSED,
    Stage,
    never,
    opened,
    tagged_prompts,
)

EVERY, PAIRS, QUIET_DAYS, MOST_DAYS = 3 * 3600, 64, 14, 28
GARBLED = {"scorer": "foreign_script", "epsilon": 0.005, "direction": "up"}
LENGTH = {"scorer": "length", "epsilon": 0.1}
FAILED = {"scorer": "failed", "epsilon": 0.02, "direction": "up"}
# Each case has the reference, the behavior, and `follow_up`.
CASES = {
    "accuracy by tag, two endpoints, follow-ups": (UNUSED, BY_TAG, 256),
    "accuracy by tag, history": (HISTORY, BY_TAG, 0),
    "accuracy, a lag of a week": ({"api": "past", "lag": "7d"}, CORRECT, 0),
    "garbled replies, history, follow-ups": (HISTORY, GARBLED, 256),
    "length, two endpoints": (UNUSED, LENGTH, 0),
    "length, history": (HISTORY, LENGTH, 0),
    "text, two endpoints": (UNUSED, {"scorer": "text", "epsilon": 0.1}, 0),
    "failed requests, two endpoints": (UNUSED, FAILED, 0),
}


def model(scorer, usual, shift=0.0, tag=None):
    """Return a script whose scores have moved by `shift`, on the prompts with `tag` or on all."""

    def reply(prompt, rng):
        moved = shift * (tag is None or tag in prompt.tags)
        if scorer in ("length", "text"):
            number = int(40 * (rng.random() + moved))
            return f"word{number}" if scorer == "text" else "x" * number
        bad = rng.random() < (usual or 0.01) + moved
        if scorer == "failed":
            return Reply("42", retried_losses=int(bad))
        return {"match": "17", "foreign_script": "漢字漢字"}[scorer] if bad else "42"

    return reply


def policy_in(folder, title, number):
    reference, behavior, follow_up = CASES[title]
    schedule = {"every": EVERY, "pairs": PAIRS, "follow_up": follow_up}
    keys = {"behaviors": [behavior], "schedule": schedule, "seed": number}
    keys["prompts"] = tagged_prompts(folder, 200, 10)
    return load_policy(write_policy(folder, reference, UNUSED, **keys))


def quiet_days(reach):
    return reach.history_days or QUIET_DAYS


def estimates(loaded):
    """Return the estimates of `check`, except those that need a history of over `MOST_DAYS`."""
    found = power.reaches(loaded, loaded.policy.behaviors[0], None)
    return sorted((r for r in found if not r.beyond and quiet_days(r) <= MOST_DAYS), key=quiet_days)


def run(title, number):
    with tempfile.TemporaryDirectory() as name:
        folder, scorer, found = Path(name), CASES[title][1]["scorer"], []
        loaded = policy_in(folder, title, number)
        reaches = estimates(loaded)
        healthy = model(scorer, reaches[0].usual)
        now, days = MIDNIGHT, 0
        for reach in reaches:
            if more := quiet_days(reach) - days:
                with opened(folder / "quiet") as database:
                    quiet = Stage(database, loaded, healthy, f"{number} {days}", now)
                    quiet.play(more * 86400 // EVERY, until=never)
                now, days = quiet.now, days + more
            with opened(shutil.copytree(folder / "quiet", folder / str(len(found)))) as database:
                stage = Stage(database, loaded, healthy, f"{number} {reach}", now)
                tag = "t0" if reach.in_group else None
                stage.candidate.script = model(scorer, reaches[0].usual, reach.shift, tag)
                played = stage.play(calls=4 * reach.calls)
                took = played.calls, (played.seconds + EVERY / 2) / 3600
                found.append(took if stage.status.epoch.shifted else (math.inf, math.inf))
    return found


def main():
    options = arguments(__doc__, runs=10, only="")
    columns = "case", "shift", "calls said", "measured", "hours said", "measured", "furthest off"
    table = Table("power", *columns)
    for title in (case for case in CASES if options.only in case):
        with tempfile.TemporaryDirectory() as name:
            reaches = estimates(policy_in(Path(name), title, 0))
        measured = np.median(parallel(run, [(title, k) for k in range(options.runs)]), axis=0)
        for reach, (calls, hours) in zip(reaches, measured, strict=True):
            off = math.exp(np.abs(np.log([calls / reach.calls, hours / reach.hours])).max())
            shift = f"{reach.shift:g}" + " in one group" * reach.in_group
            cells = f"{reach.calls:,}", f"{calls:,.0f}", f"{reach.hours:g}", f"{hours:.1f}"
            table.row(title, shift, *cells, f"{off:.1f} times")


if __name__ == "__main__":
    main()
