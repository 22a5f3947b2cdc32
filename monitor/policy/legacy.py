"""This module recognizes what earlier releases stored for a policy, so that an upgrade keeps its
epoch, its histories and its recordings. `store/legacy.py` has the rest of the code for old data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

import sqlalchemy as sa

from monitor.config.document import as_number
from monitor.config.endpoint import RecordedSpec
from monitor.config.policy import Behavior
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.messages import SIDES, WITHHELD, Pair, Prompt, Reply, digest
from monitor.domain.status import PolicyStatus
from monitor.policy import edits
from monitor.policy.fingerprint import (
    baseline_of,
    baseline_prefix,
    baseline_source,
    fingerprint,
    history_key,
    is_remote,
    parts_without_spans,
    prompt_set_key,
    without_keys,
)
from monitor.policy.loaded import LoadedPolicy
from monitor.scorers.base import Sample, Scorer
from monitor.store import baselines, epochs, histories, views
from monitor.store.baselines import Baseline
from monitor.store.groups import keep_hashes, read_members

MAX_RESCORED = 1000
MAX_SPELLINGS = 256


def former_fingerprints(loaded: LoadedPolicy) -> dict[str, set[str]]:
    """Return the hashes that format 0001 may hold for each part of a policy. They take in API keys,
    and a header's value as a number unless it was in quotes."""
    parts = _former_parts(loaded).items()
    hashes = {name: set(map(digest, _spellings(part, False))) for name, part in parts}
    return hashes | {"prompts": {_former_digest(loaded)}}


def former_behaviors(loaded: LoadedPolicy) -> str:
    """Return the hash of the behaviors as format 0005 has it."""
    return digest(without_keys(_former_parts(loaded)["behaviors"]))


def renamed_banks(loaded: LoadedPolicy) -> dict[str, str]:
    """Return the name that format 0001 gave the policy's recording, mapped to today's."""
    if not isinstance(loaded.policy.reference, RecordedSpec):
        return {}
    return {baseline_source(loaded, _former_digest(loaded)): baseline_source(loaded)}


def _former_parts(loaded: LoadedPolicy) -> dict[str, Any]:
    """Return a policy's parts as they were before scorers had default epsilons."""
    parts = parts_without_spans(loaded)
    for name in loaded.default_epsilons:
        parts["behaviors"][name][0].pop("epsilon", None)
    return parts


def _former_digest(loaded: LoadedPolicy) -> str:
    """Return the prompts' digest as format 0001 has it, in which a row's settings went unread."""
    if not any(prompt.settings for prompt in loaded.prompts):
        return loaded.prompts_digest
    return digest(sorted(prompt.without_settings().key for prompt in loaded.prompts))


def _spellings(part: Any, header: bool) -> list[Any]:
    """Return a part with each header's value both as written and as a number."""

    def combinations(choices: list[list[Any]]) -> Iterator[tuple[Any, ...]]:
        return islice(product(*choices), MAX_SPELLINGS)

    if isinstance(part, dict):
        headers = ("headers", "version") if is_remote(part) else ()
        choices = [_spellings(value, header or key in headers) for key, value in part.items()]
        return [dict(zip(part, values, strict=True)) for values in combinations(choices)]
    if isinstance(part, list):
        return list(map(list, combinations([_spellings(item, header) for item in part])))
    number = as_number(part) if header else None
    return [part] if number is None else list({part, str(number)})


def adopt_recordings(connection: sa.Connection, loaded: LoadedPolicy) -> None:
    """Find the recordings of storage format 0005 or older that have this policy's settings.

    A recording's name is a hash that takes in its prompts. The candidates for those are the present
    prompts, the prompts of any epoch, and all that the recording itself holds.
    """
    current = baseline_of(loaded)
    for source, prompts in baselines.without_family(connection, baseline_prefix(loaded)).items():
        epochs = views.all_epochs(connection, loaded.policy.name)
        held = digest(sorted({prompt.key for prompt in prompts.values()}))
        digests = {held, *(epoch.fingerprint["prompts"] for epoch in epochs)}
        if source == current.source:
            baselines.join_family(connection, current, prompts)
        elif any(source == baseline_source(loaded, known) for known in digests):
            requests = {prompt.request_key for prompt in prompts.values()}
            baselines.join_family(connection, Baseline(source, current.family, requests), prompts)


