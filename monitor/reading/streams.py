"""This module adds a stream's events up to the answer that a server would have sent whole."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress
from typing import Any

import jiter

from monitor.reading.model import Answer, Call, Dialect, Part, Text, TextKind, Unknown
from monitor.reading.parts import parts_of
from monitor.reading.values import present

_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "heartbeat")
_DONE = "[DONE]"


class StreamError(Exception):
    """An event reported an error. The message is its data."""


class StreamAssembler(ABC):
    """An assembler reads the events of one response, and keeps only what a reply is made of."""

    closing_event: str
    """Error messages call the closing event by this name."""
    closed = False
    """Once the closing event has come, nothing more is read."""

    @property
    def complete(self) -> bool:
        """Return whether the stream may end here."""
        return self.closed

    def add(self, name: str, data: str) -> bool:
        """Add an event, and return whether it held any of the model's output."""
        if name == "error":
            raise StreamError(data)
        if name in _KEEP_ALIVES or not data:
            return False
        return self.read(data)

    @abstractmethod
    def read(self, data: str) -> bool: ...

    @abstractmethod
    def assemble(self) -> Any: ...


def is_error(event: Any) -> bool:
    if not isinstance(event, dict):
        return False
    get = event.get
    return bool(get("error")) or "error" in (get("type"), get("object"), get("event"))


class TextBuffer:
    """This buffer keeps pieces of text in little more memory than their characters take."""

    def __init__(self) -> None:
        self.data = bytearray()

    def add(self, piece: str) -> bool:
        self.data += piece.encode("utf-8", "surrogatepass")
        return bool(piece)

    def __str__(self) -> str:
        """Join the pieces. A server in JavaScript may have cut between two halves of an emoji."""
        text = self.data.decode("utf-8", "surrogatepass")
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


class _GrowingCall:
    """A call's arguments come as pieces of `text`, or as the `values` of an object."""

    def __init__(self, identifier: Any) -> None:
        self.id, self.name, self.text = identifier, TextBuffer(), TextBuffer()
        self.values: Any = None

    def is_followed_by(self, piece: Call) -> bool:
        """Return whether the piece begins another call. Gemini gives all calls one index, while
        other servers give one call's pieces different ids, so neither tells by itself."""
        if not (piece.name and self.name.data):
            return False
        whole = self.text.data.endswith(b"}") and str(piece.arguments).startswith("{")
        return piece.index is None or whole or bool(piece.id and self.id and piece.id != self.id)

    def add(self, piece: Call) -> None:
        if piece.name and not (piece.id and piece.name == str(self.name)):
            self.name.add(piece.name)
        if isinstance(piece.arguments, str):
            self.text.add(piece.arguments)
        elif callable(piece.arguments):
            self.values = self.values or {}
            piece.arguments(self.values)
        elif piece.arguments is not None:
            self.values = piece.arguments

    def finished(self, *, cut_off: bool) -> Call:
        """Return the call. Anthropic's SDK closes any JSON that is cut short, which hides a broken
        call. Here it is closed only if the tokens ran out, as that server does unstreamed."""
        arguments = text = str(self.text)
        if self.values is not None:
            with suppress(ValueError):
                parsed = jiter.from_json(text.encode(), partial_mode=True) if cut_off else None
                arguments = json.loads(text) if parsed is None else parsed
        return Call(self.id, str(self.name), arguments if text else self.values)


class DialectStream(StreamAssembler):
    """This assembler reads any dialect's events. Unless it is `strict`, a finish reason will do in
    place of the closing event."""

    def __init__(self, dialect: Dialect, *, strict: bool = True) -> None:
        self._dialect, self._strict = dialect, strict and bool(dialect.closing_event)
        self.closing_event = dialect.closing_event or "a chunk with a finish reason"
        self._answer, self._drafted = Answer(), False
        self._clear()

    def _clear(self) -> None:
        self._texts = defaultdict[TextKind, TextBuffer](TextBuffer)
        self._calls, self._by_index = list[_GrowingCall](), dict[Any, _GrowingCall]()
        self._others: dict[type, Part] = {}

    @property
    def complete(self) -> bool:
        return self.closed or (not self._strict and bool(self._answer.finish))

    def read(self, data: str) -> bool:
        if data.startswith(_DONE):  # Gateways add it to other streams, where it closes nothing.
            self.closed = self._dialect.closing_event == _DONE
            return False
        return self.take(json.loads(data))

    def take(self, event: Any) -> bool:
        if is_error(event):
            raise StreamError(json.dumps(event))
        if not isinstance(event, dict):
            raise TypeError("an event is no object")
        if not (piece := self._dialect.event(event)):
            return False
        if piece.error:
            raise StreamError(json.dumps({"error": piece.error}))
        answer, self.closed = self._answer, piece.closes
        for name in ("finish", "model", "id", "fingerprint"):
            setattr(answer, name, getattr(piece, name) or getattr(answer, name))
        if piece.usage:
            answer.usage = answer.usage or {}
            answer.usage |= present(piece.usage)
        if piece.replaces:
            self._clear()
            answer.logprobs = None
        answer.logprobs = answer.logprobs or piece.logprobs
        if piece.content is None:
            return False
        answer.content = []
        if isinstance(piece.content, Text) and piece.content.kind == "draft":
            self._drafted = True
            return True
        has_output = sum(map(self._add, parts_of(piece.content))) > 0
        return has_output and not (piece.replaces or self._drafted)

    def _add(self, part: Part) -> bool:
        if isinstance(part, Text):
            return self._texts[part.kind].add(part.text)
        if not isinstance(part, Call):
            self._others[type(part)] = Unknown(None) if isinstance(part, Unknown) else part
            return False
        last = self._calls[-1] if self._calls else None
        call = last if part.index is None else self._by_index.get(part.index)
        if not call or call.is_followed_by(part):
            if part.name is None:
                return False  # This belongs to a tool that the server runs.
            self._calls.append(call := _GrowingCall(part.id))
            self._by_index[part.index] = call
        call.add(part)
        return bool(part.name or part.arguments)

    def assemble(self) -> Answer:
        if (answer := self._answer).content is not None:
            cut_off = answer.finish == "max_tokens"
            answer.content = [
                *(Text(str(text), kind) for kind, text in self._texts.items()),
                *(call.finished(cut_off=cut_off) for call in self._calls),
                *self._others.values(),
            ]
        return answer
