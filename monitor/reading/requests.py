"""This module reads a request in any dialect, and gives it the shape of OpenAI's chat API."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.messages import content_text
from monitor.domain.text import one_line
from monitor.reading.dialects import DIALECTS
from monitor.reading.model import (
    OFFER,
    Attachment,
    Call,
    Fields,
    Message,
    Part,
    Result,
    Text,
    Turn,
    Unknown,
)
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
from monitor.reading.values import SHAPE_ERRORS, as_text, decoded, present, wraps_messages

UNSENDABLE = "a part that cannot be sent"
KEPT_BY_PROVIDER = "earlier turns that only the provider has"
SYSTEM = ("system", "developer")

_KEYS = [key for dialect in reversed(DIALECTS.values()) for key in dialect.request_keys]
_BODY = {*_KEYS, *(key for dialect in DIALECTS.values() for key in dialect.setting_keys)}
_AS_JSON = ("stop", "stop_sequences", "response_format", "tool_choice", "tools")


class Unreadable(InputError):
    """No dialect recognizes a request, or it is broken. The message says why, and the fix."""


class FailedResult(dict[str, Any]):
    """This is a tool's message that its dialect has marked as an error. The chat API has no key
    for that, so it is sent and hashed like any other."""


@dataclass(frozen=True)
class Request:
    """A `Request` is a conversation, which may end with its reply.

    Attributes:
        tools: The functions on offer, without a provider's built-in tools such as web search.
        settings: The rest of its body, with the chat API's names added.
        last_turns: The assistant's turns that end it, as they were written.
        unknown_at: The index of the first message that has lost a part of an unknown kind.
    """

    messages: list[Message]
    tools: list[Message] = field(default_factory=list)
    settings: Fields = field(default_factory=dict)
    last_turns: Sequence[Any] = ()
    unknown_at: int | None = None

    def obstacle(self, *, ends_with_reply: bool = False) -> str | None:
        """Return what keeps the request from being sent again, or None."""
        sent = len(split_reply(self.messages)[0]) if ends_with_reply else len(self.messages) + 1
        if self.unknown_at is not None and self.unknown_at < sent:
            return UNSENDABLE
        first = next((turn["role"] for turn in self.messages if turn["role"] not in SYSTEM), None)
        kept = first == "tool" or self.settings.get("previous_response_id")
        return KEPT_BY_PROVIDER if kept else None

    @property
    def asks_for_json(self) -> bool:
        shape = self.settings.get("response_format") or ""
        return "json" in str(shape) or _mention_json(self.messages)

    def with_system(self, system: Any) -> "Request":
        """Return the request with a system prompt, which may be in any dialect, put first."""
        with _readable():
            parts = (part for part in parts_of(system) if isinstance(part, Text))
            text = "\n\n".join(part.text for part in parts if part.text)
        message = {"role": "system", "content": text}
        if not text or self.messages[:1] == [message]:
            return self
        moved = None if self.unknown_at is None else self.unknown_at + 1
        return replace(self, messages=[message, *self.messages], unknown_at=moved)

    def completed(self, body: Fields, *, override: bool = False) -> "Request":
        """Return the request with the settings, tools and system prompt that it lacks from `body`.
        With `override`, the body's settings replace those that it has."""
        with _readable():
            found = settings_of(body)
            tools = self.tools or tools_of(found.get("tools"))
        settings = {**self.settings, **found} if override else {**found, **self.settings}
        request = replace(self, tools=tools, settings=settings)
        if any(message["role"] in SYSTEM for message in self.messages):
            return request
        return request.with_system(found.get("instructions"))


