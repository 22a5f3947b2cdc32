"""From the parts of an experiment to the hashes that tell when a new epoch must begin."""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any

from monitor.config.document import as_number
from monitor.config.policy import Behavior
from monitor.config.secrets import without_secrets
from monitor.domain.messages import SIDES, Prompt, digest
from monitor.policy.loaded import LoadedPolicy
from monitor.scorers.registry import BUILTIN

_MAX_FORMS = 256
_TEST_KEYS = {"scorer", "epsilon", "direction", "bins", "by", "group_epsilon", "topics"}
_SPAN_KEYS = {"side", "reference", "candidate", "where", "scores"}
"""These keys of `traffic.otlp` say which models are compared, and by what."""


def fingerprint(loaded: LoadedPolicy) -> dict[str, str]:
    """A hash of each part whose change begins a new epoch. Keys can rotate, wherever they are."""
    parts = {name: digest(_keyless(part)) for name, part in _parts(loaded).items()}
    test = loaded.policy.model_dump(include={"alpha", "method", "seed"}, exclude_defaults=True)
    return {
        **{side: parts[side] for side in SIDES},
        "prompts": loaded.prompts_digest,
        "behaviors": parts["behaviors"],
        "test settings": digest(test),
        **({"fleet alpha": digest(loaded.fleet_alpha)} if loaded.fleet_alpha else {}),
    }


def former_fingerprints(loaded: LoadedPolicy) -> dict[str, set[str]]:
    """What storage format 0001 may hold for each part. Those hashes take in keys, and a header's
    value as a number unless it was in quotes."""
    parts = _parts(loaded, default_epsilons=False).items()
    hashes = {name: set(map(digest, _spellings(part, False))) for name, part in parts}
    return hashes | {"prompts": {loaded.former_digest}}


def former_behaviors(loaded: LoadedPolicy) -> str:
    """Return the hash of the behaviors as storage format 0005 has it, with no default epsilons."""
    return digest(_keyless(_parts(loaded, default_epsilons=False)["behaviors"]))


def definition_key(loaded: LoadedPolicy, behavior: Behavior) -> str:
    return digest(_keyless(_parts(loaded)["behaviors"][behavior.name]))


def prompt_hash(behavior: Behavior, prompt: Prompt) -> str:
    """Return a hash of all that a prompt's scores depend on. A user's scorer may read any part."""
    return (prompt.content_key if behavior.scorer in BUILTIN else prompt.key)[:16]


def prompt_set_hashes(loaded: LoadedPolicy, behavior: Behavior) -> tuple[str, str]:
    """Return the `endpoints` and the `settings` of a behavior's `HashedPrompts`."""
    policy, parts = loaded.policy, _keyless(_parts(loaded))
    endpoints = [parts[side][0] if side in policy.live else parts[side] for side in SIDES]
    # A corrected scorer scores both sides of a pair, but only the new side of a history.
    version = None if policy.paired else loaded.scorers[behavior.name].scoring_version
    scoring = behavior.scorer, parts["behaviors"][behavior.name][1], version, behavior.bins
    return digest(endpoints), digest([[parts[side] for side in SIDES], scoring])


def prompt_set_key(loaded: LoadedPolicy, behavior: Behavior) -> str:
    """Return a name that stands for all that a behavior's `HashedPrompts` depend on."""
    groups = grouping_key(loaded, behavior)
    return digest([prompt_set_hashes(loaded, behavior), loaded.prompts_digest, groups])


def grouping_key(loaded: LoadedPolicy, behavior: Behavior) -> str | None:
    """Stands for all that a behavior's groups depend on."""
    if not behavior.by:
        return None
    scorer = loaded.scorers[behavior.name]
    mine = sorted(prompt.key for prompt in loaded.prompts if scorer.applies_to(prompt))
    mine += loaded.policy.groups_of(behavior)
    named = not behavior.has_topics or loaded.policy.privacy.open
    return digest([loaded.prompts_digest, mine, behavior.by, behavior.topics, named])


def history_key(
    loaded: LoadedPolicy, behavior: Behavior, scoring_version: int | None = None
) -> str | None:
    """Stands for all that a behavior's history depends on. Its tolerance and name are not."""
    if loaded.policy.paired:
        return None
    parts, scorer = _keyless(_parts(loaded)), loaded.scorers[behavior.name]
    version = scorer.scoring_version if scoring_version is None else scoring_version
    scoring = behavior.scorer, parts["behaviors"][behavior.name][1], version
    groups = grouping_key(loaded, behavior)
    asking = parts["reference"], parts["candidate"], loaded.prompts_digest
    return digest([asking, scoring, behavior.bins, groups])


def same_as(loaded: LoadedPolicy, other: LoadedPolicy) -> bool:
    mine, theirs = ((e.policy, fingerprint(e), e.code, e.guests) for e in (loaded, other))
    return mine == theirs


def _parts(loaded: LoadedPolicy, *, default_epsilons: bool = True) -> dict[str, Any]:
    """Return the policy's parts that may contain an endpoint's settings, secrets included."""
    policy, identities = loaded.policy, loaded.identities
    parts: dict[str, Any] = {"reference": policy.reference.identity()}
    if not policy.paired:  # retries change which replies arrive, and no other side has them too
        parts["reference"]["retries"] = getattr(policy.candidate, "retries", None)
    if policy.traffic.pair_by:
        parts["candidate"] = [policy.candidate.identity(), policy.traffic.pair_by]
    for side, spec in policy.live.items():
        parts[side] = [spec.identity(), loaded.generation(side).model_dump(exclude_none=True)]
    parts["behaviors"] = {
        b.name: [b.model_dump(include=_TEST_KEYS, exclude_defaults=True), identities[b.name]]
        for b in policy.behaviors
    }
    for name in () if default_epsilons else loaded.default_epsilons:
        parts["behaviors"][name][0].pop("epsilon", None)
    for behavior in policy.behaviors:
        if behavior.has_topics and not policy.privacy.open:
            parts["behaviors"][behavior.name].append("numbered topics")
        if groups := policy.groups_of(behavior):
            parts["behaviors"][behavior.name].append(list(groups))
        if (otlp := policy.traffic.otlp) and default_epsilons:  # former hashes lack this too
            compared = otlp.model_dump(mode="json", include=_SPAN_KEYS, exclude_defaults=True)
            parts["behaviors"][behavior.name] += [compared] if compared else []
    return parts


def _is_remote(part: Any) -> bool:
    return isinstance(part, dict) and "api" in part and isinstance(part.get("url"), str)


def _keyless(part: Any) -> Any:
    if _is_remote(part):
        return without_secrets(part)
    if isinstance(part, dict):
        return {key: _keyless(value) for key, value in part.items()}
    return list(map(_keyless, part)) if isinstance(part, list) else part


def _spellings(part: Any, header: bool) -> list[Any]:
    def combinations(choices: list[list[Any]]) -> Iterator[tuple[Any, ...]]:
        return islice(product(*choices), _MAX_FORMS)

    if isinstance(part, dict):
        headers = ("headers", "version") if _is_remote(part) else ()
        choices = [_spellings(value, header or key in headers) for key, value in part.items()]
        return [dict(zip(part, values, strict=True)) for values in combinations(choices)]
    if isinstance(part, list):
        return list(map(list, combinations([_spellings(item, header) for item in part])))
    number = as_number(part) if header else None
    return [part] if number is None else list({part, str(number)})
