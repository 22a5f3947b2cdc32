"""This module follows one test's shift, from its alert until it has gone."""

from dataclasses import dataclass, replace

import numpy as np

from monitor.betting.frozen_sets import FrozenSets
from monitor.betting.incident_test import IncidentTest, Levels, Rise
from monitor.betting.state import Array, State, nest, part
from monitor.betting.witnesses.base import Witness, tied, ties_as_lost
from monitor.domain.groups import Gap, OpenTest, Standing

_NEWEST_PAIRS, _STANDARD_ERRORS = 128, 3.0


@dataclass
class OpenShift:
    """An `OpenShift` turns a test's pairs into rates for its `IncidentTest`.

    Attributes:
        detected_at: The test's pairs when it fired, or last got worse or came back, as for `onset`.
        size: How far beyond the tolerance the shift was then, as a share of replies.
        edited: The share of changed prompts that the bets already allow for.
        rechecked: The test's pairs when another test last recovered. Only later ones can show that
            this shift outlasts whatever was mended.
        witness: For a vector, a frozen copy of the witness that fired, whose best bet was `bet`.
            Its values stand in for the scores. So do those of the witness that is still learning,
            since no shift has gone while that one sees it.
    """

    detected_at: int
    onset: int
    sets: FrozenSets
    bets: IncidentTest
    size: float
    edited: float = 0.0
    rechecked: int = 0
    witness: Witness | None = None
    bet: int = 0

    @classmethod
    def begin(
        cls,
        marks: tuple[int, int],
        sets: FrozenSets,
        limits: tuple[Array, Array, float],
        shifted: Array,
        thresholds: tuple[float, float],
        witness: Witness | None,
    ) -> "OpenShift":
        """Open a shift. `marks` is the alert and the onset, and `shifted` the pairs since that.
        `limits` is passed on to `Levels.of`, and `thresholds` to `IncidentTest`.

        The shift gets a first bound, in case it grows right after the alert. A test fires on a
        lucky run, which only loosens a bound. But its onset may be dated too early, so only the
        later half of the pairs since then is assumed to have the shift.
        """
        rates = _complete_rates(sets, shifted)[:, 0]
        levels = Levels.of(*limits, rates)
        excess = max(float(rates.mean() - levels.tolerated[0]), 0.0) if len(rates) else 0.0
        bets = IncidentTest(levels, *thresholds)
        later_rates = _complete_rates(sets, shifted[len(shifted) // 2 :])
        if len(later_rates) and not witness:
            bets.bet_on_fall(later_rates)
        return cls(*marks, sets, bets, excess * (1 + sets.paired), witness=witness)

    def after(
        self, rise: Rise, marks: tuple[int, int], shifted: Array, thresholds: tuple[float, float]
    ) -> "OpenShift":
        """Return the shift that takes this one's place once it has risen."""
        levels, count = self.bets.levels, len(self.bets.levels.tolerated)
        order = np.r_[rise.set, np.delete(np.arange(count), rise.set)]
        sets = self.sets if self.witness else self.sets._replace(indexes=self.sets.indexes[order])
        limits = levels.tolerated[order], levels.floors[order], float(levels.margin)
        shift = self.begin(marks, sets, limits, shifted, thresholds, self.witness)
        return replace(shift, edited=self.edited, bet=self.bet)

    def update(self, pairs: Array, scalars: Array, open_test: OpenTest | None) -> Rise | None:
        """Bet on the test's next pairs. `scalars` has their scores, or for a vector the values that
        the learning witness gave them."""
        if open_test and open_test.edited != self.edited:
            self._widen(open_test.edited)
        low, high = self.sets.rates(scalars)
        if self.witness:
            values = self.witness.bets(ties_as_lost(pairs)).values[..., self.bet]
            values[tied(pairs)] = 0.5
            low, high = map(np.hstack, zip(self.sets.rates(values), (low, high), strict=True))
        # Once the reference is the changed model too, a rollback would be a rise of another set.
        one_set = self.witness or (open_test and open_test.untestable)
        return self.bets.update(low, high, 1 if one_set else low.shape[1])

    def _widen(self, edited: float) -> None:
        """Allow for an edit. Both shares count from the alert's prompts, so their sum is safe."""
        self.bets.begin_afresh(self.edited + edited)
        if not self.sets.paired:
            floors = self.bets.levels.floors + edited - self.edited
            self.bets.levels = self.bets.levels._replace(floors=floors)
        self.edited = edited

    def standing(self, watching: Standing, recent: Array) -> Standing:
        """Return the standing of the test's watcher, with this shift added."""
        count = min(watching.pairs - self.rechecked, _NEWEST_PAIRS, len(recent))
        lately = gap_of(self.sets, recent[len(recent) - count :], float(self.bets.levels.floors[0]))
        return watching._replace(
            detected_at=self.detected_at,
            onset=self.onset,
            cleared=False,
            calm=self.bets.calm,
            rising=self.bets.suspicion,
            size=round(self.size, 4),
            persists=lately.mean > _STANDARD_ERRORS * lately.error,
        )

    def state(self) -> State:
        return {
            "counts": np.array([self.detected_at, self.onset, self.rechecked, self.bet]),
            "shares": np.array([self.size, self.edited]),
            **nest("sets", self.sets.state()),
            **nest("bets", self.bets.state()),
            **nest("witness", self.witness.state() if self.witness else {}),
        }

    @classmethod
    def restored(cls, state: State, witness: Witness | None) -> "OpenShift":
        """Restore a shift. For a vector score, `witness` is one of the right kind to fill."""
        detected_at, onset, rechecked, bet = state["counts"].tolist()
        size, edited = state["shares"].tolist()
        if witness:
            witness.restore(part("witness", state))
        sets = FrozenSets.restored(part("sets", state))
        bets = IncidentTest.restored(part("bets", state))
        return cls(detected_at, onset, sets, bets, size, edited, rechecked, witness, bet)


def gap_of(sets: FrozenSets, pairs: Array, usual: float) -> Gap:
    """Return how far the first set's rate exceeds `usual` in these pairs, as a share of replies."""
    gaps = (_complete_rates(sets, pairs)[:, 0] - usual) * (1 + sets.paired)
    if not len(gaps):
        return Gap()
    # One more gap of 1 keeps a few pairs that happen to agree from looking exact.
    variance = (((gaps - gaps.mean()) ** 2).sum() + 1) / len(gaps)
    error = float(variance / len(gaps)) ** 0.5
    return Gap(round(float(gaps.mean()), 4), round(error, 4), len(gaps))


def _complete_rates(sets: FrozenSets, pairs: Array) -> Array:
    """Return the rates of the pairs that lost no reply."""
    lost = np.isnan(pairs if sets.paired else pairs[:, 1:]).any(axis=1)
    return sets.rates(pairs[~lost])[0]
