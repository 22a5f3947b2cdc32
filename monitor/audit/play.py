"""The costly middle of a round: asking, then scoring and betting. It never touches the store, and
so runs as well on another machine."""

import asyncio
import importlib
import time
from collections import Counter
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

import numpy as np

from monitor.audit import attempts, faults
from monitor.audit.asking import NOT_ASKED, Sides, admit, ask_pairs, draw
from monitor.audit.experiment import Experiment
from monitor.audit.planning import Plan
from monitor.audit.replays import ReplayGuard
from monitor.audit.scoring import Calls, Scored, load_scorers, score_round, with_scores
from monitor.audit.tally import calls_by_side, commonest_failure, tally
from monitor.domain.errors import ShiftwatchError, WorkError, explain
from monitor.domain.probes import SIDES, Failure, Outcome, Pair, Reply
from monitor.domain.status import Fault
from monitor.domain.threads import in_turn
from monitor.endpoints.parts import tidy
from monitor.store import bank
from monitor.store.rounds import RoundResult

T = TypeVar("T")

LOAD_SECONDS = 900.0
"""Loading may mean a download, so it gets this long even under a shorter deadline."""


class WorkerLost(WorkError):
    """A worker went away in mid-round. Its calls may have been paid for."""


@dataclass
class Draft:
    """A round under way. Its randomness follows from the plan alone.

    Attributes:
        attempted: The pairs that the scorer `failed` looks at, whatever becomes of them.
        trial: A probe's pair, to try the scorers and the bets on and then forget.
    """

    result: RoundResult
    seed: int
    rng: np.random.Generator
    counts: Counter[str] = field(default_factory=lambda: Counter(rounds=1))
    attempted: Sequence[Pair] = ()
    trial: Pair | None = None

    @classmethod
    def of(cls, experiment: Experiment, plan: Plan) -> "Draft":
        epoch = plan.status.epoch
        seed = epoch.seed if experiment.policy.seed is None else experiment.policy.seed
        result = RoundResult(
            experiment.name,
            epoch.number,
            epoch.rounds + 1,
            time.time(),
            idle=plan.idle,
            source=experiment.bank_source,
            deposits=plan.claimed,
            probe=plan.probe is not None,
        )
        return cls(result, seed, np.random.default_rng([seed, epoch.number, epoch.rounds]))

    def fail(self, error: ShiftwatchError, fault: Fault | None = None) -> None:
        """Nothing of the round reaches the test."""
        self.result = replace(self.result, pairs=())
        self.spoil(str(error), fault)

    def spoil(self, error: str, fault: Fault | None) -> None:
        self.counts["round_errors"] = 1
        idle = None if self.result.idle == "warming_up" else self.result.idle
        self.result = replace(self.result, empty=True, error=error, fault=fault, idle=idle)


class Player(Protocol):
    """Whoever does the middle of one policy's rounds."""

    guards: tuple[ReplayGuard, ...]
    primed: bool

    async def play(self, plan: Plan, draft: Draft, stop: asyncio.Event | None) -> Draft:
        """Raises WorkerLost, or another ShiftwatchError if no call was made."""


async def play_here(
    experiment: Experiment, sides: Sides, plan: Plan, draft: Draft, stop: asyncio.Event | None
) -> Draft:
    if plan.fresh or plan.claimed:
        await prepare(experiment, sides, weighs=True)
    await ask(experiment, sides, plan, draft, stop)
    await weigh(experiment, plan, draft)
    return draft


async def prepare(experiment: Experiment, sides: Sides | None, *, weighs: bool) -> None:
    """Slow set-up, ahead of any paid call and of the round's clock."""
    work = [sides.prepare()] if sides else []
    if weighs:
        work.append(load_scorers(experiment.scorers, first=_import_torch))
    seconds = max(experiment.policy.schedule.deadline, LOAD_SECONDS)
    await _within(seconds, "loading the models and scorers", asyncio.gather(*work))


