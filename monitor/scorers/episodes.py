"""These scorers look at a whole episode of an agent. Any other reply gets no score from them."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import Field

from monitor.config.fields import Count
from monitor.domain.episodes import turns_of
from monitor.domain.messages import Prompt, Reply, ToolCall, digest
from monitor.domain.text import one_line
from monitor.scorers.base import Scorer, Scores, YesNo

MAX_TOOLS, _BUCKETS = 64, 1024


class EpisodeScorer(Scorer):
    of_episodes = True
    reads_text = False  # A trace has its steps even if it was sent without text.

    def score_one(self, prompt: Prompt, reply: Reply) -> Any:
        return self.score_episode(reply) if reply.messages else math.nan

    def score_episode(self, reply: Reply) -> Any:
        raise NotImplementedError


class Steps(EpisodeScorer):
    """The score is the number of the assistant's turns."""

    usual_epsilon = 0.1

    def if_unfinished(self, top: float) -> float:
        return top + 1

    def score_episode(self, reply: Reply) -> float:
        return sum(1 for _ in turns_of(reply))


class UsedTool(EpisodeScorer, YesNo):
    """The score is 1 if the tool was called, or with `before`, unless the other came without it."""

    tool: str = Field(min_length=1)
    before: str | None = Field(None, min_length=1)

    def score_episode(self, reply: Reply) -> bool:
        for calls in turns_of(reply):
            # Calls of one turn are made together, so neither has seen the other's result.
            if self.before in (names := {call.name for call in calls}):
                return False
            if self.tool in names:
                return True
        return self.before is not None


class ToolErrors(EpisodeScorer, YesNo):
    """The score is 1 if a tool's result was an error."""

    usual_direction = "up"
    flags_faults = blank_at_zero = True

    def score_episode(self, reply: Reply) -> bool:
        return any(message.get("is_error") for message in reply.messages)

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        errors = (message["content"] for message in reply.messages if message.get("is_error"))
        return one_line(next(errors, ""), 120) or None


class Looped(EpisodeScorer, YesNo):
    """The score is 1 if the same call was made again and again, or the episode never ended."""

    usual_epsilon = 0.01
    usual_direction = "up"
    flags_faults = blank_at_zero = True

    times: Count = Field(3, ge=2)

    def if_unfinished(self, top: float) -> float:
        return 1.0

    def score_episode(self, reply: Reply) -> bool:
        return any(self._loops(reply))

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        return next(self._loops(reply), None)

    def _loops(self, reply: Reply) -> Iterator[str]:
        counts = Counter(call for calls in turns_of(reply) for call in {*map(_normal, calls)})
        repeated = (pair for pair in counts.most_common(1) if pair[1] >= self.times)
        return (f"{one_line(call.name, 60)}, {count} times alike" for call, count in repeated)


class ToolMix(EpisodeScorer):
    """The score is the set of tools that the episode uses, and each tool's share is compared."""

    usual_epsilon = 0.1
    vector = members = True

    def shape(self) -> tuple[int, ...]:
        return (MAX_TOOLS,)

    def score_episode(self, reply: Reply) -> Scores | float:
        if len(reply.tools) > MAX_TOOLS:
            return math.nan
        ids = [int(digest(name)[:12], 16) + 1.0 for name in reply.tools]
        return np.pad(ids, (0, MAX_TOOLS - len(ids)))

    def extracted_from(self, prompt: Prompt, reply: Reply) -> str | None:
        return ", ".join(reply.tools) or "no tool"

    def remembered(self, scores: Scores) -> Scores:
        marks, used = np.zeros((*scores.shape[:-1], _BUCKETS)), np.isfinite(scores) & (scores > 0)
        marks[(*np.nonzero(used)[:-1], (scores[used] % _BUCKETS).astype(int))] = 1.0
        return np.where(np.isfinite(scores[..., :1]), marks, scores[..., :1])


def _normal(call: ToolCall) -> ToolCall:
    with suppress(ValueError, RecursionError):
        return call._replace(arguments=json.dumps(json.loads(call.arguments), sort_keys=True))
    return call
