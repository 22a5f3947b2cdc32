"""This module begins and ends epochs. An epoch is one run of a policy's test."""

import secrets
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, Literal

import sqlalchemy as sa

from monitor.betting.state import from_bytes, to_bytes
from monitor.domain import lifecycle
from monitor.domain.acknowledging import chosen_incidents
from monitor.domain.alerts import Alert
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.groups import Group
from monitor.domain.incidents import RESTARTED, Action, Incident
from monitor.domain.messages import SIDES, digest
from monitor.domain.status import PolicyStatus, Vitals
from monitor.domain.traffic import Traffic, total_key
from monitor.store import actions, bank, fleet, histories, incidents, legacy, outbox, queue, views
from monitor.store.groups import forget_hashes, read_members
from monitor.store.incidents import REDEFINED
from monitor.store.incidents import REMOVED as REMOVED
from monitor.store.schema import (
    epochs,
    metadata,
    policies,
    test_states,
    traffic_scores,
    traffic_stretches,
    traffic_traces,
)

# Every round runs these, and building a statement costs more than running it.
_NAME: sa.BindParameter[str] = sa.bindparam("of_policy")
_SET_POLICY = policies.update().filter_by(name=_NAME)
_SET_EPOCH = epochs.update().filter_by(policy=_NAME, epoch=sa.bindparam("of_epoch"))


@dataclass(frozen=True)
class Registration:
    """A `Registration` is what the store needs to know of a loaded policy.

    Attributes:
        fingerprint: A hash for each part of the policy, to name the part that changed.
        routes: The severities that each alert route takes.
        former: With `former_behaviors` and `renamed`, what `legacy` needs to open an old state.
        going_on: The behaviors that go on with the epoch through an edit, if it does.
        requests: The requests whose past replies can still be used as references.
    """

    name: str
    fingerprint: Mapping[str, str]
    behaviors: Sequence[BehaviorStatus]
    routes: Mapping[str, Sequence[str]]
    limits: Mapping[str, float] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    alpha: float = 0.01
    fleet_alpha: float | None = None
    receivers: Mapping[str, Any] = field(default_factory=dict)
    former: Mapping[str, Collection[str]] = field(default_factory=dict)
    former_behaviors: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)
    going_on: Sequence[BehaviorStatus] = ()
    requests: Set[str] = frozenset()


def register(connection: sa.Connection, policy: Registration, now: float) -> str | None:
    """Store a policy, and go on with its epoch if it can. If a new one begins, return why."""
    name = policy.name
    stored = views.statuses(connection, [name])
    settings = {field: getattr(policy, field) for field in ("routes", "limits", "receivers")}
    if takes_traffic := Traffic.of(policy.limits, {}):
        queue.create(connection, name)
    if not stored:
        row = {"name": name, "epoch": 1, "empty_rounds": 0, "totals": {}, "spend": {}, **settings}
        connection.execute(policies.insert(), row | {"vitals": asdict(Vitals(counted=0))})
        _begin(connection, policy, 1, "first run", now)
        return "first run"
    (status,) = stored
    epoch, new = status.epoch, policy.fingerprint
    changed = changed_parts(connection, status, policy)
    # An unchanged part may have a former hash, which is brought up to date.
    old = {part: was if part in changed else new[part] for part, was in epoch.fingerprint.items()}
    legacy.rename_banks(connection, name, policy.renamed)
    if not takes_traffic:
        discard_traffic(connection, status)
    if status.idle == "removed":
        settings["idle"] = "paused" if status.is_paused(now) else None
    set_policy(connection, name, **settings)
    set_epoch(connection, name, epoch.number, fingerprint=old)
    reason = None
    if changed:
        _shelve_past(connection, policy, old, same_model=not {*SIDES} & {*changed})
        # The fault may have been mended, and may name a side or a behavior that is gone.
        was, models = incidents.settings(connection, name, epoch.number), dict(status.vitals.models)
        for side, key in product(SIDES, ("api", "url", "model", "call")):
            if was[side].get(key) != policy.settings[side].get(key):
                models.pop(side, None)
        vitals = replace(status.vitals, fault=None, wasted_rounds=0, models=models)
        set_policy(connection, name, vitals=asdict(vitals))
    if changed and not policy.going_on:
        reason = f"the policy changed: {', '.join(changed)}"
        _end(connection, name, epoch.number, reason, now)
        _begin(connection, policy, epoch.number + 1, reason, now)
    else:
        _go_on(connection, status, policy, now)
    behaviors = views.status(connection, name).epoch.behaviors
    keys = [behavior.prompt_set for behavior in behaviors]
    keys += [test.prompt_set for behavior in behaviors for test in behavior.open]
    forget_hashes(connection, name, but=set(filter(None, keys)))
    return reason


