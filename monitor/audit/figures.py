"""Putting a detected shift into figures, words and examples."""

import math
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np

from monitor.domain.alerts import Alert
from monitor.domain.numbers import finite, mean, scaled_gaps
from monitor.domain.probes import Outcome, Pair, Reply, Score, digest
from monitor.domain.status import PRIVATE, BehaviorStatus, Epoch
from monitor.domain.text import one_line, shorten
from monitor.store.views import StoredPair

EXAMPLES = 3
EXAMPLE_CHARS = 600
MAX_PAIRS = 500
"""Figures come from at most this many of the newest pairs."""
_ONE = {"pairs": "pair", "replies": "reply", "rounds": "round"}
_NOT_EVIDENCE = ("name", "acknowledged", "severity", "clearable", "cleared")


class Example(TypedDict):
    prompt: str
    reference: str
    candidate: str
    reference_score: Score
    candidate_score: Score
    reference_extracted: str | None
    candidate_extracted: str | None


class Figures(TypedDict):
    """The means and their change are there if any pair was compared."""

    moved: str
    mean_reference: NotRequired[float]
    mean_candidate: NotRequired[float]
    change: NotRequired[float]
    pairs_compared: int
    examples: list[Example]


def shift_alert(
    policy: str,
    epoch: Epoch,
    behavior: BehaviorStatus,
    since: Sequence[StoredPair],
    now: float,
    before: Sequence[StoredPair] = (),
) -> Alert:
    """`epoch` is as it was before the round."""
    behavior, older = behavior.focused(), [row.pair for row in before]
    figures = describe(behavior, [row.pair for row in since[-MAX_PAIRS:]], before=older)
    leader = None if behavior.group is None else behavior.leader
    evidence = {
        **{k: v for k, v in behavior.to_json().items() if k not in _NOT_EVIDENCE},
        **figures,
        "suspicion": (leader.standing if leader else behavior.whole).suspicion,
    }
    again = any(own.name == behavior.name and own.evidence.shifted for own in epoch.behaviors)
    return Alert(
        id=digest(
            [policy, epoch.number, epoch.seed, "shift", behavior.name, *[behavior.group] * again]
        ),
        kind="shift",
        policy=policy,
        epoch=epoch.number,
        behavior=behavior.name,
        summary=f"{policy.partition(PRIVATE)[0]}: {summarize(behavior, figures)}",
        fired_at=now,
        evidence=evidence,
        severity=behavior.severity,
    )


def describe(
    behavior: BehaviorStatus,
    pairs: Sequence[Pair],
    examples: int = EXAMPLES,
    before: Sequence[Pair] = (),
) -> Figures:
    """Both sides' means, which way the candidate moved, and the pairs that differ most. Against a
    history, the reference is the candidate's own replies from `before`."""
    scored = _scored(behavior, pairs)
    old, new = [x for x, _, _ in scored], [y for _, y, _ in scored]
    if behavior.history:
        old, new = (_candidates(behavior, own) for own in (before, pairs))
    if not (old and new):
        return {"moved": "changed", "pairs_compared": 0, "examples": []}
    reference, candidate = mean(old), mean(new)
    way = _way_apart(old, new) if behavior.history else 0 if behavior.vector else _way(scored)
    return {
        "moved": {1: "up", -1: "down", 0: "changed"}[way],
        "mean_reference": reference,
        "mean_candidate": candidate,
        "change": finite(candidate - reference),
        "pairs_compared": len(new),
        "examples": [_example(p, behavior) for p in most_different(behavior, pairs)[:examples]],
    }


def most_different(behavior: BehaviorStatus, pairs: Sequence[Pair]) -> list[Pair]:
    """For each prompt, its pair that differs most the way the behavior moved; largest first."""
    scored = _scored(behavior, pairs)
    way = _way(scored)
    scored.sort(key=lambda row: -(way * (row[1] - row[0]) if way else abs(row[1] - row[0])))
    distinct: dict[str, Pair] = {}
    for x, y, pair in scored:
        if x != y:  # a pair file need not have prompts; then the reply tells pairs apart
            distinct.setdefault(pair.prompt.text or reply_text(pair.candidate), pair)
    return list(distinct.values())


