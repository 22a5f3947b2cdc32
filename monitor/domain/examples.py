"""Which pairs show a difference, and which parts of them."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from os.path import commonprefix
from typing import Any

from monitor.domain.numbers import scaled_gaps
from monitor.domain.probes import Outcome, Pair, Prompt, Reply, ToolCall, content_text
from monitor.domain.text import both_ends, well_formed

_ESCAPE = re.compile(r"\\\\|(?:\\u(?!00[0-7])[0-9a-fA-F]{4})+")


def scored(behavior: str, pairs: Sequence[Pair]) -> list[tuple[float, float, int]]:
    """Both scores and the index of each pair that has them."""
    rows = ((*pair.scores[behavior], index) for index, pair in enumerate(pairs))
    return [(x, y, index) for x, y, index in rows if x is not None and y is not None]


def way_of(rows: Sequence[tuple[float, float, int]]) -> int:
    """1, -1, or 0: a change of shape can leave the mean where it was."""
    gaps = scaled_gaps([(x, y) for x, y, _ in rows])
    if abs(sum(gaps)) <= 1.5 * math.hypot(*gaps):
        return 0
    return 1 if sum(gaps) > 0 else -1


def ranked(behavior: str, pairs: Sequence[Pair]) -> list[int]:
    """For each prompt, the index of its pair that differs most the way the behavior moved; largest
    first."""
    rows = scored(behavior, pairs)
    way = way_of(rows)
    rows.sort(key=lambda row: -(way * (row[1] - row[0]) if way else abs(row[1] - row[0])))
    distinct: dict[str, int] = {}
    for x, y, index in rows:
        if x != y:  # a pair file need not have prompts; then the reply tells pairs apart
            pair = pairs[index]
            text = str(index) if pair.prompt.textless else pair.prompt.text
            distinct.setdefault(text or reply_text(pair.candidate), index)
    return list(distinct.values())


def message_text(content: object) -> str:
    """With a note for each part that is not text."""
    parts = (
        [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    )
    others = [f"[{part.get('type')}]" for part in parts if "text" not in part]
    return " ".join(filter(None, [content_text(content), *others]))


def last_turn(prompt: Prompt) -> str:
    """What the user asked last."""
    asked = [message for message in prompt.messages if message.get("role") == "user"]
    return message_text(asked[-1].get("content")) if asked else prompt.text


def call_text(call: ToolCall) -> str:
    """JSON may spell any letter as an escape, and servers do so with all but ASCII."""

    def spelled(match: re.Match[str]) -> str:
        return match[0] if match[0] == "\\\\" else well_formed(json.loads(f'"{match[0]}"'))

    return f"{call.name}({_ESCAPE.sub(spelled, call.arguments)})"


def message_in_full(message: Mapping[str, Any]) -> str:
    """With its tool calls."""
    made = message.get("tool_calls")
    made = [own.get("function") for own in made if isinstance(own, dict)] if made else []
    calls = (
        ToolCall(str(f.get("name")), str(f.get("arguments"))) for f in made if isinstance(f, dict)
    )
    return "\n".join([message_text(message.get("content")), *map(call_text, calls)]).strip()


def calls_text(outcome: Outcome) -> str:
    calls = outcome.tool_calls if isinstance(outcome, Reply) else ()
    return " ".join(f"[calls {call_text(call)}]" for call in calls)


def words_of(outcome: Outcome) -> str:
    """A reply without its tool calls, or a note where there is nothing to read."""
    if not isinstance(outcome, Reply):
        return f"[no reply: {outcome.reason}]"
    return outcome.text.strip() or ("" if outcome.tool_calls else f"[empty: {outcome.finish}]")


def reply_text(outcome: Outcome) -> str:
    """A reply for people to read, with a note where its text does not tell the story."""
    return f"{words_of(outcome)} {calls_text(outcome)}".strip()


def excerpt(text: str, other: str, limit: int) -> str:
    """At most `limit` characters of a text: from just before it first differs from the other, and
    from its end, where a final answer stands."""
    if max(len(text), len(other)) <= limit:
        return text
    same = len(commonprefix([text, other]))  # noqa: RUF071 - these are no paths
    start = max(same - limit // 6, 0)
    if not start:
        return both_ends(text, limit, limit // 2)
    start = text.find(" ", start, same) + 1 or start
    return "… " + both_ends(text[start:], limit - 2, limit // 2)


def reply_excerpt(outcome: Outcome, other: Outcome, limit: int) -> str:
    """Tool calls get up to half of the room, or more if the words leave it."""
    words, calls = words_of(outcome), calls_text(outcome)
    calls = excerpt(calls, calls_text(other), max(limit // 2, limit - len(words) - 1))
    return f"{excerpt(words, words_of(other), limit - len(calls) - bool(calls))} {calls}".strip()
