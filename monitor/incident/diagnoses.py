"""This module diagnoses an incident: `identify` and `explain` on one budget, and `slices`."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import structlog

from monitor.config.policy import Diagnosis
from monitor.diagnosis.sampling import CallBudget, open_sampler
from monitor.domain.errors import ShiftwatchError, WorkError
from monitor.domain.messages import Pair, Prompt
from monitor.domain.status import Epoch, Spend
from monitor.incident.evidence import evidence_of, most_urgent_behavior
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.figures import most_different
from monitor.store import incidents, rounds, views
from monitor.store.database import Database

PROMPTS = 5
EXPLAIN_CALLS = 200
UNFINISHED = "the diagnosis is still running, or the daemon stopped before it ended"

log = structlog.get_logger(__name__)


async def diagnose(
    database: Database, loaded: LoadedPolicy, epoch: Epoch, wanted: Diagnosis, budget: CallBudget
) -> dict[str, Any]:
    """Run the wanted tools, and store the result for the report. If one fails, the rest run."""
    result: dict[str, Any] = {"problems": []}
    try:
        tools = {"identify": wanted.known, "explain": wanted.explain, "slices": wanted.slices}
        for name, asked in tools.items():
            try:
                if isinstance(asked, Path):
                    result[name] = await _identify(loaded, asked, wanted, budget)
                elif asked and name == "explain":
                    result[name] = await _explain(database, loaded, epoch, budget)
                elif asked:
                    arguments = database, loaded.name, epoch, None, _default_slices
                    result[name] = await asyncio.to_thread(slice_incident, *arguments)
            except ShiftwatchError as error:
                result["problems"].append(f"{name}: {error}")
    finally:
        await asyncio.to_thread(_add_spend, database, loaded.name, budget)
    await asyncio.to_thread(_save_result, database, loaded.name, epoch.number, result)
    return result


async def diagnose_alert(database: Database, loaded: LoadedPolicy) -> None:
    """Run the diagnosis that a policy asks for after an alert, at most once in an epoch."""
    name, wanted = loaded.name, loaded.policy.diagnosis

    def claim() -> tuple[Epoch, int] | None:
        with database.write(name) as connection:
            status = views.status(connection, name)
            number = status.epoch.number
            if not wanted or "problems" in (incidents.diagnosis(connection, name, number) or {}):
                return None
            incidents.save_diagnosis(connection, name, number, {"problems": [UNFINISHED]})
            spent, limits = status.spend.on(time.time()), status.limits
            dollars = limits.get("dollars", math.inf) - spent.dollars
            left = min(
                limits.get("calls", math.inf) - spent.calls,
                dollars / (status.dollars_per_call or 1e-15),
            )
            return status.epoch, int(max(min(wanted.budget, left), 0))

    try:
        if wanted and (claimed := await asyncio.to_thread(claim)):
            budget = CallBudget(claimed[1], journal_path(database, name))
            result = await diagnose(database, loaded, claimed[0], wanted, budget)
            log.info("diagnosis", policy=name, calls=budget.calls, problems=len(result["problems"]))
            if budget.journal and not result["problems"]:
                budget.journal.unlink(missing_ok=True)
    except Exception:
        log.exception("diagnosis failed", policy=name)


def slice_incident(
    database: Database,
    policy: str,
    epoch: Epoch,
    name: str | None,
    run: Callable[[Sequence[Pair], str], dict[str, Any]],
) -> dict[str, Any]:
    """Call `run` on a behavior's pairs since its onset. Without a name, take the most urgent."""
    with database.read() as connection:
        behavior = most_urgent_behavior(connection, policy, epoch, name)
        pairs = evidence_of(connection, policy, epoch, behavior)
    return run(pairs, behavior.name)


def _default_slices(pairs: Sequence[Pair], behavior: str) -> dict[str, Any]:
    from monitor.diagnosis.slices.encoder import Encoder
    from monitor.diagnosis.slices.prompts import slice_prompts

    return slice_prompts(pairs, behavior, Encoder(), range(3))


def journal_path(database: Database, policy: str) -> Path:
    return database.folder / "diagnosis" / f"report-{policy}.jsonl"


async def _identify(
    loaded: LoadedPolicy, known: Path, wanted: Diagnosis, budget: CallBudget
) -> dict[str, Any]:
    from monitor.diagnosis.identify.known import make_plan
    from monitor.diagnosis.identify.run import run_plan

    if not (candidate := loaded.live.get("candidate")):
        raise WorkError("needs a live candidate")
    return dict(await run_plan(make_plan(candidate, known, wanted.genes, wanted.samples), budget))


async def _explain(
    database: Database, loaded: LoadedPolicy, epoch: Epoch, budget: CallBudget
) -> dict[str, Any]:
    from monitor.diagnosis.explain import explain_shift

    if len(loaded.live) < 2:
        raise WorkError("needs two live endpoints")
    with database.read() as connection:
        behavior = most_urgent_behavior(connection, loaded.name, epoch, None)
    if behavior.name not in loaded.scorers:
        raise WorkError(f"the policy no longer has the behavior {behavior.name}")
    if loaded.scorers[behavior.name].of_attempts:
        raise WorkError(
            f"{behavior.name} is about failed requests, and there is no reply to explain"
        )

    if loaded.scorers[behavior.name].learns():
        raise WorkError(f"{behavior.name} has learned nothing of edited prompts; see its examples")

    def differing() -> list[Prompt]:
        with database.read() as connection:
            pairs = evidence_of(connection, loaded.name, epoch, behavior)
        return [pair.prompt for pair in most_different(behavior, pairs)[:PROMPTS]]

    if not (prompts := await asyncio.to_thread(differing)):
        raise WorkError("no stored pair differs")
    # `explain` would spend on larger tests all that `identify` has left, so it gets a cap.
    budget.limit = budget.calls + int(min(budget.left, EXPLAIN_CALLS))
    async with AsyncExitStack() as stack:
        reference, candidate = [
            await stack.enter_async_context(
                open_sampler(side, spec, loaded.generation(side), budget)
            )
            for side, spec in loaded.live.items()
        ]
        return await explain_shift(reference, candidate, loaded.scorers[behavior.name], prompts)


def _save_result(database: Database, policy: str, epoch: int, result: dict[str, Any]) -> None:
    with database.write(policy) as connection:
        incidents.save_diagnosis(connection, policy, epoch, result)


def _add_spend(database: Database, policy: str, used: CallBudget) -> None:
    with database.write(policy) as connection:
        dollars = used.calls * views.status(connection, policy).dollars_per_call
        spend = Spend(Spend().on(time.time()).day, used.calls, used.tokens, dollars)
        rounds.add_spend(connection, policy, spend)
