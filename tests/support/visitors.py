"""This module simulates hours of an application's traffic, and runs tests on them.

Every reply is good or bad. The candidate's are good less often by `gap`, whatever was asked.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.betting.policy_test import Feeds, PolicyTest
from monitor.config.traffic import TrafficSettings
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.evidence import Tolerance
from monitor.domain.groups import LATER, Group
from monitor.domain.traffic import RowHeader, TrafficState
from monitor.scorers.provided import Provided
from monitor.traffic.blocks import LONGEST_WAIT, Clock
from monitor.traffic.choosing import Capacity, QueueSnapshot, choose
from monitor.traffic.consuming import consume
from monitor.traffic.views import Views
from tests.support.scripted import MIDNIGHT

EPSILON, ALPHA = 0.02, 0.05
EVERY = 300.0
SETTINGS = TrafficSettings()


class Visit(NamedTuple):
    """A `Visit` is one row. In shadow, `shadowed` is what the candidate would score for it."""

    id: int
    side: int
    at: float
    posted: float
    unit: str | None
    score: float
    shadowed: float


@dataclass(frozen=True)
class Application:
    """An `Application` makes traffic, with any of these hazards.

    Attributes:
        drift: Each hour has easier or harder questions.
        ramp: A canary's share goes from 1% to 50%, while the questions get harder.
        sticky: Half of all requests are one user's. Users differ, and stay on their side. One
            user's replies within a minute are all good or all bad.
        slow: This share of the reference's bad replies is posted after `settle`.
        retries: A user who gets a bad reply from the reference asks four times more.
        turns: Each user has this many, five minutes apart. Later ones differ by `later_gap`.
        regulars: There are only this many users. Each always gets a good reply, or never.
        pest: The candidate fails one more user, who asks every ten seconds.
        long: The reference's bad replies are posted after four times `settle`.
        onset: There is no gap before this many hours.
        good: This share of the reference's replies is good.
    """

    gap: float = EPSILON
    hours: float = 4
    per_minute: float = 30
    share: float = 0.5
    drift: bool = False
    ramp: bool = False
    sticky: bool = False
    slow: float = 0.0
    retries: bool = False
    turns: int = 1
    later_gap: float | None = None
    regulars: int = 0
    pest: bool = False
    long: bool = False
    onset: float = 0.0
    good: float = 0.8

    def visits(self, mode, seed):
        """Return the visits in the order in which they are posted."""
        rng, count = np.random.default_rng(seed), int(self.hours * 60 * self.per_minute)
        at = np.sort(rng.random(count)) * self.hours * 3600
        turn = np.arange(count) % self.turns
        at = at[np.arange(count) - turn] + 300 * turn
        part, good = np.minimum(at / self.hours / 3600, 1), np.full(count, self.good)
        if self.drift:
            good = rng.uniform(0.4, 0.95, int(at.max() // 3600) + 1)[(at // 3600).astype(int)]
        share = 0.01 * 50**part if self.ramp else self.share
        good = 0.95 - 0.5 * part if self.ramp else good
        users, talks = np.arange(count) - turn, np.arange(count)
        if self.regulars:
            users = talks = rng.integers(self.regulars, size=count)
        if self.sticky:
            users = rng.integers(1, count // 4, count) * (rng.random(count) < 0.5)
            good = rng.uniform(0.2, 1, count)[users]
            talks = np.unique(users * 10**6 + at // 60, return_inverse=True)[1]
        gap = np.where(turn, self.gap if self.later_gap is None else self.later_gap, self.gap)
        scores = rng.random((2, count))[:, talks] < [good, good - gap * (at >= self.onset * 3600)]
        sides = (rng.random(count)[users] < share).astype(int) * (mode == "canary")
        if self.retries:
            for n in range(count - 5, -1, -5):
                users[n + 1 : n + 5] = users[n + 1 : n + 5] if scores[0, n] else n
        delays = rng.exponential(5, (2, count))
        late = ~scores[0] & (rng.random(count) < self.slow)
        delays[0] += late * rng.uniform(SETTINGS.settle, 600, count)
        delays[0] += self.long * ~scores[0] * 4 * SETTINGS.settle
        named = self.sticky or self.retries or self.regulars or self.pest or self.turns > 1
        at, scores = at + MIDNIGHT, scores.astype(float).tolist()
        found = [
            Visit(n, side, at[n], at[n] + delays[side, n], unit, scores[side][n], scores[1][n])
            for n, user in enumerate(users.tolist())
            for side in ((0, 1) if mode == "mirrored" else (int(sides[n]),))
            for unit in [f"u{user}" if named else None]
        ]
        found += [
            Visit(-1 - n, side, began, began + 1, "pest", 1 - side, 0)
            for n in range(int(self.pest * self.hours * 360))
            for side in {"shadow": (0,), "mirrored": (0, 1), "canary": (1,)}[mode]
            for began in [MIDNIGHT + 10 * n]
        ]
        return sorted(found, key=lambda visit: visit.posted)


def without_units(visits):
    return [visit._replace(unit=None) for visit in visits]


def without_late(visits):
    return [visit for visit in visits if visit.posted <= visit.at + SETTINGS.settle]


def new_test(seed):
    return PolicyTest({"good": Tolerance(EPSILON, "down")}, ALPHA, seed, device="cpu")


def rounds_of(visits, every=EVERY):
    """Return each round's time, and the rows posted since the last. Rounds do not keep to the
    blocks."""
    posted = np.array([visit.posted for visit in visits])
    times = np.arange(MIDNIGHT + 17, posted[-1] + 2 * every + LONGEST_WAIT * SETTINGS.settle, every)
    ends = np.searchsorted(posted, times).tolist()
    return zip(times.tolist(), map(visits.__getitem__, map(slice, [0, *ends], ends)), strict=False)


def rows_to_alert(mode, visits, seed, every=EVERY, renewed=True):
    """Return how many rows are in the blocks that had closed by the alert, or infinity."""
    looks = play(mode, visits, seed, every, renewed)
    return next((look.rows for look in looks if look.verdict == "shift"), np.inf)


class Look(NamedTuple):
    """A `Look` is the state after a round that had pairs. `rows` have left the queue so far."""

    now: float
    rows: int
    verdict: str
    period: int


def play(mode, visits, seed, every=EVERY, renewed=True):
    """Yield a look after each round, from the real choice of rows, tests and verdict, with the
    queue in memory. Unless they are `renewed`, a canary's tests go on from period to period."""
    views, rng = Views({"good": Provided()}, {}), np.random.default_rng(seed)
    tolerance = Tolerance(EPSILON, "down", later=True, renewed=renewed and mode == "canary")
    test = PolicyTest({"good": tolerance}, ALPHA, seed, device="cpu")
    fields = "good", "provided", EPSILON, "down", test.evidence["good"]
    status = BehaviorStatus(*fields, clearable=True, later=Group(LATER, 0))
    queue, counts, gone, clock, stream, rows = {}, {}, {}, Clock(0, SETTINGS), TrafficState(), 0
    for now, new in rounds_of(visits, every):
        queue |= {RowHeader(v.id, v.side, v.side, v.at, v.posted, v.id, v.unit, ()): v for v in new}
        clock, queued = clock._replace(now=now), QueueSnapshot(list(queue), 0, counts, gone, stream)
        cut, matches = choose(mode, queued, views, clock, Capacity(10_000), rng)
        scores = np.full((len(cut.rows), 2), np.nan)
        for pair, headers in zip(scores, cut.rows, strict=True):
            pair[1] = queue[headers[0]].shadowed if mode == "shadow" else np.nan
            for header in headers:
                pair[header.side] = queue[header].score
        change, _ = consume(cut, None, ())
        rows += len(change.gone)
        later = np.array([match.views[0].group == LATER for match in matches], bool)
        feeds = Feeds(np.flatnonzero(~later), np.flatnonzero(later), np.zeros(later.sum(), int))
        status = status.with_turns(change.turns.get("good", ()), change.session)
        if len(scores):
            findings, _ = test.feed("good", scores, feeds, period=cut.period)
            status = status.after(test.evidence["good"], 0, findings)
            calm = "undecided" if status.not_cleared() else "pass"
            yield Look(now, rows, "shift" if findings.fired else calm, cut.period)
        stream = change.stream
        counts.update(change.units)
        counts = counts if stream.period.number == cut.period else {}
        gone |= {(queue.pop(row).id, 1 - row.side): True for row in change.gone}
        share = clock.share if change.share is None else change.share
        clock = clock._replace(closed=max(clock.closed, change.closed or 0), share=share)


def fires_without_blocks(visits, seed):
    """Return whether a canary fires if its nth row of one side is paired with the nth of the
    other."""
    x, y = (np.array([visit.score for visit in visits if visit.side == side]) for side in range(2))
    count = min(len(x), len(y))
    return new_test(seed).update({"good": (x[:count], y[:count])})["good"].shifted
