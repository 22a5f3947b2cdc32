"""This benchmark measures what pages after a first alert: relapses, worse shifts and second groups.

The reference is right in 95% of pairs, epsilon is 0.03 and a group's is 0.15. The real tests and
the real rules for incidents run here, without a store.

There are no follow-ups, and every alert is acknowledged. After the first alert, the model is rolled
back until the incident says that replies look as they did before. It then breaks again, and is
rolled back for good.
"""

import numpy as np

from benchmarks.common import Table, arguments, parallel, rate, speed
from tests.support.lifetimes import EPSILON, USUAL, Lifetime

LIMIT, QUIET, TAGS = 6000, 2000, 20
REFERENCES = {"two endpoints": False, "history": True}


def started(seed, history, **options):
    life = Lifetime(seed, history=history, **options)
    life.play(QUIET * (3 if history else 1))
    return life


def relapse(seed, history, broken):
    """Return the pairs to the first alert, from the rollback to calm, to the second alert, and from
    a second rollback to recovery."""
    life = started(seed, history, pairs=8)
    first = life.until_alert(LIMIT, broken)
    if not life.alerts:
        return first, np.inf, np.inf, np.inf
    calm, second = life.until_calm(), life.until_alert(LIMIT, broken)
    return first, calm, second, life.until(lambda _: not life.incidents, 2 * LIMIT, USUAL)


def worse(seed, history, held):
    life = started(seed, history, pairs=8)
    life.until_alert(LIMIT, 0.8)
    life.play(held, 0.8)
    return life.until_alert(LIMIT, 0.1)


def creep(seed, history, step):
    """Return the accuracy at which a shift that loses two points at each step pages again."""
    life = started(seed, history)
    life.until_alert(LIMIT, 0.8)
    return next((level for level in np.arange(0.78, 0, -0.02) if life.play(step, level)), 0.0)


def pages_again(seed, history, then):
    life = started(seed, history, alpha=0.05, pairs=64)
    life.until_alert(LIMIT, 0.8)
    return bool(life.play(10_000, then))


def tags(seed, first, then):
    """Return the groups of the alerts for a first fault, and of those after it has changed."""
    life = started(seed, False, groups=TAGS, pairs=64)
    before = life.play(3000, **first)
    return [[alert.group for alert in alerts] for alerts in (before, life.play(10_000, **then))]


ONE, BROAD = {"rate": USUAL, "t3": 0.1}, {"rate": 0.6}
HALF = {"rate": USUAL} | {f"t{n}": 0.3 for n in range(10, 20)}
TAG_CASES = {
    "one tag falls to 10%, and then a second": (ONE, ONE | {"t7": 0.1}),
    "all tags fall to 85%, and then one to 10%": ({"rate": 0.85}, {"rate": 0.85, "t7": 0.1}),
    "all tags fall to 60%, and then one to 10%": (BROAD, BROAD | {"t7": 0.1}),
    "one tag falls to 10%, and then the others to 83%": (ONE, ONE | {"rate": 0.83}),
    "all tags fall to 60%, and stay there": (BROAD, BROAD),
    "half of the tags fall to 30%, and stay there": (HALF, HALF),
}


def main():
    runs = arguments(__doc__, runs=20).runs

    def repeated(function, *given, times=1):
        return parallel(function, [(seed, *given) for seed in range(runs * times)])

    table = Table(
        "relapses_tags", "fault", "one alert at first", "a later alert", "it names the tag"
    )
    for title, case in TAG_CASES.items():
        before, after = zip(*repeated(tags, *case), strict=True)
        counts = [len(found) == 1 for found in before], map(bool, after), ["t7" in a for a in after]
        table.row(title, *(f"{sum(count)} of {runs}" for count in counts))
    table = Table(
        "relapses", "reference", "fall to", "first alert", "calm", "second alert", "recovery"
    )
    for name, history in REFERENCES.items():
        for broken in (0.8, 0.5, 0.1):
            table.row(
                name, f"{broken:.0%}", *map(speed, np.transpose(repeated(relapse, history, broken)))
            )
    table = Table("relapses_worse", "after a fall to 80%", *REFERENCES)
    for held in (0, 1000):
        found = (speed(repeated(worse, history, held)) for history in REFERENCES.values())
        table.row(f"a fall to 10% after {held:,} pairs: pairs to its alert", *found)
    for step in (128, 1024):
        found = (np.median(repeated(creep, history, step)) for history in REFERENCES.values())
        title = f"two points less every {step:,} pairs: accuracy at the next alert"
        table.row(title, *(f"{level:.0%}" for level in found))
    for title, then in {"it lasts": 0.8, "a rollback to exactly epsilon": USUAL - EPSILON}.items():
        found = (repeated(pages_again, history, then, times=5) for history in REFERENCES.values())
        table.row(f"{title}: a second alert in 10,000 pairs, at alpha 0.05", *map(rate, found))


if __name__ == "__main__":
    main()
