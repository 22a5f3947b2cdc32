"""Making the store ready for a policy's rounds, with settings that hold nothing secret."""

import time
from typing import Any
from urllib.parse import urlsplit

from monitor.audit import costs, receivers
from monitor.audit.bets import fresh_behaviors
from monitor.audit.experiment import Experiment
from monitor.audit.fingerprint import fingerprint, former_fingerprints
from monitor.audit.sources.recorded import baseline_source
from monitor.config.endpoint import RecordedSpec
from monitor.config.policy import Policy
from monitor.domain.traffic import limit_key
from monitor.store import epochs
from monitor.store.database import Database

_KEPT = {"reference", "candidate", "prompts", "generation", "alpha", "method", "behaviors"}
# Free-form values, in which users do put credentials. Only their keys are shown.
_OPAQUE = {"headers", "body", "request"}


def register(database: Database, experiment: Experiment) -> str | None:
    """Returns why a new epoch began, if one did."""
    prepared = registration(experiment)
    with database.write(experiment.name) as connection:
        return epochs.register(connection, prepared, time.time())


def registration(experiment: Experiment) -> epochs.Registration:
    policy = experiment.policy
    behaviors = fresh_behaviors(experiment)
    routes = zip(policy.route_names(), policy.alerts, strict=True)
    return epochs.Registration(
        experiment.name,
        fingerprint(experiment),
        behaviors,
        {name: route.severities for name, route in routes},
        limits(experiment) | _prices(experiment),
        public_settings(policy),
        policy.alpha,
        experiment.fleet_alpha,
        receivers.describe(policy),
        former_fingerprints(experiment),
        {b.grouping: experiment.groups[b.name] for b in behaviors if b.grouping},
        _renamed_banks(experiment),
    )


def _renamed_banks(experiment: Experiment) -> dict[str, str]:
    if not isinstance(experiment.policy.reference, RecordedSpec):
        return {}
    return {baseline_source(experiment, former=True): baseline_source(experiment)}


def limits(experiment: Experiment) -> dict[str, float]:
    """Settings that the metrics and pages show beside what has been used."""
    policy = experiment.policy
    budget, schedule = policy.budget, policy.schedule
    rounds = schedule.rounds_per_day()
    return {
        "round_seconds": 86400 / rounds,
        "daily_pairs": rounds * schedule.pairs,
        **({"follow_up": schedule.follow_up} if schedule.follow_up else {}),
        **({limit_key(policy.mode): policy.queue_limit} if policy.mode else {}),
        **(budget.model_dump(exclude_none=True) if budget else {}),
    }


def _prices(experiment: Experiment) -> dict[str, float]:
    """Judges are counted together, and priced as the first."""
    judges = [("judge", spec) for own in experiment.scorers.values() if (spec := own.helper())]
    return {
        f"price/{side}/{kind}": dollars
        for side, spec in [*experiment.live.items(), *judges[:1]]
        for kind, dollars in costs.token_prices(spec).items()
    }


def public_settings(policy: Policy) -> dict[str, Any]:
    settings = policy.model_dump(mode="json", include=_KEPT, exclude_unset=True)
    settings["prompts"] = policy.prompts.path or "written in the policy"
    if policy.mode:
        settings["prompts"] = f"live traffic ({policy.mode})"
        settings["traffic"] = policy.traffic.model_dump(include={"settle", "block"})
    return {**_public(settings), "alpha": policy.alpha, "seed": policy.seed}


def _public(value: Any, key: str = "") -> Any:
    if key == "url" and isinstance(value, str):
        parts = urlsplit(value)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/..."
    if isinstance(value, list):
        return [_public(item) for item in value]
    if isinstance(value, dict):
        return {k: "..." if key in _OPAQUE else _public(v, k) for k, v in value.items()}
    return value
