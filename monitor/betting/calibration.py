"""This module proposes an epsilon from the pairs of a change that is known to be harmless."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from monitor.betting.clearing import bin_sets, quantile_edges
from monitor.betting.paper import neural_net_distance
from monitor.betting.policy_test import PolicyTest
from monitor.betting.state import Array
from monitor.betting.witnesses.device import pick_device
from monitor.domain.errors import InputError
from monitor.domain.evidence import MAX_CLEARING_BINS, Method, Tolerance

MIN_PAIRS = 200
CONFIDENCE = 0.99
_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
# Each method simulates this many streams, and gives one up after this many pairs.
SIMULATION: dict[Method, tuple[int, int]] = {"default": (15, 10_000), "paper": (3, 2_000)}


@dataclass(frozen=True)
class Calibration:
    """A `Calibration` is the proposal for one behavior.

    `distance` is what the pairs showed, without a margin for chance. `pairs_needed` is the median
    number of pairs that found a shift of size `shift`, or None if it was not found.
    """

    epsilon: float
    bins: tuple[float, ...] | None
    distance: float
    pairs: int
    shift: float
    pairs_needed: int | None


def calibrate(
    pairs: Array,
    given: Tolerance,
    alpha: float,
    method: Method = "default",
    shift: float | None = None,
    seed: int = 0,
) -> Calibration:
    """Propose a tolerance for pairs of shape (n, 2), with the direction and any bins of `given`."""
    if shift is not None and not 0 < shift <= 1:
        raise InputError(f"--shift must be above 0 and at most 1, not {shift}")
    tolerance, distance = propose(pairs, given, method, seed)
    shift = shift or round(min(tolerance.epsilon + 0.1, 1.0), 2)
    needed = _pairs_needed(pairs, tolerance, alpha, method, shift, seed)
    return Calibration(tolerance.epsilon, tolerance.bins, distance, len(pairs), shift, needed)


def propose(pairs: Array, given: Tolerance, method: Method, seed: int) -> tuple[Tolerance, float]:
    """Return a tolerance, and the distance that the pairs showed.

    A gap on held-out pairs would be a lower bound, and the daemon would later learn a better
    witness and fire. So the default method takes an upper bound, over bins that the policy keeps.
    The bound holds only over those bins, and a test without them would find finer differences.
    """
    if len(pairs) < MIN_PAIRS:
        raise InputError(
            f"{len(pairs)} pairs are too few to calibrate on; give {MIN_PAIRS} or more, "
            "and thousands for a tight epsilon"
        )
    if method == "paper":
        seen = pairs if given.bins is None else np.digitize(pairs, given.bins)
        distance = neural_net_distance(seen, seed, pick_device("auto"))
        return replace(given, epsilon=round(max(distance, 0.0), 5)), distance
    bins = given.bins or _few_bins(pairs)
    if given.direction == "any" and len(bins) >= MAX_CLEARING_BINS:
        raise InputError(f"calibration takes at most {MAX_CLEARING_BINS - 1} edges; use fewer bins")
    upper, gap = _upper_bound(pairs, bins, given.direction)
    epsilon = float(np.clip(np.ceil(upper * 1e4) / 1e4, 1e-4, 0.99))
    return Tolerance(epsilon, given.direction, bins), max(gap, 0.0)


def propose_for_groups(groups: Sequence[Array], bins: Sequence[float], direction: str) -> float:
    """Return the least `group_epsilon` that covers every group's distance. Only the bound of the
    furthest group must hold, so there is no correction for the number of groups."""
    upper = max(_upper_bound(pairs, bins, direction)[0] if len(pairs) else 1.0 for pairs in groups)
    return float(np.clip(np.ceil(upper * 100) / 100, 0.01, 0.99))


def _upper_bound(pairs: Array, bins: Sequence[float], direction: str) -> tuple[float, float]:
    """Return an upper bound on the distance over these bins, and the distance that was seen."""
    sets = bin_sets(len(bins) + 1, direction != "any")
    size, cells = len(sets), np.digitize(pairs, bins)
    shares = np.bincount(cells[:, 0] * size + cells[:, 1], minlength=size**2) / len(pairs)
    gaps = (sets[None] - sets[:, None]).reshape(size**2, -1)
    gap = shares @ gaps * (-1 if direction == "down" else 1)
    # This score bound stays wide when no event was seen at all. Only the set with the largest true
    # gap must be covered, so there is no correction for the number of sets.
    margin = ndtri(CONFIDENCE) ** 2 / len(pairs)
    upper = gap + margin / 2 + np.sqrt(margin * (shares @ gaps**2 - gap**2) + margin**2 / 4)
    return float(upper.max()), float(gap.max())


def _few_bins(pairs: Array) -> tuple[float, ...]:
    """Return bin edges that are short to write: each is the roundest number between two scores."""
    values = np.unique(pairs)
    if len(values) == 1:
        margin = max(abs(values[0]) / 2, 0.5)
        return float(values[0] - margin), float(values[0] + margin)
    above = np.arange(1, len(values))
    if len(values) > len(_LEVELS) + 1:
        above = np.searchsorted(values, quantile_edges(pairs[:, 0], _LEVELS))
        above = np.unique(above.clip(1, len(values) - 1))[: MAX_CLEARING_BINS - 1]
    edges = []
    for low, high in zip(values[above - 1], values[above], strict=True):
        rounded = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
        edges.append(next((edge for edge in rounded if low < edge < high), float(high)))
    return tuple(edges)


def _pairs_needed(
    pairs: Array, tolerance: Tolerance, alpha: float, method: Method, shift: float, seed: int
) -> int | None:
    """Return the median pairs that find a planted shift. The sides are made equal by random swaps,
    and then a share of the candidate's scores moves to one end of the scale."""
    cells, bins = pairs, tolerance.bins
    ends = end_cells = np.array([pairs.min(), pairs.max()])
    if bins is not None:
        ends = np.array([min(ends[0], np.nextafter(bins[0], -np.inf)), max(ends[1], bins[-1])])
        cells, end_cells = np.digitize(pairs, bins), np.digitize(ends, bins)
    room = [np.mean(cells != cell) for cell in end_cells]
    end = {"down": 0, "up": 1, "any": int(room[1] >= room[0])}[tolerance.direction]
    if shift <= tolerance.epsilon or shift > room[end]:
        return None
    streams, limit = SIMULATION[method]
    delays = []
    for stream in range(streams):
        rng = np.random.default_rng([seed, stream])
        test = PolicyTest({"score": tolerance}, alpha, stream, method)
        evidence = test.evidence["score"]
        while not evidence.shifted and evidence.pairs < limit:
            x, y = rng.permuted(rng.choice(pairs, 100), axis=1).T
            y = np.where(rng.random(100) < shift / room[end], ends[end], y)
            evidence = test.update({"score": (x, y)})["score"]
        delays.append(evidence.detected_at or np.inf)
    median = np.median(delays)
    return int(median) if np.isfinite(median) else None


def propose_jitter(pairs: Array) -> float:
    """Return an upper bound on the mean largest offset, for scores that begin with a prompt's key.

    A `SlopeWitness` gains at most `epsilon * offset / jitter` on a pair, so with this jitter the
    harmless change is within any epsilon.
    """
    offsets = np.abs(pairs[:, 1, 1:] - pairs[:, 0, 1:]).max(axis=1)
    upper = offsets.mean() + ndtri(CONFIDENCE) * offsets.std() / np.sqrt(len(offsets))
    return max(float(np.ceil(upper * 1000) / 1000), 0.005)
