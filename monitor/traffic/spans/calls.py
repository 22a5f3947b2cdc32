"""This module reads what a span says of a call to a model, as the fields of a posted row."""

import json
from typing import Any, NamedTuple

from monitor.datasets.settings import settings_of_body
from monitor.domain.messages import Outcome, Reply
from monitor.reading.outcomes import UNRECOGNIZED, outcome_of
from monitor.reading.parts import recognized
from monitor.reading.replies import span_answer
from monitor.reading.requests import Request, span_request
from monitor.reading.values import SHAPE_ERRORS, decoded, first_of, readable, structured
from monitor.traffic.posted import MAX_ROW_BYTES
from monitor.traffic.spans.span import Attributes, Span

_KIND_KEYS = "openinference.span.kind", "gen_ai.operation.name", "llm.request.type"
_CALL_KINDS = ("llm", "chat", "text_completion", "generate_content", "completion")
_SIGNS = ("gen_ai.request.model", "gen_ai.input.messages", "gen_ai.output.messages")
_SIGNS_IF_DAMAGED = ("gen_ai.prompt.", "gen_ai.completion.", "llm.input_mes", "llm.output_mes")
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_USAGE = {
    "prompt_tokens": ("input_tokens", "prompt"),
    "completion_tokens": ("output_tokens", "completion"),
    "reasoning_tokens": ("reasoning.output_tokens", "completion_details.reasoning"),
}

# No reason quotes a span, since the reasons go into the log.
_LENGTH = "if it was cut short, raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
_LIMIT = f"{MAX_ROW_BYTES >> 20} MiB"
DAMAGED = "attributes are missing or cannot be read; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
BAD_REQUEST = f"the request cannot be read, or has a part that cannot be sent again; {_LENGTH}"
BAD_REPLY = f"the reply cannot be read; {_LENGTH}"


class ModelCall(NamedTuple):
    """A call's `request` is empty if it was not captured, or if there is a `request_problem`. Its
    `reply` has no key "reply" if no text was captured. A `failure` is one that the sender reports,
    while a `reply_problem` loses the reply of a call that may have gone well. `outcome` is what
    the reply comes to, if it was captured."""

    span: Span
    request: dict[str, Any]
    request_problem: str | None
    reply: dict[str, Any]
    failure: str | None
    reply_problem: str | None
    outcome: Outcome | None


def is_call(span: Span) -> bool:
    attributes = span.attributes
    if kind := first_of(attributes, *_KIND_KEYS, "traceloop.span.kind"):
        return str(kind).lower() in _CALL_KINDS
    # A full span loses its oldest attributes, and those say what it is.
    return any(name in attributes for name in _SIGNS) or (
        span.damaged and any(key.startswith(_SIGNS_IF_DAMAGED) for key in attributes)
    )


def _kind(span: Span) -> str:
    return str(first_of(span.attributes, *_KIND_KEYS, "traceloop.span.kind") or "").lower()


def is_tool(span: Span) -> bool:
    named = "gen_ai.tool.name" in span.attributes and not _kind(span)
    return named or _kind(span) in ("tool", "execute_tool")


def is_agent(span: Span) -> bool:
    return _kind(span) in ("agent", "invoke_agent")


def is_agents_work(span: Span) -> bool:
    named = "gen_ai.agent.name" in span.attributes or is_agent(span) or is_tool(span)
    return named or _kind(span) in ("chain", "workflow", "invoke_workflow")


def call_of(span: Span) -> ModelCall:
    request, reply, outcome, logged = dict[str, Any](), _metadata(span), None, None
    request_problem, reply_problem = None, DAMAGED if span.damaged else None
    # Some libraries put on events what others put on the span.
    attributes = {key: value for _, event in span.events for key, value in event.items()}
    attributes |= span.attributes
    try:
        if logged := None if span.damaged else span_request(_request_events(span) | attributes):
            request = _request(logged)
    except SHAPE_ERRORS:
        request_problem = BAD_REQUEST
    if (size := _size(request)) > MAX_ROW_BYTES:
        request, size, request_problem = {}, 0, f"the request is over the limit of {_LIMIT}"
    try:
        if answer := span_answer(_reply_events(span) | attributes, logged):
            outcome = outcome_of(answer)
            is_empty = isinstance(outcome, Reply) and not (outcome.text or outcome.tool_calls)
            # An empty message is a reply only where text was being captured.
            if request or request_problem or not is_empty:
                reply["reply"] = answer
            if answer.finish is not None:  # An empty one marks a stream that broke.
                reply["finish"] = reply["finish"] or answer.finish
    except SHAPE_ERRORS:
        outcome = UNRECOGNIZED
    if outcome == UNRECOGNIZED:
        reply_problem = reply_problem or BAD_REPLY
    said = (
        (outcome.text, outcome.reasoning, outcome.tool_calls) if isinstance(outcome, Reply) else ()
    )
    if size + _size(said) > MAX_ROW_BYTES:
        reply_problem = reply_problem or f"the reply takes the row over the limit of {_LIMIT}"
    failure = failure_of(span, reply["finish"])
    return ModelCall(span, request, request_problem, reply, failure, reply_problem, outcome)


def _request(logged: Request) -> dict[str, Any]:
    messages = logged.messages
    captured = any(turn["content"] or turn.get("tool_calls") for turn in messages)
    if not captured and logged.unknown_at is None:
        return {}
    # An empty turn's content was of a kind that is not recorded.
    empty = any(turn["role"] in ("user", "system") and not turn["content"] for turn in messages)
    if empty or logged.obstacle():
        raise ValueError
    return {"messages": messages, "tools": logged.tools, **settings_of_body(logged.settings)}


def _request_events(span: Span) -> dict[str, Any]:
    """Return the attribute for the messages that an older convention has an event each for."""
    messages = []
    for name, event in span.events:
        if role := _EVENT_ROLES.get(name):
            body = _body(event)
            content = _content(body.get("content"))
            messages.append(
                {"role": role, "tool_call_id": body.get("id"), **body, "content": content}
            )
    if messages and span.lost_events:
        raise ValueError("a message may be missing")
    return {"gen_ai.input.messages": messages} if messages else {}


def _reply_events(span: Span) -> dict[str, Any]:
    choices = (_body(event) for name, event in span.events if name == "gen_ai.choice")
    if not (choice := next(choices, None)):
        return {}
    message = structured(choice["message"])
    message = message if isinstance(message, dict) else {"content": message}
    return {"gen_ai.output.messages": {"choices": [choice | {"message": message}]}}


def _content(text: Any) -> Any:
    """Return an event's content, in which Strands writes its parts as JSON text."""
    parts = decoded(text)
    is_parts = isinstance(parts, list) and parts and all(recognized("part", one) for one in parts)
    return parts if is_parts else text


def _body(event: Attributes) -> Any:
    if "gen_ai.event.content" in event:
        return structured(event["gen_ai.event.content"])
    return {key: readable(value) for key, value in event.items()}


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
        "usage": {name: count for name, count in usage.items() if count is not None},
    }


def failure_of(span: Span, finish: Any = None) -> str | None:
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
