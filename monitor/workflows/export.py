"""`export` turns an epoch's stored pairs into rows that `replay` reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from monitor.datasets.export import (
    episode_columns,
    only_attempted,
    origin,
    posted_columns,
    stored_row,
)
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.errors import InputError, suggest
from monitor.domain.status import Epoch
from monitor.incident.evidence import behavior_of
from monitor.store import incidents, views


def exported_rows(
    connection: sa.Connection, name: str, epoch: Epoch, behavior: str | None, group: str | None
) -> Iterator[dict[str, Any]]:
    """Yield rows with replies, or with a `behavior` its scores, of all pairs or of one `group`."""
    named = [behavior_of(name, epoch, behavior)] if behavior else []
    behavior = named[0].name if named else None
    tested = behavior if group is None else _owner(named or epoch.behaviors, group)
    of_failures = {behavior.name for behavior in epoch.behaviors if behavior.scorer == "failed"}
    of_failures = of_failures if len(of_failures) < len(epoch.behaviors) else set()
    status = views.status(connection, name)
    with_origin = bool(status.totals.get("follow_up_pairs") or status.limits.get("follow_up"))
    with_origin |= bool(status.traffic and status.traffic.mode == "canary")
    posted = any(key.startswith("traffic_rows/") for key in status.totals)
    settings = incidents.settings(connection, name, epoch.number)
    episodes = settings["candidate"]["api"] == "python" or "rows" in settings.get("traffic", {})
    for stored in views.all_pairs(connection, name, epoch.number):
        pair = stored.pair
        if tested and group is not None:
            wanted = pair.counts_for(tested, group)
        else:
            wanted = tested in pair.scores if tested else not only_attempted(pair, of_failures)
        if wanted:
            row = stored_row(stored.position, stored.at, pair, behavior)
            row |= episode_columns(pair) if episodes and not behavior else {}
            row |= posted_columns(pair) if posted else {}
            yield row | (origin(pair, tested, group) if with_origin else {})


def _owner(behaviors: Sequence[BehaviorStatus], group: str) -> str:
    """Return the name of the first behavior that has that group."""
    owners = {part.name: behavior.name for behavior in behaviors[::-1] for part in behavior.groups}
    if not owners:
        raise InputError("--group: needs a behavior that has groups; leave this out")
    if group not in owners:
        raise InputError(f"--group: there is no group {group!r}; {suggest(group, list(owners))}")
    return owners[group]
