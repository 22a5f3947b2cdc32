"""This module finds the reply in a value of any dialect, whole or as the events of a stream."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from monitor.domain.messages import Reply, content_text
from monitor.reading.dialects import DIALECTS
from monitor.reading.model import Answer, Call, Dialect, Fields, Message, Result, Text, Unknown
from monitor.reading.outcomes import ending_of, outcome_of
from monitor.reading.parts import (
    is_item,
    is_part,
    json_text,
    methods,
    parts_of,
    recognized,
    role_of,
    turn_of,
)
from monitor.reading.requests import Request, split_reply, tool_call_of
from monitor.reading.streams import DialectStream, StreamError, is_error
from monitor.reading.values import SHAPE_ERRORS, decoded, wraps_messages

_KEYS = [key for dialect in reversed(DIALECTS.values()) for key in dialect.reply_keys]
_ERROR_KEYS = {"error", "type", "request_id", "object", "message", "code", "param"}
_SERVER_SENT = re.compile(r"[\s\ufeff]*+(?::[^\n]*+\s++)*+(?:(?:event|id): ?\S++\s++)*+data: ?\{")
_JSON_LINES = re.compile(r'\{".*\}\r?\n\{"')
_FIRST_EVENTS = 8


def answer_of(value: Any, request: Request | None = None, *, logged: bool = False) -> Answer:
    """Return the answer in a value. What no dialect recognizes becomes an `Unknown` part, unless
    it is the JSON that the `request` asked for.

    A text is the reply's words, unless it is a whole response or stream, which says how it ended.
    A log keeps any value as text, so a `logged` one may be a mere message as well.
    """
    parsed, is_text = decoded(value), isinstance(value, str)
    with suppress(*SHAPE_ERRORS):
        answer = _in_events(parsed) if isinstance(parsed, str) else structured_answer(parsed)
        if answer and (logged or not is_text or isinstance(parsed, str) or _is_whole(answer)):
            return answer
        if request and isinstance(value, dict | list) and request.asks_for_json:
            return Answer(json_text(value) or Unknown(value))
    if is_text:
        is_words = not (wraps_messages(value) if logged else _SERVER_SENT.match(value))
        return Answer(value if is_words else Unknown(value))
    return Answer(Unknown(value) if isinstance(value, dict | list) else value)


def span_answer(attributes: Fields, request: Request | None) -> Answer | None:
    """Return the reply that a span has captured, or None. Raise SHAPE_ERRORS if that is broken."""
    captured = (method(attributes) for method in methods("span_reply"))
    value = next((value for value in captured if value not in (None, [], {})), None)
    return None if value is None else answer_of(value, request)


def structured_answer(value: Any) -> Answer | None:
    """Return the answer in a value that some dialect recognizes, or None. Raise SHAPE_ERRORS."""
    if isinstance(value, Answer):
        return value
    if isinstance(value, list):
        single = None if value[1:] else _in_list(value)
        return single if single and single.finish else _in_events(value) or _in_list(value)
    if not isinstance(value, dict):
        return None
    answer = recognized("response", value)
    if is_error(value) and (answer or value.keys() <= _ERROR_KEYS):
        return Answer(error=value.get("error") or value)
    inner = (structured_answer(decoded(value[key])) for key in _KEYS if key in value)
    if answer := answer or next(filter(None, inner), None):
        return answer
    return _in_list([value]) if "type" in value or "from" in value or is_item(value) else None


def ending_answer(request: Request) -> Answer | None:
    """Return the reply that ends a conversation, if one does."""
    if not request.last_turns:
        return None
    try:
        answer, (_, last) = _joined(request.last_turns), split_reply(request.messages)
    except SHAPE_ERRORS:
        return Answer(Unknown(request.last_turns))
    if last and last[-1]["content"] and all(type(part) is Unknown for part in answer.content):
        answer.content = last  # This is the JSON that was asked for.
    return answer


def with_details(answer: Answer, finish: Any, usage: Any = None, model: Any = None) -> Answer:
    """Return the answer with what a row says beside it. A reason for trouble always stays."""
    is_trouble = ending_of(str(answer.finish or "")) not in (None, "stop")
    if not finish or (is_trouble and ending_of(str(finish)) != "lost"):
        finish = answer.finish
    return replace(answer, finish=finish, usage=usage or answer.usage, model=model or answer.model)


def logged_reply(messages: Sequence[Fields]) -> Reply | None:
    """Return the assistant's messages as the reply that a prompt keeps, if they are one."""
    with suppress(*SHAPE_ERRORS):
        if messages and isinstance(reply := outcome_of(_joined(messages)), Reply):
            return Reply(reply.text, reply.finish, tool_calls=reply.tool_calls)
    return None


