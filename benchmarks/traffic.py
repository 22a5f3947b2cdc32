"""This benchmark measures live traffic in each mode: false alarms under awkward traffic, the rows
to a true alarm, and how long users' turns take to give a verdict.

A simulated application gives good or bad replies. The real choice of rows and the real tests run on
them, with the default `settle`, `block` and `session`. In most cases for false alarms the candidate
is worse by exactly epsilon, which is the hardest case. Where one rule protects a case, the case
also runs without that rule.

The baseline for detection is a repeated one-sided t-test, which has no tolerance. The fall is there
from the start, so in shadow and canary modes the rows include those that arrive during a new
policy's initial wait.

`--only` takes `alarms`, `twice`, `sparse`, `users`, `turns` or `power`.
"""

import tempfile
from contextlib import closing
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import stats

from benchmarks.common import Table, arguments, parallel, rate, speed
from monitor.domain.messages import SIDES
from monitor.policy.loaded import load_policy
from monitor.store.database import Database
from monitor.traffic import delays
from tests.support import visitors
from tests.support.scripted import MIDNIGHT
from tests.support.traffic import Feed, traffic_policy
from tests.support.visitors import ALPHA, EPSILON, Application, rows_to_alert

MODES = ("shadow", "mirrored", "canary")
LOOK = 100
# Each case has the application, its modes, and the name of the rule that guards against it.
AWKWARD = {
    "a mix that drifts by the hour": (Application(drift=True), MODES, None),
    "a ramp from 1% to 50%, as questions get harder": (Application(ramp=True), MODES[2:], "blocks"),
    "sticky users, one with half of all requests": (Application(sticky=True), MODES, "units"),
    "users who ask again after a bad reply": (Application(retries=True), MODES[:2], None),
    "5% of the reference's replies late, all bad": (Application(slow=0.25), MODES, "late"),
}
# These cases are about users and a stream's start. They add the seconds between rounds.
HARDER = {
    "three turns for each user, with drift": (
        Application(turns=3, drift=True, hours=2),
        MODES,
        None,
        300,
    ),
    "three turns for each user, with the ramp": (
        Application(turns=3, ramp=True, hours=2),
        MODES[2:],
        None,
        300,
    ),
    "few users, and one whom the candidate always fails": (
        Application(0, hours=3, per_minute=4, turns=3, pest=True),
        MODES,
        "units",
        300,
    ),
    "300 regulars with fixed habits, for 30 hours": (
        Application(hours=30, per_minute=6, regulars=300, good=0.5),
        MODES[2:],
        "periods",
        1800,
    ),
    "a new stream, 30% of whose replies take four times settle": (
        Application(0, hours=0.5, per_minute=100, long=True, good=0.7),
        MODES[::2],
        "youth",
        60,
    ),
}
_TALKS = Application(0, hours=1.5, per_minute=40, turns=3, good=1)
_REGULARS = Application(0.2, hours=14 * 24, per_minute=5000 / 1440, regulars=5000, onset=240)
# Each case has the application, its modes, and the seconds between rounds.
TURNS = {
    "healthy, one turn": (replace(_TALKS, turns=1), MODES[1:], 300),
    "healthy, three turns": (_TALKS, MODES[1:], 300),
    "every later turn is bad": (replace(_TALKS, later_gap=1, hours=0.75), MODES, 300),
    "later turns are worse by 2.1 points": (replace(_TALKS, later_gap=0.021), MODES[1:], 300),
    "5,000 daily users, 20 points worse from day 10": (_REGULARS, MODES[2:], 3600),
}


def fires(mode, application, seed, without=None, every=visitors.EVERY):
    seed += 1000 * MODES.index(mode)
    visits = application.visits(mode, seed)
    if without == "blocks":
        return visitors.fires_without_blocks(visits, seed)
    change = {"units": visitors.without_units, "late": visitors.without_late}.get(without, list)
    with mock.patch.object(delays, "YOUNG_ROWS", 0 if without == "youth" else delays.YOUNG_ROWS):
        return np.isfinite(rows_to_alert(mode, change(visits), seed, every, without != "periods"))


def first_verdicts(mode, application, seed, every):
    """Return the minutes from the onset to the first pass and to the first shift."""
    visits, found = application.visits(mode, seed), {}
    visits = [visit._replace(unit=visit.unit or f"u{visit.id}") for visit in visits]
    for look in visitors.play(mode, visits, seed, every):
        found.setdefault(look.verdict, (look.now - MIDNIGHT) / 60 - 60 * application.onset)
        if look.verdict == "shift":
            break
    return found.get("pass", np.inf), found.get("shift", np.inf)


def when(minutes):
    came = np.isfinite(minutes)
    return f"{rate(came)}, after {np.median(minutes[came]):,.0f} minutes" if came.any() else "none"


def fires_in_the_store(mode, seed):
    """Return whether real rounds fire when every row is sent again a round later."""
    visits = Application(hours=1, per_minute=50).visits(mode, seed)
    shadowed = {str(visit.id): visit.shadowed for visit in visits}
    good = {"scorer": "regex", "pattern": "1", "epsilon": EPSILON, "direction": "down"}
    keys = {"schedule": {"every": visitors.EVERY, "pairs": 1000}, "alpha": ALPHA, "seed": seed}
    with tempfile.TemporaryDirectory() as name, closing(Database(Path(name))) as database:
        path = traffic_policy(Path(name), mode, [good], traffic={"settle": "2m"}, **keys)
        feed = Feed(database, load_policy(path), lambda p, _: f"{shadowed[p.id]:.0f}")
        again = []
        for feed.now, new in visitors.rounds_of(visits):
            rows = [
                {
                    "id": v.id,
                    "side": SIDES[v.side],
                    "at": v.at,
                    "prompt": "Q",
                    "reply": f"{v.score:.0f}",
                }
                for v in new
            ]
            feed.post(again + rows)
            again, status = rows, feed.rounds(1)
        used = [(side, p.id) for pair in feed.pairs() for side, p in enumerate(pair.prompts)]
        assert len(set(used)) == len(used) > len(visits) / 2
        return status.epoch.shifted