def request_of(value: Any) -> Request | None:
    """Return the request in a prompt's text, a list of messages or a body, or None if the value is
    empty. Raise Unreadable. A text that holds other JSON is a prompt like any other."""
    if (parsed := decoded(value)) in (None, [], {}) or not str(parsed).strip():
        return None
    with _readable():
        if request := _request(parsed, in_body=parsed is value and not isinstance(value, str)):
            return request
    if isinstance(value, str) and not wraps_messages(value):
        return Request([{"role": "user", "content": value}])
    keys = (
        f" (it has {one_line(repr([*parsed][:5])[1:-1], 80)})" if isinstance(parsed, dict) else ""
    )
    raise Unreadable(f"the request is in no known format{keys}; give a list of messages, or a text")


def span_request(attributes: Fields) -> Request | None:
    """Return the request that a span has captured, or None. Raise Unreadable."""
    with _readable():
        captured = (request_of(method(attributes)) for method in methods("span_request"))
        if not (request := next(filter(None, captured), None)):
            return None
        for method in methods("span_settings"):
            request = request.completed(method(attributes))
    return request


def completed_by_span(request: Request, attributes: Fields) -> Request:
    """Return a logged request with whatever can be read in the attributes of its span."""
    for method in methods("span_settings"):
        with suppress(Unreadable, *SHAPE_ERRORS):
            request = request.completed(method(attributes))
    return request


def settings_of(body: Fields) -> dict[str, Any]:
    """Return a body's fields, with its settings under the chat API's names as well."""
    settings = present(body)
    for method in methods("settings"):
        found = method(body).items()
        settings |= {
            name: value for name, value in found if value is not False and value is not None
        }
    return settings | {name: decoded(settings[name]) for name in _AS_JSON if name in settings}


def tools_of(listed: Any) -> list[Message]:
    """Return the functions in a list of tools. A tool may be JSON text, or only its name."""
    functions = []
    with _readable():
        if isinstance(listed := decoded(listed), dict):  # Vercel's AI SDK has them by name.
            listed = [{"name": name, **tool} for name, tool in listed.items()]
        for entry in map(decoded, listed or ()):
            for tool in recognized("tools", {"name": entry} if isinstance(entry, str) else entry):
                optional = {key: tool.get(key) for key in ("description", "strict")}
                optional["parameters"] = decoded(tool.get("parameters")) or None
                known = {key: value for key, value in optional.items() if value is not None}
                functions.append({"name": _name(tool["name"]), **known})
    return functions


