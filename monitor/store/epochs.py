"""Beginning and ending epochs."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

import sqlalchemy as sa

from monitor.domain.alerts import Alert
from monitor.domain.groups import Group
from monitor.domain.incidents import Action
from monitor.domain.probes import digest
from monitor.domain.status import BehaviorStatus, Epoch, PolicyStatus, Vitals
from monitor.domain.traffic import Traffic, total_key
from monitor.store import actions, bank, fleet, incidents, lasting, outbox, queue, views
from monitor.store.schema import epochs, metadata, policies, test_states

REMOVED = "the policy was removed"
RESTARTED = "acknowledged and restarted"


@dataclass(frozen=True)
class Registration:
    """`fingerprint` has a hash for each part of the experiment, to name the part that changed."""

    name: str
    fingerprint: Mapping[str, str]
    behaviors: Sequence[BehaviorStatus]
    routes: Mapping[str, Sequence[str]]
    """The severities that each route takes."""
    limits: Mapping[str, float] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    alpha: float = 0.01
    fleet_alpha: float | None = None
    receivers: Mapping[str, Any] = field(default_factory=dict)
    former: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each part, the hashes that storage format 0001 may hold for this very experiment."""
    groupings: Mapping[str, lasting.Members] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Banks as storage format 0001 names them, each with its name now."""


def register(connection: sa.Connection, policy: Registration, now: float) -> str | None:
    """Go on with the policy's epoch if its experiment is the same. If not, say why a new began."""
    name = policy.name
    known = views.statuses(connection, [name])
    settings: dict[str, Any] = {
        key: getattr(policy, key) for key in ("routes", "limits", "receivers")
    }
    for grouping, members in policy.groupings.items():
        lasting.keep_members(connection, name, grouping, members)
    if takes_traffic := Traffic.of(policy.limits, {}):
        queue.create(connection, name)
    if not known:
        row = {"name": name, "epoch": 1, "empty_rounds": 0, "totals": {}, "spend": {}, **settings}
        connection.execute(policies.insert(), row | {"vitals": asdict(Vitals(counted=0))})
        _begin(connection, policy, 1, "first run", now)
        return "first run"
    (status,) = known
    epoch, new = status.epoch, policy.fingerprint
    old = dict(epoch.fingerprint)
    if receivers(connection, name) is None:
        old |= {
            part: new[part] for part, hashes in policy.former.items() if old.get(part) in hashes
        }
        for source, target in policy.renamed.items():
            bank.move(connection, source, target)
    if not takes_traffic:
        _discard_traffic(connection, status)
    if status.idle == "removed":
        settings["idle"] = "paused" if (status.paused_until or 0) > now else None
    connection.execute(policies.update().where(policies.c.name == name), settings)
    changed = [part for part in {**new, **old} if old.get(part) != new.get(part)]
    kept = [b if changed else _updated(b, policy) for b in epoch.behaviors]
    row = {"behaviors": [behavior.to_stored() for behavior in kept], "fingerprint": old}
    connection.execute(epochs.update().where(key(name, epoch.number)), row)
    if not changed:
        if status.idle == "removed":
            incidents.reopen(connection, name, epoch.number)
        _fire_again(connection, name, replace(epoch, behaviors=tuple(kept)), now)
        return None
    reason = f"the policy changed: {', '.join(changed)}"
    bank.move(connection, bank.past_source(name), bank.shelf(name, old))
    _end(connection, name, epoch.number, reason, now)
    _begin(connection, policy, epoch.number + 1, reason, now)
    bank.move(connection, bank.shelf(name, new), bank.past_source(name))
    # The fault may have been mended, and may name a side or a behavior that is gone.
    _set_vitals(connection, status, fault=None, wasted_rounds=0)
    return reason


def _updated(old: BehaviorStatus, policy: Registration) -> BehaviorStatus:
    """With what is no part of the experiment, and so may change within an epoch. The history does
    when a release corrects the scorer."""
    new = next(behavior for behavior in policy.behaviors if behavior.name == old.name)
    free = "severity", "group_metrics", "history", "measure"
    return replace(old, **{name: getattr(new, name) for name in free})


def retire(connection: sa.Connection, status: PolicyStatus, now: float) -> None:
    """The policy is no longer run. Its epoch stays open, in case it is put back."""
    outbox.resolve(connection, status.name, REMOVED, now)
    incidents.end(connection, status.name, status.epoch.number, REMOVED, now)
    connection.execute(policies.update().where(policies.c.name == status.name), {"idle": "removed"})
    _set_vitals(connection, status, overdue_at=now)


def receivers(connection: sa.Connection, name: str) -> Mapping[str, Any] | None:
    return connection.scalar(sa.select(policies.c.receivers).where(policies.c.name == name))


def _set_vitals(connection: sa.Connection, status: PolicyStatus, **changes: Any) -> None:
    vitals = asdict(replace(status.vitals, **changes))
    connection.execute(policies.update().where(policies.c.name == status.name), {"vitals": vitals})


