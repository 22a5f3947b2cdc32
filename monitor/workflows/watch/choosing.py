"""This module chooses the prompts to watch, and the tolerances, from an endpoint's replies."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from monitor.betting.memory.usual import UsualReplies
from monitor.domain.errors import WorkError
from monitor.domain.messages import Pair, Prompt, Reply
from monitor.rounds.sides import draw_prompts
from monitor.scorers.base import Scorer
from monitor.scorers.health import PromptTokens
from monitor.scorers.unusual import Unusual
from monitor.workflows.watch.asking import Asker, calls_at_two_loads

MAX_TRIED, TRIES, MAX_LEARNED, MAX_CALLS = 240, 3, 100, 2750
WITH_WAVERING = 60
"""Fewer are learned if some waver, which leaves more calls to fill the memory of `text`."""
FEWEST_FRESH, MOST_FRESH = 400, 1200
"""After the learning, this many random draws begin the history, so that it can fire at once."""
WAVERING = "wavering"
UNUSUAL, PROMPT_TOKENS = Unusual(), PromptTokens(learn=5)
LEAST_TEXT_EPSILON, _MOST_EPSILON = 0.05, 0.5
_LOAD_FACTOR = 3
"""A server that gives new replies at all gives several times as many when it is busy."""
_STEADY_SHARE, _FEWEST_WAVERING, _FEWEST_PROMPTS = 0.9, 5, 10


@dataclass(frozen=True)
class Choice:
    """A `Choice` has the `prompts` to watch, of that many `tried`, with the pairs to learn them
    from and the `fresh` ones that followed. `text_epsilon` is None if too few prompts waver, or if
    how they waver depends much on the server's load."""

    tried: int
    prompts: list[Prompt]
    learning: list[Pair]
    fresh: list[Pair]
    unusual_epsilon: float
    text_epsilon: float | None
    counts_tokens: bool

    @property
    def wavering(self) -> int:
        return sum(WAVERING in prompt.tags for prompt in self.prompts)


def most_calls(tried: int, most_fresh: int) -> int:
    """Return the most calls that it takes to choose among that many prompts, and to learn them."""
    learning = min(tried, MAX_LEARNED) * (UNUSUAL.learn - TRIES)
    fresh = fresh_draws(tried * TRIES + learning, most_fresh)
    return tried * TRIES + calls_at_two_loads(learning) + calls_at_two_loads(fresh)


def fresh_draws(spent: int, most: int = MOST_FRESH) -> int:
    return min(max(MAX_CALLS - spent, FEWEST_FRESH), most)