def message_of(reply: Reply) -> Message:
    """Return a reply as an assistant's message, without its reasoning."""
    listed = enumerate(reply.tool_calls, 1)
    calls = [tool_call_of(f"call_{number}", Call(None, *call)) for number, call in listed]
    if not calls:
        return {"role": "assistant", "content": reply.text}
    return {"role": "assistant", "content": reply.text or None, "tool_calls": calls}


def sent_texts(messages: Sequence[Fields]) -> Iterator[str]:
    return (content_text(message.get("content")) for message in messages)


def is_stream(items: list[Any]) -> bool:
    return _dialect_of([decoded(event) for event in items[:_FIRST_EVENTS]]) is not None


def _is_whole(answer: Answer) -> bool:
    """Return whether an answer ends as a server's does, and not as a model's JSON might."""
    if isinstance(answer.error, dict):
        return "message" in answer.error
    return bool(answer.finish and (answer.usage or ending_of(str(answer.finish))))


def _in_list(items: list[Any]) -> Answer | None:
    """Read a list of choices, of a conversation's messages, or of one message's parts."""
    match items:
        case [list() as first, *_]:
            return structured_answer(first)
        case [_, *_] if are_choices(items):
            return _first_choice(items)
    turns = list(map(turn_of, items))
    if not any(turns):
        if items and (choice := recognized("response", items[0])) and choice.content is not None:
            return choice
        # Several objects with a mere `text` are rather a model's list than its message's parts.
        is_data = items[1:] and all(type(item) is dict and [*item] == ["text"] for item in items)
        return Answer(items) if any(map(is_part, items)) and not is_data else None
    start = len(items)
    while start and not _is_asking(turns[start - 1]):
        start -= 1
    return _joined(items[start:]) if items[start:] else Answer()


def are_choices(items: list[Any]) -> bool:
    """Return whether a list has choices, and not steps."""
    roles = (type(item) is dict and "type" not in item and item.get("role") for item in items)
    return all(role in ("assistant", "model") for role in roles)


def _is_asking(turn: Any) -> bool:
    is_users = bool(turn) and role_of(turn) in ("system", "developer", "user")
    return is_users and not any(isinstance(part, Result) for part in parts_of(turn))


def _first_choice(choices: list[Any]) -> Answer:
    """Return the first choice. Some tracers give each of its calls a message, as if a choice."""
    answer = _joined(choices[:1])
    parts = answer.content = parts_of(answer.content)
    seen = {(part.name, part.text) for part in parts if isinstance(part, Call)}
    for more in map(parts_of, choices[1:]):
        calls = [part for part in more if isinstance(part, Call)]
        if not any(isinstance(part, Text) and part.text for part in more):
            parts += [call for call in calls if (call.name, call.text) not in seen]
    return answer


def _joined(items: Sequence[Any]) -> Answer:
    """Return the assistant's last turns as one answer, which ends as the last of them does."""
    content: list[Any] = []
    said = False
    for item in items:
        turn = turn_of(item)
        if turn and role_of(turn) in ("tool", None):
            content.append(Result(None, None))
            said = False
            continue
        parts = parts_of(turn or item)
        says = any(isinstance(part, Text) and part.text and part.kind == "answer" for part in parts)
        # OpenAI's SDK joins the messages of one response with nothing between them.
        content += ["\n"] * (said and says and "type" not in item) + parts
        said |= says
    answer = recognized("response", items[-1]) or Answer()
    answer.content = content
    return answer


def _in_events(value: str | list[Any]) -> Answer | None:
    """Return what a logged stream adds up to, or None if the value is no stream."""
    is_sent = isinstance(value, str) and _SERVER_SENT.match(value)
    if isinstance(value, str):
        if not (is_sent or _JSON_LINES.match(value)):
            return None
        lines = (line.removeprefix("data:").strip() for line in value.lstrip("\ufeff").split("\n"))
        value = [line for line in lines if line.startswith(("{", "[DONE]"))]
    first = [decoded(event) for event in value[:_FIRST_EVENTS]]
    if not (dialect := _dialect_of(first)):
        return next((Answer(error=one) for one in first if is_sent and is_error(one)), None)
    stream = DialectStream(dialect, strict=False)
    try:
        for event in value:
            if not stream.closed:
                stream.read(event) if isinstance(event, str) else stream.take(event)
    except StreamError as error:
        return Answer(error=decoded(str(error)))
    except SHAPE_ERRORS:
        return Answer([], "interrupted")
    return stream.assemble() if stream.complete else Answer([], "interrupted")


def _dialect_of(events: list[Any]) -> Dialect | None:
    """Return the dialect of the stream that begins so. A list of parts or of messages is none."""
    for event in events:
        if isinstance(event, dict) and not recognized("part", event):
            for dialect in DIALECTS.values():
                piece = dialect.event(event)
                if piece and (piece.finish or piece.error or piece.content is not None):
                    return dialect
            if turn_of(event):
                break
    return None
