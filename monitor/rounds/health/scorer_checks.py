"""Finding out in each round whether its scorers can see: what they cannot read, and how a judge
does on control pairs. Nothing here is bet on."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from monitor.domain.errors import ShiftwatchError
from monitor.domain.messages import Pair, Reply
from monitor.domain.sight import Looks
from monitor.domain.threads import in_turn, within
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.records import BetInput, Plan
from monitor.rounds.scoring import Calls, score_samples
from monitor.scorers.base import Sample, Scorer
from monitor.scorers.hosted import about_each, overrides
from monitor.scorers.preference import plainly_worse


async def looks_at(
    loaded: LoadedPolicy, plan: Plan, batch: BetInput, rng: np.random.Generator, calls: Calls
) -> dict[str, Looks]:
    """Return them by behavior. The calls of judges are added to `calls`."""
    found, deadline = {}, loaded.policy.schedule.deadline
    for behavior in plan.status.epoch.behaviors:
        name, scorer = behavior.name, loaded.scorers[behavior.name]
        pairs = [batch.pairs[row] for row in batch.scored.rows.get(name, ())]
        if not pairs or name in batch.scored.errors:
            continue
        if controls := behavior.sight.controls:
            samples, better = _control_pairs(pairs, controls.due(len(pairs)), rng)
            with suppress(ShiftwatchError):  # the next round's real pairs report a dead judge
                scores = (
                    await score_samples(name, scorer, samples, calls, deadline) if samples else ()
                )
                first, second = np.nan_to_num(scores).reshape(-1, 2).T
                found[name] = Looks(controls=((first - second) * better).astype(int).tolist())
        elif behavior.clearable and overrides(scorer, "can_read"):
            found[name] = Looks(len(pairs))  # a scorer that fails to tell has read none of them
            with suppress(ShiftwatchError):
                work = in_turn(partial(_unread, scorer, pairs), interrupt=True)
                found[name] = Looks(await within(deadline, "can_read", work))
    return found


def _control_pairs(
    pairs: Sequence[Pair], count: int, rng: np.random.Generator
) -> tuple[list[Sample], list[int]]:
    """Return the replies of some control pairs, and for each 1 if the better is first, or else
    -1."""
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


def _unread(scorer: Scorer, pairs: Sequence[Pair]) -> int:
    replies = [
        (row, Sample(prompt, outcome))
        for row, pair in enumerate(pairs)
        for prompt, outcome in zip(pair.prompts, pair.outcomes, strict=True)
        if isinstance(outcome, Reply)
    ]
    read = about_each(scorer, "can_read", [sample for _, sample in replies])
    return len({row for (row, _), could in zip(replies, read, strict=True) if not could})
