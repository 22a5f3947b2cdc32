"""This module hashes a policy's settings. A changed fingerprint begins a new epoch, and the other
hashes name what is stored for longer, such as a history. No hash takes in an API key."""

from typing import Any

from monitor.betting.prompt_mix import request_id
from monitor.config.policy import Behavior
from monitor.config.secrets import without_secrets
from monitor.domain.messages import SIDES, Prompt, digest
from monitor.policy.loaded import LoadedPolicy
from monitor.scorers.base import Scorer
from monitor.scorers.registry import BUILTIN
from monitor.store.baselines import Baseline
from monitor.store.histories import MEMORY

_TEST_KEYS = {"scorer", "epsilon", "direction", "bins", "by", "group_epsilon", "topics"}
_SPAN_KEYS = {"side", "reference", "candidate", "where", "scores"}
"""These keys of `traffic.otlp` say which models are compared, and by what."""


def fingerprint(loaded: LoadedPolicy) -> dict[str, str]:
    """Return a hash for each part of the policy whose change begins a new epoch."""
    parts = {name: digest(without_keys(part)) for name, part in _parts(loaded).items()}
    test = loaded.policy.model_dump(include={"alpha", "method", "seed"}, exclude_defaults=True)
    return {
        **{side: parts[side] for side in SIDES},
        "prompts": loaded.prompts_digest,
        "behaviors": parts["behaviors"],
        "test settings": digest(test),
        **({"fleet alpha": digest(loaded.fleet_alpha)} if loaded.fleet_alpha else {}),
    }


def baseline_source(loaded: LoadedPolicy, prompts_digest: str | None = None) -> str:
    """Return the bank's name for a recording with the policy's settings, and with its prompts or
    those of that digest."""
    settings = loaded.policy.generation.model_dump(exclude_none=True)
    top = loaded.generation("candidate").top_logprobs
    prompts = loaded.prompts_digest if prompts_digest is None else prompts_digest
    return f"{baseline_prefix(loaded)}{digest([prompts, settings, top])}"


def baseline_prefix(loaded: LoadedPolicy) -> str:
    policy = loaded.policy
    name = loaded.family.name if loaded.family else policy.name
    return f"recorded/{getattr(policy.reference, 'baseline', None) or name}/"


def baseline_of(loaded: LoadedPolicy) -> Baseline:
    family = baseline_source(loaded, "")
    return Baseline(baseline_source(loaded), family, loaded.requests.keys())


def definition_key(loaded: LoadedPolicy, behavior: Behavior) -> str:
    return digest(without_keys(_parts(loaded)["behaviors"][behavior.name]))


def prompt_hash(behavior: Behavior, scorer: Scorer, prompt: Prompt) -> str:
    """Return a hash of all that a prompt's scores depend on. A user's scorer may read any part."""
    if scorer.learns():
        return f"{request_id(prompt):012x}"
    return (prompt.content_key if behavior.scorer in BUILTIN else prompt.key)[:16]


def prompt_set_hashes(loaded: LoadedPolicy, behavior: Behavior) -> tuple[str, str]:
    """Return the `endpoints` and the `settings` of a behavior's `HashedPrompts`."""
    policy, parts = loaded.policy, without_keys(_parts(loaded))
    endpoints = [parts[side][0] if side in policy.live else parts[side] for side in SIDES]
    # A corrected scorer scores both sides of a pair, but only the new side of a history.
    version = None if policy.paired else loaded.scorers[behavior.name].scoring_version
    scale = behavior.range or behavior.bins
    scoring = behavior.scorer, parts["behaviors"][behavior.name][1], version, scale
    return digest(endpoints), digest([[parts[side] for side in SIDES], scoring])


def prompt_set_key(loaded: LoadedPolicy, behavior: Behavior) -> str:
    """Return a hash of all that a behavior's `HashedPrompts` depend on."""
    groups = grouping_key(loaded, behavior)
    return digest([prompt_set_hashes(loaded, behavior), loaded.prompts_digest, groups])


def grouping_key(loaded: LoadedPolicy, behavior: Behavior) -> str | None:
    """Return a hash of all that a behavior's groups depend on, or None if it has none."""
    if not behavior.by:
        return None
    scorer = loaded.scorers[behavior.name]
    members = sorted(prompt.key for prompt in loaded.prompts if scorer.applies_to(prompt))
    members += loaded.policy.groups_of(behavior)
    named = not behavior.has_topics or loaded.policy.privacy.may_quote
    return digest([loaded.prompts_digest, members, behavior.by, behavior.topics, named])


