"""This module finds the traits, phrases and prompt tags in which two sides' replies differ.

Phrases and tags are picked on a random half of the pairs and given a sign test on the other half.
Otherwise the largest of thousands of chance differences would look like a finding.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.stats import binomtest, false_discovery_control

from monitor.domain.excerpts import excerpts
from monitor.domain.messages import Pair, Reply
from monitor.domain.numbers import figure, mean, percent, scaled_gaps
from monitor.scorers.base import UNSPACED, Sample, normalize
from monitor.scorers.registry import find_scorer

FALSE_DISCOVERIES = 0.05
CANDIDATES = 12
MAX_CHARS = 2000
_LONGEST, _NEARLY_ALL = 60, 0.8
_LETTER, _SPACED = rf"[{UNSPACED}ー]\p{{M}}*", rf"[\w--[{UNSPACED}ー]]"
_WORD = regex.compile(rf"{_LETTER}|{_SPACED}+(?:'{_SPACED}+)*", regex.V1)
_FILLER_TEXT = (
    "a an and any are as at be by for from i if in is it of on or s so that the their there this "
    "to was we with you your 0 1 2 3 4 5 6 7 8 9"
)
_FILLER = set(_FILLER_TEXT.split())
_STEPS = r"(?im)^\W*(step\s*\d|first\b|[12][.)]\s)"
# These are the scorers of traits, each with what its score measures.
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
    """A `Difference` has each side's mean, and the false discovery rate at which it is found."""

    name: str
    reference: float
    candidate: float
    pairs: int
    q_value: float
    share: bool = True


def traits(pairs: Sequence[Pair]) -> list[Difference]:
    """Return the traits that differ, largest first. The list is fixed, so all pairs test it."""
    complete, tested = [pair for pair in pairs if pair.complete], []
    for name, title in TRAITS.items():
        scorer = find_scorer(name).model_validate({"pattern": _STEPS} if name == "regex" else {})
        usable = [pair for pair in complete if not any(map(scorer.problem_with, pair.prompts))]
        sides = (side for pair in usable for side in zip(pair.prompts, pair.outcomes, strict=True))
        samples = [Sample(prompt, reply) for prompt, reply in sides if isinstance(reply, Reply)]
        scores = scorer.score(samples).reshape(-1, 2)
        if len(scores := scores[np.isfinite(scores).all(axis=1)]):
            test = _test_length if name == "length" else _sign_test
            tested.append(test(title, scores))

    def size(trait: Difference) -> float:
        scale = 1.0 if trait.share else 2 * max(trait.reference, trait.candidate)
        return abs(trait.candidate - trait.reference) / scale

    return sorted(_discoveries(tested), key=size, reverse=True)


def phrases(pairs: Sequence[Pair]) -> list[Difference]:
    """Return the runs of up to three words that one side uses in more of its replies. They are
    sought where a pair's replies differ, and counted in the whole replies."""
    texts = [
        (normalize(x.text), normalize(y.text))
        for x, y in (pair.outcomes for pair in pairs)
        if isinstance(x, Reply) and isinstance(y, Reply)
    ]
    search, held_out = _halves(texts)
    search = [excerpts(x, y, MAX_CHARS) for x, y in search]
    gaps: Counter[str] = Counter()
    for reference, candidate in (map(_phrases_in, both) for both in search):
        gaps.update(candidate - reference)
        gaps.subtract(reference - candidate)
    tested = []
    for sign, side in ((1, 1), (-1, 0)):
        for phrase in _top_phrases(gaps, sign, [both[side] for both in search]):
            pattern = _finder(phrase)
            occurs = [[bool(pattern.search(text)) for text in both] for both in held_out]
            tested.append(_sign_test(phrase, np.array(occurs)))
    return _discoveries(tested)


def tags(pairs: Sequence[Pair], behavior: str) -> list[Difference]:
    """Return the prompt tags under which a behavior's score moved most."""
    scored = [pair for pair in pairs if None not in pair.scores.get(behavior, (None,))]
    search, held_out = (_by_tag(half, behavior) for half in _halves(scored))

    def strength(tag: str) -> float:
        gaps = np.array(scaled_gaps(search[tag].tolist()))
        return float(abs(gaps.sum()) / np.sqrt((gaps**2).sum() + 1e-12))

    picked = sorted(search.keys() & held_out.keys(), key=lambda tag: (-strength(tag), tag))
    tested = [_sign_test(tag, held_out[tag], share=False) for tag in picked[:CANDIDATES]]
    return _discoveries(tested)