async def choose(asker: Asker, prompts: Sequence[Prompt], most_fresh: int) -> Choice:
    """Try each prompt a few times, and learn those that repeat a reply. Up to half may have
    wavered. Raise WorkError if too few can be learned."""
    pairs = await asker.each([*prompts] * TRIES)
    seen = _usual(UNUSUAL, pairs, TRIES + 1)
    whole = [one for one in prompts if sum(seen[one.key].counts.values()) == TRIES]
    silent = {pair.prompt.key for pair in pairs if _is_silent(pair)}
    steady, wavering = (
        [one for one in whole if len(seen[one.key].counts) == kinds and one.key not in silent]
        for kinds in (1, 2)
    )
    most = WITH_WAVERING if len(wavering) >= _FEWEST_WAVERING else MAX_LEARNED
    kept = _enough([*wavering[: most // 2], *steady, *wavering[most // 2 :]][:most], len(prompts))
    at_loads = await asker.at_two_loads(kept * (UNUSUAL.learn - TRIES))
    pairs += chain(*at_loads)
    learned = _usual(UNUSUAL, pairs, UNUSUAL.learn)
    kept = _enough(
        [one for one in kept if learned[one.key].done and learned[one.key].counts], len(prompts)
    )
    drawn = draw_prompts(kept, fresh_draws(len(pairs), most_fresh), asker.rng)
    fresh = [*chain(*await asker.at_two_loads(drawn))]
    later, tokens = (
        _usual(UNUSUAL, fresh, len(fresh) + 1),
        _usual(PROMPT_TOKENS, pairs + fresh, len(pairs + fresh) + 1),
    )
    # Only the replies that are learned may decide, since a test must get the fresh ones unchosen.
    wavers = [
        one.key
        for one in kept
        if max(learned[one.key].counts.values()) < _STEADY_SHARE * UNUSUAL.learn
    ]
    wavers *= len(wavers) >= _FEWEST_WAVERING
    tagged = {one.key: replace(one, tags=(WAVERING,) * (one.key in wavers)) for one in kept}
    new = sum(
        count
        for key in tagged
        for gist, count in later[key].counts.items()
        if gist not in learned[key].counts
    )
    calm, busy = (_usual(UNUSUAL, part, UNUSUAL.learn) for part in at_loads)
    by_load = _swing((busy[key], calm[key]) for key in wavers)
    by_time = _swing((learned[key], later[key]) for key in wavers)
    text_epsilon = max(_LOAD_FACTOR * by_load, by_time, LEAST_TEXT_EPSILON)
    # Real load brings new replies too, though several times fewer than the known ones it moves.
    unseen = max(_LOAD_FACTOR * new / len(fresh), by_load * len(wavers) / len(kept) / 3)
    return Choice(
        len(prompts),
        list(tagged.values()),
        [pair for pair in pairs if pair.prompt.key in tagged],
        fresh,
        _rounded_up(max(unseen, UNUSUAL.default_epsilon())),
        _rounded_up(text_epsilon) if wavers and text_epsilon < _MOST_EPSILON else None,
        all(len(tokens[key].counts) == 1 for key in tagged),
    )


def _usual(scorer: Scorer, pairs: Iterable[Pair], wanted: int) -> defaultdict[str, UsualReplies]:
    usual = defaultdict[str, UsualReplies](UsualReplies)
    for pair in pairs:
        reply = pair.candidate
        gist = scorer.gist(pair.prompt, reply) if isinstance(reply, Reply) else None
        usual[pair.prompt.key].learn(gist, wanted)
    return usual


def _is_silent(pair: Pair) -> bool:
    """Return whether a filter or the model's reasoning has left nothing of its answer."""
    reply = pair.candidate
    if not isinstance(reply, Reply) or reply.text or reply.tool_calls:
        return False
    return bool(reply.turned_down or reply.reasoning or reply.reasoning_tokens)


def _enough(kept: list[Prompt], tried: int) -> list[Prompt]:
    if len(kept) < min(_FEWEST_PROMPTS, tried / 2):
        raise WorkError(
            f"the endpoint is too unsteady to watch: only {len(kept)} of {tried} prompts got the "
            "same few replies each time. Give --prompts that have short, fixed answers, or compare "
            "it with a second endpoint: `shiftwatch init --policy model-swap`"
        )
    return kept


def _swing(stretches: Iterable[tuple[UsualReplies, UsualReplies]]) -> float:
    """Return how far the share of a prompt's commonest reply has clearly moved between two
    stretches of calls, beyond what chance explains."""
    excess = []
    for first, second in stretches:
        m, n = sum(first.counts.values()), sum(second.counts.values())
        if min(m, n) > 1:
            top = max(first.counts, key=first.counts.__getitem__)
            p, q = first.counts[top] / m, second.counts.get(top, 0) / n
            excess.append((p - q) ** 2 - p * (1 - p) / (m - 1) - q * (1 - q) / (n - 1))
    least = np.mean(excess) - 2 * np.std(excess) / math.sqrt(len(excess)) if excess else 0.0
    return math.sqrt(max(least, 0.0))


def _rounded_up(share: float) -> float:
    return min(math.ceil(round(100 * share, 6)) / 100, _MOST_EPSILON)
