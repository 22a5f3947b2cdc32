"""Shift mode: an edit is to close the gap between two endpoints on one behavior."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from monitor.diagnosis.explain.result import ShownReply, shown
from monitor.diagnosis.explain.stats import excess_distances, p_differ, p_greater, spread
from monitor.diagnosis.explain.trials import EditVerdict, ExplanationBudget
from monitor.diagnosis.sampling import Sampler
from monitor.domain.errors import ShiftwatchError, WorkError
from monitor.domain.messages import SIDES, Failure, Outcome, Prompt, Reply
from monitor.domain.text import one_line
from monitor.scorers.base import Sample, Scorer, Scores, blind_order

MIN_PAIRS = 5
MAX_PAIRS = 100
"""Bounds on the pairs of a test's first look. With fewer, no p-value can reach its level."""
GAP_LOOKS = ((1.0, 0.01), (1.6, 0.015), (2.4, 0.025))
CONFIRM_LOOKS = ((1.0, 0.025), (1.8, 0.025))
"""Multiples of the first look's pairs, each with its share of a 5% level."""


class _BudgetedJudge:
    """A sampler as a scorer's helper, so that the judge is paid from the same purse."""

    concurrency = 1

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    async def ask(self, prompt: Prompt) -> Outcome:
        replies = await self._sampler.sample(prompt)
        return replies[0] if replies else Failure("lost", "judge")

    async def prepare(self) -> None:
        pass  # the sampler's own business, as are the next two

    turn = aclose = prepare


@dataclass
class Pairs:
    """Both sides' scored replies to one prompt."""

    asked: int = 0
    replies: list[tuple[Reply, Reply]] = field(default_factory=list)
    scores: list[Scores] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.scores)

    def side(self, index: int) -> Scores:
        """One row for each pair, of length 1 for a scalar behavior."""
        return np.array([pair[index] for pair in self.scores])

    def distances(self) -> Scores:
        return np.array([np.linalg.norm(y - x) for x, y in self.scores])


