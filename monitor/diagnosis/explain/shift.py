"""This module measures how far an edit closes the gap between two endpoints on one behavior."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor.diagnosis.explain.result import ShownReply, reply_excerpt
from monitor.diagnosis.explain.stats import excess_distances, p_differ, p_greater, spread
from monitor.diagnosis.explain.trials import EditVerdict, ExplanationBudget
from monitor.diagnosis.sampling import Sampler
from monitor.domain.errors import ShiftwatchError, WorkError
from monitor.domain.messages import SIDES, Failure, Outcome, Prompt, Reply
from monitor.domain.text import one_line
from monitor.scorers.base import Sample, Scorer, Scores, blind_order

MIN_PAIRS = 5
MAX_PAIRS = 100
"""A test's first look has from `MIN_PAIRS` to `MAX_PAIRS`. With fewer, no p-value reaches its
level."""
GAP_LOOKS = ((1.0, 0.01), (1.6, 0.015), (2.4, 0.025))
CONFIRM_LOOKS = ((1.0, 0.025), (1.8, 0.025))
"""A test looks at its data a few times. Each look has a number of pairs, as a multiple of the first
look's, and its share of the 5% level."""


class _BudgetedJudge:
    """This class lets a scorer ask its judge through a sampler, so that the budget pays."""

    concurrency = 1

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    async def ask(self, prompt: Prompt) -> Outcome:
        replies = await self._sampler.sample(prompt)
        return replies[0] if replies else Failure("lost", "judge")

    async def prepare(self) -> None:
        pass  # The sampler prepares, paces and closes its endpoint.

    turn = aclose = prepare


@dataclass
class ScoredPairs:
    asked: int = 0
    replies: list[tuple[Reply, Reply]] = field(default_factory=list)
    scores: list[Scores] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.scores)

    def side(self, index: int) -> Scores:
        """Return one side's scores, a row for each pair. A scalar behavior's rows have length 1."""
        return np.array([pair[index] for pair in self.scores])

    def distances(self) -> Scores:
        return np.array([np.linalg.norm(y - x) for x, y in self.scores])


