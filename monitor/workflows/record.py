"""`record` stores a baseline of replies, for use as a `recorded` reference."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing

import numpy as np

from monitor.domain import sentences
from monitor.domain.errors import InputError, WorkError
from monitor.domain.messages import Failure, Side
from monitor.endpoints.factory import open_endpoint
from monitor.policy.fingerprint import baseline_of
from monitor.policy.legacy import adopt_recordings
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sides import Sides, ask_pairs, draw_prompts
from monitor.rounds.tally import commonest_failure
from monitor.store import bank, baselines, views
from monitor.store.database import Database

PORTION = 64


async def record(
    database: Database,
    loaded: LoadedPolicy,
    side: Side,
    count: int,
    progress: Callable[[int], None],
    *,
    replace: bool = False,
) -> int:
    """Add `count` replies to randomly drawn prompts, and return how many the baseline then holds.
    Each portion is stored as soon as it is paid for."""
    baseline = baseline_of(loaded)
    if side == "candidate" and not replace:
        _refuse_during_shift(database, loaded.name)

    def store(entries: list[bank.BankEntry], discard: bool) -> int:
        with database.write() as connection:
            adopt_recordings(connection, loaded)
            if discard:
                baselines.discard(connection, baseline)
            bank.deposit(connection, baseline.source, entries)
            return baselines.save_size(connection, baseline)

    rng, done, size = np.random.default_rng(), 0, 0
    endpoint = open_endpoint(loaded.live[side], loaded.generation(side))
    async with aclosing(endpoint):
        await endpoint.prepare()
        sides = Sides(None, endpoint)
        while done < count:
            prompts = draw_prompts(loaded.prompts, min(PORTION, count - done), rng)
            pairs = await ask_pairs(sides, prompts, rng, loaded.policy.schedule.deadline)
            calls = [(pair.prompt, pair.candidate) for pair in pairs]
            # Lost replies stay, or the baseline would lack whatever makes a reply get lost.
            usable = [
                (prompt, outcome)
                for prompt, outcome in calls
                if not isinstance(outcome, Failure) or outcome.kind == "lost"
            ]
            all_lost = all(isinstance(outcome, Failure) for _, outcome in usable)
            if not usable or (len(calls) > 4 and all_lost):
                raise WorkError(
                    f"{commonest_failure({side: calls})}\n"
                    f"{done:,} replies were recorded and are kept; run record again for the rest"
                )
            entries = [bank.BankEntry(prompt, outcome, time.time()) for prompt, outcome in usable]
            size = await asyncio.to_thread(store, entries, replace and not done)
            done += len(entries)
            progress(len(entries))
    return size


def _refuse_during_shift(database: Database, name: str) -> None:
    """Refuse to record a changed model, whose shift would seem gone beside its own replies."""
    with database.read() as connection:
        statuses = views.statuses(connection, [name])
    incidents = [incident for status in statuses for incident in status.incidents]
    if differing := [incident for incident in incidents if not incident.calm_since]:
        what = sentences.what(differing[0])
        raise InputError(
            f"{name} has an open incident, so nothing was recorded: {what}\n"
            "Roll back first. To make the model as it is now the standard, pass --replace."
        )
