"""This module knows which prompts each test looks at, and so which tests a pair may feed."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter

from monitor.betting.prompt_mix import PromptMix
from monitor.config.policy import Behavior, Privacy
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.errors import InputError
from monitor.domain.groups import EVERY_PROMPT, MAX_GROUPS, label
from monitor.domain.messages import Prompt
from monitor.domain.text import printable
from monitor.policy import topics
from monitor.scorers.base import Scorer
from monitor.store.groups import Members

Fed = dict[str, tuple[str | None, ...]]
"""A pair feeds these groups of each behavior. None stands for the behavior's overall test."""
NO_TOOL = "no tool"
_NO_GROUPS: dict[str | None, str] = {
    "tag": "none of this behavior's prompts has a tag; add `tags` to them, or use `by: topic`",
    "topic": "no words set these prompts apart as topics; give them tags, and use `by: tag`",
    "tool": "none of this behavior's prompts has a logged tool call; use `by: tag` or `by: topic`",
}


def in_order(prompts: Iterable[Prompt]) -> list[Prompt]:
    """Return the prompts in an order that does not depend on the file's."""
    return sorted(prompts, key=attrgetter("key"))


class Grouper:
    """A grouper sorts a policy's prompts into groups. Behaviors that ask for the same groups share
    them, since clustering is slow."""

    def __init__(self, prompts: Sequence[Prompt], privacy: Privacy) -> None:
        self._prompts, self._named = prompts, privacy.may_quote
        self._cache: dict[Hashable, Members] = {}

    def members(self, behavior: Behavior, scorer: Scorer) -> Members:
        ordered = enumerate(in_order(self._prompts))
        prompts = {place: prompt for place, prompt in ordered if scorer.applies_to(prompt)}
        if (key := (behavior.by, behavior.topics, tuple(prompts))) not in self._cache:
            self._cache[key] = self._sort_into_groups(behavior, prompts)
        return self._cache[key]

    def _sort_into_groups(self, behavior: Behavior, prompts: Mapping[int, Prompt]) -> Members:
        members = defaultdict(list)
        for place, names in zip(prompts, self._labels(behavior, [*prompts.values()]), strict=False):
            for name in set(map(printable, filter(str.strip, names))):
                members[name].append(place)
        if not members:
            raise InputError(_NO_GROUPS[behavior.by])
        if len(members) > MAX_GROUPS:
            raise InputError(
                f"the prompts have {len(members):,} {behavior.by}s, and the limit is {MAX_GROUPS} "
                "groups; use fewer, or `by: topic`"
            )
        return dict(sorted(members.items()))

    def _labels(self, behavior: Behavior, prompts: Sequence[Prompt]) -> Iterable[Iterable[str]]:
        """Return the groups of each prompt, or nothing if there are none."""
        if behavior.by == "tag":
            return (prompt.tags for prompt in prompts)
        if behavior.by == "topic":
            return zip(self._topics(prompts, behavior.topics or topics.usual_count(len(prompts))))
        tools = list(map(logged_tools, prompts))
        rest = [prompt for prompt, names in zip(prompts, tools, strict=True) if not names]
        if len(rest) == len(prompts):
            return ()
        other_topics = iter(self._topics(rest, behavior.topics) if behavior.topics else ())
        return (names or [next(other_topics, NO_TOOL)] for names in tools)

    def _topics(self, prompts: Sequence[Prompt], count: int) -> list[str]:
        if 2 * count > len(prompts):
            fix = "lower `topics`" if count > 2 else "add prompts, or remove this"
            raise InputError(f"{len(prompts)} prompts are too few for {count} topics; {fix}")
        return topics.topics_of(prompts, count, named=self._named)


def logged_tools(prompt: Prompt) -> set[str]:
    return {call.name for call in prompt.logged.tool_calls} if prompt.logged else set()


class PromptSets:
    """`PromptSets` holds the prompts of each of a policy's tests, under the test's `label`."""

    def __init__(
        self,
        prompts: Sequence[Prompt],
        scorers: Mapping[str, Scorer],
        groups: Mapping[str, Members],
    ) -> None:
        ordered, self._scorers = in_order(prompts), scorers
        self._pools: dict[str, Sequence[Prompt]] = {EVERY_PROMPT: ordered}
        self._groups: dict[str, defaultdict[str, dict[str, None]]] = {}
        self._contained: dict[str, set[str]] = {}
        self._mixes: dict[str, PromptMix] = {}
        for name, scorer in scorers.items():
            self._pools[name] = list(filter(scorer.applies_to, ordered))
            self._groups[name] = defaultdict(dict)
            for group, places in groups.get(name, {}).items():
                self._pools[label(name, group)] = [ordered[place] for place in places]
                for place in places:
                    self._groups[name][ordered[place].key][group] = None

    def set_for(self, test: str) -> str:
        """Return the name of the set that a follow-up for that test draws from."""
        has_all = len(self._pools[test]) == len(self._pools[EVERY_PROMPT])
        return EVERY_PROMPT if has_all else test

    def pool(self, name: str) -> Sequence[Prompt]:
        return self._pools[name]

    def mix(self, behavior: BehaviorStatus) -> PromptMix:
        if behavior.name not in self._mixes:
            pools = [self._pools[label(behavior.name, test)] for test in behavior.standings]
            self._mixes[behavior.name] = PromptMix.of(pools)
        return self._mixes[behavior.name]

    def fed(self, prompt: Prompt, drawn_from: str | None) -> Fed:
        """Return the tests that a prompt feeds. It was drawn evenly from the set `drawn_from`, or
        from all prompts if that is None.

        A draw is even over a test's prompts only if all of those lie within the set. Any other test
        would see just the part of its prompts that was singled out, and so is not fed.
        """
        within, fed = self._within(drawn_from), Fed()
        for name, scorer in self._scorers.items():
            overall = () if drawn_from and scorer.per_round else (None,)
            tests = (*overall, *self._groups[name].get(prompt.key, ()))
            fed[name] = tuple(test for test in tests if label(name, test) in within)
        return {name: tests for name, tests in fed.items() if tests != (None,)}

    def _within(self, drawn_from: str | None) -> Container[str]:
        """Return the tests whose prompts all lie within that set."""
        if drawn_from is None or drawn_from == EVERY_PROMPT:
            return self._pools
        if drawn_from not in self._contained:
            keys = {prompt.key for prompt in self._pools[drawn_from]}
            self._contained[drawn_from] = {
                test for test, pool in self._pools.items() if all(p.key in keys for p in pool)
            }
        return self._contained[drawn_from]
