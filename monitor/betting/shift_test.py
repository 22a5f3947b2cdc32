"""This module has the public test for one stream of score pairs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from monitor.betting.policy_test import PolicyTest
from monitor.betting.state import Array
from monitor.betting.stream import Trace
from monitor.betting.witnesses.base import TIE
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction, Evidence, Method, Tolerance


class ShiftTest:
    """A `ShiftTest` tests whether the candidate's scores are within epsilon of the reference's.

    The test is anytime-valid, so look at the evidence as often as you like. While the true distance
    is at most `epsilon`, the chance that `shifted` ever turns true is at most `alpha`. The method
    builds on Richter, He, Minervini and Kusner, "An Auditing Test to Detect Behavioral Shift in
    Language Models" (ICLR 2025).

    Args:
        epsilon: The tolerated distance. For a yes/no score, a difference in rates.
        alpha: The bound on the chance of a false alarm over the test's whole life.
        direction: `up` or `down` guards one way only.
        seed: Seeds the network. The same seed and scores give the same evidence.
        bins: Rising edges that coarsen scores first. A score on an edge goes to the upper bin.
        method: `paper` is the published method, whose epsilon has a scale of its own.
        device: Where the network trains: `auto`, `cpu` or `cuda`.

    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> test = ShiftTest(epsilon=0.02)
    >>> test.update(rng.normal(size=500), rng.normal(size=500)).shifted
    False
    >>> test.update(rng.normal(size=500), rng.normal(1.0, size=500)).shifted
    True
    """

    def __init__(
        self,
        epsilon: float = 0.0,
        alpha: float = 0.05,
        direction: Direction = "any",
        seed: int = 0,
        *,
        bins: Sequence[float] | None = None,
        method: Method = "default",
        device: str = "auto",
    ) -> None:
        tolerance = Tolerance(epsilon, direction, None if bins is None else tuple(bins))
        self._policy = PolicyTest({"score": tolerance}, alpha, seed, method, device)
        self._test = self._policy.behaviors["score"]

    @property
    def evidence(self) -> Evidence:
        return self._test.evidence

    def update(self, reference_scores: ArrayLike, candidate_scores: ArrayLike) -> Evidence:
        """Bet on more pairs: shape (n,), or (n, d) for one vector behavior.

        A call that raises `InputError` changes nothing.
        """
        self.trace(reference_scores, candidate_scores)
        return self.evidence

    def trace(
        self,
        reference_scores: ArrayLike,
        candidate_scores: ArrayLike,
        *,
        lost: bool = False,
        ties: ArrayLike | None = None,
    ) -> Trace:
        """Bet as `update` does, and return each pair's `log_wealth` and the witness's `values`.

        With `lost`, NaN stands for a reply that was lost, and is bet on at its worst case. `ties`
        is true for each pair whose sides failed alike, which then counts as no difference.
        """
        x = _finite("reference_scores", reference_scores, lost)
        y = _finite("candidate_scores", candidate_scores, lost)
        if x.shape != y.shape:
            raise InputError(f"the two sides need the same shape, not {x.shape} and {y.shape}")
        if ties is not None:
            if (alike := np.asarray(ties, dtype=bool)).shape != x.shape[:1]:
                raise InputError(f"ties must have one entry for each pair, not {alike.shape}")
            x, y = (np.where(alike, TIE, side.T).T for side in (x, y))
        return self._test.update(x, y)

    def save(self) -> bytes:
        """Return the test's state as bytes, for `load`."""
        return self._policy.save()

    def load(self, data: bytes) -> None:
        """Go on from what `save` returned for a test with the same settings."""
        self._policy.load(data)


class MemberShiftTest(ShiftTest):
    """A `MemberShiftTest` takes lists of ids, and compares the share of each."""

    def __init__(self, epsilon: float, alpha: float = 0.05) -> None:
        self._policy = PolicyTest(
            {"score": Tolerance(epsilon, vectors=True, members=True)}, alpha, 0
        )
        self._test = self._policy.behaviors["score"]


class HistoryShiftTest(ShiftTest):
    """A `HistoryShiftTest` tests the candidate against its history, and ignores the reference."""

    def __init__(self, tolerance: Tolerance, alpha: float) -> None:
        if not tolerance.epsilon:
            raise InputError("epsilon must be above 0 against a history; try --epsilon 0.02")
        self._policy = PolicyTest({"score": replace(tolerance, history="own")}, alpha, 0)
        self._test = self._policy.behaviors["score"]


def _finite(name: str, scores: ArrayLike, lost: bool) -> Array:
    try:
        array = np.atleast_1d(np.asarray(scores, dtype=np.float64))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.ndim > 2:
        raise InputError(f"{name} must have shape (n,) or (n, d), not {array.shape}")
    if (bad := np.isinf(array) if lost else ~np.isfinite(array)).any():
        row = np.argwhere(bad)[0][0]
        raise InputError(f"{name}[{row}] is not finite; scores must be finite numbers")
    return array[:, 0] if array.shape[1:] == (1,) else array
