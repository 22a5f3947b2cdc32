"""What a policy file would cost a state, found by registering it and taking that back."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from monitor.domain import story
from monitor.domain.numbers import percent
from monitor.domain.status import PolicyStatus
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import registration
from monitor.rounds.edits import BehaviorEdit
from monitor.rounds.sources import source_of
from monitor.store import baselines, epochs, histories, views
from monitor.store.database import Database


class EditCost(NamedTuple):
    """`sentences` is empty if the state has this very policy, or none of that name. `banked` counts
    the stored references that the policy can use."""

    sentences: list[str]
    banked: int


def edit_cost(database: Database, loaded: LoadedPolicy) -> EditCost:
    prepared, source = registration.registration(loaded), source_of(loaded)
    with database.rehearse(loaded.name) as connection:
        before, edits = registration.planned(connection, loaded, prepared)
        changed = before and epochs.changed_parts(connection, before, prepared)
        reason = registration.enrol(connection, loaded, prepared, time.time())
        after = views.status(connection, loaded.name)
        banked = baselines.stock(connection, source.bank, source.baseline) or 0
        if not (before and changed):
            return EditCost([], banked)
        sentences = [_epoch(before, reason), *_incidents(before, after)]
        sentences += filter(None, (_history(connection, after, edit) for edit in edits))
        if before.banked:
            sentences.append(f"{banked:,} of {before.banked:,} stored references are kept.")
        if share := source.untested(connection):
            sentences.append(
                f"{percent(share)} of the prompts are not in the recording; add them with `record`."
            )
    return EditCost(sentences, banked)


def _epoch(before: PolicyStatus, reason: str | None) -> str:
    if not reason:
        return f"Epoch {before.epoch.number} goes on, since it has an open incident."
    return f"A new epoch begins, since {reason}. The evidence of {before.epoch.pairs:,} pairs ends."


def _incidents(before: PolicyStatus, after: PolicyStatus) -> Iterator[str]:
    kept = {incident.number: incident for incident in after.incidents}
    for old in sorted(before.incidents, key=lambda incident: incident.number):
        if not (new := kept.get(old.number)):
            yield f"Incident {old.number} ends: {story.what(old)}"
        elif new.untestable:
            yield f"Incident {old.number} stays open, and waits for a person: {new.untestable}."
        else:
            yield f"Incident {old.number} stays open, and is still tested."


def _history(connection: sa.Connection, after: PolicyStatus, edit: BehaviorEdit) -> str | None:
    name, history = edit.after.name, edit.after.history
    if not (history and edit.before and edit.before.history) or history == edit.before.history:
        return None
    learns = all(behavior.learns for behavior in after.epoch.behaviors if behavior.name == name)
    held = "It learns nothing until its incident has ended."
    if not histories.read(connection, after.name, [history]):
        then = "The model as it is now becomes its standard." if learns else held
        return f"{name} begins a new history. {then}"
    if not edit.carries_history:
        return f"{name} gets back the history that it had with these settings."
    if not any(edit.changed.values()):
        return f"{name} keeps all of its history."
    said = f"{name} keeps its history, with a bound that is wider by {edit.changed[None]:.2g}"
    groups = {test: share for test, share in edit.changed.items() if test is not None and share}
    if worst := max(groups, key=groups.__getitem__, default=None):
        said += f", and by up to {groups[worst]:.2g}{story.where(worst)}"
    return f"{said}. {'New replies narrow it again.' if learns else held}"
