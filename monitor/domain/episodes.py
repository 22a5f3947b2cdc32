"""An *episode* is one run of an agent on one task. It is a `Reply` that holds its messages."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from monitor.domain.messages import UNFINISHED, Failure, Outcome, Pair, Reply, ToolCall

MAX_STEPS, MAX_EPISODE_BYTES = 10_000, 8 << 20
STEP_LIMIT = re.compile(
    r"max\w*?.?(turn|step|iter)|recursion|UsageLimitExceeded|step.?limit|never ended", re.IGNORECASE
)
"""Frameworks name the error so with which they end an episode that goes on for too long."""
ODD_TOOL = "(odd name)"
_TOOL_NAME = re.compile(r"[\w.:/@|+#-]{1,128}|([^\W\d]|[ -]){1,64}")
MAX_SHOWN, _MAX_COUNTED = 6, 256


def never_ended(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.reason in (UNFINISHED, "timeout")


def is_episode(outcome: Outcome) -> bool:
    return isinstance(outcome, Reply) and bool(outcome.messages or outcome.tools)


def calls_in(message: Mapping[str, Any]) -> list[ToolCall]:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return [ToolCall(function["name"], function["arguments"]) for function in functions]


def turns_of(reply: Reply) -> Iterator[list[ToolCall]]:
    """Yield the calls of each of the assistant's turns."""
    return (calls_in(message) for message in reply.messages if message["role"] == "assistant")


def path_of(outcome: Outcome) -> str:
    """Return the tools that an episode has called, in order, as in "search (3 times), book"."""
    turns = turns_of(outcome) if isinstance(outcome, Reply) else ()
    runs = groupby(tool_name(call.name) for calls in turns for call in calls)
    counts = ((name, len(list(run))) for name, run in runs)
    return ", ".join(name + f" ({count} times)" * (count > 1) for name, count in counts)


def tool_name(name: str) -> str:
    """Return a name that may be shown and stored. A model can put any text in a name's place."""
    return name if _TOOL_NAME.fullmatch(name) else ODD_TOOL


class ToolUse(NamedTuple):
    """A `ToolUse` has the share of each side's episodes that use a tool."""

    name: str
    reference: float
    candidate: float

    def __str__(self) -> str:
        return f"{self.name}: in {self.reference:.0%} of episodes, now in {self.candidate:.0%}"

    def shows_in(self, pair: Pair) -> bool:
        x, y = (isinstance(one, Reply) and self.name in one.tools for one in pair.outcomes)
        return (y - x) * (self.candidate - self.reference) > 0


def tool_uses(references: Iterable[Outcome], candidates: Iterable[Outcome]) -> list[ToolUse]:
    """Return each tool's use, with the one that has changed most first."""
    sides = [[one for one in side if isinstance(one, Reply)] for side in (references, candidates)]
    if not all(sides):
        return []
    old, new = (Counter(name for reply in side for name in reply.tools) for side in sides)
    uses = (
        ToolUse(name, round(old[name] / len(sides[0]), 4), round(new[name] / len(sides[1]), 4))
        for name in sorted(old.keys() | new.keys())
    )
    return sorted(uses, key=lambda use: -abs(use.candidate - use.reference))


def refined_uses(uses: Sequence[ToolUse], count: int, pairs: Sequence[Pair]) -> list[ToolUse]:
    """Return the uses in `count` earlier pairs and these. A history's side stays as it is."""
    refined = []
    for name, *shares in uses:
        for side, share in enumerate(shares):
            replies = [one for pair in pairs if isinstance(one := pair.outcomes[side], Reply)]
            used = count * share + sum(name in reply.tools for reply in replies)
            shares[side] = round(used / max(count + len(replies), 1), 4)
        refined.append(ToolUse(name, *shares))
    return sorted(refined, key=lambda use: -abs(use.candidate - use.reference))


def with_tools(counts: Mapping[str, int], references: Sequence[Outcome]) -> dict[str, int]:
    """Add these episodes to the counts of those that use each tool."""
    replies = (outcome for outcome in references if isinstance(outcome, Reply))
    total = Counter(counts) + Counter(name for reply in replies for name in reply.tools)
    return dict(total.most_common(_MAX_COUNTED))
