"""This module finds the request and the reply in one row of a log."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from monitor.datasets.prompts import FIELDS
from monitor.datasets.published import translate
from monitor.domain.messages import Failure, Outcome, Reply
from monitor.domain.text import one_line
from monitor.files.layout import Layout, Row
from monitor.files.objects import lookup
from monitor.reading.dialects.opentelemetry import transcript
from monitor.reading.model import Answer
from monitor.reading.outcomes import UNRECOGNIZED, outcome_of
from monitor.reading.replies import (
    answer_of,
    ending_answer,
    sent_texts,
    structured_answer,
    with_details,
)
from monitor.reading.requests import (
    Request,
    Unreadable,
    completed_by_span,
    request_of,
    span_request,
    split_reply,
)
from monitor.reading.values import SHAPE_ERRORS, as_text, decoded

REQUESTS = (
    *("proxy_server_request", "body", "params", "request"),
    *("messages", "conversations", "conversation", "input", "prompt"),
)
REPLIES = ("reply", "response", "output", "completion", "expectedOutput")
IDS = ("custom_id", "id", "request_id")
TAGS = ("tags", "request_tags", "traceTags", "trace_tags")
SPANS = re.compile("SPAN|EVENT|AGENT|TOOL|CHAIN|RETRIEVER|EVALUATOR|EMBEDDING|GUARDRAIL")
_SYSTEM, _HISTORY = ("system", "system_prompt"), ("history", "chat_history")
_PARAMETERS = ("model_parameters", "modelParameters")
_MODELS = ("model", "provided_model_name", "providedModelName", "modelId")
SETTINGS = (
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop"),
    *("response_format", "tool_choice", "parallel_tool_calls"),
)
_STATUS = ("status", "status_code")
_OTHERS = ("result", "functions", "instruction", "type", "call_type", "level", "metadata")
_BODIES = REQUESTS[:4]
_IN_METADATA = ("response_format", "text_format", "tools", "instructions", "previous_response_id")
"""Langfuse keeps these parts of a request in an observation's metadata."""
_WRAPPER = re.compile(r"ai\.(generate|stream)(Text|Object)")
"""Vercel's AI SDK logs these operations around the calls that they make."""
_READ = (*FIELDS, *REQUESTS, *REPLIES, *IDS, *TAGS, *_SYSTEM, *_HISTORY, *_PARAMETERS, *_MODELS)
_CHAT = re.compile("completion|responses|messages")
_FAILURE = re.compile(r"failure|failed|error|[45]\d\d")
_HIDDEN_OR_CUT = re.compile(
    r"redacted-by-litellm|litellm_truncated|truncated by litellm|@@@langfuseMedia:"
    r"|<truncated due to size exceeding limit>|\[base64_data truncated"
)
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_AUTOMATIC_TAGS = ("User-Agent:", "Credential:")

HIDDEN_OR_CUT = "text that was hidden or cut short"
ODD_REQUEST = "a request that cannot be read"
ODD_REPLY = "a reply that cannot be read"
FAILED = "a failed request"
_EXAMPLE_CHARS, _LONG_WORD = 120, re.compile(r"(?=[\w-]*\d)[\w-]{16,}")


class LeftOut(Exception):
    """A row gives no prompt. The exception's message is the reason. A row that cannot be read
    also has a `problem`, which shows it and says the fix."""

    def __init__(self, reason: str, problem: str = "") -> None:
        super().__init__(reason)
        self.problem = problem


class Exchange(NamedTuple):
    """An exchange is what a row holds. Its `outcome` is None if it has no place for a reply. With
    `ends_with_reply`, that is the end of the request's messages, and otherwise a cell."""

    request: Request | None
    outcome: Outcome | None
    ends_with_reply: bool = False


def log_layout(columns: Mapping[str, str], encoding: str | None) -> Layout:
    Layout((*FIELDS, "reply", "system", "history"), (), columns)  # This refuses an unknown field.
    named = [name for name in ("messages", "prompt") if name in columns]
    required = named or ["prompt", *REQUESTS, "instruction", "custom_id"]
    fields = tuple(dict.fromkeys((*_READ, *SETTINGS, *_STATUS, *_OTHERS)))
    translate = None if named else _translate
    return Layout(fields, [required], columns, encoding, "prompt", translate, tolerant=True)


