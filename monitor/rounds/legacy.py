"""Giving a policy that was stored in format 0005 or older what it needs to outlast an edit."""

import math
from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from monitor.config.policy import Behavior
from monitor.domain.messages import SIDES, WITHHELD, Pair, Prompt, Reply, digest
from monitor.domain.status import BehaviorStatus, PolicyStatus
from monitor.policy.fingerprint import fingerprint, history_key, prompt_set_key
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds import edits
from monitor.scorers.base import Sample, Scorer
from monitor.store import epochs, histories, views
from monitor.store.groups import keep_prompts, read_members

RESCORED = 1000


def upgraded(connection: sa.Connection, loaded: LoadedPolicy, status: PolicyStatus) -> PolicyStatus:
    """Store the prompts that the epoch was run with, if they can be told, and carry each history
    over a correction of its scorer. Return the status with both."""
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
            behavior = _upgraded(connection, former, spec, behavior, epoch.number)
        behaviors.append(behavior)
    epochs.save_behaviors(connection, status.name, epoch.number, behaviors)
    return replace(status, epoch=replace(epoch, behaviors=tuple(behaviors)))


def _former_prompts(
    connection: sa.Connection, loaded: LoadedPolicy, status: PolicyStatus
) -> tuple[Prompt, ...] | None:
    """If they have been edited, the old ones are known only if the epoch has drawn them all."""
    wanted = status.epoch.fingerprint.get("prompts")
    if wanted in (loaded.prompts_digest, loaded.former_digest):
        return loaded.prompts
    drawn = views.prompts_drawn(connection, status.name, status.epoch.number)
    return drawn if digest(sorted(prompt.key for prompt in drawn)) == wanted else None


def _upgraded(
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
        pairs = [row.pair for row in views.latest_pairs(connection, name, epoch, RESCORED)]
        changed = {test: _rescored(scorer, spec.name, test, pairs) for test in behavior.standings}
        edit = edits.BehaviorEdit(behavior, behavior, members, prompts, prompts)
        carried = edits.carried_history(edit, saved[behavior.history or ""], changed)
        histories.save(connection, name, {history: carried})
    keep_prompts(connection, name, key, prompts)
    tests = tuple(test._replace(prompt_set=key) for test in behavior.open)
    return replace(behavior, history=history, prompt_set=key, open=tests)


def _rescored(scorer: Scorer, behavior: str, test: str | None, pairs: Sequence[Pair]) -> float:
    """Return about the largest share of a test's replies that today's scorer scores otherwise.

    If it scores every stored reply as before, the history is the one that it would have learned.
    """
    known = [
        (Sample(pair.prompt, pair.candidate), pair.scores[behavior][1])
        for pair in pairs
        if pair.counts_for(behavior, test) and isinstance(pair.candidate, Reply)
    ]
    known = [(sample, old) for sample, old in known if old is not None and _has_text(sample.reply)]
    new = scorer.score([sample for sample, _ in known]) if known else ()
    changed = sum(score != old for score, (_, old) in zip(new, known, strict=True))
    return min((changed + 3 * math.sqrt(changed)) / max(len(known), 1), 0.99)


def _has_text(reply: Reply) -> bool:
    return reply.text != WITHHELD