def changed_parts(
    connection: sa.Connection, status: PolicyStatus, policy: Registration
) -> list[str]:
    """Return the parts of the policy that are not as the current epoch has them."""
    old, new = status.epoch.fingerprint, policy.fingerprint
    former = legacy.former_hashes(connection, status.name, policy.former, policy.former_behaviors)
    same = {part for part, hashes in former.items() if old.get(part) in hashes}
    return [part for part in {**new, **old} if old.get(part) != new.get(part) and part not in same]


def _shelve_past(
    connection: sa.Connection, policy: Registration, old: Mapping[str, str], *, same_model: bool
) -> None:
    """Put the past replies that no longer fit the policy aside, in case the edit is undone."""
    past, shelf = bank.past_source(policy.name), bank.shelf(policy.name, old)
    bank.move(connection, past, shelf)
    bank.move(connection, bank.shelf(policy.name, policy.fingerprint), past)
    if same_model:
        bank.move_back(connection, shelf, past, policy.requests)


def _go_on(
    connection: sa.Connection, status: PolicyStatus, policy: Registration, now: float
) -> None:
    epoch = status.epoch
    continued = {old.name: _updated(old, policy) for old in policy.going_on or epoch.behaviors}
    behaviors, open_incidents = list(continued.values()), list(status.incidents)
    if policy.going_on:
        same = continued.keys() == {behavior.name for behavior in policy.behaviors}
        alpha = epoch.alpha if same and epoch.alpha else _alpha(connection, policy)
        behaviors = [
            continued.get(behavior.name) or _fresh(connection, policy, behavior, alpha)
            for behavior in policy.behaviors
        ]
        settings = {**incidents.settings(connection, policy.name, epoch.number), **policy.settings}
        # Skipping a round's number keeps a round that began with the old policy from committing.
        row = {"fingerprint": policy.fingerprint, "settings": settings, "alpha": alpha}
        set_epoch(connection, policy.name, epoch.number, rounds=epoch.rounds + 1, **row)
        _keep_tests(connection, policy.name, continued)
        for ended in (old for old in open_incidents if old.behavior not in continued):
            incidents.update(connection, replace(ended, ended_at=now, reason=REDEFINED))
            outbox.resolve(connection, policy.name, REDEFINED, now, "shift", ended.number)
        remaining = [incident for incident in open_incidents if incident.behavior in continued]
        open_incidents = _update_incidents(connection, remaining, behaviors, now)
    behaviors = [_with_alarm(behavior, open_incidents) for behavior in behaviors]
    save_behaviors(connection, policy.name, epoch.number, behaviors)
    _fire_again(connection, policy, open_incidents, now)


def _keep_tests(connection: sa.Connection, name: str, behaviors: Collection[str]) -> None:
    """Forget the saved bets of all other behaviors."""
    if saved := connection.scalar(sa.select(test_states.c.state).filter_by(policy=name)):
        arrays = from_bytes(saved).items()
        kept = {path: array for path, array in arrays if path.partition("/")[0] in behaviors}
        connection.execute(test_states.update().filter_by(policy=name), {"state": to_bytes(kept)})


def _with_alarm(behavior: BehaviorStatus, open_incidents: Sequence[Incident]) -> BehaviorStatus:
    return lifecycle.with_incidents(behavior, open_incidents) if behavior.alarm else behavior


def _update_incidents(
    connection: sa.Connection,
    stored: Sequence[Incident],
    behaviors: Sequence[BehaviorStatus],
    now: float,
) -> list[Incident]:
    """Store and return the open incidents as these behaviors leave them. If one has lost its last
    test here, it has not recovered: it was acknowledged, and that test's group removed."""
    by_name, updated = {behavior.name: behavior for behavior in behaviors}, []
    for old in stored:
        new = lifecycle.updated_incident(old, by_name[old.behavior], (), now)
        if new.recovered_at and not old.recovered_at:
            new = replace(new, recovered_at=None, reason=new.reason and "its group was removed")
        incidents.update(connection, new)
        updated.append(new)
    return updated


def _updated(old: BehaviorStatus, policy: Registration) -> BehaviorStatus:
    """Return a behavior with the fields that may change within an epoch. All but the first two
    change only with a release, as when it corrects a scorer or gives one a default epsilon."""
    new = next(behavior for behavior in policy.behaviors if behavior.name == old.name)
    free = ["severity", "group_metrics", "history", "measure", "epsilon", "clearable"]
    free += ["definition", "prompt_set", "memory"]
    sight = old.sight._replace(controls=old.sight.controls or new.sight.controls)
    old = replace(old, later=old.later or new.later, sight=sight)
    return replace(old, **{name: getattr(new, name) for name in free})


