"""This module reads what a span says of a call to a model, as the fields of a posted row."""

import json
from typing import Any, NamedTuple

from monitor.datasets import turns
from monitor.datasets.published import Message
from monitor.datasets.settings import settings_of_body
from monitor.domain.errors import InputError
from monitor.endpoints.http.streams import SHAPE_ERRORS
from monitor.traffic.posted import MAX_ROW_BYTES
from monitor.traffic.spans import genai, openinference
from monitor.traffic.spans.span import Span, first_of

_KIND_KEYS = "openinference.span.kind", "gen_ai.operation.name", "llm.request.type"
_CALL_KINDS = ("llm", "chat", "text_completion", "generate_content", "completion")
_SIGNS = ("gen_ai.request.model", "gen_ai.input.messages", "gen_ai.output.messages")
_SIGNS_IF_DAMAGED = ("gen_ai.prompt.", "gen_ai.completion.", "llm.input_mes", "llm.output_mes")
_OPENINFERENCE_KEYS = ("llm.input_messages.", "llm.output_messages.", "input.value", "output.value")
_USAGE = {
    "prompt_tokens": ("input_tokens", "prompt"),
    "completion_tokens": ("output_tokens", "completion"),
    "reasoning_tokens": ("reasoning.output_tokens", "completion_details.reasoning"),
}
_UNREADABLE = (*SHAPE_ERRORS, InputError, turns.Unsendable)

# No reason quotes a span, since the reasons go into the log.
_LENGTH = "if it was cut short, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
_LIMIT = f"{MAX_ROW_BYTES >> 20} MiB"
DAMAGED = "attributes are missing or cannot be read; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
BAD_REQUEST = f"the request cannot be read, or has a part that cannot be sent again; {_LENGTH}"
BAD_REPLY = f"the reply cannot be read; {_LENGTH}"


class ModelCall(NamedTuple):
    """A call's `request` is empty if it was not captured, or if there is a `request_problem`. Its
    `reply` has no key "reply" if no text was captured. A `failure` is one that the sender reports,
    while a `reply_problem` loses the reply of a call that may have gone well."""

    span: Span
    request: dict[str, Any]
    request_problem: str | None
    reply: dict[str, Any]
    failure: str | None
    reply_problem: str | None


def is_call(span: Span) -> bool:
    attributes = span.attributes
    if kind := first_of(attributes, *_KIND_KEYS, "traceloop.span.kind"):
        return str(kind).lower() in _CALL_KINDS
    # A full span loses its oldest attributes, and those say what it is.
    return any(name in attributes for name in _SIGNS) or (
        span.damaged and any(key.startswith(_SIGNS_IF_DAMAGED) for key in attributes)
    )


def call_of(span: Span) -> ModelCall:
    request, reply = dict[str, Any](), _metadata(span)
    request_problem, reply_problem = None, DAMAGED if span.damaged else None
    # A span may follow both conventions.
    readers: list[Any] = [genai]
    if any(key.startswith(_OPENINFERENCE_KEYS) for key in span.attributes):
        readers.append(openinference)
    try:
        requests = () if span.damaged else (reader.request(span) for reader in readers)
        if logged := next(filter(None, requests), None):
            request = _request(logged)
    except _UNREADABLE:
        request_problem = BAD_REQUEST
    if (size := _size(request)) > MAX_ROW_BYTES:
        request, size, request_problem = {}, 0, f"the request is over the limit of {_LIMIT}"
    try:
        if messages := next(filter(None, (reader.reply(span) for reader in readers)), None):
            reply |= _reply(messages, reply["finish"], captured=bool(request or request_problem))
    except _UNREADABLE:
        reply_problem = reply_problem or BAD_REPLY
    if size + _size(reply.get("reply")) > MAX_ROW_BYTES:
        reply_problem = reply_problem or f"the reply takes the row over the limit of {_LIMIT}"
    failure = _failure(span, reply["finish"])
    return ModelCall(span, request, request_problem, reply, failure, reply_problem)


def _request(logged: turns.LoggedRequest) -> dict[str, Any]:
    if any(turn["role"] in ("user", "system") and not turn["content"] for turn in logged.messages):
        raise turns.Unsendable  # Its content was of a kind that is not recorded.
    messages: list[Message] = []
    for turn in logged.messages:
        # The Responses API has an item for each of the calls that the chat API wants together.
        calls = messages[-1].get("tool_calls") if messages else None
        if calls and "tool_calls" in turn and not turn["content"]:
            calls += turn["tool_calls"]
        else:
            messages.append(turn)
    return {"messages": messages, "tools": logged.tools, **settings_of_body(logged.settings)}


def _reply(messages: list[Message], finish: Any, *, captured: bool) -> dict[str, Any]:
    """Return a reply's fields. An empty message is a reply only where text was being `captured`."""
    reason, reply = messages[0].get("finish_reason"), turns.reply_of(messages)
    fields = {"finish": finish if reason is None else reason}
    if reply.text or reply.tool_calls or captured:
        fields["reply"] = turns.message_of(reply)
    return fields


def _metadata(span: Span) -> dict[str, Any]:
    values = span.attributes
    finish = first_of(values, "gen_ai.response.finish_reasons", "llm.finish_reason")
    usage = {
        name: first_of(
            values, f"gen_ai.usage.{new}", f"gen_ai.usage.{name}", f"llm.token_count.{other}"
        )
        for name, (new, other) in _USAGE.items()
    }
    return {
        "finish": next(iter(finish), None) if isinstance(finish, list) else finish,
        "model": first_of(values, "gen_ai.response.model", "llm.model_name"),
        "usage": usage,
    }


def _failure(span: Span, finish: Any) -> str | None:
    """Return the failure that a span reports, but not its message, which may quote the request."""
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
