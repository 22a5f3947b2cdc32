"""This module checks whether a slice shows when the models write freely."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from monitor.diagnosis.contrast import FALSE_DISCOVERIES
from monitor.diagnosis.slices.words import split_words

TOKENS = 24
OPENING_WORDS = 4
_STRINGS = 10


def openings(passages: Sequence[str], count: int, seed: int) -> list[str]:
    """Return `count` openings of a few words, which both models are to continue."""
    picked = np.random.default_rng(seed).integers(len(passages), size=count)
    return ["".join(split_words(passages[i].lstrip())[:OPENING_WORDS]).rstrip() for i in picked]


def check(
    members: Sequence[Sequence[str]], signs: Sequence[int], written: Sequence[Sequence[str]]
) -> list[dict[str, Any]]:
    """Test whether the models differ in how often they write each slice's commonest words
    (Mann-Whitney). Equal rates do not refute a slice, whose words may be as common elsewhere."""
    texts = [[split_words(text) for text in side] for side in written]
    results: list[dict[str, Any]] = []
    for slice_words in members:
        strings = {text for text, _ in Counter(slice_words).most_common(_STRINGS)}
        a, b = (
            [np.mean([word in strings for word in words] or [False]) for words in side]
            for side in texts
        )
        p_value = stats.mannwhitneyu(a, b).pvalue if len({*a, *b}) > 1 else 1.0
        rates = {"rate_a": float(np.mean(a)), "rate_b": float(np.mean(b))}
        results.append({"strings": sorted(strings), **rates, "p_value": float(p_value)})
    q_values = stats.false_discovery_control([result["p_value"] for result in results], method="by")
    for result, sign, q_value in zip(results, signs, q_values, strict=True):
        agrees = sign * (result["rate_a"] - result["rate_b"]) > 0
        verdict = "agrees" if agrees else "opposes"
        result["q_value"] = float(q_value)
        result["verdict"] = verdict if q_value <= FALSE_DISCOVERIES else "no difference shown"
    return results