def history_key(
    loaded: LoadedPolicy, behavior: Behavior, scoring_version: int | None = None
) -> str | None:
    """Return a hash of all that a behavior's history depends on. Name and epsilon are no part."""
    if loaded.policy.paired:
        return None
    parts, scorer = without_keys(_parts(loaded)), loaded.scorers[behavior.name]
    version = scorer.scoring_version if scoring_version is None else scoring_version
    scoring = behavior.scorer, parts["behaviors"][behavior.name][1], version
    groups = grouping_key(loaded, behavior)
    asking = parts["reference"], parts["candidate"], loaded.prompts_digest
    return digest(
        [asking, scoring, behavior.range or behavior.bins, groups, *_twin(loaded, behavior)]
    )


def memory_key(loaded: LoadedPolicy, behavior: Behavior) -> str | None:
    """Return a hash of all that a behavior's memory of each prompt depends on, if it has one. The
    other prompts are no part, nor is a candidate that is compared with a live reference."""
    policy, scorer = loaded.policy, loaded.scorers[behavior.name]
    if not (scorer.learns() or (not policy.paired and (scorer.vector or scorer.needs_expected))):
        return None
    parts = without_keys(_parts(loaded))
    sides = [parts[side] for side in (SIDES[:1] if "reference" in policy.live else SIDES)]
    scoring = behavior.scorer, parts["behaviors"][behavior.name][1], scorer.scoring_version
    return MEMORY + digest([sides, scoring, behavior.bins, *_twin(loaded, behavior)])


def _twin(loaded: LoadedPolicy, behavior: Behavior) -> list[str]:
    """Return the name of a behavior that would otherwise share remembered replies with an earlier
    one. Those are frozen by an incident, which only one of the two may have."""
    scorer = loaded.scorers[behavior.name]
    if not (scorer.learns() or scorer.vector):
        return []
    kinds = {
        one.name: (one.scorer, one.bins, loaded.scorers[one.name].identity())
        for one in loaded.policy.behaviors
    }
    first = next(name for name, kind in kinds.items() if kind == kinds[behavior.name])
    return [behavior.name] * (first != behavior.name)


def is_unchanged(loaded: LoadedPolicy, other: LoadedPolicy) -> bool:
    """Return whether a policy that was loaded again has neither other settings nor other code."""
    same_settings = loaded.policy == other.policy and fingerprint(loaded) == fingerprint(other)
    same_code = (loaded.code, loaded.proxies) == (other.code, other.proxies)
    return same_settings and same_code and loaded.family == other.family


def _parts(loaded: LoadedPolicy) -> dict[str, Any]:
    parts = parts_without_spans(loaded)
    if otlp := loaded.policy.traffic.otlp:
        compared = otlp.model_dump(mode="json", include=_SPAN_KEYS, exclude_defaults=True)
        for behavior in parts["behaviors"].values():
            behavior += [compared] if compared else []
    return parts


def parts_without_spans(loaded: LoadedPolicy) -> dict[str, Any]:
    """Return the policy's parts that may contain an endpoint's settings, secrets included."""
    policy, identities = loaded.policy, loaded.identities
    parts: dict[str, Any] = {"reference": policy.reference.identity()}
    # Retries change which replies arrive, and a history has no second side to cancel that out.
    if not policy.paired:
        parts["reference"]["retries"] = getattr(policy.candidate, "retries", None)
    if len(policy.posted) == 2:
        parts["candidate"] = [policy.candidate.identity(), policy.traffic.pair_by]
    for side, spec in policy.live.items():
        parts[side] = [spec.identity(), loaded.generation(side).model_dump(exclude_none=True)]
    parts["behaviors"] = {}
    for behavior in policy.behaviors:
        settings = behavior.model_dump(include=_TEST_KEYS, exclude_defaults=True)
        part: list[Any] = [settings, identities[behavior.name]]
        if behavior.has_topics and not policy.privacy.may_quote:
            part.append("numbered topics")
        if groups := policy.groups_of(behavior):
            part.append(list(groups))
        part += [{"range": behavior.range}] * bool(behavior.range)
        part += ["episodes"] * (policy.traffic.rows == "episodes")
        parts["behaviors"][behavior.name] = part
    return parts


def is_remote(part: Any) -> bool:
    return isinstance(part, dict) and "api" in part and isinstance(part.get("url"), str)


def without_keys(part: Any) -> Any:
    """Return a part without the API keys of any endpoint in it."""
    if is_remote(part):
        return without_secrets(part)
    if isinstance(part, dict):
        return {key: without_keys(value) for key, value in part.items()}
    return list(map(without_keys, part)) if isinstance(part, list) else part
