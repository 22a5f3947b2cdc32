"""This module tests slices on documents that had no part in finding them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats

from monitor.diagnosis.contrast import FALSE_DISCOVERIES
from monitor.diagnosis.slices.search import Indices, Items, SliceRule


@dataclass(frozen=True)
class Slice:
    """A `Slice` is a rule that held. Its `members` are held-out items, the most typical first."""

    rule: SliceRule
    members: Indices
    documents: int
    q_value: float


def covered_items(rules: Sequence[SliceRule], embeddings: Iterable[torch.Tensor]) -> list[Indices]:
    """Return the items that each rule covers, nearest first. Embeddings come a block at a time."""
    if not rules:
        return []
    directions = torch.stack([rule.direction for rule in rules])
    thresholds = directions.new_tensor([rule.threshold for rule in rules])
    hits, seen = [], 0
    for block in embeddings:
        nearness = directions @ block.T
        rule, item = torch.where(nearness >= thresholds[:, None])
        hits.append([part.cpu().numpy() for part in (rule, item + seen, nearness[rule, item])])
        seen += len(block)
    rules_hit, items, near = map(np.concatenate, zip(*hits, strict=True))
    order = np.argsort(-near, kind="stable")
    return [items[order][rules_hit[order] == index] for index in range(len(rules))]


def confirm_rules(
    rules: Sequence[SliceRule], covered: Sequence[Indices], items: Items
) -> list[Slice]:
    """Return the rules that hold, largest gap first.

    Rules and their signs were fixed on other documents, and cover items by text alone, so these
    p-values are those of plain tests. Benjamini-Yekutieli allows for rules that overlap.
    """
    if not rules:
        return []
    ranks = (stats.rankdata(items.gaps) - 0.5) / len(items.gaps) - 0.5
    tested = list(zip(rules, covered, strict=True))
    p_values = [_p_value(items, ranks, members, rule.sign) for rule, members in tested]
    rates = stats.false_discovery_control(p_values, method="by")
    held = [
        Slice(rule, members, len(np.unique(items.documents[members])), float(rate))
        for (rule, members), rate in zip(tested, rates, strict=True)
        if rate <= FALSE_DISCOVERIES
    ]
    return sorted(held, key=lambda slice_: -abs(np.median(items.gaps[slice_.members])))


def _p_value(items: Items, ranks: NDArray[np.float64], members: Indices, sign: int) -> float:
    """Return a slice's p-value. It must pass the filter again, favor its side in most documents
    (sign test), and do so more than other items (t test of mean ranks). A document counts once."""
    _, document, sizes = np.unique(
        items.documents[members], return_inverse=True, return_counts=True
    )
    if len(sizes) < 2 or items.favored(members) != sign or not ranks.any():
        return 1.0
    gaps = sign * np.bincount(document, items.gaps[members])
    direction = stats.binom.sf((gaps > 0).sum() - 1, (gaps != 0).sum(), 0.5)
    means = sign * np.bincount(document, ranks[members]) / sizes
    # A few documents can agree by chance, so the spread is at least that of random items.
    variance = max(means.var(ddof=1), ranks.var() * (1 / sizes).mean())
    excess = stats.t.sf(means.mean() / np.sqrt(variance / len(sizes)), len(sizes) - 1)
    return float(max(direction, excess))
