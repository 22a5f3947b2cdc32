"""This module scores both sides of many pairs. A scorer never learns which side replied."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from monitor.betting.witnesses.base import TIE
from monitor.domain.episodes import never_ended
from monitor.domain.errors import ShiftwatchError, WorkError, explain
from monitor.domain.messages import Endpoint, Failure, Outcome, Pair, Prompt, Reply, Score
from monitor.domain.sharing import Share
from monitor.domain.text import one_line
from monitor.domain.threads import in_thread
from monitor.endpoints.factory import open_endpoint
from monitor.rounds.shared import shared_scores
from monitor.scorers.base import Sample, Scorer, Scores, blind_order
from monitor.scorers.beyond_range import BeyondRange
from monitor.scorers.hosted import HostedScorer, overrides

Calls = list[tuple[Prompt, Outcome]]


@dataclass(frozen=True)
class PairScores:
    """Each field holds one entry for each behavior.

    Attributes:
        rows: The indexes of the pairs that the behavior looks at.
        scores: An array of (rows, side) or (rows, side, dimensions). It has NaN for a lost or
            unscored reply, and `TIE` where both sides failed alike.
        errors: Why a scorer failed, which leaves all of its replies unscored.
    """

    rows: dict[str, list[int]] = field(default_factory=dict)
    scores: dict[str, Scores] = field(default_factory=dict)
    unscored: dict[str, int] = field(default_factory=dict)
    errors: dict[str, ShiftwatchError] = field(default_factory=dict)


class _CountingEndpoint:
    """This wrapper of a judge's endpoint records its calls, which are paid for like any other."""

    def __init__(self, endpoint: Endpoint, calls: Calls) -> None:
        self.concurrency = endpoint.concurrency
        self.prepare, self.turn, self.aclose = endpoint.prepare, endpoint.turn, endpoint.aclose
        self._endpoint, self._calls = endpoint, calls

    async def ask(self, prompt: Prompt) -> Outcome:
        outcome: Outcome = Failure("lost", "round_deadline")
        try:
            outcome = await self._endpoint.ask(prompt)
        finally:
            self._calls.append((prompt, outcome))
        return outcome


async def load_scorers(
    scorers: Mapping[str, Scorer], first: Callable[[], object] = lambda: None
) -> None:
    def load() -> None:
        first()
        for name, scorer in scorers.items():
            try:
                scorer.load()
            except Exception as error:
                raise explain(error, f"loading the scorer of {name}") from None

    await in_thread(load)


async def score_pairs(
    scorers: Mapping[str, Scorer],
    pairs: Sequence[Pair],
    rng: np.random.Generator,
    calls: Calls | None = None,
    deadline: float | None = None,
    keep_going: bool = False,
    share: Share | None = None,
) -> PairScores:
    """Score the replies in one shuffled batch, so that padding, order or a scorer's drift cannot
    favor a side.

    The calls that judges make are added to `calls`. Each scorer has `deadline` seconds. With
    `keep_going`, a scorer that fails is recorded in `errors`, and the others go on.
    """
    scored, calls = PairScores(), [] if calls is None else calls
    tops = {one.behavior: one.top for one in scorers.values() if isinstance(one, BeyondRange)}
    for name, scorer in scorers.items():
        if isinstance(scorer, BeyondRange):
            scored.rows[name], scored.unscored[name] = scored.rows[scorer.behavior], 0
            scored.scores[name] = scorer.derive(scored.scores[scorer.behavior])
            continue
        # A scorer that learns needs the memory, and so is left to `remembering.py`.
        rows = [] if scorer.learns() else await _rows_for(name, scorer, pairs)
        if scorer.per_round and rows:
            rows = [rows[rng.integers(len(rows))]]
        chosen = [pairs[row] for row in rows]
        outcomes = [outcome for pair in chosen for outcome in pair.outcomes]
        prompts = [prompt for pair in chosen for prompt in pair.prompts]
        replies = {
            slot: Sample(prompts[slot], outcome)
            for slot, outcome in enumerate(outcomes)
            if isinstance(outcome, Reply)
        }
        unread = {i for i, sample in replies.items() if sample.reply.textless and scorer.reads_text}
        slots = blind_order(scorer, [i for i in replies if i not in unread], rng)
        flat = np.full((len(outcomes), *scorer.shape()), np.nan)
        flat[list(map(never_ended, outcomes))] = scorer.if_unfinished(tops.get(name, np.nan))
        samples = {slot: replies[slot] for slot in slots}
        score = partial(_score_into, flat, samples, name, scorer, calls, deadline)
        try:
            if share and not scorer.pairwise:
                await shared_scores(share, name, samples, flat, score)
            else:
                await score([*samples])
        except ShiftwatchError as error:
            if not keep_going:
                raise
            scored.errors[name] = error
        scored.unscored[name] = int(_mark_gaps(flat, chosen)[slots].sum()) + len(unread)
        scored.rows[name], scored.scores[name] = rows, flat.reshape(len(rows), 2, *scorer.shape())
    return scored


