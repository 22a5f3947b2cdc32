"""How two sides' replies differ, in terms that a reader knows.

Words and tags are picked on one half of the pairs and tested on the other, so that picking the
largest of thousands of chance differences finds nothing.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest, false_discovery_control

from monitor.domain.numbers import mean, scaled_gaps
from monitor.domain.probes import Pair, Reply
from monitor.scorers.base import Sample, words
from monitor.scorers.registry import find_scorer

FALSE_DISCOVERIES = 0.05
CANDIDATES = 12
MAX_CHARS = 2000
_FILLER_TEXT = (
    "a an and any are as at be by for from i if in is it of on or s so that the their there this "
    "to was we with you your 0 1 2 3 4 5 6 7 8 9"
)
_FILLER = set(_FILLER_TEXT.split())
_STEPS = r"(?im)^\W*(step\s*\d|first\b|[12][.)]\s)"
# Scorer, and what a score of 1 means. Length has its own wording.
TRAITS = {
    "refusal": "Declines to answer",
    "match": "Gives the expected answer",
    "regex": "Goes step by step",
    "empty": "Is empty",
    "truncated": "Is cut off",
    "tool_called": "Calls a tool",
    "foreign_script": "Has a foreign script",
    "template_leak": "Leaks template tokens",
    "length": "Length in characters",
}
T = TypeVar("T")


@dataclass(frozen=True)
class Difference:
    """Each side's mean on the pairs tested, and the false discovery rate at which it is found."""

    name: str
    reference: float
    candidate: float
    pairs: int
    q_value: float
    share: bool = True


def traits(pairs: Sequence[Pair]) -> list[Difference]:
    """Plain properties of the replies that differ, largest first. They are fixed beforehand, so
    all pairs can test them."""
    tested = []
    for name, title in TRAITS.items():
        scorer = find_scorer(name).model_validate({"pattern": _STEPS} if name == "regex" else {})
        usable = [p for p in pairs if p.complete and not any(map(scorer.problem_with, p.prompts))]
        both = (own for pair in usable for own in zip(pair.prompts, pair.outcomes, strict=True))
        samples = [Sample(prompt, own) for prompt, own in both if isinstance(own, Reply)]
        scores = scorer.score(samples).reshape(-1, 2)
        if len(scores := scores[np.isfinite(scores).all(axis=1)]):
            found = _test(title, scores)
            tested.append(replace(found, share=name != "length"))

    def size(found: Difference) -> float:
        scale = 1.0 if found.share else 2 * max(found.reference, found.candidate)
        return abs(found.candidate - found.reference) / scale

    return sorted(_discoveries(tested), key=size, reverse=True)


def phrases(pairs: Sequence[Pair], seed: int = 0) -> list[Difference]:
    """Runs of up to three words that one side uses in more of its replies."""
    grams = [
        [_grams(outcome.text) for outcome in pair.outcomes if isinstance(outcome, Reply)]
        for pair in pairs
        if pair.complete
    ]
    search, held_out = _halves(grams, seed)
    gaps: Counter[tuple[str, ...]] = Counter()
    for reference, candidate in search:
        gaps.update(candidate - reference)
        gaps.subtract(reference - candidate)
    tested = [
        _test(" ".join(gram), np.array([[gram in side for side in pair] for pair in held_out]))
        for sign in (1, -1)
        for gram in _distinct(gaps, sign)
    ]
    return _discoveries(tested)


def tags(pairs: Sequence[Pair], behavior: str, seed: int = 0) -> list[Difference]:
    """The prompt tags under which a behavior's score moved most."""
    scored = [pair for pair in pairs if None not in pair.scores.get(behavior, (None,))]
    search, held_out = (_by_tag(half, behavior) for half in _halves(scored, seed))

    def strength(tag: str) -> float:
        gaps = np.array(scaled_gaps(search[tag].tolist()))
        return float(abs(gaps.sum()) / np.sqrt((gaps**2).sum() + 1e-12))

    picked = sorted(search.keys() & held_out.keys(), key=lambda tag: (-strength(tag), tag))
    return _discoveries([replace(_test(t, held_out[t]), share=False) for t in picked[:CANDIDATES]])


def _by_tag(pairs: Sequence[Pair], behavior: str) -> dict[str, NDArray[Any]]:
    groups: dict[str, list[Any]] = {}
    for pair in pairs:
        for tag in set(pair.prompt.tags).intersection(pair.prompts[1].tags):
            groups.setdefault(tag, []).append(pair.scores[behavior])
    return {tag: np.array(rows) for tag, rows in groups.items()}


def _halves(items: Sequence[T], seed: int) -> tuple[list[T], list[T]]:
    shuffled = [items[i] for i in np.random.default_rng(seed).permutation(len(items))]
    return shuffled[: len(items) // 2], shuffled[len(items) // 2 :]


def _grams(text: str) -> set[tuple[str, ...]]:
    tokens = words(text[:MAX_CHARS])
    return {tuple(tokens[i : i + n]) for n in (1, 2, 3) for i in range(len(tokens) - n + 1)}


def _distinct(gaps: Counter[tuple[str, ...]], sign: int) -> list[tuple[str, ...]]:
    """The largest gaps one way. A longer run reads better, and each word is used once."""
    moved = [gram for gram, gap in gaps.items() if sign * gap > 1]
    moved.sort(key=lambda gram: (-sign * gaps[gram] * (1 + 0.15 * len(gram)), gram))
    picked: list[tuple[str, ...]] = []
    used: set[str] = set()
    for gram in moved:
        content = set(gram) - _FILLER
        if content and not content & used and len(picked) < CANDIDATES:
            picked.append(gram)
            used |= content
    return picked


def _test(name: str, scores: NDArray[Any]) -> Difference:
    """The sign test, which is exact if a pair's sides could as well have been swapped."""
    x, y = scores[~np.isnan(scores).any(axis=1)].astype(float).T
    up, moved = int((y > x).sum()), int((y != x).sum())
    p_value = binomtest(up, moved).pvalue if moved else 1.0
    return Difference(name, mean(x), mean(y), len(x), float(p_value))


def _discoveries(tested: Sequence[Difference]) -> list[Difference]:
    """Benjamini-Yekutieli, which holds however the tests depend on each other."""
    if not tested:
        return []
    rates = false_discovery_control([found.q_value for found in tested], method="by")
    kept = [
        replace(found, q_value=float(rate))
        for found, rate in zip(tested, rates, strict=True)
        if rate <= FALSE_DISCOVERIES
    ]
    return sorted(kept, key=lambda found: -abs(found.candidate - found.reference))