def save_behaviors(
    connection: sa.Connection, name: str, number: int, behaviors: Sequence[BehaviorStatus]
) -> None:
    set_epoch(connection, name, number, behaviors=[behavior.to_stored() for behavior in behaviors])


def put_back(connection: sa.Connection, status: PolicyStatus) -> PolicyStatus:
    """Open the incidents again that only the policy's removal had ended."""
    incidents.reopen(connection, status.name, status.epoch.number, REMOVED)
    return views.status(connection, status.name)


def retire(connection: sa.Connection, status: PolicyStatus, now: float) -> None:
    """Mark a policy as removed. Its epoch stays open, in case the policy is put back."""
    outbox.resolve(connection, status.name, REMOVED, now)
    incidents.end(connection, status.name, status.epoch.number, REMOVED, now)
    vitals = replace(status.vitals, overdue_at=now)
    set_policy(connection, status.name, idle="removed", vitals=asdict(vitals))


def receivers(connection: sa.Connection, name: str) -> Mapping[str, Any] | None:
    return connection.scalar(sa.select(policies.c.receivers).where(policies.c.name == name))


def _fire_again(
    connection: sa.Connection, policy: Registration, open_incidents: Sequence[Incident], now: float
) -> None:
    """Fire again the alerts that only the policy's removal had resolved."""
    severities = {behavior.name: behavior.severity for behavior in policy.behaviors}
    for incident in (incident for incident in open_incidents if incident.state == "firing"):
        if (last := outbox.last_of(connection, incident)) and last.reason == REMOVED:
            # Receivers have seen the old id resolved.
            again = replace(last.with_incident(incident), id=digest([last.id]), reason=None)
            again = replace(again, fired_at=max(now, last.fired_at + 0.001), resolved_at=None)
            outbox.fire(connection, replace(again, severity=severities[incident.behavior]))


def begin_again(connection: sa.Connection, name: str, reason: str, now: float) -> list[Alert]:
    """Begin a new epoch of the same policy, and return the alerts that this resolves."""
    epoch = views.status(connection, name).epoch
    resolved = _end(connection, name, epoch.number, reason, now)
    old = incidents.settings(connection, name, epoch.number)
    alphas = old["alpha"], old.get("fleet_alpha")
    same = Registration(name, epoch.fingerprint, epoch.behaviors, {}, {}, old, *alphas)
    _begin(connection, same, epoch.number + 1, reason, now)
    return resolved


def acknowledge(
    connection: sa.Connection,
    name: str,
    now: float,
    which: int | Literal["all"] | None = None,
    note: str = "",
) -> list[Alert]:
    """Resolve the alert of one incident or of all, and return those. Their tests go on, so the same
    shift does not page again. Without `which`, only one shift alert may be firing.
    Unless one incident is named, a change of the model's name is accepted too."""
    status = views.status(connection, name)
    chosen = {incident.number for incident in chosen_incidents(status, which)}
    if status.epoch.shifted or note:
        actions.record(connection, name, Action("acknowledged", now, status.epoch.number, note))
    stored = [
        replace(incident, acknowledged_at=now) if incident.number in chosen else incident
        for incident in status.incidents
    ]
    behaviors = []
    for behavior in status.epoch.behaviors:  # An acknowledgment ends the test of a removed group.
        removed = [test for test in behavior.open if test.group not in behavior.standings]
        ended = [test for test in removed if test.incident in chosen]
        tests = tuple(test for test in behavior.open if test not in ended)
        behaviors.append(replace(behavior, open=tests))
    stored = _update_incidents(connection, stored, behaviors, now)
    behaviors = [_with_alarm(behavior, stored) for behavior in behaviors]
    save_behaviors(connection, name, status.epoch.number, behaviors)
    if chosen:
        queue.begin_period(connection, name, first=False)
    resolve = partial(outbox.resolve, connection, name, "acknowledged", now, "shift")
    resolved = [alert for number in sorted(chosen) for alert in resolve(number)]
    if isinstance(which, int):
        return resolved
    return resolved + _accept_models(connection, status, "acknowledged", now)


