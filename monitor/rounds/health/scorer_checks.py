"""Each round checks whether its scorers could see a shift. It counts the replies that a scorer
cannot read. It shows a judge control pairs, in which one reply is plainly worse. Nothing here is
bet on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from monitor.domain.blindness import RoundChecks
from monitor.domain.errors import ShiftwatchError
from monitor.domain.messages import Pair, Reply
from monitor.domain.threads import in_queued_thread, within
from monitor.rounds.records import BetInput, Plan
from monitor.rounds.scoring import Calls, score_samples
from monitor.scorers.base import Sample, Scorer
from monitor.scorers.hosted import about_each, overrides
from monitor.scorers.preference import plainly_worse


async def check_scorers(
    scorers: Mapping[str, Scorer],
    plan: Plan,
    batch: BetInput,
    rng: np.random.Generator,
    calls: Calls,
) -> dict[str, RoundChecks]:
    """Return the results by behavior. The calls of judges are added to `calls`."""
    results, deadline = {}, plan.deadline
    for behavior in plan.status.epoch.behaviors:
        name, scorer = behavior.name, scorers[behavior.name]
        pairs = [batch.pairs[row] for row in batch.scored.rows.get(name, ())]
        if not pairs or name in batch.scored.errors:
            continue
        if controls := behavior.sight.controls:
            samples, better = _control_pairs(pairs, controls.due(len(pairs)), rng)
            with suppress(ShiftwatchError):  # The next round's real pairs report a dead judge.
                scores = np.empty(0)
                if samples:
                    scores = await score_samples(name, scorer, samples, calls, deadline)
                first, second = np.nan_to_num(scores).reshape(-1, 2).T
                wins = (first - second) * better
                results[name] = RoundChecks(controls=wins.astype(int).tolist())
        elif behavior.clearable and overrides(scorer, "can_read"):
            results[name] = RoundChecks(unread=len(pairs))  # This stands if the scorer fails.
            with suppress(ShiftwatchError):
                work = in_queued_thread(partial(_count_unreadable, scorer, pairs), interrupt=True)
                results[name] = RoundChecks(unread=await within(deadline, "can_read", work))
    return results


def _control_pairs(
    pairs: Sequence[Pair], count: int, rng: np.random.Generator
) -> tuple[list[Sample], list[int]]:
    """Return the replies of some control pairs. For each pair, 1 means that the better is first."""
    good = [
        Sample(pair.prompt, reply)
        for pair in pairs
        if isinstance(reply := pair.reference, Reply) and not reply.textless
        if reply.text.strip() or reply.tool_calls
    ]
    samples, better = [], []
    for index in rng.permutation(len(good))[:count]:
        both = [good[index], good[index]._replace(reply=plainly_worse(good[index].reply, rng))]
        better.append(int(rng.choice([1, -1])))
        samples += both[:: better[-1]]
    return samples, better


def _count_unreadable(scorer: Scorer, pairs: Sequence[Pair]) -> int:
    replies = [
        (row, Sample(prompt, outcome))
        for row, pair in enumerate(pairs)
        for prompt, outcome in zip(pair.prompts, pair.outcomes, strict=True)
        if isinstance(outcome, Reply)
    ]
    read = about_each(scorer, "can_read", [sample for _, sample in replies])
    return len({row for (row, _), could in zip(replies, read, strict=True) if not could})
