"""Registering a policy makes the store ready for its rounds. No secret is stored."""

import time
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa

from monitor.config.policy import Policy
from monitor.domain.status import PolicyStatus
from monitor.domain.traffic import limit_key
from monitor.policy import costs, legacy, receivers
from monitor.policy.edits import BehaviorEdit, edits_of, going_on, store_edit
from monitor.policy.fingerprint import fingerprint
from monitor.policy.grouping import NO_TOOL, logged_tools
from monitor.policy.loaded import LoadedPolicy
from monitor.policy.tolerances import fresh_behaviors
from monitor.rounds.sources import source_of
from monitor.store import epochs, fleet, histories, views
from monitor.store.database import Database
from monitor.store.groups import keep_topics

_SHOWN_KEYS = {"reference", "candidate", "prompts", "generation", "alpha", "method", "behaviors"}
# Users put credentials in these free-form values, so only their keys are shown.
_OPAQUE = {"headers", "body", "request"}


def register(database: Database, loaded: LoadedPolicy) -> str | None:
    """Register a policy in a transaction. If that begins a new epoch, return why."""
    prepared = prepare(loaded)
    with database.write(loaded.name) as connection:
        if loaded.fleet_alpha:
            fleet.open_sequence(connection, 1)
        return enrol(connection, loaded, prepared, time.time())


def enrol(
    connection: sa.Connection, loaded: LoadedPolicy, prepared: epochs.Registration, now: float
) -> str | None:
    """Register a policy, with all that it keeps from before an edit."""
    name, source = loaded.name, source_of(loaded)
    status, edits = status_and_edits(connection, loaded, prepared)
    for edit in edits:
        store_edit(connection, name, edit)
    if status and (changed := epochs.changed_parts(connection, status, prepared)):
        behaviors = going_on(status, prepared.behaviors, changed, edits)
        requests = loaded.requests.keys() if source.banks_candidate else set()
        prepared = replace(prepared, going_on=behaviors, requests=requests)
    reason = epochs.register(connection, prepared, now)
    source.enrol(connection)
    if not loaded.policy.privacy.text_in_store:  # Only a round takes the text out of a memory.
        histories.discard_memories(
            connection, name, [one.memory or "" for one in prepared.behaviors]
        )
    if with_topics := {
        spec.name for spec in loaded.policy.behaviors if spec.has_topics and not loaded.policy.mode
    }:
        tools = {NO_TOOL}.union(*map(logged_tools, loaded.prompts))
        for behavior in views.status(connection, name).epoch.behaviors:
            if behavior.name in with_topics:
                groups = (group.name for group in behavior.groups if group.name not in tools)
                keep_topics(connection, name, groups)
    return reason


def status_and_edits(
    connection: sa.Connection, loaded: LoadedPolicy, prepared: epochs.Registration
) -> tuple[PolicyStatus | None, list[BehaviorEdit]]:
    """Return a policy's stored status, if it has one, and how the loaded policy differs from it."""
    status = next(iter(views.statuses(connection, [loaded.name])), None)
    if status and status.idle == "removed":
        status = epochs.put_back(connection, status)
    status = status and legacy.upgraded(connection, loaded, status)
    return status, edits_of(connection, loaded, prepared.behaviors, status)


def prepare(loaded: LoadedPolicy) -> epochs.Registration:
    """Return what the store needs of a policy. This is slow, so call it outside a transaction."""
    policy = loaded.policy
    routes = zip(policy.route_names(), policy.alerts, strict=True)
    return epochs.Registration(
        name=loaded.name,
        fingerprint=fingerprint(loaded),
        behaviors=fresh_behaviors(loaded),
        routes={name: route.severities for name, route in routes},
        limits=limits(loaded) | _prices(loaded),
        settings=public_settings(policy),
        alpha=policy.alpha,
        fleet_alpha=loaded.fleet_alpha,
        receivers=receivers.describe(policy),
        former=legacy.former_fingerprints(loaded),
        former_behaviors=legacy.former_behaviors(loaded),
        renamed=legacy.renamed_banks(loaded),
    )


def limits(loaded: LoadedPolicy) -> dict[str, float]:
    """Return the limits that the metrics and pages show beside what has been used."""
    policy = loaded.policy
    budget, schedule = policy.budget, policy.schedule
    rounds = schedule.rounds_per_day()
    return {
        "round_seconds": 86400 / rounds,
        "daily_pairs": rounds * schedule.pairs,
        **({"follow_up": schedule.follow_up} if schedule.follow_up else {}),
        **({limit_key(policy.mode): policy.queue_limit} if policy.mode else {}),
        **({"lag": policy.lag} if policy.lag else {}),
        **(budget.model_dump(exclude_none=True) if budget else {}),
    }


def _prices(loaded: LoadedPolicy) -> dict[str, float]:
    """Return each side's token prices. All judges are counted together, and priced as the first."""
    judges = [("judge", spec) for scorer in loaded.scorers.values() if (spec := scorer.helper())]
    return {
        f"price/{side}/{kind}": dollars
        for side, spec in [*loaded.live.items(), *judges[:1]]
        for kind, dollars in costs.token_prices(spec).items()
    }


def public_settings(policy: Policy) -> dict[str, Any]:
    settings = policy.model_dump(mode="json", include=_SHOWN_KEYS, exclude_unset=True)
    settings["prompts"] = policy.prompts.path or "written in the policy"
    if policy.mode:
        settings["prompts"] = f"live traffic ({policy.mode})"
        settings["traffic"] = policy.traffic.model_dump(include={"settle", "block"})
        settings["traffic"] |= policy.traffic.model_dump(include={"rows"}, exclude_defaults=True)
    return {**_public(settings), "alpha": policy.alpha, "seed": policy.seed}


def _public(value: Any, key: str = "") -> Any:
    if key == "url" and isinstance(value, str):
        parts = urlsplit(value)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/..."
    if isinstance(value, list):
        return [_public(item) for item in value]
    if isinstance(value, dict):
        return {name: "..." if key in _OPAQUE else _public(value[name], name) for name in value}
    return value