def _accept_models(
    connection: sa.Connection, status: PolicyStatus, reason: str, now: float
) -> list[Alert]:
    models = {side: names.accepted() for side, names in status.vitals.models.items()}
    set_policy(connection, status.name, vitals=asdict(replace(status.vitals, models=models)))
    return outbox.resolve(connection, status.name, reason, now, "version_change")


def accept(connection: sa.Connection, name: str, now: float, note: str = "") -> list[Alert]:
    """Accept the model and restart the test: forget the old behavior, and begin a new epoch."""
    status = views.status(connection, name)
    actions.record(connection, name, Action("accepted", now, status.epoch.number, note))
    bank.discard(connection, bank.past_source(name))
    bank.discard_shelved(connection, name)
    histories.discard(connection, name)
    discard_traffic(connection, status)  # Those rows predate whatever was mended.
    renamed = _accept_models(connection, status, RESTARTED, now)
    return begin_again(connection, name, RESTARTED, now) + renamed


def discard_traffic(connection: sa.Connection, status: PolicyStatus) -> None:
    if status.traffic:
        queue.discard(connection, status.name)
        for table in (traffic_traces, traffic_scores, traffic_stretches):
            connection.execute(table.delete().filter_by(policy=status.name))
        totals = dict(status.totals)
        for side in range(2):
            received, used = (totals.get(total_key(side, fate), 0) for fate in ("received", "used"))
            totals |= {total_key(side, "left_over"): received - used} if received else {}
        set_policy(connection, status.name, totals=totals)


def pause(connection: sa.Connection, name: str, seconds: float, now: float, note: str = "") -> None:
    """Ask for no pairs for that long. Zero ends a pause."""
    status, until = views.status(connection, name), now + seconds if seconds else None
    if seconds or status.is_paused(now):
        action = Action("paused" if seconds else "resumed", now, status.epoch.number, note, until)
        actions.record(connection, name, action)
    row: dict[str, Any] = {"paused_until": until}
    if status.idle != "removed" and (seconds or status.idle == "paused"):
        row["idle"] = "paused" if seconds else None
    set_policy(connection, name, **row)


def forget(connection: sa.Connection, name: str) -> None:
    """Delete everything that is stored under a name."""
    connection.execute(policies.delete().where(policies.c.name == name))
    for table in metadata.tables.values():
        if "policy" in table.c:
            connection.execute(table.delete().where(table.c.policy == name))


def set_policy(connection: sa.Connection, policy: str, **row: object) -> None:
    connection.execute(_SET_POLICY, {"of_policy": policy, **row})


def set_epoch(connection: sa.Connection, policy: str, number: int, **row: object) -> None:
    connection.execute(_SET_EPOCH, {"of_policy": policy, "of_epoch": number, **row})


def _end(connection: sa.Connection, name: str, number: int, reason: str, now: float) -> list[Alert]:
    set_epoch(connection, name, number, ended_at=now)
    connection.execute(test_states.delete().where(test_states.c.policy == name))
    queue.begin_period(connection, name, first=True)
    incidents.end(connection, name, number, reason, now)
    return outbox.resolve(connection, name, reason, now, kind="shift")


def _begin(
    connection: sa.Connection, policy: Registration, number: int, reason: str, now: float
) -> None:
    alpha, settings = _alpha(connection, policy), {**policy.settings, "alpha": policy.alpha}
    if policy.fleet_alpha:
        settings["fleet_alpha"] = policy.fleet_alpha
    behaviors = [_fresh(connection, policy, behavior, alpha) for behavior in policy.behaviors]
    row = {
        "policy": policy.name,
        "epoch": number,
        "fingerprint": policy.fingerprint,
        "settings": settings,
        "alpha": alpha,
        "seed": secrets.randbits(62),
        "rounds": 0,
        "pairs": 0,
        "behaviors": [behavior.to_stored() for behavior in behaviors],
        "started_at": now,
        "start_reason": reason,
    }
    connection.execute(epochs.insert(), row)
    set_policy(connection, policy.name, epoch=number)


def _alpha(connection: sa.Connection, policy: Registration) -> float:
    """Return the alpha for new tests. With a fleet's alpha, this uses up a share of that."""
    if not policy.fleet_alpha:
        return policy.alpha
    return min(policy.alpha, policy.fleet_alpha * fleet.take_share(connection))


def _fresh(
    connection: sa.Connection, policy: Registration, behavior: BehaviorStatus, alpha: float
) -> BehaviorStatus:
    grouping = behavior.grouping
    members = read_members(connection, policy.name, grouping) if grouping else {}
    groups = tuple(Group(name, len(places)) for name, places in members.items())
    return replace(behavior, groups=groups).fresh(len(policy.behaviors), alpha)
