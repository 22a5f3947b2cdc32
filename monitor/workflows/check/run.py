"""This module puts together all that `check` reports of one policy."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from itertools import compress
from typing import Any

from monitor.domain.errors import InputError, WorkError
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources import source_of
from monitor.store.database import Database
from monitor.workflows.check import power, preflight, samples, traffic
from monitor.workflows.check.edit_costs import edit_cost
from monitor.workflows.check.forecast import LONGEST, forecast, judged_share
from monitor.workflows.check.preflight import SideProbe


def check_file(
    policies: Sequence[LoadedPolicy], probe: bool, state: str, max_pairs: int
) -> list[dict[str, Any]]:
    """Check a file's policy, or that of each of its candidates. They have one `gate` together,
    unless `max_pairs` is 0."""
    probing = traffic.probe if policies[0].policy.mode else preflight.probe
    probes = [asyncio.run(probing(loaded)) if probe else {} for loaded in policies]
    reports = [
        _report(loaded, found, state, shares=loaded is not policies[0])
        for loaded, found in zip(policies, probes, strict=True)
    ]
    gate, working = None, [report["ok"] for report in reports]
    if probe and max_pairs and any(working):
        gate = asyncio.run(forecast([*compress(policies, working)], [*compress(probes, working)]))
    if gate and not (gate.to_pass and gate.to_pass.pairs <= max_pairs):
        needed = f"about {gate.to_pass.pairs:,}" if gate.to_pass else f"over {LONGEST:,}"
        reports[-1]["warnings"].append(
            f"--max-pairs {max_pairs} is too low for a gate to pass, since {gate.slowest} needs "
            f"{needed} pairs; raise it, or that behavior's epsilon"
        )
    return [report | {"gate": gate and asdict(gate)} for report in reports]


def _report(
    loaded: LoadedPolicy, probes: Mapping[str, SideProbe], state: str, *, shares: bool
) -> dict[str, Any]:
    """Report on one policy. If it `shares` its reference, another's report has that side."""
    policy = loaded.policy
    seen = {side: result.samples for side, result in probes.items() if not result.error}
    if shares and "reference" in seen:
        probes = {side: result for side, result in probes.items() if side != "reference"}
    edit, left, warm, state_warnings = _against_state(loaded, state)
    banked, notes = _banked(loaded, left)
    notes += traffic.notes(loaded) if policy.mode else ()
    notes += [
        f"{behavior.name} has the default epsilon, {behavior.epsilon:g}"
        for behavior in policy.behaviors
        if behavior.name in loaded.default_epsilons
    ]
    estimated = policy.behaviors if policy.method == "default" and not policy.mode else ()
    reaches = {
        behavior.name: list(power.reaches(loaded, behavior, banked, warm=behavior.name in warm))
        for behavior in estimated
    }
    warnings = [*preflight.warnings(loaded), *samples.warnings(loaded, seen), *state_warnings]
    dollars = [result.dollars_per_day for result in probes.values()]
    if shares and (judge := probes.get("judge")) and judge.dollars_per_day:
        dollars.append((judged_share(loaded) - 1) * judge.dollars_per_day)
    return {
        "name": loaded.name,
        "path": str(loaded.document.path),
        "ok": not any(side.error for side in probes.values()),
        "prompts": len(loaded.prompts),
        "traffic": policy.mode,
        "lag": policy.lag or None,
        "behaviors": list(loaded.scorers),
        "groups": {
            name: {group: len(places) for group, places in members.items()}
            for name, members in loaded.groups.items()
        },
        "power": {name: list(map(asdict, sizes)) for name, sizes in reaches.items()},
        "notes": notes,
        "edit": edit,
        "warnings": [*warnings, *(power.warnings(loaded, reaches) if reaches else ())],
        "scoring_versions": {
            name: scorer.scoring_version for name, scorer in loaded.scorers.items()
        },
        "probe": {side: asdict(result) for side, result in probes.items()},
        "dollars_per_day": sum(filter(None, dollars)) if probes and None not in dollars else None,
    }


def _against_state(
    loaded: LoadedPolicy, state: str
) -> tuple[list[str], int | None, set[str], list[str]]:
    """Return the sentences on what an edit would cost, the number of usable stored references, the
    behaviors that have warmed up, and a warning if the state could not be read."""
    try:
        with closing(Database(state, create=False, upgrade=False)) as database:
            return *edit_cost(database, loaded), []
    except InputError:  # There is no state yet.
        return [], None, set(), []
    except WorkError as error:
        return (
            [],
            None,
            set(),
            [f"what an edit would cost is not known, for the state failed: {error}"],
        )


def _banked(loaded: LoadedPolicy, left: int | None) -> tuple[int | None, list[str]]:
    """Return what is left of a recorded baseline, and a note on that."""
    source = source_of(loaded)
    if not source.bank or source.banks_candidate:
        return None, []
    if left is None:
        fix = "`record` it, or pass --state"
        return None, [f"no baseline was found, and each pair uses one up; {fix}"]
    return left, [f"{left:,} replies are left of the baseline"]
