"""A policy's budget limits the calls, tokens and dollars of each UTC day."""

import math
import sys
from functools import cached_property
from statistics import fmean

from monitor.domain.status import PolicyStatus, Spend
from monitor.policy.loaded import LoadedPolicy

# Until the first replies tell, these are the guesses for a posted prompt and for a reply.
_PROMPT_TOKENS, _REPLY_TOKENS = 500, 1024


class DailyBudget:
    """The budget knows what pairs cost, and how many the rest of the day pays for."""

    def __init__(self, loaded: LoadedPolicy, calls_per_pair: int) -> None:
        self.limits, self._loaded, self._calls = loaded.policy.budget, loaded, calls_per_pair

    def affordable_pairs(self, status: PolicyStatus, now: float) -> int:
        pairs, spent = [sys.maxsize], status.spend.on(now)
        if self.limits and self._calls and self.limits.calls:
            left = self.limits.calls - spent.calls
            left -= _control_calls(status, max(left, 0) // self._calls)
            pairs.append(left // self._calls)
        if self.limits and self._calls and self.limits.tokens:
            left = self.limits.tokens - spent.tokens
            pairs.append(int(left / max(self._tokens_per_pair(status), 1.0)))
        if self.limits and self._calls and self.limits.dollars:
            dollars = self.limits.dollars - spent.dollars
            pairs.append(int(dollars / max(self._dollars_per_pair(status), 1e-15)))
        return min(pairs)

    def cost(self, status: PolicyStatus, pairs: int, now: float) -> Spend:
        calls = pairs * self._calls + _control_calls(status, pairs)
        tokens = math.ceil(pairs * self._tokens_per_pair(status))
        return Spend(Spend().on(now).day, calls, tokens, pairs * self._dollars_per_pair(status))

    def _dollars_per_pair(self, status: PolicyStatus) -> float:
        if status.totals.get("spent/replies"):
            return self._calls * status.dollars_per_call
        prices = (price for key, price in status.limits.items() if key.startswith("price/"))
        return self._calls * self._guessed_tokens * max(prices, default=0.0)

    def _tokens_per_pair(self, status: PolicyStatus) -> float:
        if replies := status.totals.get("spent/replies"):
            return self._calls * status.totals.get("spent/tokens", 0) / replies
        return self._calls * self._guessed_tokens

    @cached_property
    def _guessed_tokens(self) -> float:
        loaded = self._loaded
        lengths = [len(prompt.text) / 4 for prompt in loaded.prompts[:1000]]
        limit = loaded.generation("candidate").max_tokens if loaded.live else None
        return fmean(lengths or [_PROMPT_TOKENS]) + (limit or _REPLY_TOKENS)


def _control_calls(status: PolicyStatus, pairs: int) -> int:
    """Return the calls for the judges' control pairs in a round of that many pairs."""
    judges = (behavior.sight.controls for behavior in status.epoch.behaviors)
    return sum(controls.due(pairs) for controls in judges if controls)
