"""This module counts what requests add to a policy's totals."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from monitor.domain import traffic_problems
from monitor.domain.examples import message_in_full
from monitor.domain.messages import SIDES, Failure, Pair, Prompt, Reply, Side, lost_attempts
from monitor.domain.status import SUM, TIMINGS
from monitor.domain.traffic import NO_TWIN
from monitor.policy.costs import length_of
from monitor.reading.errors import BUSY
from monitor.rounds.scoring import Calls
from monitor.rounds.sides import NOT_ASKED


def calls_by_side(sides: Iterable[Side], pairs: Sequence[Pair]) -> dict[str, Calls]:
    return {
        side: [(pair.prompt, pair.outcomes[SIDES.index(side)]) for pair in pairs] for side in sides
    }


def tokens_of(prompt: Prompt, reply: Reply) -> tuple[int, int]:
    """Return the prompt and completion tokens as reported, or else at four characters each. Each
    step of an episode reads all that came before it."""
    read = length_of(prompt)
    written = len(reply.text) + len(reply.reasoning or "")
    written += sum(len(call.name) + len(call.arguments) for call in reply.tool_calls)
    if reply.messages:
        before, read, written = read, 0, 0
        for message in reply.messages:
            size = len(message_in_full(message))
            if message["role"] == "assistant":
                read, written = read + before, written + size
            before += size
    return (
        math.ceil(read / 4) if reply.prompt_tokens is None else reply.prompt_tokens,
        math.ceil(written / 4) if reply.completion_tokens is None else reply.completion_tokens,
    )


def tally(calls: Mapping[str, Calls]) -> Counter[str]:
    """Return what each side's calls add to the totals. `spent/calls` includes every lost attempt,
    and leaves out dropped requests, for which no provider charges."""
    counts: Counter[str] = Counter()
    for side, side_calls in calls.items():
        for prompt, outcome in side_calls:
            counts[f"requests/{side}"] += isinstance(outcome, Reply) or outcome != NOT_ASKED
            turned_away = isinstance(outcome, Failure) and outcome.status in BUSY
            counts["spent/calls"] += (
                outcome.retried_losses or 0 if turned_away else lost_attempts(outcome)
            )
            if outcome.retried_losses:
                counts[f"retried_losses/{side}"] += outcome.retried_losses
            if isinstance(outcome, Failure):
                counts[f"failures/{side}/{outcome.kind}/{outcome.reason}"] += 1
                continue
            counts[f"replies/{side}/{_finish_label(outcome)}"] += 1
            for name, buckets in TIMINGS.items():
                value = getattr(outcome, name)
                if value is not None or name == "latency":
                    value = value or 0.0
                    bucket = next(limit for limit in buckets if value <= float(limit))
                    counts[f"{name}/{side}/{bucket}"] += 1
                    counts[f"{name}/{side}/{SUM}"] += round(value * 1e6)
            read, written = tokens_of(prompt, outcome)
            counts[f"tokens/{side}/prompt"] += read
            counts[f"tokens/{side}/completion"] += written
            counts["spent/calls"] += 1
            counts["spent/replies"] += 1
            counts["spent/tokens"] += read + written
    return counts


def tally_posted(rows: Mapping[str, Calls]) -> dict[str, int]:
    """Return what posted rows add to the totals. They are neither paid for nor timed here."""
    counted = "requests/", "failures/", "replies/"
    return {key: count for key, count in tally(rows).items() if key.startswith(counted)}


def tally_unpaid(calls: Calls) -> dict[str, int]:
    """Return what takes the cost of these calls of the reference out of the totals again."""
    counts = tally({"reference": calls})
    costs = {key: -n for key, n in counts.items() if key.startswith(("spent/", "tokens/"))}
    return costs | {"unpaid/reference": counts["spent/calls"]} if calls else {}


def paid_calls(totals: Mapping[str, float], side: str) -> int:
    """Return one side's part of `spent/calls`."""
    free = {f"failures/{side}/lost/{reason}" for reason in BUSY.values()}
    paid = f"replies/{side}/", f"failures/{side}/lost/", f"retried_losses/{side}"
    made = sum(n for key, n in totals.items() if key.startswith(paid) and key not in free)
    return int(made - totals.get(f"unpaid/{side}", 0))


def commonest_failure(calls: Mapping[str, Iterable[tuple[Prompt, object]]]) -> str | None:
    failures: dict[str, list[str]] = {}
    for side, side_calls in calls.items():
        for _, outcome in side_calls:
            if isinstance(outcome, Failure):
                failures.setdefault(f"{side}: {outcome.reason}", []).append(outcome.detail)
    # Pairs that were never asked are the effect of something else.
    kinds = sorted(
        failures, key=lambda kind: (kind.endswith(NOT_ASKED.reason), -len(failures[kind]))
    )
    if kinds and kinds[0].endswith(f": {NO_TWIN.reason}"):
        return traffic_problems.no_twins(SIDES.index(kinds[0].partition(":")[0]))
    return f"{kinds[0]}: {failures[kinds[0]][0]}" if kinds else None


def _finish_label(reply: Reply) -> str:
    if not (name := (reply.unknown_finish or "").lower()):
        return reply.finish
    return name if re.fullmatch(r"[a-z0-9_.-]{1,40}", name) else "other"
