"""This stage has the source ask its endpoints, and make pairs of their replies."""

import asyncio
from dataclasses import replace

from monitor.domain.messages import SIDES, Pair, Reply
from monitor.rounds.records import Asked, Drawn, Plan, copy_of
from monitor.rounds.sides import Sides
from monitor.rounds.sources.base import Source


async def ask(
    source: Source, sides: Sides, plan: Plan, drawn: Drawn, stop: asyncio.Event | None
) -> Asked:
    asked = await source.ask(sides, plan, replace(drawn, rng=copy_of(drawn.rng)), stop)
    if share := source.share:
        asked, share.unpaid = replace(asked, unpaid=share.unpaid), []
    return _trial_result(asked) if plan.trial and asked.pairs else asked


def _trial_result(asked: Asked) -> Asked:
    """Judge a trial round's one pair. If only one side was asked, it stands in for the other."""
    pair, attempted = asked.pairs[0], asked.attempted[:1]
    answered = pair.informative
    if len(asked.calls) == 1:
        outcome = pair.outcomes[SIDES.index(next(iter(asked.calls)))]
        pair = Pair(pair.prompt, outcome, outcome)
        answered, attempted = isinstance(outcome, Reply), []
    empty, admitted = (None, [pair]) if answered else (True, [])
    return replace(asked, empty=empty, pairs=[pair], admitted=admitted, attempted=attempted)
