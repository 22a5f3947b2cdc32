"""This module works out what an edit of a policy does to its test, and stores the result.

What is known of the unchanged prompts is kept. An edit of the prompts, of `generation` or of other
behaviors never ends an incident: while one is open, its epoch goes on through the edit.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

import sqlalchemy as sa

from monitor.betting.history.bounds import History
from monitor.betting.memory.usual import UsualMemory
from monitor.betting.state import from_bytes, to_bytes
from monitor.config.policy import Behavior
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.evidence import Tolerance
from monitor.domain.groups import LATER, Group, OpenTest
from monitor.domain.messages import SIDES
from monitor.domain.prompt_sets import HashedPrompts
from monitor.domain.status import PolicyStatus
from monitor.policy.fingerprint import prompt_hash, prompt_set_hashes
from monitor.policy.grouping import in_order, logged_tools
from monitor.policy.loaded import LoadedPolicy
from monitor.store import histories
from monitor.store.groups import Members, keep_hashes, keep_members, read_hashes, read_members

REMOVED_GROUP = "its group has been removed"
OTHER_SETTINGS = "the policy's `generation` has changed"
OTHER_PROMPTS = "so many of its prompts have changed that this alone could hide it"


@dataclass(frozen=True)
class BehaviorEdit:
    """A `BehaviorEdit` describes how an edit of the policy changes the prompts of one behavior.

    Attributes:
        before: The behavior as the current epoch has it, or None if it is new.
        after: The behavior as a new epoch would have it.
        members: The prompts of each of its groups.
        prompts: The prompts of each of its tests. `earlier` has those from before the edit.
        open: Its tests with an open incident, as they stand if the epoch goes on.
        tested: If its prompts are learned, those that its tests have. No other prompt counts.
    """

    before: BehaviorStatus | None
    after: BehaviorStatus
    members: Members
    prompts: HashedPrompts
    earlier: HashedPrompts | None
    open: tuple[OpenTest, ...] = ()
    tested: Set[str] | None = None

    @property
    def changed(self) -> dict[str | None, float]:
        """Return, for each test, the share of its prompts that the edit changes."""
        changed = partial(self.prompts.changed, self.earlier, only=self.tested)
        return {test: changed(test) for test in self.after.standings}

    @property
    def carries_history(self) -> bool:
        before, after = self.before and self.before.history, self.after.history
        return bool(before and after and before != after) and self.changed[None] < 1

    def going_on(self) -> BehaviorStatus:
        """Return the behavior as it stands if the epoch goes on."""
        assert self.before
        old = {group.name: group for group in self.before.groups}
        groups = (old.get(new.name, new)._replace(prompts=new.prompts) for new in self.after.groups)
        keys = {
            key: getattr(self.after, key) for key in ("grouping", "history", "memory", "prompt_set")
        }
        return replace(self.before, groups=tuple(groups), open=self.open, **keys)


def edits_of(
    connection: sa.Connection,
    loaded: LoadedPolicy,
    fresh: Sequence[BehaviorStatus],
    status: PolicyStatus | None,
) -> list[BehaviorEdit]:
    """Return an edit for each behavior whose prompts are not the stored ones."""
    stored = {behavior.name: behavior for behavior in status.epoch.behaviors} if status else {}
    return [
        _edit(connection, loaded, spec, stored.get(spec.name), after)
        for spec, after in zip(loaded.policy.behaviors, fresh, strict=True)
        if spec.name not in stored or stored[spec.name].prompt_set != after.prompt_set
    ]


def store_edit(connection: sa.Connection, policy: str, edit: BehaviorEdit) -> None:
    """Store a behavior's new prompts and groups, and carry its history over to them."""
    after = edit.after
    keep_hashes(connection, policy, after.prompt_set or "", edit.prompts)
    if after.grouping:
        keep_members(connection, policy, after.grouping, edit.members)
    if edit.carries_history and edit.before and after.history:
        old, new = edit.before.history or "", after.history
        saved = histories.read(connection, policy, [old, new])
        if saved and new not in saved:  # An edit that is undone gets its old history back.
            carried = carried_history(edit, saved[old], edit.changed)
            histories.save(connection, policy, {new: carried})


def going_on(
    status: PolicyStatus,
    fresh: Sequence[BehaviorStatus],
    changed: Sequence[str],
    edits: Sequence[BehaviorEdit],
) -> list[BehaviorStatus]:
    """Return the behaviors whose tests go on, although the `changed` parts of the fingerprint
    differ. If there are none, a new epoch begins."""
    defined = {(behavior.name, behavior.definition) for behavior in fresh}
    kept = {
        behavior.name: behavior
        for behavior in status.epoch.behaviors
        if "behaviors" not in changed or (behavior.name, behavior.definition) in defined
    }
    edits = [edit for edit in edits if edit.after.name in kept]
    kept |= {edit.after.name: edit.going_on() for edit in edits}
    same_endpoints = all(
        edit.earlier and edit.earlier.endpoints == edit.prompts.endpoints for edit in edits
    )
    allowed = {"prompts", "behaviors", *(SIDES if same_endpoints else ())}
    goes_on = allowed.issuperset(changed) and any(behavior.open for behavior in kept.values())
    return list(kept.values()) if goes_on else []


