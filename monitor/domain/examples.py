"""This module chooses the pairs that show a difference, and puts their messages into text."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from monitor.domain.episodes import tool_uses
from monitor.domain.excerpts import Texts, excerpts
from monitor.domain.messages import Outcome, Pair, Prompt, Reply, ToolCall, content_text
from monitor.domain.numbers import scaled_gaps
from monitor.domain.text import well_formed

USUALLY = "usually "
"""An extract that begins so compares a reply with what its prompt usually gives."""
_ESCAPE = re.compile(r"\\\\|(?:\\u(?!00[0-7])[0-9a-fA-F]{4})+")


def scored(behavior: str, pairs: Sequence[Pair]) -> list[tuple[float, float, int]]:
    """Return both scores and the index of each pair that has both."""
    rows = ((*pair.scores[behavior], index) for index, pair in enumerate(pairs))
    return [(x, y, index) for x, y, index in rows if x is not None and y is not None]


def direction_of(rows: Sequence[tuple[float, float, int]]) -> int:
    """Return 1 if the scores went up, -1 if down, and 0 if the mean has not clearly moved."""
    gaps = scaled_gaps([(x, y) for x, y, _ in rows])
    if abs(sum(gaps)) <= 1.5 * math.hypot(*gaps):
        return 0
    return 1 if sum(gaps) > 0 else -1


def ranked(behavior: str, pairs: Sequence[Pair]) -> list[int]:
    """Return each prompt's pair that differs most the way the behavior moved, as indexes into
    `pairs`. The largest difference comes first, and of equal ones those that show how the use of
    a tool has changed."""
    rows = scored(behavior, pairs)
    way = direction_of(rows)
    if uses := tool_uses([pair.reference for pair in pairs], [pair.candidate for pair in pairs]):
        rows.sort(key=lambda row: not uses[0].shows_in(pairs[row[2]]))
    rows.sort(key=lambda row: -(way * (row[1] - row[0]) if way else abs(row[1] - row[0])))
    distinct: dict[str, int] = {}
    for x, y, index in rows:
        if x != y:  # A pair file need not have prompts, and then the reply tells pairs apart.
            pair = pairs[index]
            text = str(index) if pair.prompt.textless else pair.prompt.text
            distinct.setdefault(text or reply_text(pair.candidate), index)
    return list(distinct.values())


def message_text(content: object) -> str:
    """Return a message's text, with a note for each part that is not text."""
    listed = content if isinstance(content, list) else []
    parts = [part for part in listed if isinstance(part, dict)]
    others = [f"[{part.get('type')}]" for part in parts if "text" not in part]
    return " ".join(filter(None, [content_text(content), *others]))


def last_turn(prompt: Prompt) -> str:
    """Return what the user asked last."""
    asked = [message for message in prompt.messages if message.get("role") == "user"]
    return message_text(asked[-1].get("content")) if asked else prompt.text


def call_text(call: ToolCall) -> str:
    return f"{call.name}({unescaped(call.arguments)})"


def unescaped(arguments: str) -> str:
    """Return JSON with its escapes decoded, since some servers escape all but ASCII."""

    def decoded(match: re.Match[str]) -> str:
        return match[0] if match[0] == "\\\\" else well_formed(json.loads(f'"{match[0]}"'))

    return _ESCAPE.sub(decoded, arguments)


def message_in_full(message: Mapping[str, Any]) -> str:
    """Return a message's text, followed by its tool calls."""
    calls = message.get("tool_calls") or ()
    functions = [call.get("function") for call in calls if isinstance(call, dict)]
    calls = (
        ToolCall(str(function.get("name")), str(function.get("arguments")))
        for function in functions
        if isinstance(function, dict)
    )
    return "\n".join([message_text(message.get("content")), *map(call_text, calls)]).strip()


def calls_text(outcome: Outcome) -> str:
    calls = outcome.tool_calls if isinstance(outcome, Reply) else ()
    return " ".join(f"[calls {call_text(call)}]" for call in calls)


def words_of(outcome: Outcome) -> str:
    """Return a reply's text without its tool calls, or a note if there is nothing to read."""
    if not isinstance(outcome, Reply):
        return f"[no reply: {outcome.reason}]"
    return outcome.text.strip() or ("" if outcome.tool_calls else f"[empty: {outcome.finish}]")


def reply_text(outcome: Outcome) -> str:
    """Return a reply for people to read: its text or a note, and then its tool calls."""
    return f"{words_of(outcome)} {calls_text(outcome)}".strip()


def extracted_for(outcome: Outcome, behavior: str) -> str | None:
    """Return the words that a reply's score went by, if its scorer has said."""
    return dict(outcome.extracted).get(behavior) if isinstance(outcome, Reply) else None


def reply_excerpts(x: Outcome, y: Outcome, limit: int, behavior: str = "") -> Texts:
    """Return the parts that tell two replies apart, and those that the behavior's scores went by.
    Tool calls get up to half of the room, or more if the words leave it."""
    words = words_of(x), words_of(y)
    extracts = extracted_for(x, behavior), extracted_for(y, behavior)
    room = max(limit // 2, limit - max(map(len, words)) - 1)
    calls = excerpts(calls_text(x), calls_text(y), room, extracts)
    words = excerpts(*words, limit - max(map(len, calls)) - any(calls), extracts)
    return f"{words[0]} {calls[0]}".strip(), f"{words[1]} {calls[1]}".strip()