@dataclass
class GapObjective:
    """A `GapObjective` takes as contrast the share of the original gap that an edit removes.

    The gap is the difference of the means. For a vector, or a change of shape that leaves the mean,
    it is how much further replies are from the other side's than from their own side's.
    """

    samplers: tuple[Sampler, Sampler]
    scorer: Scorer
    judge: Sampler | None
    budget: ExplanationBudget
    rng: np.random.Generator
    repeats = 3

    def __post_init__(self) -> None:
        self._judge = _BudgetedJudge(self.judge) if self.judge else None
        self._pair_cost = self.cost = 2 + (self.scorer.helper_calls(2) if self.judge else 0)
        self._first_look = min(max(self._affordable // 10, MIN_PAIRS), MAX_PAIRS)
        self.reserve = self._first_look * self._pair_cost
        self.minimum = (2 * MIN_PAIRS + 1) * self._pair_cost
        self.original = ScoredPairs()
        self.p_value = 1.0
        self._sign = 0
        self._searched: dict[str, ScoredPairs] = {}

    @property
    def _affordable(self) -> int:
        return self.budget.left // self._pair_cost

    async def choose(self, prompts: Sequence[Prompt]) -> Prompt:
        """Return which of the first few prompts differs most now. These pairs serve no test."""
        prompts = prompts[: self._affordable // 15] or prompts[:1]
        if len(prompts) == 1:
            return prompts[0]
        gaps = []
        for prompt in prompts:
            pairs = await self._draw(prompt, ScoredPairs(), 2)
            noise = spread(pairs.side(0), pairs.side(1)) if len(pairs) > 1 else 0.0
            gaps.append(pairs.distances().mean() - noise / 2 if pairs else -np.inf)
        return prompts[int(np.argmax(gaps))]

    async def establish(self, prompt: Prompt) -> bool:
        """Test whether the sides differ on this prompt. A false yes has a chance of at most 5%."""
        pairs = self.original
        for multiple, level in GAP_LOOKS:
            more = round(multiple * self._first_look) - pairs.asked
            if more + self._first_look >= self._affordable:
                break
            await self._draw(prompt, pairs, more)
            self.p_value = p_differ(pairs.side(0), pairs.side(1), self.rng)
            if self.p_value <= level:
                return self._calibrate()
        if not pairs:
            raise WorkError(
                "no pair of replies to this prompt could be scored; "
                "try the policy with `shiftwatch check`, or choose another --behavior"
            )
        return False

    def _calibrate(self) -> bool:
        """Choose how to measure the gap, and with how many pairs. Return whether there is one."""
        pairs = self.original
        x, y = pairs.side(0), pairs.side(1)
        change = float((y - x).mean())
        if not self.scorer.vector and abs(change) > self._size(pairs) / 2:
            self._sign = 1 if change > 0 else -1
        if (size := self._size(pairs)) <= 0:
            return False
        if not self._sign:
            self.reserve = round(CONFIRM_LOOKS[-1][0] * self._first_look) * self._pair_cost
        # A faint gap takes more pairs to measure, as far as the budget allows.
        wanted = math.ceil(4 * self._gaps(pairs).var() / size**2)
        self.cost = self._pair_cost * max(min(wanted, self._affordable // 40), 1)
        return True

    async def measure(self, edited: Prompt) -> float:
        pairs = self._searched.setdefault(edited.key, ScoredPairs())
        await self._draw(edited, pairs, self.cost // self._pair_cost)
        # In so few pairs a reversed gap is most likely noise around none, so it counts as closed.
        return 1.0 if pairs and self._gaps(pairs).mean() < 0 else self._share_closed(pairs)

    async def confirm(self, edited: Prompt, delta: float) -> EditVerdict:
        fresh, p_value, holds = ScoredPairs(), 1.0, False
        # An excess distance grows as the square of the share of replies that changed.
        needed = delta if self._sign else 1 - (1 - delta) ** 2
        # Its pseudo-values understate their error on few pairs, so it skips the first look.
        for multiple, level in CONFIRM_LOOKS if self._sign else CONFIRM_LOOKS[1:]:
            more = min(round(multiple * self._first_look) - fresh.asked, self._affordable)
            await self._draw(edited, fresh, more)
            p_value = p_greater(self._gaps(self.original), self._gaps(fresh), self.rng)
            holds = p_value <= level and self._share_closed(fresh) > needed
            if holds or self._share_closed(fresh) < delta / 2:
                break
        contrast = self._share_closed(fresh) if fresh else None
        return EditVerdict(
            holds, {"contrast": contrast, "p_value": p_value, "after": self.show(fresh)}
        )

    def show(self, pairs: ScoredPairs) -> ShownReply | None:
        """Return the figures, and the pair whose scores are the median distance apart."""
        if not pairs:
            return None
        typical = pairs.replies[np.argsort(pairs.distances())[len(pairs) // 2]]
        means = [float(pairs.side(index).mean()) for index in (0, 1)]
        return {
            "replies": dict(zip(SIDES, map(reply_excerpt, typical), strict=True)),
            "samples": len(pairs),
            "gap": self._size(pairs),
            "means": None if self.scorer.vector else dict(zip(SIDES, means, strict=True)),
        }

    def _gaps(self, pairs: ScoredPairs) -> Scores:
        if self._sign:
            return self._sign * (pairs.side(1) - pairs.side(0)).ravel()
        if len(pairs) > 1:
            return excess_distances(pairs.side(0), pairs.side(1))
        known = self.original
        return pairs.distances() - (spread(known.side(0), known.side(1)) if len(known) > 1 else 0)

    def _size(self, pairs: ScoredPairs) -> float:
        mean = float(self._gaps(pairs).mean())
        return abs(mean) if self._sign else max(mean, 0.0)

    def _share_closed(self, pairs: ScoredPairs) -> float:
        return 1 - self._size(pairs) / self._size(self.original) if pairs else -np.inf

    async def _draw(self, prompt: Prompt, pairs: ScoredPairs, count: int) -> ScoredPairs:
        """Add `count` pairs, less those in which a reply failed or could not be scored."""
        pairs.asked += count
        sides = await asyncio.gather(*(side.sample(prompt, count) for side in self.samplers))
        replies = list(zip(*sides, strict=False))
        if replies:
            samples = [Sample(prompt, reply) for pair in replies for reply in pair]
            scores = await self._score(samples)
            for pair, both in zip(replies, scores.reshape(len(replies), 2, -1), strict=True):
                if np.isfinite(both).all():
                    pairs.replies.append(pair)
                    pairs.scores.append(both)
        return pairs

    async def _score(self, samples: Sequence[Sample]) -> Scores:
        """Score the samples in a shuffled batch, so that their order cannot favor a side."""
        order = blind_order(self.scorer, range(len(samples)), self.rng)
        try:
            scores = await self.scorer.score_async([samples[i] for i in order], self._judge)
            values = np.asarray(scores, dtype=np.float64)[np.argsort(order)]
            # Distances are squared, and must stay finite.
            return np.where(np.isfinite(values), values.clip(-1e150, 1e150), np.nan)
        except ShiftwatchError:
            raise
        except Exception as error:  # A user's scorer can raise anything.
            raise WorkError(f"the scorer failed: {one_line(repr(error))}") from error