def upgraded(connection: sa.Connection, loaded: LoadedPolicy, status: PolicyStatus) -> PolicyStatus:
    """Return a status of format 0005 or older, upgraded so that its epoch can outlast an edit.

    The prompts that the epoch ran with are stored, if they can be told. Each history is carried
    over a correction of its scorer.
    """
    epoch, now = status.epoch, fingerprint(loaded)
    if any(behavior.prompt_set for behavior in epoch.behaviors):
        return status
    prompts = _former_prompts(connection, loaded, status)
    if prompts is None or any(epoch.fingerprint.get(side) != now[side] for side in SIDES):
        return status
    former = loaded if prompts is loaded.prompts else replace(loaded, prompts=prompts)
    specs, behaviors = {spec.name: spec for spec in loaded.policy.behaviors}, []
    for behavior in epoch.behaviors:
        spec = specs.get(behavior.name)
        if spec and spec.scorer == behavior.scorer and bool(spec.by) == bool(behavior.grouping):
            behavior = _upgraded_behavior(connection, former, spec, behavior, epoch.number)
        behaviors.append(behavior)
    epochs.save_behaviors(connection, status.name, epoch.number, behaviors)
    return replace(status, epoch=replace(epoch, behaviors=tuple(behaviors)))


def _former_prompts(
    connection: sa.Connection, loaded: LoadedPolicy, status: PolicyStatus
) -> tuple[Prompt, ...] | None:
    """Return the epoch's prompts. After an edit, they are known only if each has been drawn."""
    wanted = status.epoch.fingerprint.get("prompts")
    if wanted in (loaded.prompts_digest, _former_digest(loaded)):
        return loaded.prompts
    drawn = views.prompts_drawn(connection, status.name, status.epoch.number)
    return drawn if digest(sorted(prompt.key for prompt in drawn)) == wanted else None


def _upgraded_behavior(
    connection: sa.Connection,
    former: LoadedPolicy,
    spec: Behavior,
    behavior: BehaviorStatus,
    epoch: int,
) -> BehaviorStatus:
    name, scorer, history = former.name, former.scorers[spec.name], history_key(former, spec)
    members = read_members(connection, name, behavior.grouping) if behavior.grouping else {}
    prompts, key = edits.hashed_prompts(former, spec, members), prompt_set_key(former, spec)
    if history and behavior.history != history:
        corrected = history_key(former, spec, scorer.scoring_version - 1) == behavior.history
        saved = histories.read(connection, name, [behavior.history or ""])
        if not (corrected and saved) or scorer.helper():
            return behavior
        pairs = [row.pair for row in views.latest_pairs(connection, name, epoch, MAX_RESCORED)]
        changed = {
            test: _share_rescored(scorer, spec.name, test, pairs) for test in behavior.standings
        }
        edit = edits.BehaviorEdit(behavior, behavior, members, prompts, prompts)
        carried = edits.carried_history(edit, saved[behavior.history or ""], changed)
        histories.save(connection, name, {history: carried})
    keep_hashes(connection, name, key, prompts)
    tests = tuple(test._replace(prompt_set=key) for test in behavior.open)
    return replace(behavior, history=history, prompt_set=key, open=tests)


def _share_rescored(
    scorer: Scorer, behavior: str, test: str | None, pairs: Sequence[Pair]
) -> float:
    """Return a rough upper bound on the share of a test's replies that today's scorer scores
    differently. If that is 0, the history is the one that today's scorer would have learned."""
    scored = [
        (Sample(pair.prompt, pair.candidate), pair.scores[behavior][1])
        for pair in pairs
        if pair.counts_for(behavior, test) and isinstance(pair.candidate, Reply)
        if pair.candidate.text != WITHHELD
    ]
    scored = [(sample, old) for sample, old in scored if old is not None]
    new = scorer.score([sample for sample, _ in scored]) if scored else ()
    changed = sum(score != old for score, (_, old) in zip(new, scored, strict=True))
    return min((changed + 3 * math.sqrt(changed)) / max(len(scored), 1), 0.99)
