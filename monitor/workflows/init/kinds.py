"""This module finds the kinds of request in a log, which `init` makes its groups."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from monitor.betting.state import Array
from monitor.datasets.exchanges import TAGS
from monitor.datasets.labels import MAX_KINDS, LabelledLog
from monitor.domain.messages import Prompt
from monitor.domain.text import one_line
from monitor.policy import topics
from monitor.policy.grouping import NO_TOOL, in_order, logged_tools
from monitor.scorers.base import words

MIN_GROUP = 5
MAX_TOPICS = 16
_SAMPLED_ROWS = 3000
_SHUFFLES, _MIN_ERRORS = 20, 6.0
_SHARE_OF_TOPICS = 0.2
"""A column must explain this share of the variation that topics explain. A column that is only
correlated with the kind of request, such as a customer's plan, explains less."""
_NAME_WORTH, _FEW_TOOLS = 3.0, 3
_MANY_TAGS = 5
"""Fewer tags than this may be environments or teams, so their column's name proves nothing."""


def kind_column(log: LabelledLog) -> str | None:
    """Return the column that says best what the conversations are about, if any does.

    A column is judged by how much of the variation in their words it explains. A column whose name
    says that it is the kind need explain nothing, but gives way to one that explains far more.
    """
    if not log.columns:
        return None
    rows = np.random.default_rng(0).permutation(len(log.requests))[:_SAMPLED_ROWS]
    asked = topics.weigh([topics.wording(log.requests[row], None) for row in rows])
    talk = topics.weigh([topics.wording(log.requests[row], log.replies[row]) for row in rows])
    count = min(MAX_TOPICS, len(rows) // 2)
    by_topics = _explained(talk[0], topics.cluster_of(talk[0], count)) if talk else 0.0
    merits = {}
    for column in log.columns:
        numbers: dict[tuple[str, ...], int] = {}
        classes = np.array([numbers.setdefault(column.labels[row], len(numbers)) for row in rows])
        if column.named or (column.name in TAGS and len(numbers) >= _MANY_TAGS):
            merits[column.name] = _NAME_WORTH * _explained(talk[0], classes) if talk else 0.0
        # A column that the requests' words do not predict is a fact about the reply.
        elif talk and asked and _explained(asked[0], classes):
            # A column that only repeats a word of the request, such as a city, explains no other.
            repeated = words(" ".join(label for labels in numbers for label in labels))
            share = _explained(talk[0][:, ~np.isin(talk[1], repeated)], classes)
            if share > _SHARE_OF_TOPICS * by_topics:
                merits[column.name] = share
    return max(merits, key=merits.__getitem__, default=None)


def _explained(weights: Array, classes: Array) -> float:
    """Return the share of the weights' variance that lies between the classes, beyond what lies
    between shuffled ones. It is 0 unless chance is ruled out."""
    from scipy.sparse import csr_matrix

    _, classes, sizes = np.unique(classes, return_inverse=True, return_counts=True)
    rng, count = np.random.default_rng(0), len(classes)

    def between(order: Array) -> float:
        members = csr_matrix((sizes[order] ** -0.5, (order, np.arange(count))))
        return float(np.square((members @ weights).data).sum())

    chance = [between(rng.permutation(classes)) for _ in range(_SHUFFLES)]
    excess = between(classes) - float(np.mean(chance))
    rest = float(np.square(weights.data).sum() - np.mean(chance))
    return excess / rest if excess > max(_MIN_ERRORS * float(np.std(chance)), 1e-9) else 0.0


def grouping(prompts: Sequence[Prompt], *, tagged: bool) -> dict[str, Any]:
    """Return the keys with which a behavior gets a group for each kind, or none if the prompts are
    too few. If they are `tagged`, their tags are the kinds."""
    if tagged and _divide([prompt.tags for prompt in prompts]):
        return {"by": "tag"}
    tools = list(map(logged_tools, prompts))
    sizes = Counter(name for names in tools for name in names)
    # A tool that most requests call, such as a search, says little of what they are about.
    general = 2 * max(sizes.values(), default=0) > len(prompts) and len(sizes) < _FEW_TOOLS
    if not general and _divide([names or [NO_TOOL] for names in tools]):
        rest = [prompt for prompt, names in zip(prompts, tools, strict=True) if not names]
        return {"by": "tool"} | _topics(rest, MAX_TOPICS * len(rest) / len(prompts) + 2)
    keys = _topics(prompts, MAX_TOPICS)
    return keys and {"by": "topic"} | keys


def warnings(groups: Mapping[str, Sequence[int]], prompts: int) -> Iterator[str]:
    """Say what a gate with these groups of that many prompts cannot tell."""
    if small := [name for name, places in groups.items() if len(places) < MIN_GROUP]:
        yield (
            f"these kinds have under {MIN_GROUP} prompts, so one changed answer can fail a gate; "
            f"log more of them: {one_line(', '.join(small), 200)}"
        )
    if groups and (rest := prompts - len({place for group in groups.values() for place in group})):
        yield f"{rest:,} of {prompts:,} prompts have no kind, and are only tested with all the rest"


def _divide(labels: Sequence[Collection[str]]) -> bool:
    """Return whether these labels put most of what they cover in groups of a fair size."""
    sizes = Counter(name for names in labels for name in set(names) if name.strip()).values()
    fair = 2 * sum(size for size in sizes if size >= MIN_GROUP) > sum(sizes)
    return fair and 2 <= len(sizes) <= MAX_KINDS and min(sizes) < len(labels)


def _topics(prompts: Sequence[Prompt], most: float) -> dict[str, int]:
    """Return as many topics as will have a fair number of prompts each, if there are any."""
    count = min(math.floor(most), MAX_TOPICS, len(prompts) // (2 * MIN_GROUP))
    if count < 2 or not topics.topics_of(in_order(prompts), count, named=False):
        return {}
    return {"topics": count}
