"""Which pairs show a difference, and which parts of them."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from monitor.domain.excerpts import Texts, excerpts
from monitor.domain.messages import Outcome, Pair, Prompt, Reply, ToolCall, content_text
from monitor.domain.numbers import scaled_gaps
from monitor.domain.text import well_formed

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


def extracted_for(outcome: Outcome, behavior: str) -> str | None:
    """Return the words that a reply's score went by, if its scorer has said."""
    return dict(outcome.extracted).get(behavior) if isinstance(outcome, Reply) else None


def reply_excerpts(x: Outcome, y: Outcome, limit: int, behavior: str = "") -> Texts:
    """Return the parts that tell two replies apart, and those that the behavior's scores went by.
    Tool calls get up to half of the room, or more if the words leave it."""
    words, found = (
        (words_of(x), words_of(y)),
        (extracted_for(x, behavior), extracted_for(y, behavior)),
    )
    room = max(limit // 2, limit - max(map(len, words)) - 1)
    calls = excerpts(calls_text(x), calls_text(y), room, found)
    words = excerpts(*words, limit - max(map(len, calls)) - any(calls), found)
    return f"{words[0]} {calls[0]}".strip(), f"{words[1]} {calls[1]}".strip()