def split_reply(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """Split the messages into the conversation, and the assistant's messages that end it."""
    end = len(messages)
    while end and messages[end - 1]["role"] == "assistant":
        end -= 1
    return list(messages[:end]), list(messages[end:])


def tool_call_of(identifier: Any, call: Call) -> Message:
    function = {"name": call.name, "arguments": call.text}
    return {"id": identifier, "type": "function", "function": function}


def content_of(parts: Iterable[Part]) -> Any:
    """Return a message's content: one text, a list of parts, or None."""
    listed = [
        {"type": "text", "text": part.text} if isinstance(part, Text) else part.part
        for part in parts
        if isinstance(part, Attachment) or (isinstance(part, Text) and _is_said(part))
    ]
    return listed[0]["text"] if len(listed) == 1 and "text" in listed[0] else listed or None


@contextmanager
def _readable(what: str = "a turn") -> Iterator[None]:
    """Turn the errors that a value of the wrong shape causes into Unreadable."""
    try:
        yield
    except Unreadable:
        raise
    except InputError as error:
        raise Unreadable(f"{what} {error}") from None
    except SHAPE_ERRORS as error:
        fault = f"lacks {error}" if isinstance(error, KeyError) else "has the wrong shape"
        raise Unreadable(f"a message or a tool {fault}; correct it, or remove the row") from None


def _request(value: Any, *, in_body: bool) -> Request | None:
    """Return the request in a value. A text or a list of parts is one only `in_body`."""
    match value:
        case [list() as first, *_] if not turn_of(first):
            return _request(first, in_body=False)
        case list() if any(turn_of(item) or is_item(item) for item in value):
            return conversation_of(value)
        case str(text) | [str(text)] if in_body and text.strip():
            return Request([{"role": "user", "content": text}])
        case list() if in_body and any(recognized("part", item) for item in value):
            return conversation_of([Turn("user", value)])
        case dict() if (turn := turn_of(value)) and "model" not in value:
            return conversation_of([turn])
        case dict():
            # A prompt may itself be JSON, with a key like `input`.
            is_body = "model" in value or value.keys() <= _BODY
            for key in filter(value.get, _KEYS):
                inner = _request(
                    parsed := decoded(value[key]), in_body=is_body and parsed is value[key]
                )
                if not inner and is_body and isinstance(value[key], str):
                    inner = request_of(value[key])
                if inner:
                    system = value.get("system") or settings_of(value).get("instructions")
                    return inner.with_system(system).completed(value)
    return None


def conversation_of(items: Sequence[Any]) -> Request:
    """Return the messages with only the keys that an endpoint takes, and ids on calls and results.
    Raise Unreadable, but never for the reply that ends them, which must not decide what counts."""
    writer, end = _Writer(), len(items)
    while end and _is_assistants(items[end - 1]):
        end -= 1
    for number, item in enumerate(items, 1):
        try:
            with _readable(f"turn {number}"):
                writer.add(number, item)
        except Unreadable:
            if number <= end or not end:
                raise
            writer.add_unknown_reply(item)
    tools = tools_of(writer.offered)
    return Request(writer.messages, tools, {}, writer.last_turns, writer.unknown_at)


def _is_assistants(item: Any) -> bool:
    speaker = item.get("role") or item.get("from") or item.get("type") if type(item) is dict else ""
    return speaker == "function_call" or role_of(Turn(str(speaker), None)) == "assistant"


class _Writer:
    """A `_Writer` writes turns as messages. `waiting` has the names of unanswered calls by id, and
    `called` has the ids of the latest calls by name."""

    def __init__(self) -> None:
        self.messages, self.offered, self.last_turns = list[Message](), list[Any](), list[Any]()
        self.unknown_at: int | None = None
        self.waiting, self.called = OrderedDict[Any, str](), defaultdict[Any, deque[Any]](deque)
        self.asked_for_json = False

    def add(self, number: int, item: Any) -> None:
        if not (turn := turn_of(item)):
            if "role" in item or not (item.get("type") or is_item(item)):
                raise InputError("has no known content; give it `role` and `content`")
            turn = Turn("assistant", None, [item])
        if turn.role == OFFER:
            return self.offered.append(turn.content)
        if turn.system and not self.messages:
            self._write({"role": "system", "content": turn.system})
        role = role_of(turn)
        if not role and (turn.call_id or (self.waiting and turn.role in self.called)):
            role, turn = "tool", Turn("tool", turn.content, name=turn.role, call_id=turn.call_id)
        if not role:
            speaker = one_line(str(turn.role), 40)
            raise InputError(f"is from {speaker!r}; use system, user, assistant or tool")
        parts = self._parts(role, turn)
        if role != "assistant":
            parts.sort(key=lambda part: not isinstance(part, Result))
        for _, group in groupby(parts, lambda part: isinstance(part, Result)):
            run = list(group)
            if not (results := [part for part in run if isinstance(part, Result)]):
                self._say(number, role, turn, run)
            for result in results:
                fields = {"content": self._result(result.content)}
                self._answer(result.id, result.name, fields, failed=result.failed or turn.failed)
        if role == "assistant" and not isinstance(parts[-1], Result):
            self.last_turns.append(item)
        else:
            self.last_turns = []

    def add_unknown_reply(self, item: Any) -> None:
        self._note_unknown([Unknown(item)])
        self.messages.append({"role": "assistant", "content": ""})
        self.last_turns.append(item)

    def _parts(self, role: str, turn: Turn) -> list[Part]:
        """Return a turn's parts. A tool may return any JSON, and a model may be asked for some."""
        if role == "tool" and turn.content and isinstance(turn.content, dict | list):
            listed = turn.content if isinstance(turn.content, list) else [turn.content]
            if not all(isinstance(one, Part) or is_part(one) for one in listed):
                return [Text(as_text(turn.content))]
        parts = parts_of(turn) or [Text("")]
        may_be_json = role == "assistant" and type(turn.content) is dict and self.asked_for_json
        is_unknown = may_be_json and any(isinstance(part, Unknown) for part in parts)
        if is_unknown and (text := json_text(turn.content)):
            return parts_of(replace(turn, content=text))
        return parts

    def _note_unknown(self, parts: Iterable[Part]) -> None:
        if self.unknown_at is None and any(isinstance(part, Unknown) for part in parts):
            self.unknown_at = len(self.messages)

    def _result(self, content: Any) -> Any:
        if not (isinstance(content, list) and all(isinstance(one, dict | Part) for one in content)):
            return as_text(content)
        self._note_unknown(parts := parts_of(content))
        return content_of(parts) or ""

    def _say(self, number: int, role: str, turn: Turn, parts: list[Part]) -> None:
        self._note_unknown(parts)
        content = turn.content if is_as_written(turn.content) else content_of(parts)
        listed = enumerate((part for part in parts if isinstance(part, Call)), 1)
        calls = [tool_call_of(call.id or f"call_{number}_{n}", call) for n, call in listed]
        names = {call["id"]: _name(call["function"]["name"]) for call in calls}
        named = {"name": turn.name} if turn.name else {}
        if calls and not content and self.waiting and "tool_calls" in self.messages[-1]:
            # Some dialects have an item for each of the calls that the chat API wants together.
            self.messages[-1]["tool_calls"] += calls
        elif calls:
            self._write({"role": role, "content": content, "tool_calls": calls})
        elif role == "tool":
            self._answer(
                turn.call_id, turn.name, {"content": content or "", **named}, failed=turn.failed
            )
        elif content or role != "assistant" or parts == [Text("")]:
            self._write({"role": role, "content": content or "", **named})
        self.waiting |= names
        for call_id, name in names.items():
            self.called[name].append(call_id)

    def _write(self, message: Message) -> None:
        self.messages.append(message)
        self.asked_for_json = self.asked_for_json or _mention_json([message])
        self.waiting.clear()
        self.called.clear()

    def _answer(self, call_id: Any, name: str | None, fields: Message, *, failed: bool) -> None:
        """Add a tool's result. Unless it has the id of a waiting call, it answers the first one of
        that tool, since some tracers record no id or another."""
        while self.waiting and call_id not in self.waiting:
            ids = self.called.get(name)
            call_id = ids.popleft() if ids else next(iter(self.waiting))
        self.waiting.pop(call_id, None)
        message = {"role": "tool", **fields, **present({"tool_call_id": call_id})}
        self.messages.append(FailedResult(message) if failed else message)


def _name(name: Any) -> str:
    if not (name and isinstance(name, str)):
        raise Unreadable("a tool's name must be text; add it, in quotes")
    return name


def _is_said(text: Text) -> bool:
    return bool(text.text) and text.kind != "thought"


def is_as_written(content: Any) -> bool:
    """Return whether the content is a list of the chat API's parts, which then stay as they are."""

    def fits(part: Any) -> bool:
        kind = part.get("type") if isinstance(part, dict) else None
        known = kind in ("text", "image_url", "input_audio", "file") and kind in part
        return known and part.keys() <= {"type", kind, "cache_control", "citations"}

    return isinstance(content, list) and bool(content) and all(map(fits, content))


def _mention_json(messages: Iterable[Message]) -> bool:
    asked = (message for message in messages if message["role"] in (*SYSTEM, "user"))
    return any("json" in content_text(message["content"]).lower() for message in asked)