def _scored(behavior: BehaviorStatus, pairs: Sequence[Pair]) -> list[tuple[float, float, Pair]]:
    rows = ((*pair.scores[behavior.name], pair) for pair in pairs)
    return [(x, y, pair) for x, y, pair in rows if x is not None and y is not None]


def _candidates(behavior: BehaviorStatus, pairs: Sequence[Pair]) -> list[float]:
    return [y for pair in pairs if (y := pair.scores[behavior.name][1]) is not None]


def _way_apart(old: Sequence[float], new: Sequence[float]) -> int:
    """As `_way`, for scores that are not in pairs."""
    unit = max(map(abs, [*old, *new])) or 1.0
    x, y = np.array(old) / unit, np.array(new) / unit
    gap, error = y.mean() - x.mean(), math.sqrt(x.var() / len(x) + y.var() / len(y))
    return int(np.sign(gap)) if abs(gap) > 1.5 * error else 0


def _way(scored: Sequence[tuple[float, float, Pair]]) -> int:
    """1, -1, or 0: a change of shape can leave the mean where it was."""
    gaps = scaled_gaps([(x, y) for x, y, _ in scored])
    if abs(sum(gaps)) <= 1.5 * math.hypot(*gaps):
        return 0
    return 1 if sum(gaps) > 0 else -1


def summarize(behavior: BehaviorStatus, figures: Figures) -> str:
    moved = {"up": "went up", "down": "went down", "changed": "changed"}[figures["moved"]]
    text = f"{behavior.name} {moved}"
    if behavior.group is not None:
        text += f" in the group {one_line(behavior.group, 60)}"
    if "change" in figures and not behavior.vector:
        text += (
            f" (mean {figures['mean_reference']:.4g} to {figures['mean_candidate']:.4g}"
            f" over {figures['pairs_compared']:,} {behavior.unit})"
        )
    evidence = behavior.evidence
    text += f", beyond the tolerance of {behavior.epsilon:g}."
    if evidence.distance_lower > behavior.epsilon:
        text += f" The distance is at least {evidence.distance_lower:.3g}."
    one, own = _ONE.get(behavior.unit), "" if behavior.group is None else " of that group"
    began = f"; it began near {one} {evidence.onset:,}" if evidence.onset else ""
    return f"{text} Detected after {evidence.detected_at:,} {behavior.unit}{own}{began}."


def reply_text(outcome: Outcome) -> str:
    """A reply for people to read, with a note where its text does not tell the story."""
    if not isinstance(outcome, Reply):
        return f"[no reply: {outcome.reason}]"
    calls = (f"[calls {call.name}({call.arguments})]" for call in outcome.tool_calls)
    return " ".join([outcome.text, *calls]).strip() or f"[empty: {outcome.finish}]"


def _example(pair: Pair, behavior: BehaviorStatus) -> Example:
    def shown(outcome: Outcome) -> str:
        retried = (
            behavior.scorer == "failed" and isinstance(outcome, Reply) and outcome.retried_losses
        )
        return shorten(("[after a retry] " if retried else "") + reply_text(outcome), EXAMPLE_CHARS)

    def extracted(outcome: Outcome) -> str | None:
        return dict(outcome.extracted).get(behavior.name) if isinstance(outcome, Reply) else None

    x, y = pair.scores[behavior.name]
    return {
        "prompt": shorten(pair.prompt.text, EXAMPLE_CHARS),
        "reference": shown(pair.reference),
        "candidate": shown(pair.candidate),
        "reference_score": x,
        "candidate_score": y,
        "reference_extracted": extracted(pair.reference),
        "candidate_extracted": extracted(pair.candidate),
    }
