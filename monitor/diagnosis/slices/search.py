"""This module finds slices on the documents that are set aside for searching.

A latent sees both models' probabilities, so the words that it picks differ by construction, on any
documents. To be tested, a slice is therefore restated as a rule on the text alone: the words whose
embeddings are near enough to a direction.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from monitor.diagnosis.slices.autoencoder import Autoencoder

VALUE_SHARE = 0.7
"""The two sides' values carry this share of the norm of the autoencoder's input."""
MOST_ACTIVE = 50
WEAK = 0.25
MIN_VALUE_GAP, MIN_LOG_GAP = 0.1, 1.0
MAX_RULES = 100
_SAME = 0.5

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Items:
    """`Items` are the words or the prompts to slice. A slice has at least `fewest` of them.

    `values[item, side]` lies between 0 and 1. `gaps` say how far the first side is ahead, in
    log-probability or else in value. Items in one of the `documents` are not independent evidence.
    """

    values: NDArray[np.float32]
    gaps: NDArray[np.float32]
    documents: NDArray[np.int64]
    fewest: int = 10

    def __getitem__(self, part: slice) -> "Items":
        return Items(self.values[part], self.gaps[part], self.documents[part], self.fewest)

    def favored(self, members: Indices) -> int:
        """Return 1 if the paper's filter favors the first side, -1 if the second, or else 0."""
        if len(members) < self.fewest:
            return 0
        value_gap = np.median(self.values[members, 0] - self.values[members, 1])
        gap = np.median(self.gaps[members])
        return int(np.sign(gap)) if abs(value_gap) > MIN_VALUE_GAP or abs(gap) > MIN_LOG_GAP else 0


@dataclass(frozen=True)
class SliceRule:
    """A rule covers the items whose centered unit embeddings reach `threshold` on `direction`."""

    direction: torch.Tensor
    threshold: float
    sign: int
    members: frozenset[int]
    strength: float
    stability: float = 1.0

    def resembles(self, other: "SliceRule") -> bool:
        shared = len(self.members & other.members) / min(len(self.members), len(other.members))
        return self.sign == other.sign and shared >= _SAME


Grouping = Callable[[torch.Tensor, int], Iterable[Indices]]


def combine(embeddings: torch.Tensor, values: NDArray[np.float32]) -> torch.Tensor:
    """Join unit embeddings and both sides' values into the autoencoder's input."""
    both = torch.as_tensor(values, device=embeddings.device)
    scale = VALUE_SHARE / (1 - VALUE_SHARE) / both.norm(dim=1).mean().clamp(min=1e-9)
    return torch.cat([embeddings, both * scale], dim=1)


def latent_groups(vectors: torch.Tensor, seed: int) -> Iterable[Indices]:
    """Yield each latent's most active items, without the weak ones."""
    count = min(MOST_ACTIVE, max(len(vectors) // 6, 5))
    for values, rows in zip(*Autoencoder(vectors, seed).most_active(vectors, count), strict=True):
        yield rows[values > WEAK * values[0]].cpu().numpy()


def rule_for(items: Items, embeddings: torch.Tensor, group: Indices) -> SliceRule | None:
    """Return a rule for a group that passes the filter, at the width that shows its gap best."""
    if not (sign := items.favored(group)):
        return None
    direction = normalize(embeddings[group].mean(dim=0), dim=0)
    nearness, nearest = (embeddings @ direction).topk(min(4 * MOST_ACTIVE, len(embeddings)))
    order = nearest.cpu().numpy()
    # Only the part of a gap beyond the corpus's mean gap tells a slice apart.
    excess = sign * items.gaps[order] - max(sign * items.gaps.mean(), 0)
    strengths = excess.cumsum() / np.sqrt(np.arange(1, len(order) + 1))
    size = items.fewest + int(strengths[items.fewest - 1 :].argmax())
    if items.favored(order[:size]) != sign or strengths[size - 1] <= 0:
        return None
    # Other documents' items had no part in the direction, and so fall a little further from it.
    threshold = float(nearness[min(size + size // 10, len(order) - 1)] + nearness[size - 1]) / 2
    members = frozenset(order[:size].tolist())
    return SliceRule(direction, threshold, sign, members, float(strengths[size - 1]))


def find_rules(
    items: Items,
    embeddings: torch.Tensor,
    seeds: Sequence[int],
    grouping: Grouping = latent_groups,
    progress: Callable[[int], None] = lambda done: None,
) -> list[SliceRule]:
    """Return the distinct rules from all seeds, strongest first. A rule's stability is the share of
    the seeds that found one like it."""
    vectors, by_seed = combine(embeddings, items.values), []
    for seed in seeds:
        rules = (rule_for(items, embeddings, group) for group in grouping(vectors, seed))
        by_seed.append([rule for rule in rules if rule])
        progress(1)
    distinct: list[SliceRule] = []
    for rule in sorted(chain(*by_seed), key=lambda rule: -rule.strength):
        if len(distinct) < MAX_RULES and not any(map(rule.resembles, distinct)):
            stability = sum(any(map(rule.resembles, rules)) for rules in by_seed) / len(by_seed)
            distinct.append(replace(rule, stability=stability))
    return distinct