def t_test(mode, visits):
    """Return the rows until a one-sided test at ALPHA, on all rows so far, first says "worse"."""
    side, score, shadowed = (np.array([visit[n] for visit in visits]) for n in (1, 5, 6))
    looks = np.arange(LOOK, len(visits) + 1, LOOK)

    def moments(values, chosen):
        count, total, squares = (np.cumsum(chosen * values**n)[looks - 1] for n in range(3))
        mean = total / np.maximum(count, 1)
        variance = (squares - count * mean**2) / np.maximum(count - 1, 1)
        return mean, variance / np.maximum(count, 1), count

    if mode == "canary":
        (x, a, m), (y, b, n) = (moments(score, side == index) for index in range(2))
        gap, variance, count = x - y, a + b, np.minimum(m, n)
    else:
        gap, variance, count = moments(score - shadowed, side == 0)
    worse = gap > stats.t.isf(ALPHA, np.maximum(count - 1, 1)) * np.sqrt(variance)
    return looks[worse][0] if worse.any() else np.inf


def race(mode, application, seed):
    """Return the rows that our test and the t-test need, when both look about equally often."""
    visits = application.visits(mode, seed)
    every = 60 * LOOK / application.per_minute / (2 if mode == "mirrored" else 1)
    return rows_to_alert(mode, visits, seed, every), t_test(mode, visits)


def main():
    options = arguments(__doc__, runs=200, only="")
    seeds = range(options.runs)
    if options.only in "turns":
        table = Table("traffic_turns", "traffic", "mode", "passes", "shifts")
        for name, (application, modes, every) in TURNS.items():
            for mode in modes:
                jobs = [(mode, application, n, every) for n in seeds[:: 5 if every > 300 else 1]]
                table.row(name, mode, *map(when, np.array(parallel(first_verdicts, jobs)).T))
    if options.only in "users":
        table = Table("traffic_users", "traffic", "mode", "false alarms", "without the rule")
        for name, (application, modes, rule, every) in HARDER.items():
            for mode in modes:
                found = parallel(fires, [(mode, application, n, None, every) for n in seeds])
                jobs = [(mode, application, n, rule, every) for n in seeds[::4]]
                table.row(name, mode, rate(found), rate(parallel(fires, jobs)) if rule else "")
    if options.only in "alarms":
        table = Table("traffic_alarms", "traffic", "mode", "false alarms", "without the rule")
        for name, (application, modes, rule) in AWKWARD.items():
            for mode in modes:
                found = parallel(fires, [(mode, application, n) for n in seeds])
                jobs = [(mode, application, n, rule) for n in seeds[::4]]
                table.row(name, mode, rate(found), rate(parallel(fires, jobs)) if rule else "")
        for mode, gap in product(MODES[::2], (0, EPSILON)):
            busy = Application(gap, hours=0.6, per_minute=120, slow=0.25)
            found = parallel(fires, [(mode, busy, n, None, 30) for n in seeds])
            table.row(f"the same, busier, rounds every 30 s, gap {gap:g}", mode, rate(found), "")
    if options.only in "sparse":
        table = Table("traffic_sparse", "traffic", "mode", "false alarms", "rows to a true one")
        for minutes, share in product((5, 30), (0.5, 0.1)):
            sparse = Application(
                hours=80 * minutes, per_minute=1 / minutes, drift=True, share=share
            )
            found = parallel(fires, [("canary", sparse, n, None, 6 * 3600) for n in seeds])
            worse = replace(sparse, gap=0.3, hours=sparse.hours / 2)
            jobs = [("canary", worse.visits("canary", n), n, 3600) for n in seeds[::4]]
            name = f"a row every {minutes} minutes, with drift", f"canary of {share:.0%}"
            table.row(*name, rate(found), speed(np.array(parallel(rows_to_alert, jobs))))
    if options.only in "twice":
        table = Table("traffic_twice", "traffic", "mode", "false alarms")
        for mode in MODES:
            found = parallel(fires_in_the_store, [(mode, n) for n in seeds[: options.runs // 2]])
            table.row("every row sent twice", mode, rate(found))
    if options.only in "power":
        columns = "rows", "the t-test's rows", "false alarms", "the t-test's false alarms"
        table = Table("traffic_power", "mode", *columns)
        for mode, share in [*((mode, 0.5) for mode in MODES), ("canary", 0.1)]:
            hours = 2 if mode == "mirrored" else 4
            application = Application(gap=0.1, hours=hours, per_minute=83, share=share)
            ours, theirs = np.array(parallel(race, [(mode, application, n) for n in seeds])).T
            same = replace(application, gap=0)
            false = np.isfinite(parallel(race, [(mode, same, n) for n in seeds[::2]])).T
            name = f"canary of {share:.0%}" if mode == "canary" else mode
            table.row(name, speed(ours), speed(theirs), *map(rate, false))


if __name__ == "__main__":
    main()
