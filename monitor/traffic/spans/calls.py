"""What a span says of a call to a model, in the fields of a posted row."""

import json
from typing import Any, NamedTuple

from monitor.datasets import turns
from monitor.datasets.published import Message
from monitor.datasets.settings import asked_with
from monitor.domain.errors import InputError
from monitor.traffic.posted import MAX_ROW_BYTES
from monitor.traffic.spans import genai, openinference
from monitor.traffic.spans.span import MISSHAPEN, Span, first

_KINDS = "openinference.span.kind", "gen_ai.operation.name", "llm.request.type"
_CALLS = ("llm", "chat", "text_completion", "generate_content", "completion")
_SIGNS = ("gen_ai.request.model", "gen_ai.input.messages", "gen_ai.output.messages")
_SIGNS_IF_DAMAGED = ("gen_ai.prompt.", "gen_ai.completion.", "llm.input_mes", "llm.output_mes")
_INFERENCE = ("llm.input_messages.", "llm.output_messages.", "input.value", "output.value")
_USAGE = {
    "prompt_tokens": ("input_tokens", "prompt"),
    "completion_tokens": ("output_tokens", "completion"),
    "reasoning_tokens": ("reasoning.output_tokens", "completion_details.reasoning"),
}
_UNREADABLE = (*MISSHAPEN, InputError, turns.Unsendable)

# No reason quotes a span, since they go into the log.
_LENGTH = "if it was cut short, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
_LIMIT = f"{MAX_ROW_BYTES >> 20} MiB"
DAMAGED = "attributes were dropped or cannot be read; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
BAD_REQUEST = f"the request cannot be read, or has a part that cannot be sent again; {_LENGTH}"
BAD_REPLY = f"the reply cannot be read; {_LENGTH}"


class ModelCall(NamedTuple):
    """
    Attributes:
        request: Empty if it was not captured, or else `unasked` says why.
        reply: It has no `reply` if that was not captured.
        failure: What the sender reports.
        unread: Why the reply is lost, though the call may have gone well.
    """

    span: Span
    request: dict[str, Any]
    unasked: str | None
    reply: dict[str, Any]
    failure: str | None
    unread: str | None


def is_call(span: Span) -> bool:
    own = span.attributes
    if kind := first(own, *_KINDS, "traceloop.span.kind"):
        return str(kind).lower() in _CALLS
    # A full span loses its oldest attributes, and those say what it is.
    return any(name in own for name in _SIGNS) or (
        span.damaged and any(key.startswith(_SIGNS_IF_DAMAGED) for key in own)
    )


def call_of(span: Span) -> ModelCall:
    request, reply = dict[str, Any](), _about(span)
    unasked, unread = None, DAMAGED if span.damaged else None
    # A span may follow both conventions.
    readers: list[Any] = [genai]
    if any(key.startswith(_INFERENCE) for key in span.attributes):
        readers.append(openinference)
    try:
        asked = () if span.damaged else (own.request(span) for own in readers)
        if found := next(filter(None, asked), None):
            request = _request(found)
    except _UNREADABLE:
        unasked = BAD_REQUEST
    if (size := _size(request)) > MAX_ROW_BYTES:
        request, size, unasked = {}, 0, f"the request is over the limit of {_LIMIT}"
    try:
        if said := next(filter(None, (own.reply(span) for own in readers)), None):
            reply |= _reply(said, reply["finish"], captured=bool(request or unasked))
    except _UNREADABLE:
        unread = unread or BAD_REPLY
    if size + _size(reply.get("reply")) > MAX_ROW_BYTES:
        unread = unread or f"the reply takes the row over the limit of {_LIMIT}"
    return ModelCall(span, request, unasked, reply, _failure(span, reply["finish"]), unread)


def _request(found: turns.LoggedRequest) -> dict[str, Any]:
    if any(own["role"] in ("user", "system") and not own["content"] for own in found.messages):
        raise turns.Unsendable  # it had content of a kind that was not recorded
    messages: list[Message] = []
    for own in found.messages:
        # The Responses API has an item for each of the calls that the chat API wants together.
        calls = messages[-1].get("tool_calls") if messages else None
        if calls and "tool_calls" in own and not own["content"]:
            calls += own["tool_calls"]
        else:
            messages.append(own)
    return {"messages": messages, "tools": found.tools, **asked_with(found.settings)}


def _reply(said: list[Message], finish: Any, *, captured: bool) -> dict[str, Any]:
    """A message with nothing in it is an empty reply only where text was being `captured`."""
    own, reply = said[0].get("finish_reason"), turns.reply_of(said)
    found = {"finish": finish if own is None else own}
    if reply.text or reply.tool_calls or captured:
        found["reply"] = turns.message_of(reply)
    return found


def _about(span: Span) -> dict[str, Any]:
    own = span.attributes
    finish = first(own, "gen_ai.response.finish_reasons", "llm.finish_reason")
    usage = {
        name: first(own, f"gen_ai.usage.{new}", f"gen_ai.usage.{name}", f"llm.token_count.{other}")
        for name, (new, other) in _USAGE.items()
    }
    return {
        "finish": next(iter(finish), None) if isinstance(finish, list) else finish,
        "model": first(own, "gen_ai.response.model", "llm.model_name"),
        "usage": usage,
    }


def _failure(span: Span, finish: Any) -> str | None:
    """Not the status's message, which may quote the request."""
    if kind := span.attributes.get("error.type"):
        return str(kind)
    if span.failed or finish == "error":
        return "the span reports an error"
    # OpenLLMetry gives a stream that broke the status OK.
    broke = finish == "" and span.attributes.get("gen_ai.is_streaming")
    return "the stream ended without a finish reason" if broke else None


def _size(value: Any) -> int:
    try:
        return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except RecursionError:
        return MAX_ROW_BYTES + 1
