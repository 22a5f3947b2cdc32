"""This module builds a behavior's scorer, and checks that it fits the rest of the policy."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

from monitor.betting.prompt_mix import MAX_PROMPTS
from monitor.config.endpoint import AnthropicSpec, HttpSpec, RemoteSpec
from monitor.config.load import PolicyFile
from monitor.config.policy import Behavior, Policy
from monitor.domain.errors import suggest
from monitor.domain.messages import Prompt
from monitor.domain.text import one_line
from monitor.isolation.proxies import Hosts
from monitor.scorers.base import Scorer
from monitor.scorers.beyond_range import EPSILON, BeyondRange
from monitor.scorers.health import TokensPerSecond
from monitor.scorers.hosted import hosted_scorer
from monitor.scorers.logged import SameCall, Similarity
from monitor.scorers.provided import Provided
from monitor.scorers.registry import BUILTIN, scorer_of

MEAN_EPSILON = 0.02
"""By default, a mean may move by this share of its range."""


def build_scorer(
    file: PolicyFile,
    index: int,
    prompts: Sequence[Prompt],
    hosts: Hosts | None = None,
    only: Set[str] | None = None,
) -> tuple[Scorer, Behavior]:
    """Return one behavior's scorer, and the behavior with its epsilon. With `hosts`, a user's
    scorer runs in a child process. It may be limited to `only` the prompts with some keys."""
    document, behavior, place = file.document, file.policy.behaviors[index], ("behaviors", index)
    if hosts and behavior.scorer not in BUILTIN:
        deadline = file.policy.schedule.deadline
        scorer: Scorer = hosted_scorer(hosts, document, place, behavior, prompts, deadline)
    else:
        scorer = scorer_of(document, place, behavior)
    scorer.limit_to(only)
    # The paper's method uses another scale, on which no default epsilon is known.
    if "epsilon" not in behavior.model_fields_set and file.policy.method != "paper":
        default = MEAN_EPSILON * behavior.width if behavior.range else scorer.default_epsilon()
        behavior = behavior.model_copy(update={"epsilon": default})
    if "direction" not in behavior.model_fields_set and file.policy.method != "paper":
        behavior = behavior.model_copy(update={"direction": scorer.usual_direction})
    for key, problem in _misfits(file.policy, behavior, scorer, prompts):
        raise document.error((*place, key), problem)
    return scorer, behavior


def beyond_range(behavior: Behavior, source: Scorer) -> tuple[Scorer, Behavior]:
    """Return the behavior that watches the scores beyond a mean's range, on its guarded side."""
    assert behavior.range
    low, high = behavior.range
    scorer = BeyondRange(
        behavior=behavior.name,
        source=source,
        tags=source.tags,
        low=None if behavior.direction == "up" else low,
        high=None if behavior.direction == "down" else high,
        top=high,
    )
    keys: dict[str, Any] = {"name": f"{behavior.name}_beyond_range", "scorer": "beyond_range"}
    keys |= {"epsilon": EPSILON, "direction": "up", "severity": behavior.severity}
    return scorer, Behavior.model_construct(**keys)


