"""This module assembles a stream's events into the body that a server would have sent whole."""

import json
from abc import ABC, abstractmethod
from typing import Any

SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""Reading JSON of an unexpected shape may raise any of these errors."""
_KEEP_ALIVES = ("ping", "keepalive", "keep-alive", "heartbeat")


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

    def read(self, data: str) -> bool:
        event = json.loads(data)
        if is_error(event):
            raise StreamError(data)
        return self.take(event)

    @abstractmethod
    def take(self, event: Any) -> bool: ...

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
        self._data = bytearray()

    def add(self, piece: str) -> bool:
        self._data += piece.encode("utf-8", "surrogatepass")
        return bool(piece)

    def __str__(self) -> str:
        """Join the pieces. A server in JavaScript may have cut between two halves of an emoji."""
        text = self._data.decode("utf-8", "surrogatepass")
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def non_null(fields: Any) -> dict[str, Any]:
    """Return the fields of an event that have a value, and so replace earlier ones."""
    return {name: value for name, value in (fields or {}).items() if value not in (None, "")}
