"""This module learns the replies that each prompt usually gives. A reply is known by its gist.

A prompt is *learned* from its first replies, and never changes afterwards. If those were too varied
it is *set aside*. Learned prompts join the test together, as a *cohort*, so that the test has a
fixed set of prompts. Against a history, a later cohort is first *on trial*: replies are scored as
if it had joined, so that the history of the new set does not begin empty.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from monitor.betting.history.bounds import History
from monitor.betting.prompt_mix import MAX_PROMPTS, PromptMix
from monitor.betting.state import Array, State
from monitor.domain.behavior import RECENT_PAIRS, updated_mean
from monitor.domain.blindness import LearnedPrompts
from monitor.domain.messages import digest

MOST_ONCE = 0.1
"""A prompt is set aside if over this share of its replies came only once. By Good and Turing's
estimate, that share is how often an unchanged model would give it a new reply."""
FIRST_COHORT, LATER_COHORT = 0.75, 0.5
"""Against a history, testing begins once this share of the draws is done with learning. More join
when all are done, or when they add this share to those that are tested."""
MAX_TRIAL = 2048
OFTEN_UNUSUAL = 0.2
_KEPT_CHARS = 100


def _hash(gist: str) -> str:
    return digest(gist)[:16]


@dataclass
class UsualReplies:
    """`UsualReplies` counts one prompt's gists by their hashes, and may have their `texts`."""

    counts: dict[str, int] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    visits: int = 0
    done: bool = False
    cohort: int = 0

    def learn(self, gist: str | None, wanted: int) -> None:
        """Count a reply, or None for a lost one. Too many of those set the prompt aside too."""
        self.visits += 1
        if gist is not None:
            key = _hash(gist)
            self.counts[key] = self.counts.get(key, 0) + 1
            self.texts[key] = gist[:_KEPT_CHARS]
        replies = sum(self.counts.values())
        self.done = replies >= wanted or self.visits >= 2 * wanted
        if self.done and (replies < wanted or self.once > MOST_ONCE):
            self.counts, self.texts = {}, {}

    @property
    def once(self) -> float:
        """Return the share of replies whose gist came only once."""
        return [*self.counts.values()].count(1) / max(sum(self.counts.values()), 1)

    @property
    def commonest(self) -> str | None:
        return self.texts.get(max(self.counts, key=self.counts.__getitem__))

    def has(self, gist: str) -> bool:
        return _hash(gist) in self.counts


@dataclass
class UsualMemory:
    """A `UsualMemory` has the `prompts` by their ids. It tests the cohorts up to `cohort`.

    Attributes:
        trial: The scores since the next cohort went on trial, each with the tests that it feeds.
        trial_of: The name of the behavior's prompts that those were drawn from.
        unusual: The recent share of unusual replies among the `scored` ones of the learned side.
        often: That share has been clearly too high, and has not come down since.
        waited: How many prompts could surely have been learned since the last cohort. Once that
            is all of them, a cohort waits no longer for any that is hardly ever answered.
    """

    prompts: dict[int, UsualReplies] = field(default_factory=dict)
    cohort: int = 0
    trial: list[tuple[float, Sequence[int]]] = field(default_factory=list)
    trial_of: str | None = None
    unusual: float = 0.0
    scored: int = 0
    often: bool = False
    waited: float = 0.0

    def of(self, request: int) -> UsualReplies:
        return self.prompts.setdefault(request, UsualReplies())

    def note(self, scores: Sequence[float], limit: float) -> None:
        self.unusual = updated_mean(
            self.unusual, self.scored, sum(scores) / max(len(scores), 1), len(scores)
        )
        self.scored += len(scores)
        error = math.sqrt(limit / min(self.scored + 1, 2 * RECENT_PAIRS))
        self.often = self.unusual > (limit / 2 if self.often else limit + 2 * error)

    def expected(self) -> float:
        """Return the share of unusual replies that the learning leads one to expect at the most."""
        learned = [one for one in self.prompts.values() if one.cohort]
        shares = (2 * one.once + 1 / sum(one.counts.values()) for one in learned)
        return sum(shares) / max(len(learned), 1)

    def _cohorts(self, mix: PromptMix) -> Array:
        return np.array([self.of(request).cohort for request in mix.ids.tolist()])

    def is_on_trial(self, mix: PromptMix) -> bool:
        return bool((self._cohorts(mix) > self.cohort).any())

    def advance(self, mix: PromptMix, history: History | None) -> bool:
        """Let the next cohort go on trial or join, if that is due. Return whether it has joined."""
        if not self.is_on_trial(mix):
            due = self._due(mix, early=history is not None)
            if not due:
                return False
            for usual in due:
                usual.cohort = self.cohort + 1
            self.trial, self.waited = [], 0.0
        if history and len(self.trial) < min(history.replies[0], MAX_TRIAL):
            return False
        self.cohort += 1
        if history:
            self.catch_up(mix, history)
            for test in np.flatnonzero(history.replies == 0).tolist():
                history.extend(test, np.array([score for score, fed in self.trial if test in fed]))
        self.trial = []
        return True

    def _due(self, mix: PromptMix, *, early: bool) -> list[UsualReplies]:
        """Return the learned prompts that are not tested yet, unless they should wait for more."""
        listed, shares = [self.of(request) for request in mix.ids.tolist()], mix.shares[0]
        waiting = [bool(one.done and one.counts and not one.cohort) for one in listed]
        done, tested = [one.done for one in listed], shares @ (self._cohorts(mix) > 0)
        enough = (
            shares @ waiting >= LATER_COHORT * tested if tested else shares @ done >= FIRST_COHORT
        )
        self.waited *= not all(done)
        is_due = all(done) or (early and enough) or self.waited >= len(listed)
        return list(compress(listed, waiting)) if is_due else []

    def catch_up(self, mix: PromptMix, history: History) -> None:
        """Carry a history over the cohorts that have joined since its last use, as over an edit."""
        if history.cohort != self.cohort:
            cohorts = self._cohorts(mix)
            old, new = (
                mix.shares @ ((cohorts > 0) & (cohorts <= last))
                for last in (history.cohort, self.cohort)
            )
            history.edit(
                range(len(old)), np.where(new > 0, 1 - old / np.maximum(new, 1e-300), 0.0).tolist()
            )
            history.cohort = self.cohort

    def record(self, mix: PromptMix) -> LearnedPrompts:
        listed = [self.of(request) for request in mix.ids.tolist()]
        tested = sum(0 < one.cohort <= self.cohort for one in listed)
        aside = sum(one.done and not one.counts for one in listed)
        return LearnedPrompts(len(listed), tested, aside, round(self.unusual, 4), self.often)

    def state(self, mix: PromptMix, *, texts: bool) -> State:
        """Return the memory, with hashes alone unless it may keep `texts`. Prompts that an edit has
        removed are kept while there is room, in case it is undone."""
        current, prompts = set(mix.ids.tolist()), dict[int, object]()
        for request, usual in self.prompts.items():
            if request in current or len(self.prompts) <= 2 * MAX_PROMPTS:
                prompts[request] = vars(usual) | ({} if texts else {"texts": {}})
        data = json.dumps(vars(self) | {"prompts": prompts})
        return {"json": np.frombuffer(data.encode(), np.uint8)}

    @classmethod
    def restored(cls, state: State) -> "UsualMemory":
        data = json.loads(state["json"].tobytes())
        prompts = {int(request): UsualReplies(**one) for request, one in data["prompts"].items()}
        return cls(**data | {"prompts": prompts})
