"""This scorer notices replies that a prompt has never given. `betting/memory/usual.py` learns those
that it usually gives, and `rounds/remembering.py` does the scoring."""

import json
from contextlib import suppress

import regex
from pydantic import Field

from monitor.config.fields import Count
from monitor.domain.errors import InputError
from monitor.domain.messages import Prompt, Reply, ToolCall
from monitor.scorers.base import MAX_LEARN, NEEDS_MEMORY, UNSPACED, YesNo
from monitor.scorers.extraction import marks
from monitor.scorers.extraction.kind import READ_CHARS
from monitor.scorers.extraction.prose import first_sentence

_OPENING = regex.compile(rf"(?:\s*+(?:[{UNSPACED}]|[^\s{UNSPACED}]{{1,200}}+)){{1,12}}")


class Unusual(YesNo):
    """The score is 1 for a reply that its prompt never gave while it was being learned."""

    usual_epsilon = 0.01
    usual_direction = "up"
    flags_faults = True

    learn: Count = Field(20, ge=2, le=MAX_LEARN)

    def learns(self) -> int:
        return self.learn

    def gist(self, prompt: Prompt, reply: Reply) -> str:
        """Return the reply's tool calls, or else its marked answer, or else its opening words."""
        if reply.tool_calls:
            return " ".join(sorted(map(_call_text, reply.tool_calls)))
        if reply.turned_down:
            return f"[{reply.finish}]"
        asked = marks.asks_for_brackets(prompt.text)
        found = marks.find(reply.text[-READ_CHARS:], asked=asked)
        if mark := next((mark for mark in found if mark.how != "aside"), None):
            return _opening(first_sentence(mark.text).strip(" *.()"))
        return _opening(reply.text)

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        raise InputError(f"unusual {NEEDS_MEMORY}")


def _opening(text: str) -> str:
    return match[0] if (match := _OPENING.match(text)) else ""


def _call_text(call: ToolCall) -> str:
    """Return a call without the differences of spacing, order and escapes that servers add."""
    with suppress(ValueError, RecursionError):
        arguments = json.loads(call.arguments or "{}")
        return f"{call.name}({json.dumps(arguments, sort_keys=True, ensure_ascii=False)})"
    return f"{call.name}({call.arguments})"
