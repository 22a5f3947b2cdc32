"""This benchmark watches one stream of traffic against itself a week earlier, at alpha 0.05.

`tests/support/streams.py` simulates the stream. A log fills the first week. The baseline is a
t-test of each week's rows against those of the week before, at the same alpha.
"""

import statistics
import tempfile
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from scipy.stats import ttest_ind

from benchmarks.common import Table, arguments, parallel
from monitor.policy.loaded import load_policy
from monitor.store.database import Database
from tests.support import streams
from tests.support.scripted import MIDNIGHT
from tests.support.streams import DAY, FINE, HOUR
from tests.support.traffic import Feed, traffic_policy

ALPHA = 0.05
CASES = {
    "nothing changes": {},
    "one topic falls by ten points": {"falls": {"shipping": 0.1}},
    "only the mix changes": {"more_coding": 3.0},
    "both of those": {"falls": {"shipping": 0.1}, "more_coding": 3.0},
}


def t_test(posted):
    """Return whether any week differs from the one before."""
    weeks = {}
    for at, row in posted:
        weeks.setdefault((at - MIDNIGHT) // (7 * DAY), []).append(row["reply"] == "fine")
    full = [scores for scores in weeks.values() if len(scores) > 1000]
    return any(ttest_ind(x, y).pvalue < ALPHA for x, y in pairwise(full))


def run(live, change, seed, users):
    """Return the hours to an alert, its mix then and a day later, and the t-test's verdict."""
    days = 7 if change else 28
    log = streams.stream(-7, 0, seed, users)
    posted = streams.stream(0, days, seed, users, **change)
    behaviors = [FINE | {"by": "tag", "groups": [*streams.WORDS], "group_epsilon": 0.03}]
    with tempfile.TemporaryDirectory() as name, closing(Database(Path(name) / "state")) as database:
        keys = streams.policy_keys(live, alpha=ALPHA, seed=seed)
        keys["schedule"]["pairs"] = 1000
        path = traffic_policy(Path(name), "shadow" if live else "canary", behaviors, **keys)
        feed = Feed(database, load_policy(path), streams.model(change.get("falls")))
        streams.send_log(feed, log)
        hours, mixes = None, []
        for status in feed.live(posted, 600.0):
            if status.incidents:
                hours = hours or (feed.now - MIDNIGHT) / HOUR
                mixes.append(min(status.incidents, key=lambda one: one.number).mix)
            if hours and (live or feed.now > MIDNIGHT + hours * HOUR + DAY):
                break
        return hours, mixes[:1] + mixes[-1:], t_test(log + posted)


def described(mix):
    if not (mix and mix.changed):
        return "0%"
    return f"{mix.explains:.0%}" + f" and {mix.also}" * bool(mix.also)


def main():
    options = arguments(__doc__, months=20, runs=6, only="")
    table = Table(
        "lag",
        "case",
        "candidate",
        "alerts",
        "median hours",
        "the mix explains",
        "a day later",
        "t-test",
    )
    for title, change in CASES.items():
        for live in (False, True):
            form = "live" if live else "traffic"
            if options.only not in f"{title} {form}":
                continue
            count, users = (options.runs, 200) if change else (options.months, 30)
            hours, mixes, tests = zip(
                *parallel(run, [(live, change, seed, users) for seed in range(count)]), strict=True
            )
            found = [one for one in hours if one]
            then, later = (
                ", ".join(described(both[place]) for both in mixes if both and not live)
                for place in (0, 1)
            )
            table.row(
                title,
                form,
                f"{len(found)} of {count}",
                f"{statistics.median(found):.0f}" if found else "",
                then,
                later,
                f"{sum(tests)} of {count}",
            )


if __name__ == "__main__":
    main()
