"""This module sorts an answer as a reply, with the way it ended, or as a failure."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from monitor.domain.messages import Failure, Outcome, Reply, ToolCall
from monitor.domain.reasoning import tidy
from monitor.domain.text import one_line, well_formed
from monitor.reading.dialects import DIALECTS
from monitor.reading.errors import BROKEN_CALL, any_of, classify, status_within
from monitor.reading.model import Answer, Call, Ending, Part, Result, Text, Unknown, Usage
from monitor.reading.parts import parts_of
from monitor.reading.values import SHAPE_ERRORS, as_text

UNRECOGNIZED = Failure("lost", "malformed", "the reply is in no known format")


def _spelled(reason: str) -> str:
    """Return what `tool-calls`, `TOOL_CALLS` and `FinishReason.TOOL_CALLS` have in common."""
    return reason.removeprefix("FinishReason.").lower().replace("-", "_")


FINISHES: dict[str, Ending] = {
    _spelled(reason): ending
    for dialect in DIALECTS.values()
    for ending, reasons in dialect.finishes.items()
    for reason in reasons.split()
}
# Other servers word their reasons in many more ways.
_WORDINGS: dict[Ending, re.Pattern[str]] = {
    "broken_call": BROKEN_CALL,
    "filtered": any_of(
        "filter|safety|recitation|blocklist|prohibited|guardrail|moderat|sensitive|refus|toxic"
    ),
    "context_length": any_of("context (length|window)", "error limit"),
    "length": any_of("length", "max (output |new |completion )?tokens", "token limit|repetition"),
    "lost": any_of("error|abort|cancel|fail|timed? out|overload|insufficient|interrupt"),
}
_COUNTS = [
    (field, names.split(" + "))
    for dialect in DIALECTS.values()
    for usage in dialect.usages
    for field, names in zip(Usage._fields, usage, strict=True)
    if names
]


def outcome_of(answer: Answer, sent: Iterable[str] = ()) -> Outcome:
    """Return what an answer comes to. An error is not judged by what it quotes of the texts that
    were `sent`, and is never dropped: whoever recorded it may have tried again."""
    if answer.error:
        text = as_text({"error": answer.error})
        outcome = classify(status_within(answer.error), text, 0, sent)
        failure = Failure("lost", "reported", "the answer is an error")
        return outcome if isinstance(outcome, Reply) else failure
    if answer.content is None:
        return Failure("lost", "no_choices", "the answer holds no reply")
    try:
        parts = _last_step(parts_of(answer.content))
        reply = _reply(answer, parts)
    except SHAPE_ERRORS:
        return UNRECOGNIZED
    reason = one_line(as_text(answer.finish), 100) if answer.finish else ""
    ending = ending_of(reason)
    if any(isinstance(part, Text) and part.kind == "refusal" and part.text for part in parts):
        ending = "filtered"
    if ending == "lost":
        return Failure("lost", "aborted", f"the reply ended with the reason {reason}")
    if ending == "broken_call":
        return replace(reply, tool_calls=(ToolCall("", ""),))
    # A part of an unknown kind loses nothing else. If there is nothing else, it may be the reply.
    is_unread = not (reply.text or reply.tool_calls or ending == "filtered")
    if is_unread and any(isinstance(part, Unknown) for part in parts):
        return UNRECOGNIZED
    if ending is None:
        return replace(reply, unknown_finish=reason or "missing")
    return reply if ending == "stop" else replace(reply, finish=ending)


def ending_of(reason: str) -> Ending | None:
    """Return the kind of a finish reason, or None if it is not known."""
    if not reason:
        return None
    matches = (ending for ending, pattern in _WORDINGS.items() if pattern.search(reason))
    return FINISHES.get(_spelled(reason)) or next(matches, None)


def count(value: object) -> int | None:
    """Return a server's token count, or None if the value is not one."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 else None


def label(value: object) -> str | None:
    """Return a server's name or id on one line, or None if the value is not one."""
    return one_line(value) if isinstance(value, str) and value else None


def tool_call(name: object, arguments: Any) -> ToolCall:
    return ToolCall(label(name) or "", well_formed(Call(None, None, arguments).text))


def _last_step(parts: list[Part]) -> list[Part]:
    """Return what an agent said or called after the last result that it went on from."""
    start = step = 0
    for index, part in enumerate(parts):
        if isinstance(part, Result):
            step = index + 1
        elif isinstance(part, Call) or (isinstance(part, Text) and part.text):
            start = step
    return parts[start:]


def _reply(answer: Answer, parts: list[Part]) -> Reply:
    def joined(kind: str) -> str:
        return "".join([part.text for part in parts if type(part) is Text and part.kind == kind])

    calls = (part for part in parts if isinstance(part, Call))
    reply = Reply(
        text=joined("answer") or joined("refusal") or joined("commentary"),
        reasoning=joined("thought") or None,
        tool_calls=tuple(tool_call(call.name, call.arguments) for call in calls),
        logprobs=tuple(map(_logprob, (answer.logprobs or ())[:20])),
        model=label(answer.model),
        fingerprint=label(answer.fingerprint),
        id=label(answer.id),
        **tokens_in(answer.usage),
    )
    return tidy(reply)


def _logprob(token: tuple[object, Any]) -> tuple[str, float]:
    """Return a token with its log-probability. Null and minus infinity become -100."""
    text, value = token
    is_finite = value is not None and -100 < value < 1
    return well_formed(str(text)), float(value) if is_finite else -100.0


def tokens_in(usage: Any) -> dict[str, Any]:
    """Return the counts in any dialect's usage. Dialects share names, so the fullest sum counts."""
    if not (usage and isinstance(usage, dict)):
        return {}

    def number(path: str) -> int | None:
        outer, _, inner = path.partition(".")
        if not inner:
            return count(usage.get(outer))
        return count(nest.get(inner)) if isinstance(nest := usage.get(outer), dict) else None

    counts: dict[str, int] = {}
    for field, (first, *more) in _COUNTS:
        if (total := number(first)) is not None:
            total += sum(number(path) or 0 for path in more)
            counts[field] = max(total, counts.get(field, 0))
    return counts