async def ask(
    experiment: Experiment, sides: Sides, plan: Plan, draft: Draft, stop: asyncio.Event | None
) -> None:
    fault, claimed = plan.probe, plan.claimed
    pool = experiment.prompts
    if fault and fault.behavior:
        pool = tuple(filter(experiment.scorers[fault.behavior].applies_to, pool))
    prompts = [*(entry.prompt for entry in claimed), *draw(pool, plan.fresh, draft.rng)]
    names = fault.sides if fault else tuple(experiment.live)
    deadline = experiment.policy.schedule.deadline
    asked = await ask_pairs(sides, prompts, draft.rng, deadline, stop, names)
    if stop and stop.is_set():  # pairs start in order, and those that never did are no failures
        asked = [pair for pair in asked if pair.outcomes != (NOT_ASKED, NOT_ASKED)]
        if not asked:
            draft.result = replace(draft.result, empty=None, fault=fault)
            return
    calls = {side: own for side, own in calls_by_side(sides, asked).items() if side in names}
    draft.result = replace(draft.result, error=commonest_failure(calls))
    pairs = _probe(asked, fault, draft) if fault else _admit(sides, plan, asked, draft)
    incomplete = sum(not pair.complete or pair.turned_down == "context_length" for pair in pairs)
    draft.counts.update(tally(calls), pairs_drawn=len(pairs), pairs_incomplete=incomplete)
    draft.counts["pairs_tied"] += sum(pair.tie for pair in asked)
    result = replace(draft.result, flawed=incomplete / max(len(pairs), 1))
    if plan.idle == "baseline_empty":
        result = replace(result, error=experiment.empty_bank_advice())
    elif result.empty:
        error = result.error or faults.turned_down(pairs)
        result = replace(result, error=error, fault=faults.blame(experiment, plan.status, calls))
    draft.result = replace(result, first_losses=attempts.first_losses(draft.attempted))


async def weigh(experiment: Experiment, plan: Plan, draft: Draft) -> None:
    calls: Calls = []
    try:
        await _weigh(experiment, plan, draft, calls)
    except Exception as error:
        draft.fail(explain(error, "betting"), Fault(tuple(experiment.live)))
    draft.counts.update(tally({"judge": calls}))


def _probe(asked: list[Pair], fault: Fault, draft: Draft) -> list[Pair]:
    """A side that was not asked is taken to be as well as the one that was."""
    (pair,) = asked
    answered = pair.informative
    if len(fault.sides) == 1:
        outcome = pair.outcomes[SIDES.index(fault.sides[0])]
        pair, answered = Pair(pair.prompt, outcome, outcome), isinstance(outcome, Reply)
    elif fault.behavior is None:  # or else its prompt was not drawn from the whole set
        draft.attempted = asked
    draft.trial = pair if answered else None
    draft.result = replace(draft.result, empty=None if draft.trial else True)
    return [pair]


def _admit(sides: Sides, plan: Plan, asked: list[Pair], draft: Draft) -> list[Pair]:
    """Puts the pairs to bet on and to bank in the draft. Returns every pair that was drawn."""
    claimed = plan.claimed
    answered = any(not isinstance(pair.candidate, Failure) for pair in asked)
    unasked = [e for e, p in zip(claimed, asked, strict=False) if p.candidate == NOT_ASKED]
    unasked += claimed[len(asked) :]
    deposits = []
    if sides.reference is None:
        now, spare = time.time(), asked[len(claimed) :]
        banked = (_tidied(entry.outcome) for entry in claimed)
        asked = [replace(p, reference=x) for p, x in zip(asked, banked, strict=False)]
        deposits = [bank.Entry(p.prompt, p.candidate, now) for p in spare if _bankable(p, answered)]
    # A bank holds nothing of an outage, so the candidate's must not count against it either.
    draft.attempted = asked if answered or sides.reference else ()
    pairs = admit(asked, first=not plan.status.epoch.pairs)
    # References that no test has seen go back, or an outage would use up a baseline.
    deposits += unasked if pairs or answered else claimed
    empty: bool | None = not any(pair.informative for pair in asked)
    idle = plan.idle
    if idle == "warming_up":
        empty, idle = not answered, idle if answered else None  # a dead endpoint is not warming up
    elif idle != "baseline_empty" and idle:
        empty = None
    draft.result = replace(draft.result, pairs=pairs, deposits=deposits, empty=empty, idle=idle)
    return asked


