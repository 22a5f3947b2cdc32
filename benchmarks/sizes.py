"""This benchmark measures how close an incident's estimate comes to the true change.

Each run is quiet at first, then shifts until the alert and for `LATER` pairs more, and is then
rolled back. The baseline is the plain mean from the test's own onset to the alert.

A run counts if the right test fired after the change, and no test fired before it. The error is the
median distance of the estimate from the true change, as a share of that change. The onset's error
is a share of the time from the change to the alert. The estimate was tuned on other simulated
changes of the same kinds, and on no real scores.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import Table, arguments, parallel, toxicity
from monitor.policy.loaded import load_policy
from monitor.store import incidents, views
from tests.support import write_policy
from tests.support.scripted import HISTORY, UNUSED, Stage, never, opened

EVERY, LATER, ROLLED_BACK, PROMPTS = 1800, 320, 640, 1000
YES_NO = {"name": "it", "scorer": "regex", "pattern": "yes", "epsilon": 0.02}
LENGTH = {"name": "it", "scorer": "length", "epsilon": 0.05}


def rates(usual, changed, tag=None):
    def says(rate, only=None):
        def reply(prompt, rng):
            chance = rate if only in (None, *prompt.tags) else usual
            return "yes" if rng.random() < chance else "no"

        return reply

    return lambda _: (says(usual), says(changed, tag), changed - usual)


def lengths(factor):
    def writes(scale):
        return lambda prompt, rng: "x" * round(scale * rng.lognormvariate(5, 0.7))

    return lambda _: (writes(1), writes(factor), (factor - 1) * np.exp(5 + 0.7**2 / 2))


def real_scores(data):
    """Script toxicity before and after a fine-tune as lengths. Each prompt has one pair of them."""
    rows = (1 + 1000 * toxicity(data, "uncensored")[:PROMPTS]).astype(int)

    def writes(side):
        return lambda prompt, rng: "x" * rows[int(prompt.id), side]

    return writes(0), writes(1), np.diff(rows).mean()


BY_TAG = YES_NO | {"direction": "down", "epsilon": 0.08, "by": "tag", "group_epsilon": 0.15}
CHANGES = {
    "88% falls to 72%": (YES_NO | {"direction": "down"}, rates(0.88, 0.72)),
    "30% rises to 45%": (YES_NO, rates(0.3, 0.45)),
    "0.1% rises to 2%": (YES_NO | {"epsilon": 0.002, "direction": "up"}, rates(0.001, 0.02)),
    "one tag of ten falls from 90% to 35%": (BY_TAG, rates(0.9, 0.35, "t0")),
    "skewed lengths fall by 30%": (LENGTH, lengths(0.7)),
    "toxicity after a fine-tune": (LENGTH | {"epsilon": 0.02}, real_scores),
}
# Each setting has the reference, and the number of quiet rounds.
SETTINGS = {"from the start": (UNUSED, 0), "two endpoints": (UNUSED, 40), "history": (HISTORY, 100)}


def plain_change(database, stage):
    behavior = stage.behavior.for_alarm()
    with database.read() as connection:
        rows = [r.pair for r in views.all_pairs(connection, "bot", 1)]
    scores = np.array([p.scores["it"] for p in rows if p.counts_for("it", behavior.group)], float)
    before, since = np.split(scores, [behavior.evidence.onset])
    old = before[-2000:, 1] if behavior.history else since[-500:, 0]
    return since[-500:, 1].mean() - old.mean()


def run(data, title, setting, number):
    """Return the baseline, the estimate and its interval at three moments, and the onset's error.

    The onset's error is a share of the time to the alert. The others are multiples of the true
    change.
    """
    (behavior, make), (reference, quiet) = CHANGES[title], SETTINGS[setting]
    usual, changed, true = make(data)
    with tempfile.TemporaryDirectory() as name, opened(Path(name) / "state") as database:
        folder = Path(name)
        rows = ({"id": str(n), "prompt": f"Q{n}", "tags": [f"t{n % 10}"]} for n in range(PROMPTS))
        (folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
        keys = {"behaviors": [behavior], "prompts": "prompts.jsonl", "seed": number}
        keys["schedule"] = {"every": EVERY, "pairs": 32}
        loaded = load_policy(write_policy(folder, reference, UNUSED, **keys))
        stage = Stage(database, loaded, usual, number)
        if quiet and stage.play(quiet).alerts:
            return None
        began, stage.candidate.script = stage.now, changed
        if not stage.play(400).alerts or (behavior is BY_TAG and stage.behavior.group != "t0"):
            return None
        found, first = [plain_change(database, stage)], stage.status.incidents[0]
        for rounds, script in ((0, changed), (LATER // 32, changed), (ROLLED_BACK // 32, usual)):
            stage.candidate.script = script
            if rounds:
                stage.play(rounds, until=never)
            with database.read() as connection:
                found += incidents.read_record(connection, "bot", 1).incident.estimate[2:5]
    late = abs(first.began_at - began) / (first.fired_at - began + EVERY)
    return [*(np.array(found) / true), late]


def cells(found):
    def error(column):
        return f"{np.median(abs(found[:, column] - 1)):.0%}"

    covered = (np.mean((found[:, n + 1] - 1) * (found[:, n + 2] - 1) <= 0) for n in (1, 4, 7))
    moments = [f"{error(n)}, {share:.0%}" for n, share in zip((1, 4, 7), covered, strict=True)]
    worst = [f"{np.quantile(found[:, n], 0.95):.1f}" for n in (0, 1)]
    return len(found), error(0), *moments, " / ".join(worst), f"{np.median(found[:, -1]):.0%}"


def main():
    options, every = arguments(__doc__, runs=40, only=""), []
    moments = "at the alert", f"{LATER} pairs later", "after a rollback"
    columns = "change", "setting", "runs", "plain means", *moments, "overstated", "onset"
    table = Table("sizes", *columns)
    for title in (change for change in CHANGES if options.only in change):
        for setting in SETTINGS:
            jobs = [(options.data, title, setting, number) for number in range(options.runs)]
            every += (found := list(filter(None, parallel(run, jobs))))
            table.row(title, setting, *cells(np.array(found)))
    table.row("all", "", *cells(np.array(every)))


if __name__ == "__main__":
    main()