async def _score_into(
    scores: Scores,
    samples: Mapping[int, Sample],
    name: str,
    scorer: Scorer,
    calls: Calls,
    deadline: float | None,
    slots: list[int],
) -> None:
    if chosen := [samples[slot] for slot in slots]:
        scores[slots] = await score_samples(name, scorer, chosen, calls, deadline)


async def _rows_for(name: str, scorer: Scorer, pairs: Sequence[Pair]) -> list[int]:
    def find() -> list[int]:
        return [i for i, pair in enumerate(pairs) if pair.tests_of(name) and scorer.looks_at(pair)]

    chooses = any(overrides(scorer, method) for method in ("looks_at", "applies_to", "has_tags"))
    # Another process may have to be asked, and the event loop must not wait for that.
    return await in_thread(find) if chooses and isinstance(scorer, HostedScorer) else find()


def _mark_gaps(flat: Scores, pairs: Sequence[Pair]) -> NDArray[np.bool_]:
    """Set each score that is not finite to NaN or `TIE`, and return where NaN was set."""
    missing = ~np.isfinite(flat).all(axis=tuple(range(1, flat.ndim)))
    alike = np.array([pair.tie or bool(pair.turned_down) for pair in pairs], dtype=bool)
    ties = np.repeat(alike & missing.reshape(-1, 2).all(axis=1), 2)
    flat[missing], flat[ties] = np.nan, TIE
    return missing & ~ties


def with_scores(
    pairs: Sequence[Pair], rows: Mapping[str, Sequence[int]], scores: Mapping[str, Scores]
) -> list[Pair]:
    """Return the pairs with their scores. `scores[behavior]` is an array of (rows, side)."""
    by_pair: list[dict[str, tuple[Score, Score]]] = [{} for _ in pairs]
    for name, values in scores.items():
        for row, (x, y) in zip(rows[name], values, strict=True):
            by_pair[row][name] = (_finite_or_none(x), _finite_or_none(y))
    return [replace(pair, scores=by_pair[row]) for row, pair in enumerate(pairs)]


async def score_samples(
    name: str, scorer: Scorer, samples: Sequence[Sample], calls: Calls, deadline: float | None
) -> Scores:
    try:
        async with asyncio.timeout(deadline) as limit, AsyncExitStack() as stack:
            helper = None
            if spec := scorer.helper():
                helper = _CountingEndpoint(open_endpoint(spec), calls)
                stack.push_async_callback(helper.aclose)
                await helper.prepare()
            scores = await scorer.score_async(samples, helper)
        return np.asarray(scores, dtype=np.float64).reshape(len(samples), *scorer.shape())
    except ShiftwatchError:
        raise
    except Exception as error:
        if limit.expired():
            problem = f"did not end within schedule.deadline ({deadline:g} s)"
            raise WorkError(f"the scorer of {name} {problem}") from None
        raise WorkError(f"the scorer of {name} failed: {one_line(repr(error))}") from error


def _finite_or_none(score: float) -> Score:
    return float(score) if np.isfinite(score) else None
