"""`calibrate` proposes tolerances against a history from the replies that a policy has scored, in
its state or in a replay of recorded rows."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from monitor.betting import swings
from monitor.config.load import PolicyFile
from monitor.domain.errors import InputError
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.tolerances import fresh_behaviors, tolerances
from monitor.store import views
from monitor.store.database import Database
from monitor.workflows.replay.fitting import fit
from monitor.workflows.replay.policy import PolicyReplay, temporary_state
from monitor.workflows.replay.recordings import Recording

_SILENT = 0.99
"""No test fires at this epsilon, and so none stops learning."""


class Proposals(NamedTuple):
    """By behavior, `results` has the proposals as JSON, and `skipped` says why others have none."""

    results: dict[str, dict[str, Any]]
    skipped: dict[str, str]


def from_state(database: Database, loaded: LoadedPolicy) -> Proposals:
    """Go by the stored replies of every epoch in which a behavior had today's history."""
    histories = {behavior.name: behavior.history for behavior in fresh_behaviors(loaded)}
    scores = defaultdict(list)
    with database.read() as connection:
        for epoch in views.all_epochs(connection, views.status(connection, loaded.name).name):
            names = [one.name for one in epoch.behaviors if histories.get(one.name) == one.history]
            for row in views.all_pairs(connection, loaded.name, epoch.number) if names else ():
                for name in filter(row.pair.counts_for, names):
                    scores[name].append(row.pair.scores[name])
    proposals = Proposals({}, {})
    for name, tolerance in tolerances(loaded).items():
        if not tolerance.means:
            try:
                proposal = swings.propose(np.array(scores[name], float).reshape(-1, 2), tolerance)
            except InputError as error:
                proposals.skipped[name] = str(error)
                continue
            about = {"direction": tolerance.direction, "pairs": len(scores[name])}
            proposals.results[name] = proposal._asdict() | about
    return proposals


def from_recording(
    file: PolicyFile, recording: Recording, progress: Callable[[int], None]
) -> Proposals:
    if file.policy.paired:
        fix = "give a policy with `reference: {api: history}`, or leave out --policy"
        raise file.document.error(("reference",), f"has no swings to measure; {fix}")
    # A ramp's slope follows from its epsilon, but no row has log-probabilities.
    silent = (one.model_copy(update={"epsilon": _SILENT}) for one in file.policy.behaviors)
    file = replace(file, policy=file.policy.model_copy(update={"behaviors": tuple(silent)}))
    fitted = fit(file, recording, 0)
    with temporary_state() as database:
        asyncio.run(PolicyReplay(fitted, database, progress).run())
        results, skipped = from_state(database, fitted.loaded)
    return Proposals(results, fitted.skipped | skipped)