def _edit(
    connection: sa.Connection,
    loaded: LoadedPolicy,
    spec: Behavior,
    before: BehaviorStatus | None,
    after: BehaviorStatus,
) -> BehaviorEdit:
    name = loaded.name
    earlier = read_hashes(connection, name, before.prompt_set if before else None)
    members = read_members(connection, name, after.grouping) if after.grouping else {}
    if after.grouping and not members:
        members = loaded.groups[spec.name]
        if spec.has_topics and earlier and before and before.groups:
            members = _same_topics(loaded, spec, members, earlier)
    groups = tuple(Group(group, len(places)) for group, places in members.items())
    prompts, tested = hashed_prompts(loaded, spec, members), None
    if before and before.memory and loaded.scorers[spec.name].learns():
        tested = _tested(connection, name, before.memory, before.history)
    tests = [
        _after_edit(test, before, prompts, read_hashes(connection, name, test.prompt_set), tested)
        for test in (before.open if before else ())
        if before and (test.group in prompts.tests or not before.acknowledged)
    ]
    return BehaviorEdit(
        before, replace(after, groups=groups), members, prompts, earlier, (*tests,), tested
    )


def _tested(connection: sa.Connection, policy: str, memory: str, history: str | None) -> set[str]:
    """Return the hashes of the learned prompts that a behavior's test was about."""
    saved = histories.read(connection, policy, [memory, history or ""])
    usual = UsualMemory.restored(from_bytes(saved[memory])) if memory in saved else UsualMemory()
    last = from_bytes(saved[history]).get("cohort", 0) if history in saved else usual.cohort
    return {f"{request:012x}" for request, one in usual.prompts.items() if 0 < one.cohort <= last}


def hashed_prompts(loaded: LoadedPolicy, spec: Behavior, members: Members) -> HashedPrompts:
    """Return the hashed prompts of each test. Traffic has no prompts, and so gets a stand-in."""
    scorer, ordered = loaded.scorers[spec.name], in_order(loaded.prompts)
    hashes = [prompt_hash(spec, scorer, prompt) for prompt in ordered]
    overall = [hashes[place] for place, prompt in enumerate(ordered) if scorer.applies_to(prompt)]
    tests: dict[str | None, list[str]] = {None: overall}
    tests |= {group: [hashes[place] for place in places] for group, places in members.items()}
    if not ordered:
        tests = {test: ["traffic"] for test in (*tests, LATER)}
    return HashedPrompts(*prompt_set_hashes(loaded, spec), tests)


def _same_topics(
    loaded: LoadedPolicy, spec: Behavior, clusters: Members, earlier: HashedPrompts
) -> Members:
    """Keep each unchanged prompt in its old topic. A new prompt joins the topic that is commonest
    among the unchanged prompts of its cluster."""
    hashes = [
        prompt_hash(spec, loaded.scorers[spec.name], prompt) for prompt in in_order(loaded.prompts)
    ]
    old = {key: topic for topic, keys in earlier.tests.items() if topic for key in keys}
    tools = set[str]().union(*map(logged_tools, loaded.prompts if spec.by == "tool" else ()))
    if spec.topics and spec.topics != len(earlier.tests.keys() - {None, *tools}):
        return clusters
    members = defaultdict[str, list[int]](list)
    for topic, places in clusters.items():
        if topic in tools:
            members[topic] = list(places)
            continue
        votes = Counter(old[hashes[place]] for place in places if hashes[place] in old)
        commonest = max(votes, key=votes.__getitem__, default=topic)
        for place in places:
            members[old.get(hashes[place]) or commonest].append(place)
    return {topic: sorted(places) for topic, places in sorted(members.items())}


def _after_edit(
    test: OpenTest,
    behavior: BehaviorStatus,
    now: HashedPrompts,
    then: HashedPrompts | None,
    tested: Set[str] | None,
) -> OpenTest:
    """Return an open test after an edit. It can still recover only if too few of its prompts have
    changed to explain that: half of the shift's size beyond the tolerance, or epsilon if more."""
    edited, why = now.changed(then, test.group, tested), None
    if test.group not in now.tests:
        why = REMOVED_GROUP
    elif then and then.settings != now.settings:
        why = OTHER_SETTINGS
    elif edited > max(behavior.standing_of(test.group).size / 2, behavior.epsilon_of(test.group)):
        why = OTHER_PROMPTS
    return test._replace(edited=edited, untestable=why)


def carried_history(edit: BehaviorEdit, saved: bytes, changed: Mapping[str | None, float]) -> bytes:
    """Return a behavior's history with each test's bound widened by the share that has changed."""
    assert edit.before
    rows = {test: row for row, test in enumerate(edit.before.standings)}
    (history := History(Tolerance())).restore(from_bytes(saved))
    history.edit([rows.get(test) for test in changed], list(changed.values()))
    return to_bytes(history.state())
