"""The fourth stage scores the round's pairs, and chooses what is bet on.

Stored references are scored anew too, so each bet stays fair after a scorer has been corrected.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from monitor.domain.errors import ShiftwatchError
from monitor.domain.threads import in_queued_thread
from monitor.rounds.attempts import with_attempts
from monitor.rounds.extracts import blanks, with_extracts
from monitor.rounds.health import faults
from monitor.rounds.health.scorer_checks import check_scorers
from monitor.rounds.records import Asked, BetInput, Plan, Scored, copy_of
from monitor.rounds.scoring import Calls, PairScores, score_pairs
from monitor.rounds.sources.base import Source
from monitor.scorers.base import Scorer
from monitor.scorers.hosted import overrides


async def score(source: Source, plan: Plan, asked: Asked) -> Scored:
    """Score the admitted pairs. A scorer may fail because of what a reply says, so the replies
    that it leaves unscored count at their worst, as lost ones do."""
    scorers, rng, calls = source.scorers, copy_of(asked.rng), Calls()
    of_replies = {name: scorer for name, scorer in scorers.items() if not scorer.of_attempts}
    pairs = asked.admitted
    try:
        scores = await score_pairs(of_replies, pairs, rng, calls, plan.deadline, keep_going=True)
        failure = None if asked.empty else faults.of_scorers(source, pairs, scores)
        batch = BetInput(pairs, scores)
        trial = batch if plan.trial and pairs and not failure else None
        # Skipping a pair is valid only if that is settled beforehand, so a trial's pair never
        # counts, even if it is answered. Before an epoch's first pair, nothing is at stake.
        if plan.trial or (failure and not plan.status.epoch.pairs):
            batch = BetInput([], PairScores())
        checks = await check_scorers(scorers, plan, batch, rng, calls)
        extracted = await _with_extracts(scorers, batch, plan.deadline)
        batch = with_attempts(scorers, asked.attempted, batch.pairs, extracted)
    except Exception as error:
        return Scored(calls, faults.of_crash(source, error, "scoring"))
    return Scored(calls, failure, scores.unscored, batch if batch.pairs else None, trial, checks)


async def _with_extracts(
    scorers: Mapping[str, Scorer], batch: BetInput, deadline: float | None
) -> BetInput:
    """Add extracts to the replies. They are only shown, so a slow scorer's are left out."""
    extracting = {
        name: scorer
        for name, scorer in scorers.items()
        if name not in batch.scored.errors and overrides(scorer, "extracted_from")
    }
    if not (extracting and batch.pairs):
        return batch
    blank = blanks(extracting, batch.scored)
    work = partial(with_extracts, batch.pairs, extracting, blank)
    if len(blank) == 2 * len(batch.pairs) * len(extracting):  # No scorer will run.
        return BetInput(work(), batch.scored)
    with suppress(TimeoutError, ShiftwatchError):
        async with asyncio.timeout(deadline):
            return BetInput(await in_queued_thread(work, interrupt=True), batch.scored)
    return batch