def _fire_again(connection: sa.Connection, name: str, epoch: Epoch, now: float) -> None:
    """A shift fires once in an epoch. If only the policy's removal resolved it, it is still on."""
    for behavior in epoch.behaviors:
        if behavior.evidence.shifted and not behavior.acknowledged:
            last = outbox.last_shift(connection, name, epoch.number, behavior.name)
            if last and last.reason == REMOVED:
                # Receivers have seen the old id resolved.
                last = incidents.retold(connection, last)
                again = replace(last, id=digest([last.id]), severity=behavior.severity)
                fired = max(now, last.fired_at + 0.001)
                outbox.fire(
                    connection, replace(again, fired_at=fired, resolved_at=None, reason=None)
                )


def begin_again(connection: sa.Connection, name: str, reason: str, now: float) -> list[Alert]:
    """Begin a new epoch of the same experiment. Returns the alerts that this resolves."""
    epoch = views.status(connection, name).epoch
    resolved = _end(connection, name, epoch.number, reason, now)
    old = connection.scalars(sa.select(epochs.c.settings).where(key(name, epoch.number))).one()
    alphas = old["alpha"], old.get("fleet_alpha")
    same = Registration(name, epoch.fingerprint, epoch.behaviors, {}, {}, old, *alphas)
    _begin(connection, same, epoch.number + 1, reason, now)
    return resolved


def acknowledge(
    connection: sa.Connection, name: str, now: float, *, restart: bool = False, note: str = ""
) -> list[Alert]:
    """Resolve the shift alerts and keep the test's state, so the same shift cannot page again.
    With `restart`, begin a new epoch instead."""
    status = views.status(connection, name)
    epoch = status.epoch
    if restart or epoch.shifted or note:
        kind: Literal["accepted", "acknowledged"] = "accepted" if restart else "acknowledged"
        actions.record(connection, name, Action(kind, now, epoch.number, note))
    if restart:
        bank.discard_shelved(connection, name)
        lasting.discard_histories(connection, name)
        _discard_traffic(connection, status)  # which is from before whatever was mended
        return begin_again(connection, name, RESTARTED, now)
    incidents.acknowledge(connection, name, epoch.number, now)
    marked = [behavior.silenced().to_stored() for behavior in epoch.behaviors]
    connection.execute(epochs.update().where(key(name, epoch.number)), {"behaviors": marked})
    return outbox.resolve(connection, name, "acknowledged", now, kind="shift")


def _discard_traffic(connection: sa.Connection, status: PolicyStatus) -> None:
    if status.traffic:
        queue.discard(connection, status.name)
        totals = dict(status.totals)
        for side in range(2):
            received, used = (totals.get(total_key(side, own), 0) for own in ("received", "used"))
            totals |= {total_key(side, "left_over"): received - used} if received else {}
        connection.execute(policies.update().filter_by(name=status.name), {"totals": totals})


def pause(connection: sa.Connection, name: str, seconds: float, now: float, note: str = "") -> None:
    """Ask for no pairs for that long. Zero ends a pause."""
    status, until = views.status(connection, name), now + seconds if seconds else None
    if seconds or (status.paused_until or 0) > now:
        action = Action("paused" if seconds else "resumed", now, status.epoch.number, note, until)
        actions.record(connection, name, action)
    row: dict[str, Any] = {"paused_until": until}
    if status.idle != "removed" and (seconds or status.idle == "paused"):
        row["idle"] = "paused" if seconds else None
    connection.execute(policies.update().where(policies.c.name == name), row)


def forget(connection: sa.Connection, name: str) -> None:
    """Delete everything that is stored under a name."""
    connection.execute(policies.delete().where(policies.c.name == name))
    for table in metadata.tables.values():
        if "policy" in table.c:
            connection.execute(table.delete().where(table.c.policy == name))


def key(name: str, number: int) -> sa.ColumnElement[bool]:
    return (epochs.c.policy == name) & (epochs.c.epoch == number)


def _end(connection: sa.Connection, name: str, number: int, reason: str, now: float) -> list[Alert]:
    connection.execute(epochs.update().where(key(name, number)), {"ended_at": now})
    connection.execute(test_states.delete().where(test_states.c.policy == name))
    bank.discard(connection, bank.past_source(name))
    queue.free_units(connection, name)
    incidents.end(connection, name, number, reason, now)
    return outbox.resolve(connection, name, reason, now, kind="shift")


def _begin(
    connection: sa.Connection, policy: Registration, number: int, reason: str, now: float
) -> None:
    alpha, settings = policy.alpha, {**policy.settings, "alpha": policy.alpha}
    if policy.fleet_alpha:
        alpha = min(alpha, policy.fleet_alpha * fleet.take_share(connection))
        settings["fleet_alpha"] = policy.fleet_alpha
    behaviors = [
        _with_groups(connection, policy.name, behavior).fresh(len(policy.behaviors), alpha)
        for behavior in policy.behaviors
    ]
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
    connection.execute(policies.update().where(policies.c.name == policy.name), {"epoch": number})


def _with_groups(connection: sa.Connection, name: str, behavior: BehaviorStatus) -> BehaviorStatus:
    members = lasting.members(connection, name, behavior.grouping) if behavior.grouping else {}
    return replace(behavior, groups=tuple(Group(own, len(members[own])) for own in members))
