"""This module collects the scored replies of `check --probe`, and says what looks wrong."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monitor.domain.examples import reply_text
from monitor.domain.messages import SIDES, Pair, Prompt, Reply, Side
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.extracts import extract_of
from monitor.rounds.scoring import PairScores
from monitor.scorers.base import Scorer

PROMPTS_PER_BEHAVIOR = 2


@dataclass(frozen=True)
class SampleScore:
    """A `SampleScore` has no `score` if that is a vector, or if the reply was not `scored`."""

    scored: bool
    score: float | None
    extracted: str | None


@dataclass(frozen=True)
class SampleReply:
    prompt: str
    expected: tuple[str, ...]
    reply: str
    scores: dict[str, SampleScore]
    logged: str | None = None


def further_prompts(
    loaded: LoadedPolicy, drawn: Sequence[Prompt], rng: np.random.Generator
) -> list[Prompt]:
    """Return more prompts for each behavior whose `tags` the `drawn` prompts have missed."""
    added: list[Prompt] = []
    for scorer in loaded.scorers.values():
        seen = {prompt.key for prompt in (*drawn, *added) if scorer.applies_to(prompt)}
        if scorer.tags and len(seen) < PROMPTS_PER_BEHAVIOR:
            fitting = filter(scorer.applies_to, loaded.prompts)
            unseen = [prompt for prompt in fitting if prompt.key not in seen]
            chosen = rng.permutation(len(unseen))[: PROMPTS_PER_BEHAVIOR - len(seen)]
            added += [unseen[index] for index in chosen]
    return added


def samples_of(
    loaded: LoadedPolicy, side: Side, pairs: Sequence[Pair], scored: PairScores
) -> Iterator[SampleReply]:
    for row, pair in enumerate(pairs):
        if not isinstance(reply := pair.outcomes[SIDES.index(side)], Reply):
            continue
        scores = {}
        for name, scorer in loaded.scorers.items():
            if row in scored.rows[name] and not scorer.of_attempts:
                score = scored.scores[name][scored.rows[name].index(row), SIDES.index(side)]
                known = bool(np.isfinite(score).all())
                number = float(score) if known and not scorer.vector else None
                scores[name] = SampleScore(known, number, extract_of(scorer, pair.prompt, reply))
        prompt = pair.prompt
        logged = reply_text(prompt.logged) if prompt.logged else None
        yield SampleReply(prompt.text, prompt.labels, reply_text(reply), scores, logged)


def warnings(loaded: LoadedPolicy, sides: Mapping[str, Sequence[SampleReply]]) -> Iterator[str]:
    """Warn of a behavior whose samples all score 0, or all 1. It is set up wrongly, or a side is
    broken."""
    for index, behavior in enumerate(loaded.policy.behaviors):
        name, scorer = behavior.name, loaded.scorers[behavior.name]
        # A judge's rubric may ask for a fault, and then it is guarded against a rise.
        rises = behavior.direction == "up" and scorer.helper() is not None
        faults = rises or (scorer.flags_faults and behavior.direction != "down")
        by_side = {
            f"{side}'s ": [reply.scores[name] for reply in replies if name in reply.scores]
            for side, replies in sides.items()
        }
        both = {"": [score for scores in by_side.values() for score in scores]}
        for whose, scores in (both | by_side).items():
            if problem := _stuck(scores, scorer, faults):
                place = loaded.document.locate(("behaviors", index))
                samples = f"the {whose}{len(scores)} sample replies"
                yield f"{place}: {name} {problem[0]} of {samples}; {problem[1]}"
                break


def _stuck(scores: Sequence[SampleScore], scorer: Scorer, faults: bool) -> tuple[str, str] | None:
    values = {sample.score for sample in scores}
    if scores and not any(sample.scored for sample in scores):
        return "got no score for any", "it cannot be tested until it does"
    if values == {1} and faults:
        return "is 1 for all", "it cannot get worse, so look at the replies"
    if values == {0} and not (faults or scorer.pairwise):
        what = "`expected` and what was extracted" if scorer.needs_expected else "its options"
        return "is 0 for all", f"if that is not what you meant, look at {what}"
    return None
