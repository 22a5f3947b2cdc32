"""Putting a stream's events together into the body that the server would have sent whole."""

import json
from abc import ABC, abstractmethod
from typing import Any

MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading JSON of an unexpected shape may raise."""
_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "heartbeat")


class StreamError(Exception):
    """An event reported an error. The message is its data."""


class StreamAssembler(ABC):
    """One answer. It keeps only what a reply is made of."""

    closing: str
    """The closing event's name, for people."""
    closed = False
    """The closing event has come, and nothing after it is read."""

    @property
    def complete(self) -> bool:
        """Whether it may end here."""
        return self.closed

    def add(self, name: str, data: str) -> bool:
        """Whether the event held any of the model's output."""
        if name == "error":
            raise StreamError(data)
        if name in _KEEP_ALIVES or not data:
            return False
        return self.read(data)

    def read(self, data: str) -> bool:
        event = json.loads(data)
        if is_error(event):
            raise StreamError(data)
        return self.take(event)

    @abstractmethod
    def take(self, event: Any) -> bool: ...

    @abstractmethod
    def whole(self) -> Any: ...


def is_error(event: Any) -> bool:
    if not isinstance(event, dict):
        return False
    get = event.get
    return bool(get("error")) or "error" in (get("type"), get("object"), get("event"))


class TextBuffer:
    """Pieces of text, kept in little more memory than their characters take."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, piece: str) -> bool:
        self._data += piece.encode("utf-8", "surrogatepass")
        return bool(piece)

    def __str__(self) -> str:
        """A server in JavaScript may have cut between the two halves of an emoji."""
        text = self._data.decode("utf-8", "surrogatepass")
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def given(fields: Any) -> dict[str, Any]:
    """Those of an event's fields that replace earlier ones."""
    return {name: value for name, value in (fields or {}).items() if value not in (None, "")}
