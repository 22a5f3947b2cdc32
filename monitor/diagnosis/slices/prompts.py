"""This module finds the kinds of prompt that shifted. Scores take the place of probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from torch.nn.functional import normalize

from monitor.diagnosis.likelihood.base import ProgressBar
from monitor.diagnosis.slices.corpus import EXAMPLES, no_progress
from monitor.diagnosis.slices.encoder import Encoder
from monitor.diagnosis.slices.holdout import confirm_rules, covered_items
from monitor.diagnosis.slices.labels import prompt_label
from monitor.diagnosis.slices.search import Items, find_rules
from monitor.diagnosis.slices.summary import summarized
from monitor.domain.errors import InputError, WorkError
from monitor.domain.messages import SIDES, Pair
from monitor.domain.numbers import mean
from monitor.domain.text import shorten

MIN_PROMPTS = 20
_MAX_CHARS = 4000


def slice_prompts(
    pairs: Sequence[Pair],
    behavior: str,
    encoder: Encoder,
    seeds: Sequence[int],
    stage: ProgressBar = no_progress,
) -> dict[str, Any]:
    """Slice the pairs' prompts. Each is one item and one document, however often it was drawn."""
    pairs = [pair for pair in pairs if None not in pair.scores.get(behavior, (None,))]
    if any(pair.candidate_prompt for pair in pairs):
        raise InputError("a canary's replies answer different prompts; give it `by: tag` instead")
    pairs = [pair for pair in pairs if not pair.prompt.textless]
    distinct, prompt = np.unique(
        np.array([pair.prompt.text[-_MAX_CHARS:] for pair in pairs], dtype=object),
        return_inverse=True,
    )
    if len(distinct) < MIN_PROMPTS:
        raise WorkError(
            f"{behavior} has scores for {len(distinct)} different prompts, and slicing takes "
            f"{MIN_PROMPTS}; wait for more pairs, or give the policy more prompts"
        )
    order = np.random.default_rng(seeds[0]).permutation(len(distinct))
    texts: list[str] = distinct[order].tolist()
    scores = np.array([pair.scores[behavior] for pair in pairs], dtype=float)
    scaled = scores
    if not 0 <= scores.min() <= scores.max() <= 1:
        scaled = (rankdata(scores).reshape(scores.shape) - 0.5) / scores.size
    means, values = (_by_prompt(table, prompt)[order] for table in (scores, scaled))
    values = values.astype(np.float32)
    items = Items(values, values[:, 0] - values[:, 1], np.arange(len(texts)), fewest=5)
    raw = encoder.embed(texts, [np.array([[0, len(text)]], dtype=np.int32) for text in texts])
    half = len(texts) // 2
    embeddings = normalize(raw - raw[:half].mean(dim=0))
    with stage("autoencoders", len(seeds)) as progress:
        rules = find_rules(items[:half], embeddings[:half], seeds, progress=progress)
    slices = []
    for held in confirm_rules(rules, covered_items(rules, [embeddings[half:]]), items[half:]):
        members = half + held.members
        inside = {*members.tolist(), *held.rule.members}
        outside = [text for index, text in enumerate(texts) if index not in inside]
        slices.append(
            {
                "label": prompt_label([texts[index] for index in sorted(inside)], outside),
                "labelled_by": "words",
                "favors": SIDES[held.rule.sign < 0],
                "q_value": held.q_value,
                "stability": held.rule.stability,
                "items": len(members),
                "values": list(map(mean, means[members].T)),
                "other_values": list(map(mean, np.delete(means, members, axis=0)[half:].T)),
                "examples": [
                    {"prompt": shorten(texts[index], 500), "values": means[index].tolist()}
                    for index in members[:EXAMPLES]
                ],
            }
        )
    return summarized(
        {
            "unit": "prompts",
            "behavior": behavior,
            "sides": list(SIDES),
            "slices": slices,
            "tested": len(rules),
            "items": len(texts),
            "held_out": len(texts) - half,
            "seeds": len(seeds),
            "notes": [],
        }
    )


def _by_prompt(table: NDArray[Any], prompt: NDArray[Any]) -> NDArray[Any]:
    groups = np.split(table[np.argsort(prompt, kind="stable")], np.bincount(prompt).cumsum()[:-1])
    return np.array([list(map(mean, group.T)) for group in groups])