def _translate(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Translate a row without the required fields. A tracer may omit an input that is empty."""
    return {"input": None} if row.keys() & {"traceId", "trace_id", "call_type"} else translate(row)


def exchange_in(row: Row, columns: Mapping[str, str]) -> Exchange:
    """Return the row's request and its outcome. Raise LeftOut for what is wrong with the request,
    or if the row says that it failed."""
    values = row.values
    kind, call = str(values.get("type")), str(values.get("call_type") or "completion")
    metadata = _object(values.get("metadata")) if kind == "GENERATION" else {}
    operation = str(_object(metadata.get("attributes")).get("ai.operationId"))
    if SPANS.fullmatch(kind) or not _CHAT.search(call) or _WRAPPER.fullmatch(operation):
        raise LeftOut("no call of a chat model")
    failed = _FAILURE.fullmatch(str(first_of(values, _STATUS)).lower())
    if failed or (kind, values.get("level")) == ("GENERATION", "ERROR"):
        raise LeftOut(FAILED)
    cells = {name: _cell(name, cell, traced=kind == "GENERATION") for name, cell in values.items()}
    try:
        request = _request(cells, columns, metadata)
    except Unreadable as error:
        shown = as_text(first_of(values, (*REQUESTS[len(_BODIES) :], *_BODIES)))
        if _HIDDEN_OR_CUT.search(shown) or (_JSON.match(shown) and decoded(shown) is shown):
            raise LeftOut(HIDDEN_OR_CUT) from None
        raise LeftOut(ODD_REQUEST, f"{error} {_example(shown)}") from None
    answer = _answer(cells, request, named="reply" in columns, traced=kind == "GENERATION")
    ending = ending_answer(request) if request and not answer else None
    if request:
        asked = split_reply(request.messages)[0] if ending else request.messages
        if _HIDDEN_OR_CUT.search(str(asked)):
            raise LeftOut(HIDDEN_OR_CUT)
        if obstacle := request.obstacle(ends_with_reply=bool(ending)):
            raise LeftOut(obstacle)
    if not (answer := answer or ending):
        return Exchange(request, None)
    finish = metadata.get("finish_reason") or lookup(metadata, "incomplete_details.reason")
    outcome = outcome_of(
        with_details(answer, finish), sent_texts(request.messages) if request else ()
    )
    if isinstance(outcome, Reply) and _HIDDEN_OR_CUT.search(f"{outcome.text} {outcome.tool_calls}"):
        outcome = Failure("lost", "malformed", HIDDEN_OR_CUT)
    return Exchange(request, outcome, bool(ending))


def left_out_for(failure: Failure, row: Row) -> LeftOut:
    """Return why a row with this outcome has no logged reply."""
    if failure != UNRECOGNIZED:
        reasons = {"no_choices": "no reply", "malformed": failure.detail}
        return LeftOut(reasons.get(failure.reason, FAILED))
    shown = as_text(first_of(row.values, (*REPLIES, *REQUESTS)))
    fix = "name the text within it with the column option, as in reply=output.text"
    return LeftOut(ODD_REPLY, f"{failure.detail}; {fix} {_example(shown)}")


def _example(text: str) -> str:
    """Return the start of a value, without the long words that may be credentials."""
    return f"(it begins {one_line(_LONG_WORD.sub('…', text[:1000]), _EXAMPLE_CHARS)})"


def _request(
    cells: Mapping[str, Any], columns: Mapping[str, str], metadata: Mapping[str, Any]
) -> Request | None:
    """Return the request, which may be spread over the row's cells."""
    attributes = _object(metadata.get("attributes"))
    named = [name for name in ("messages", "prompt") if name in columns]
    try:
        request = _first_request(cells, named or REQUESTS)
    except Unreadable:
        if not (request := span_request(attributes)):
            raise
    if not (request := _with_instruction(cells.get("instruction"), request)):
        return None
    messages, earlier = request.messages, decoded(first_of(cells, _HISTORY))
    if len(messages) == 1 and isinstance(earlier, list) and (before := request_of(earlier)):
        messages = before.messages + messages * (before.messages[-1:] != messages)
        request = replace(request, unknown_at=before.unknown_at)
    elif request.last_turns and first_of(cells, REPLIES):  # Then `messages` is only the history.
        asked = _first_request(cells, ["prompt"])
        last = [message for message in messages if message["role"] == "user"][-1:]
        messages = messages + (asked.messages if asked and asked.messages != last else [])
    beside = {name: cells.get(name) for name in (*SETTINGS, "tools", "functions")}
    beside |= {"model": first_of(cells, _MODELS), "instructions": first_of(cells, _SYSTEM)}
    tools = [] if beside["tools"] or beside["functions"] else request.tools
    request = replace(request, messages=messages, tools=tools).completed(beside)
    request = request.completed(_object(first_of(cells, _PARAMETERS)), override=True)
    with suppress(Unreadable):  # Metadata may hold anything.
        request = request.completed({name: metadata.get(name) for name in _IN_METADATA})
    return completed_by_span(request, attributes) if attributes else request


def _first_request(cells: Mapping[str, Any], names: Iterable[str]) -> Request | None:
    """Return the first request in these cells. A body that cannot be read gives way to others."""
    problem = None
    for name in filter(cells.__contains__, names):
        try:
            # Only a prompt is text even if it holds other JSON.
            cell = cells[name] if name in ("prompt", "input") else decoded(cells[name])
            if request := request_of(as_text(cell) if type(cell) in (int, float) else cell):
                return request
        except Unreadable as error:
            if name not in _BODIES:
                raise
            problem = problem or error
    if problem:
        raise problem
    return None


def _with_instruction(instruction: Any, request: Request | None) -> Request | None:
    """Add an instruction to the request. Alpaca's layout keeps it apart from the material."""
    if not (isinstance(instruction, str) and instruction.strip()):
        return request
    if not request:
        return request_of(instruction)
    if len(request.messages) > 1 or not isinstance(text := request.messages[0]["content"], str):
        return request
    joined = text if instruction in text else f"{instruction}\n\n{text}"
    return replace(request, messages=[{"role": "user", "content": joined}])


def _answer(
    cells: Mapping[str, Any], request: Request | None, *, named: bool, traced: bool
) -> Answer | None:
    """Return the reply in a cell. If the conversation ends with one, only a message replaces it."""
    names = [name for name in (REPLIES[:1] if named else REPLIES) if name in cells]
    for name in names if named else [*names, "result"]:
        with suppress(*SHAPE_ERRORS):
            if answer := structured_answer(decoded(cells.get(name))):
                return answer
    if not names or (
        request and request.messages[-1]["role"] == "assistant" and not (named or traced)
    ):
        return None
    reply = next((cells[name] for name in names if cells[name] not in (None, "", {}, [])), None)
    return answer_of(reply, request, logged=True)


def _cell(name: str, cell: Any, *, traced: bool) -> Any:
    """Return a cell without the JSON quotes that Langfuse puts even around plain text. In a call
    that it has `traced`, any JSON is the value that it spells, and no one's words."""
    if name not in ("input", "output") or not isinstance(cell, str):
        return cell
    if traced or cell.startswith('"') or cell == "null":
        with suppress(ValueError, RecursionError):
            value = json.loads("null" if cell == "None" else cell)  # OpenLIT prints no text so.
            return cell if isinstance(value, int | float) else value
    with suppress(ValueError):
        return (traced and name == "input" and transcript(cell)) or cell
    return {"transcript": cell}  # It lacks its tool calls.


def _object(cell: Any) -> dict[str, Any]:
    return value if isinstance(value := decoded(cell), dict) else {}


def first_of(values: Mapping[str, Any], names: Iterable[str]) -> Any:
    return next((values[name] for name in names if values.get(name) not in (None, "", [])), None)


def tags_of(cell: Any) -> Any:
    """Return a cell's tags, without those that LiteLLM adds by itself."""
    if isinstance(tags := decoded(cell), list):
        return [tag for tag in tags if not str(tag).startswith(_AUTOMATIC_TAGS)]
    return None if isinstance(tags, dict) else tags
