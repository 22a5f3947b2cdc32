"""This module defines the one model of messages, and the dialects that convert to it.

A dialect converts one level at a time, and leaves what lies inside as it was written. The reader
then asks every dialect about that, since a framework's message often holds a provider's parts.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from monitor.domain.messages import Finish

Message = dict[str, Any]
"""A message has the shape of OpenAI's chat API, as those of a `Prompt` have."""
Fields = Mapping[str, Any]
Ending = Finish | Literal["broken_call", "lost"]
TextKind = Literal["answer", "commentary", "thought", "refusal", "draft"]


@dataclass(slots=True)
class Text:
    """`Text` is what someone wrote. Commentary is the answer only if no other follows. A draft is
    a piece of a stream that a later event repeats, so only its time counts."""

    text: str
    kind: TextKind = "answer"


@dataclass(slots=True)
class Call:
    """A `Call` asks the client to run a tool.

    In a stream it may be a piece of the call at `index`. A piece whose `name` is None cannot begin
    a call, and its `arguments` may be a function that adds to those so far.
    """

    id: Any
    name: str | None
    arguments: str | Fields | Callable[[dict[str, Any]], None] | None
    index: Any = None

    @property
    def text(self) -> str:
        """Return the arguments as JSON text. A call without any has an empty object."""
        if isinstance(arguments := self.arguments, str):
            return arguments or "{}"
        return json.dumps({} if arguments is None else arguments, ensure_ascii=False)


@dataclass(slots=True)
class Result:
    """A `Result` answers the call with this `id`, or else with this `name`."""

    id: Any
    content: Any
    name: str | None = None
    failed: bool = False


@dataclass(slots=True)
class Attachment:
    """An attachment is an image, a sound or a file, as a part of a `Message`."""

    part: Fields

    @classmethod
    def at(cls, url: str, kind: str = "image", **details: Any) -> "Attachment":
        """Return what lies at a URL, which has this media type."""
        if kind.startswith("image"):
            return cls({"type": "image_url", "image_url": {"url": url, **details}})
        if kind.startswith("audio/") and url.startswith("data:"):
            audio = {"data": url.partition(",")[2], "format": kind.removeprefix("audio/")}
            return cls({"type": "input_audio", "input_audio": audio})
        return cls({"type": "file", "file": {"file_data": url, **details}})

    @classmethod
    def inline(cls, data: str, kind: str, **details: Any) -> "Attachment":
        """Return the data, which is in base64."""
        return cls.at(f"data:{kind};base64,{data}", kind, **details)


@dataclass(slots=True)
class Unknown:
    """No dialect has recognized this `value`. A request that has it is not sent again."""

    value: Any


Part = Text | Call | Result | Attachment | Unknown
UNSEEN = Text("", "thought")
"""This stands for what a user never sees, such as a search that the provider has run."""


@dataclass(slots=True)
class Turn:
    """A `Turn` is one message. `beside` has the parts that lie outside of its `content`, and calls
    among them replace those in it. A turn whose role is `OFFER` holds a tool's definition. A
    conversation's first turn may bring the `system` prompt."""

    role: str
    content: Any
    beside: Sequence[Any] = ()
    name: Any = None
    call_id: Any = None
    failed: bool = False
    system: str = ""


OFFER = "<offer>"


@dataclass(slots=True)
class Answer:
    """An `Answer` is a whole response or one event of a stream, as a provider has worded it.

    Attributes:
        content: Text, turns or parts. It is None if the response holds no reply.
        finish: Why the reply ended.
        error: The error that it reports, if it does.
        replaces: This event's content replaces that of the events before it.
        closes: This event is the stream's last.
    """

    content: Any = None
    finish: Any = None
    usage: Any = None
    model: Any = None
    id: Any = None
    fingerprint: Any = None
    logprobs: Sequence[tuple[object, Any]] | None = None
    error: Any = None
    replaces: bool = False
    closes: bool = False


class Usage(NamedTuple):
    """`Usage` names a dialect's counts of tokens. Dots reach inside, and `+` adds counts up."""

    prompt_tokens: str
    completion_tokens: str
    reasoning_tokens: str = ""


class Dialect:
    """A `Dialect` is one provider's or framework's way to write messages.

    Each method returns None for a value that is not in this dialect. For one that is, but is
    broken, it may raise any of `SHAPE_ERRORS`.
    """

    loose: ClassVar[bool] = False
    """Others look like a loose dialect, so it is asked last."""
    request_keys: ClassVar[tuple[str, ...]] = ()
    """A request holds its conversation, or another request, under one of these keys."""
    setting_keys: ClassVar[tuple[str, ...]] = ()
    """These keys may stand beside a prompt's text, and tell a request from other JSON."""
    reply_keys: ClassVar[tuple[str, ...]] = ()
    """A wrapper holds a response under one of these keys."""
    finishes: ClassVar[Mapping[Ending, str]] = {}
    """These are the finish reasons of each kind, with spaces between them."""
    usages: ClassVar[Sequence[Usage]] = ()
    closing_event: ClassVar[str | None] = None
    """A live stream must end with this event. Without one, a finish reason ends it."""

    def part(self, value: Fields) -> Part | Sequence[Part] | None:
        """Convert one part of a message's content."""
        return None

    def turn(self, value: Fields) -> Turn | None:
        """Convert one message."""
        return None

    def tools(self, value: Fields) -> Sequence[Fields] | None:
        """Convert one entry of a list of tools to functions, each with `name` and `parameters`."""
        return None

    def settings(self, body: Fields) -> Fields:
        """Return a request's settings under the chat API's names. `instructions` is the system
        prompt, and `previous_response_id` says that only the provider has the earlier turns."""
        return {}

    def response(self, body: Fields) -> Answer | None:
        """Convert a whole response, or a message that says how it ended."""
        return None

    def event(self, value: Fields) -> Answer | None:
        """Convert one event of a stream."""
        return None

    def span_request(self, attributes: Fields) -> Any:
        """Return the request or the messages that a span has captured, in any dialect."""
        return None

    def span_settings(self, attributes: Fields) -> Fields:
        """Return the settings that a span keeps apart from its messages, in any dialect."""
        return {}

    def span_reply(self, attributes: Fields) -> Any:
        """Return the reply that a span has captured, in any dialect."""
        return None
