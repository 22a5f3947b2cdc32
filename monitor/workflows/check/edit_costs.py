"""`check` says what an edited policy would lose, by registering it and rolling that back."""

import time
from collections.abc import Iterator

import sqlalchemy as sa

from monitor.domain import sentences
from monitor.domain.numbers import percent
from monitor.domain.status import PolicyStatus
from monitor.policy.edits import BehaviorEdit
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import registration
from monitor.rounds.sources import source_of
from monitor.store import baselines, epochs, histories, views
from monitor.store.database import Database


def edit_cost(database: Database, loaded: LoadedPolicy) -> tuple[list[str], int, set[str]]:
    """Return sentences on what the edit would do, the number of stored references that the policy
    can use, and its behaviors that need no warm-up. There are no sentences if the policy is
    unchanged or not stored yet."""
    prepared, source = registration.prepare(loaded), source_of(loaded)
    with database.dry_run(loaded.name) as connection:
        before, edits = registration.status_and_edits(connection, loaded, prepared)
        changed = before and epochs.changed_parts(connection, before, prepared)
        reason = registration.enrol(connection, loaded, prepared, time.time())
        after = views.status(connection, loaded.name)
        banked = baselines.references_left(connection, source.bank, source.baseline) or 0
        warm = {one.name for one in after.epoch.behaviors if one.evidence.pairs}
        if not (before and changed):
            return [], banked, warm
        sentences = [_epoch_sentence(before, reason), *_incident_sentences(before, after)]
        sentences += filter(None, (_history_sentence(connection, after, edit) for edit in edits))
        if before.banked:
            sentences.append(f"{banked:,} of {before.banked:,} stored references are kept.")
        if share := source.untested(connection):
            sentences.append(
                f"{percent(share)} of the prompts are not in the recording; add them with `record`."
            )
    return sentences, banked, warm


def _epoch_sentence(before: PolicyStatus, reason: str | None) -> str:
    if not reason:
        return f"Epoch {before.epoch.number} goes on, since it has an open incident."
    return f"A new epoch begins, since {reason}. The evidence of {before.epoch.pairs:,} pairs ends."


def _incident_sentences(before: PolicyStatus, after: PolicyStatus) -> Iterator[str]:
    remaining = {incident.number: incident for incident in after.incidents}
    for old in sorted(before.incidents, key=lambda incident: incident.number):
        if not (new := remaining.get(old.number)):
            yield f"Incident {old.number} ends: {sentences.what(old)}"
        elif new.untestable:
            yield f"Incident {old.number} stays open, and waits for a person: {new.untestable}."
        else:
            yield f"Incident {old.number} stays open, and is still tested."


def _history_sentence(
    connection: sa.Connection, after: PolicyStatus, edit: BehaviorEdit
) -> str | None:
    name, history = edit.after.name, edit.after.history
    if not (history and edit.before and edit.before.history) or history == edit.before.history:
        return None
    learns = all(behavior.learns for behavior in after.epoch.behaviors if behavior.name == name)
    on_hold = "It learns nothing until its incident has ended."
    if edit.after.vector and histories.read(connection, after.name, [edit.after.memory or ""]):
        return f"{name} keeps its memory of each prompt that is unchanged."
    if not histories.read(connection, after.name, [history]):
        then = "The model as it is now becomes its standard." if learns else on_hold
        return f"{name} begins a new history. {then}"
    if not edit.carries_history:
        return f"{name} gets back the history that it had with these settings."
    if not any(edit.changed.values()):
        return f"{name} keeps all of its history."
    sentence = f"{name} keeps its history, with a bound that is wider by {edit.changed[None]:.2g}"
    groups = {test: share for test, share in edit.changed.items() if test is not None and share}
    if worst := max(groups, key=groups.__getitem__, default=None):
        sentence += f", and by up to {groups[worst]:.2g}{sentences.where(worst)}"
    return f"{sentence}. {'New replies narrow it again.' if learns else on_hold}"