def _tidied(outcome: Outcome) -> Outcome:
    """A banked reply is read as a fresh one is, whichever release stored it."""
    return tidy(outcome) if isinstance(outcome, Reply) else outcome


def _bankable(pair: Pair, answered: bool) -> bool:
    """A lost reply is banked too, and later takes its worst case; but not during an outage."""
    outcome = pair.candidate
    return not isinstance(outcome, Failure) or (outcome.kind == "lost" and answered)


async def _weigh(experiment: Experiment, plan: Plan, draft: Draft, calls: Calls) -> None:
    """A scorer may fail for what a reply says, so its round takes the worst case like any loss."""
    deadline = experiment.policy.schedule.deadline

    async def bet(pairs: Sequence[Pair], scored: Scored) -> RoundResult:
        work = in_turn(lambda: _bet(experiment, plan, draft, pairs, scored), interrupt=True)
        return await _within(deadline, "betting", work)

    pairs = [draft.trial] if draft.trial else list(draft.result.pairs)
    scored = await score_round(experiment.scorers, pairs, draft.rng, calls, deadline)
    draft.counts.update({f"unscored/{name}": n for name, n in scored.unscored.items()})
    problem = None if draft.result.empty else faults.of_scorers(scored)
    if problem:
        draft.spoil(problem[1], Fault(tuple(experiment.live), problem[0]))
    elif draft.trial:
        await bet(pairs, scored)
    if draft.trial or (problem and not plan.status.epoch.pairs):  # nothing is at stake yet
        pairs, scored = [], Scored()
        draft.result = replace(draft.result, pairs=())
    pairs = _add_attempts(experiment, draft.attempted, pairs, scored)
    if not pairs:
        return
    draft.result = await bet(pairs, scored)
    draft.counts["pairs"] += len(pairs)
    shares = {name: n / max(2 * len(scored.rows[name]), 1) for name, n in scored.unscored.items()}
    if any(shares.values()):
        worst = max(shares, key=shares.__getitem__)
        error = draft.result.error or faults.unscored(worst)
        flawed = max(draft.result.flawed, shares[worst])
        draft.result = replace(draft.result, flawed=flawed, error=error)


def _add_attempts(
    experiment: Experiment, attempted: Sequence[Pair], pairs: list[Pair], scored: Scored
) -> list[Pair]:
    """Gives each `failed` behavior its observation. That is stored with one of the round's pairs,
    which is added to `pairs` if no other behavior bets on it."""
    pairs = list(pairs)
    for name, scorer in experiment.scorers.items():
        mine = [pair for pair in attempted if scorer.of_attempts and scorer.applies_to(pair.prompt)]
        if shares := attempts.first_losses(mine):
            if (example := attempts.most_telling(mine)) not in pairs:
                pairs.append(example)
            scored.rows[name], scored.scores[name] = [pairs.index(example)], np.array([shares])
    return pairs


def _bet(
    experiment: Experiment, plan: Plan, draft: Draft, pairs: Sequence[Pair], scored: Scored
) -> RoundResult:
    test = experiment.new_test(draft.seed, plan.status.epoch.alpha)
    if plan.state is not None:
        test.load(plan.state)
    shown = {}
    for name, scores in scored.scores.items():
        trace = test.behaviors[name].update(scores[:, 0], scores[:, 1])
        # A vector is too large to keep and to read. The value that the bet gave it is neither.
        shown[name] = scores if scores.ndim == 2 else trace.values
    evidence = test.evidence
    fired = [own for own in evidence.values() if own.shifted]
    return replace(
        draft.result,
        pairs=with_scores(pairs, scored.rows, shown),
        evidence=evidence,
        state=test.save(),
        recovered=bool(fired) and all(own.cleared for own in fired),
        lost={name: int(np.isnan(values).sum()) for name, values in shown.items()},
    )


def _import_torch() -> None:
    importlib.import_module("monitor.betting.policy_test")


async def _within(seconds: float, what: str, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except Exception as error:
        if limit.expired():
            raise WorkError(f"{what} did not end within {seconds:g} s") from None
        raise explain(error, what) from None