def _misfits(
    policy: Policy, behavior: Behavior, scorer: Scorer, prompts: Sequence[Prompt]
) -> Iterator[tuple[str, str]]:
    """Yield the key and the problem for each way in which a behavior does not fit its policy."""
    name, has_model = behavior.scorer, any(one.api != "python" for one in policy.live.values())
    if scorer.vector and (behavior.bins or behavior.direction != "any"):
        yield "bins" if behavior.bins else "direction", "does not apply to a vector; remove it"
    if behavior.by and scorer.vector:
        yield "by", f"does not apply to a vector; give {name} a behavior for each set of `tags`"
    if behavior.by and scorer.per_round and not scorer.of_attempts:
        yield "by", f"does not apply to {name}, which has one observation a round; use `tags`"
    if not policy.paired:
        yield from _history_misfits(behavior, scorer)
    if name == "embedding" and not (policy.paired or policy.privacy.text_in_store):
        yield "scorer", f"{name} would remember what replies mean, despite `privacy`; use `text`"
    if behavior.range and (scorer.vector or scorer.of_attempts or scorer.learns()):
        yield "of", f"{name} has no score whose mean could be bounded; remove this and `range`"
    if scorer.members and policy.method == "paper":
        yield "scorer", f"{name} needs the default method; remove `method`"
    if (scorer.of_episodes or isinstance(scorer, Provided)) and has_model:
        what = "an agent's messages" if scorer.of_episodes else "scores"
        fix = "use it where each side is `{api: python}` or `{api: traffic}`"
        yield "scorer", f"{name} reads {what}, and a model's API gives none; {fix}"
    if scorer.of_episodes and policy.mode and policy.traffic.rows != "episodes":
        yield "scorer", f"{name} reads whole episodes; add `rows: episodes` under `traffic`"
    if policy.mode:
        yield from _traffic_misfits(policy, name, scorer)
    if scorer.needs_epsilon and not behavior.epsilon:
        yield "epsilon", f"must be above 0, since no two servers agree on {name}; try 0.1"
    if scorer.of_attempts and behavior.bins:
        yield "bins", f"does not apply to {name}, which compares means; remove it"
    if len(policy.live) < 2 and scorer.per_round and not scorer.of_attempts:
        yield "scorer", f"{name} needs two live endpoints; remove this behavior"
    if scorer.slack() and policy.method == "paper":
        yield "scorer", f"{name} needs the default method; remove `method`"
    for side, live in policy.live.items():
        if scorer.needs_stream and not getattr(live, "stream", False):
            fix = "add `stream: true` to it" if isinstance(live, RemoteSpec) else "use a remote one"
            yield "scorer", f"{name} needs streams, and the {side} asks for none; {fix}"
    for spec in (policy.reference, policy.candidate):
        if scorer.logprobs_needed() and isinstance(spec, AnthropicSpec | HttpSpec):
            yield "scorer", f"api {spec.api} gives no log-probabilities; use the scorer `text`"
        if isinstance(scorer, TokensPerSecond) and isinstance(spec, HttpSpec):
            yield "scorer", "api http counts no tokens; use `first_token` and `latency`"
    if policy.mode:  # Traffic has no prompts to check.
        return
    applicable = [prompt for prompt in prompts if scorer.applies_to(prompt)]
    if not applicable and any(map(scorer.has_tags, prompts)):
        lacking = "text, and the log has only" if scorer.needs_expected else "a log with"
        yield "scorer", f"{name} needs {lacking} tool calls; remove this behavior"
    elif not applicable:
        tags = {tag for prompt in prompts for tag in prompt.tags}
        yield "tags", f"no prompt has these tags; {suggest(scorer.tags[0], tags)}"
    needs_memory = scorer.learns() or (scorer.vector and not policy.paired)
    if needs_memory and (count := len({one.request_key for one in applicable})) > MAX_PROMPTS:
        fix = "add `sample: 200` to `prompts`, or choose some by `tags`"
        yield "scorer", f"{name} remembers up to {MAX_PROMPTS:,} prompts, not {count:,}; {fix}"
    for prompt in applicable:
        if problem := scorer.problem_with(prompt):
            yield "scorer", f"the prompt {one_line(prompt.id or prompt.text, 60)!r} {problem}"


def _traffic_misfits(policy: Policy, name: str, scorer: Scorer) -> Iterator[tuple[str, str]]:
    if scorer.needs_expected or isinstance(scorer, SameCall | Similarity):
        why = "needs a right answer, and traffic has none"
        if policy.mode == "shadow":
            why = "would compare the reference with itself, so that even the same model fires"
        fix = "use `judge` or `provided`" if policy.mode == "canary" else "use `preference`"
        yield "scorer", f"{name} {why}; {fix}"
    if scorer.learns():
        yield (
            "scorer",
            f"{name} learns each prompt's replies, and traffic's prompts do not repeat; use `text`",
        )
    if scorer.pairwise and policy.mode == "canary":
        yield "scorer", f"{name} compares replies to one prompt, and a canary has none; use `judge`"
    if scorer.logprobs_needed():
        yield "scorer", "traffic has no log-probabilities; use the scorer `text`"
    if scorer.per_round and not scorer.of_attempts:
        fix = "post the time among each row's `scores`, and use `provided`"
        yield "scorer", f"{name} needs two live endpoints; {fix}"


def _history_misfits(behavior: Behavior, scorer: Scorer) -> Iterator[tuple[str, str]]:
    name = behavior.scorer
    if scorer.pairwise:
        fix = "use a live, a recorded or a past reference"
        yield "scorer", f"{name} compares two replies, and a history has only one; {fix}"
    if scorer.per_round and not scorer.of_attempts:
        fix = "remove this behavior, or use two live endpoints"
        yield "scorer", f"{name} follows the time of day, which a history takes for a shift; {fix}"
    if not behavior.epsilon:
        yield "epsilon", "must be above 0 against a history, since every rate wanders; try 0.02"
