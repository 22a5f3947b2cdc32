"""This module makes a policy fit a recording: it has the recording's prompts, and calls nothing."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from monitor.betting.prompt_mix import MAX_PROMPTS
from monitor.config.load import PolicyFile
from monitor.config.policy import Privacy
from monitor.domain.errors import InputError
from monitor.domain.messages import NO_REFERENCE, Prompt
from monitor.policy.loaded import LoadedPolicy, build_policy
from monitor.policy.prompt_sets import read_prompts
from monitor.scorers.base import Scorer
from monitor.scorers.health import CompletionTokens, PromptTokens, ReasoningTokens
from monitor.scorers.registry import scorer_of
from monitor.workflows.replay.recordings import Recording

_FEWEST_ROWS = 3
_COUNTS = {
    PromptTokens: "prompt_tokens",
    CompletionTokens: "completion_tokens",
    ReasoningTokens: "completion_tokens",
}


class Fitted(NamedTuple):
    """`skipped` has the behaviors that the recording cannot feed, each with the reason."""

    loaded: LoadedPolicy
    recording: Recording
    skipped: dict[str, str]


def fit(file: PolicyFile, recording: Recording, seed: int) -> Fitted:
    policy, document = file.policy, file.document
    changes = _sides(file, recording)
    changes |= {"alerts": (), "budget": None, "diagnosis": None, "privacy": Privacy()}
    changes["seed"] = seed if policy.seed is None else policy.seed
    prompts: tuple[Prompt, ...] = ()
    if not policy.mode:
        with suppress(InputError):  # The rows may have all that is needed.
            prompts = read_prompts(policy.prompts, document.path.parent).prompts
        recording = recording.with_labels(prompts)
        if not policy.paired:
            rows = (
                row._replace(pair=replace(row.pair, reference=NO_REFERENCE))
                for row in recording.rows
            )
            recording = replace(recording, rows=list(rows))
        prompts = tuple(row.pair.prompt for row in recording.rows)
    skipped, kept = {}, dict[int, set[str] | None]()
    for index, behavior in enumerate(policy.behaviors):
        scorer = scorer_of(document, ("behaviors", index), behavior)
        keys = None if policy.mode else _usable(scorer, prompts, remembers=not policy.paired)
        if why := _why_not(scorer, recording) or (keys == set() and _why_none(scorer, prompts)):
            skipped[behavior.name] = why
        else:
            kept[index] = keys
    if not kept:
        why = "; ".join(f"{name} {why}" for name, why in skipped.items())
        raise document.error(("behaviors",), f"none can be replayed: {why}")
    # Each behavior keeps the share of alpha that it has in the whole policy.
    changes["alpha"] = policy.alpha * len(kept) / len(policy.behaviors)
    fitted = PolicyFile(policy.model_copy(update=changes), document)
    return Fitted(build_policy(fitted, prompts=prompts, only=kept), recording, skipped)


def _sides(file: PolicyFile, recording: Recording) -> dict[str, Any]:
    """Return the changes to a policy's sides. Raise InputError if the rows are of another kind."""
    policy, name = file.policy, file.document.path.name
    if policy.lag and (policy.live or recording.kind == "pairs"):
        fix = "give one stream of rows, and a policy whose candidate is `{api: traffic}`"
        raise InputError(f"{recording.path}: cannot be replayed with the lag of {name}; {fix}")
    if recording.kind == "stream" and policy.paired and not policy.lag:
        fix = "give both sides' replies, or a policy with `reference: {api: history}`"
        raise InputError(
            f"{recording.path}: has one side's replies, and {name} compares two; {fix}"
        )
    if recording.kind == "traffic" and not policy.mode:
        fix = "use a policy whose sides are `{api: traffic}`, or keep the rows of one side"
        raise InputError(
            f"{recording.path}: has traffic of two sides, and {name} takes none; {fix}"
        )
    if policy.mode == "shadow":  # The candidate's replies are recorded too.
        return {
            "candidate": policy.reference,
            "traffic": policy.traffic.model_copy(update={"pair_by": "id"}),
        }
    is_stored = policy.paired and not policy.mode and "reference" not in policy.live
    return {"reference": policy.candidate} if is_stored else {}


def _why_not(scorer: Scorer, recording: Recording) -> str | None:
    if scorer.helper():
        return "would have to call its judge"
    if (
        scorer.logprobs_needed()
        or scorer.needs_stream
        or (scorer.per_round and not scorer.of_attempts)
    ):
        return "needs timings or log-probabilities, which rows do not have"
    if scorer.of_episodes and not any(reply.messages for reply in recording.replies):
        return "needs an agent's messages, which no row has"
    count = _COUNTS.get(type(scorer))
    if count and all(getattr(reply, count) is None for reply in recording.replies):
        return f"needs `usage` with `{count}`, which no row has"
    return None


def _usable(scorer: Scorer, prompts: Sequence[Prompt], *, remembers: bool) -> set[str]:
    """Return the keys of the prompts that a scorer can take. One that remembers each prompt takes
    only those that are asked often enough, since a log has many that are asked once."""
    distinct = {prompt.key: prompt for prompt in prompts}.values()
    fitting = [one for one in distinct if scorer.applies_to(one) and not scorer.problem_with(one)]
    if scorer.learns() or (scorer.vector and remembers):
        asked, wanted = (
            Counter(one.request_key for one in prompts),
            {one.request_key for one in fitting},
        )
        often = (
            key for key, count in asked.most_common() if count > (scorer.learns() or _FEWEST_ROWS)
        )
        wanted = {*islice(filter(wanted.__contains__, often), MAX_PROMPTS)}
        fitting = [one for one in fitting if one.request_key in wanted]
    return {one.key for one in fitting}


def _why_none(scorer: Scorer, prompts: Sequence[Prompt]) -> str:
    if not (tagged := next(filter(scorer.applies_to, prompts), None)):
        return "has no row with its tags"
    if problem := scorer.problem_with(tagged):
        return f"can score no row: the first {problem}"
    return f"needs a prompt with over {scorer.learns() or _FEWEST_ROWS} rows"