class GapObjective:
    """The contrast is the share of the original prompt's gap that an edit removes.

    The gap is the difference of the means. For a vector, or a change of shape that leaves the mean,
    it is how much further replies are from the other side's than from their own side's.
    """

    repeats = 3

    def __init__(
        self,
        samplers: tuple[Sampler, Sampler],
        scorer: Scorer,
        judge: Sampler | None,
        allowance: ExplanationBudget,
        rng: np.random.Generator,
    ) -> None:
        self._samplers = samplers
        self._scorer = scorer
        self._judge = _BudgetedJudge(judge) if judge else None
        self._allowance = allowance
        self._rng = rng
        self._pair_cost = self.cost = 2 + (scorer.helper_calls(2) if judge else 0)
        self._first = min(max(self._affordable // 10, MIN_PAIRS), MAX_PAIRS)
        self.reserve = self._first * self._pair_cost
        self.minimum = (2 * MIN_PAIRS + 1) * self._pair_cost
        self.original = Pairs()
        self.p_value = 1.0
        self._sign = 0
        self._searched: dict[str, Pairs] = {}

    @property
    def _affordable(self) -> int:
        return self._allowance.left // self._pair_cost

    async def choose(self, prompts: Sequence[Prompt]) -> Prompt:
        """Of the first few prompts, the one that differs most now. These pairs serve no test."""
        prompts = prompts[: self._affordable // 15] or prompts[:1]
        if len(prompts) == 1:
            return prompts[0]
        gaps = []
        for prompt in prompts:
            pairs = await self._draw(prompt, Pairs(), 2)
            noise = spread(pairs.side(0), pairs.side(1)) if len(pairs) > 1 else 0.0
            gaps.append(pairs.distances().mean() - noise / 2 if pairs else -np.inf)
        return prompts[int(np.argmax(gaps))]

    async def establish(self, prompt: Prompt) -> bool:
        """Whether the sides differ on this prompt. If they do not, it errs at most 5% of times."""
        pairs = self.original
        for multiple, level in GAP_LOOKS:
            more = round(multiple * self._first) - pairs.asked
            if more + self._first >= self._affordable:
                break
            await self._draw(prompt, pairs, more)
            self.p_value = p_differ(pairs.side(0), pairs.side(1), self._rng)
            if self.p_value <= level:
                return self._calibrate()
        if not pairs:
            raise WorkError(
                "no pair of replies to this prompt could be scored; "
                "try the policy with `shiftwatch check`, or choose another --behavior"
            )
        return False

    def _calibrate(self) -> bool:
        pairs = self.original
        x, y = pairs.side(0), pairs.side(1)
        change = float((y - x).mean())
        if not self._scorer.vector and abs(change) > self._size(pairs) / 2:
            self._sign = 1 if change > 0 else -1
        if (size := self._size(pairs)) <= 0:
            return False
        if not self._sign:
            self.reserve = round(CONFIRM_LOOKS[-1][0] * self._first) * self._pair_cost
        # A faint gap takes more pairs to measure, as far as the budget allows.
        wanted = math.ceil(4 * self._gaps(pairs).var() / size**2)
        self.cost = self._pair_cost * max(min(wanted, self._affordable // 40), 1)
        return True

    async def measure(self, edited: Prompt) -> float:
        pairs = self._searched.setdefault(edited.key, Pairs())
        await self._draw(edited, pairs, self.cost // self._pair_cost)
        # In so few pairs a reversed gap is most likely noise around none, so it counts as closed.
        return 1.0 if pairs and self._gaps(pairs).mean() < 0 else self._closed(pairs)

    async def confirm(self, edited: Prompt, delta: float) -> EditVerdict:
        fresh, p_value, holds = Pairs(), 1.0, False
        # An excess distance goes as the square of the share of replies that changed.
        needed = delta if self._sign else 1 - (1 - delta) ** 2
        # Its pseudo-values understate their error in a first look's few pairs, so that is skipped.
        for multiple, level in CONFIRM_LOOKS if self._sign else CONFIRM_LOOKS[1:]:
            more = min(round(multiple * self._first) - fresh.asked, self._affordable)
            await self._draw(edited, fresh, more)
            p_value = p_greater(self._gaps(self.original), self._gaps(fresh), self._rng)
            holds = p_value <= level and self._closed(fresh) > needed
            if holds or self._closed(fresh) < delta / 2:
                break
        contrast = self._closed(fresh) if fresh else None
        return EditVerdict(
            holds, {"contrast": contrast, "p_value": p_value, "after": self.show(fresh)}
        )

    def show(self, pairs: Pairs) -> ShownReply | None:
        """The figures, and the pair whose scores are the median distance apart."""
        if not pairs:
            return None
        typical = pairs.replies[np.argsort(pairs.distances())[len(pairs) // 2]]
        means: dict[str, float] = {
            side: float(pairs.side(index).mean()) for index, side in enumerate(SIDES)
        }
        return {
            "replies": dict(zip(SIDES, map(shown, typical), strict=True)),
            "samples": len(pairs),
            "gap": self._size(pairs),
            "means": None if self._scorer.vector else means,
        }

    def _gaps(self, pairs: Pairs) -> Scores:
        if self._sign:
            return self._sign * (pairs.side(1) - pairs.side(0)).ravel()
        if len(pairs) > 1:
            return excess_distances(pairs.side(0), pairs.side(1))
        known = self.original
        return pairs.distances() - (spread(known.side(0), known.side(1)) if len(known) > 1 else 0)

    def _size(self, pairs: Pairs) -> float:
        mean = float(self._gaps(pairs).mean())
        return abs(mean) if self._sign else max(mean, 0.0)

    def _closed(self, pairs: Pairs) -> float:
        return 1 - self._size(pairs) / self._size(self.original) if pairs else -np.inf

    async def _draw(self, prompt: Prompt, pairs: Pairs, count: int) -> Pairs:
        """Add `count` pairs, less those in which a reply failed or could not be scored."""
        pairs.asked += count
        sides = await asyncio.gather(*(side.sample(prompt, count) for side in self._samplers))
        replies = list(zip(*sides, strict=False))
        if replies:
            scores = await self._score([Sample(prompt, r) for pair in replies for r in pair])
            for pair, both in zip(replies, scores.reshape(len(replies), 2, -1), strict=True):
                if np.isfinite(both).all():
                    pairs.replies.append(pair)
                    pairs.scores.append(both)
        return pairs

    async def _score(self, samples: Sequence[Sample]) -> Scores:
        """In a shuffled batch, so that order cannot favor a side."""
        order = blind_order(self._scorer, range(len(samples)), self._rng)
        try:
            scores = await self._scorer.score_async([samples[i] for i in order], self._judge)
            values = np.asarray(scores, dtype=np.float64)[np.argsort(order)]
            # Distances are squared, and must stay finite.
            return np.where(np.isfinite(values), values.clip(-1e150, 1e150), np.nan)
        except ShiftwatchError:
            raise
        except Exception as error:  # a user's scorer can raise anything
            raise WorkError(f"the scorer failed: {one_line(repr(error))}") from error