def _by_tag(pairs: Sequence[Pair], behavior: str) -> dict[str, NDArray[Any]]:
    groups: dict[str, list[Any]] = {}
    for pair in pairs:
        for tag in set(pair.prompt.tags).intersection(pair.prompts[1].tags):
            groups.setdefault(tag, []).append(pair.scores[behavior])
    return {tag: np.array(rows) for tag, rows in groups.items()}


def _halves(items: Sequence[T]) -> tuple[list[T], list[T]]:
    shuffled = [items[i] for i in np.random.default_rng(0).permutation(len(items))]
    return shuffled[: len(items) // 2], shuffled[len(items) // 2 :]


def _phrases_in(text: str) -> set[str]:
    """Return the runs of up to three words as they are written. None spans an excerpt's gap."""
    spans = [word.span() for word in _WORD.finditer(text)]
    runs = {
        text[start:end]
        for n in range(3)
        for (start, _), (_, end) in zip(spans, spans[n:], strict=False)
    }
    return {run for run in runs if "…" not in run and len(run) <= _LONGEST}


def _finder(phrase: str) -> "regex.Pattern[str]":
    """Return a pattern that finds a phrase, but not as a part of a longer word."""
    first, last = (regex.match(_SPACED, letter, regex.V1) for letter in (phrase[0], phrase[-1]))
    literal = regex.escape(phrase)
    before = f"(?<!{_SPACED}'?{literal})" if first else ""
    after = f"(?!'?{_SPACED})" if last else r"(?!\p{M})"
    return regex.compile(literal + before + after, regex.V1)


def _top_phrases(gaps: Counter[str], sign: int, texts: Sequence[str]) -> list[str]:
    """Return the phrases with the largest gaps one way. Longer ones win, and no word repeats."""
    moved = [run for run, gap in gaps.items() if sign * gap > 1]
    moved.sort(key=lambda run: (-sign * gaps[run] * (1 + 0.15 * len(_WORD.findall(run))), run))
    picked: list[str] = []
    used: set[str] = set()
    for run in moved:
        content = set(_WORD.findall(run)) - _FILLER
        if content and not content & used and len(picked) < CANDIDATES:
            picked.append(_extend_unspaced(run, texts))
            used |= set(_WORD.findall(picked[-1]))
    return picked


def _extend_unspaced(run: str, texts: Sequence[str]) -> str:
    """Extend a phrase by the letters that nearly always stand beside it in a script without spaces.
    Each letter of such a script counts as a word, and three of them say little."""
    texts = [text for text in texts if run in text]
    for pattern, joined in (("{run}({letter})", "{run}{new}"), ("({letter}){run}", "{new}{run}")):
        while len(run) < _LONGEST // 2:
            beside = regex.compile(pattern.format(run=regex.escape(run), letter=_LETTER))
            seen = Counter(new for text in texts for new in set(beside.findall(text)))
            new, count = max(sorted(seen.items()), key=lambda counted: counted[1], default=("", 0))
            if count <= _NEARLY_ALL * len(texts):
                break
            run = joined.format(run=run, new=new)
    return run


def _test_length(name: str, lengths: NDArray[Any]) -> Difference:
    """Test the mean lengths, which must differ by a twentieth and by more than a character."""
    result = _sign_test(name, lengths, share=False)
    noticeable = abs(result.candidate - result.reference) >= max(result.reference / 20, 1.01)
    return result if noticeable else replace(result, q_value=1.0)


def _sign_test(name: str, scores: NDArray[Any], *, share: bool = True) -> Difference:
    """Run the sign test, which is exact if a pair's sides could as well have been swapped. Means
    that would be printed alike do not count as different. `q_value` is not yet adjusted."""
    x, y = scores[~np.isnan(scores).any(axis=1)].astype(float).T
    up, moved = int((y > x).sum()), int((y != x).sum())
    old, new, shown = mean(x), mean(y), percent if share else figure
    p_value = binomtest(up, moved).pvalue if moved and shown(old) != shown(new) else 1.0
    return Difference(name, old, new, len(x), float(p_value), share)


def _discoveries(tested: Sequence[Difference]) -> list[Difference]:
    """Return what passes Benjamini-Yekutieli, which holds however the tests are related."""
    if not tested:
        return []
    rates = false_discovery_control([result.q_value for result in tested], method="by")
    passed = [
        replace(result, q_value=float(rate))
        for result, rate in zip(tested, rates, strict=True)
        if rate <= FALSE_DISCOVERIES
    ]
    return sorted(passed, key=lambda result: -abs(result.candidate - result.reference))
