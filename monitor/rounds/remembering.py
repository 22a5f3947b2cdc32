"""This module scores a round's replies by what their prompts usually give, and learns from the
replies to prompts that are still new. No reply is used for both."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from monitor.betting.history.bounds import History
from monitor.betting.memory.replies import ReplyMemory
from monitor.betting.memory.usual import OFTEN_UNUSUAL, UsualMemory, UsualReplies
from monitor.betting.prompt_mix import PromptMix, request_id
from monitor.betting.state import Array, from_bytes, to_bytes
from monitor.betting.witnesses.base import TIE
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.examples import USUALLY
from monitor.domain.messages import Outcome, Pair, Reply
from monitor.domain.numbers import percent
from monitor.domain.text import shorten, well_formed
from monitor.scorers.base import Scorer

SHOWN_CHARS = 80


class Remembering:
    """`Remembering` has the memory of one behavior whose scorer `learns`, for one round. It learns
    from the reference, or from the candidate if there is only a `history`."""

    def __init__(
        self,
        behavior: BehaviorStatus,
        scorer: Scorer,
        saved: bytes | None,
        mix: PromptMix,
        history: History | None = None,
    ) -> None:
        self._behavior, self._scorer, self._mix, self._history = behavior, scorer, mix, history
        self._side = 1 if behavior.history else 0
        self.memory = memory = UsualMemory.restored(from_bytes(saved)) if saved else UsualMemory()
        if memory.trial_of != behavior.prompt_set:
            memory.trial, memory.trial_of = [], behavior.prompt_set
        if history:
            memory.catch_up(mix, history)

    def score(self, pairs: list[Pair]) -> tuple[list[int], Array]:
        """Return the rows to bet on, and their scores. An unusual reply in `pairs` gets a note."""
        name, memory, calm = self._behavior.name, self.memory, not self._behavior.open
        numbers = {test: number for number, test in enumerate(self._behavior.standings)}
        on_trial, rows, scores = calm and memory.is_on_trial(self._mix), [], []
        for row, pair in enumerate(pairs):
            if not self._scorer.looks_at(pair):
                continue
            usual = memory.of(request_id(pair.prompt))
            memory.waited += (memory.waited > 0 or not usual.done) / (
                2 * self._scorer.learns() + 20
            )
            if calm and not usual.done:
                usual.learn(self._gist(pair, self._side), self._scorer.learns())
            if not (usual.cohort and (tests := pair.tests_of(name))):
                continue
            pairs[row], both = self._judged(pair, usual)
            if on_trial:
                memory.trial.append((both[1], [numbers[test] for test in tests]))
            if usual.cohort <= memory.cohort:
                rows.append(row)
                scores.append(both)
        learned = [both[self._side] for both in scores if math.isfinite(both[self._side])]
        if not self._history:  # Where both sides are unusual, no difference can be seen.
            memory.note(learned, min(memory.expected() + self._behavior.epsilon, OFTEN_UNUSUAL))
        elif calm:
            memory.note(learned, OFTEN_UNUSUAL)
        else:
            memory.unusual, memory.scored, memory.often = 0.0, 0, False
        return rows, np.array(scores, np.float64).reshape(-1, 2)

    def _gist(self, pair: Pair, side: int) -> str | None:
        reply = pair.outcomes[side]
        if not isinstance(reply, Reply) or (reply.textless and self._scorer.reads_text):
            return None
        return self._scorer.gist(pair.prompt, reply)

    def _judged(self, pair: Pair, usual: UsualReplies) -> tuple[Pair, list[float]]:
        outcomes, scores = list(pair.outcomes), [TIE if pair.tie else math.nan] * 2
        for side, outcome in enumerate(outcomes):
            if (gist := self._gist(pair, side)) is not None:
                scores[side] = float(not usual.has(gist))
                if scores[side] and (was := usual.commonest) is not None:
                    was, now = (shorten(well_formed(text), SHOWN_CHARS) for text in (was, gist))
                    note = f'{USUALLY}"{was}", now "{now}"'
                    outcomes[side] = _noted(outcome, self._behavior.name, note)
        return replace(pair, reference=outcomes[0], candidate=outcomes[1]), scores

    def advance(self) -> bool:
        """Let learned prompts join if that is due. Return whether a test that was under way now has
        other prompts, and no history to carry over to them."""
        had_begun = bool(self.memory.cohort)
        return self.memory.advance(self._mix, self._history) and had_begun and not self._history

    def saved(self, *, texts: bool) -> bytes:
        return to_bytes(self.memory.state(self._mix, texts=texts))


def note_frequencies(
    name: str, memory: ReplyMemory, pairs: list[Pair], rows: Sequence[int], vectors: Array
) -> None:
    """Say of each reply that its prompt now gives more often, how often that was and is."""
    ids = np.array([request_id(pairs[row].prompt) for row in rows], np.int64)
    for row, (was, same, latest) in zip(rows, memory.frequencies(ids, vectors), strict=True):
        if same > max(was * latest, 1):
            now = f"{same} of the last {latest}"
            note = f"{USUALLY}{percent(was)} of this prompt's replies, now {now}"
            pairs[row] = replace(pairs[row], candidate=_noted(pairs[row].candidate, name, note))


def _noted(outcome: Outcome, behavior: str, note: str) -> Outcome:
    if not isinstance(outcome, Reply):
        return outcome
    return replace(outcome, extracted=(*outcome.extracted, (behavior, note)))
