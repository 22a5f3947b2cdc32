"""This module finds the request and the reply in one row of a log."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from monitor.datasets import turns
from monitor.datasets.prompts import FIELDS
from monitor.datasets.published import Message, system_message, translate
from monitor.files.layout import Layout, Row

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
_MODELS = ("model", "provided_model_name", "providedModelName")
SETTINGS = (
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop"),
    *("response_format", "tool_choice", "parallel_tool_calls"),
)
_STATUS = ("status", "status_code")
_OTHERS = ("result", "functions", "instruction", "type", "call_type", "level")
_READ = (*FIELDS, *REQUESTS, *REPLIES, *IDS, *TAGS, *_SYSTEM, *_HISTORY, *_PARAMETERS, *_MODELS)
_CHAT = re.compile("completion|responses|messages")
_FAILURE = re.compile(r"failure|failed|error|[45]\d\d")
_HIDDEN_OR_CUT = re.compile(
    r"redacted-by-litellm|litellm_truncated|truncated by litellm|@@@langfuseMedia:"
    r"|<truncated due to size exceeding limit>|\[base64_data truncated"
)
_BROKEN_JSON = re.compile(r'\s*(\[\s*)?\{\s*"(role|messages|tools|choices)"')
_RAW = re.compile(
    r"(event: \S+\s+)?data: ?\{|\[?\{'(role|messages|id)': "
    r"|(ChatCompletion\w*|ModelResponse|\w*Message)\((id|content)="
)
_AUTOMATIC_TAGS = ("User-Agent:", "Credential:")

HIDDEN_OR_CUT = "text that was hidden or cut short"
RAW_STREAM = "a raw stream or a printed Python object"


class LeftOut(Exception):
    """A well-formed row gives no prompt. The exception's message is the reason."""


def log_layout(columns: Mapping[str, str], encoding: str | None) -> Layout:
    Layout((*FIELDS, "reply", "system", "history"), (), columns)  # This refuses an unknown field.
    named = [name for name in ("messages", "prompt") if name in columns]
    required = named or ["prompt", *REQUESTS, "instruction", "custom_id"]
    fields = tuple(dict.fromkeys((*_READ, *SETTINGS, *_STATUS, *_OTHERS)))
    return Layout(fields, [required], columns, encoding, "prompt", None if named else _translate)


def _translate(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """Translate a row without the required fields. A tracer may omit an input that is empty."""
    return {"input": None} if row.keys() & {"traceId", "trace_id", "call_type"} else translate(row)


def exchange_in(
    row: Row, columns: Mapping[str, str]
) -> tuple[turns.LoggedRequest | None, list[Message] | None]:
    """Return the row's request, and its reply if that is kept beside the conversation."""
    values = row.values
    kind, call = str(values.get("type")), str(values.get("call_type") or "completion")
    if SPANS.fullmatch(kind) or not _CHAT.search(call):
        raise LeftOut("no call of a chat model")
    failed = _FAILURE.fullmatch(str(first_of(values, _STATUS)).lower())
    if failed or (kind, values.get("level")) == ("GENERATION", "ERROR"):
        raise LeftOut("a failed request")
    try:
        with row.naming_place():
            request = _request(values, columns)
            ended = bool(request and turns.split_reply(request.messages)[1])
            answer = _answer(values, named="reply" in columns, ended=ended)
    except turns.Unsendable:
        raise LeftOut("a part that cannot be sent") from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        what = f"lacks {error}" if isinstance(error, KeyError) else "has the wrong shape"
        raise row.error(f"a message or a tool {what}; correct it, or remove the row") from None
    if request and request.settings.get("previous_response_id"):
        raise LeftOut("earlier turns that only the provider has")
    _check_intact([*(request.messages if request else ()), *(answer or ())])
    return request, answer


def _check_intact(messages: list[Message]) -> None:
    if _HIDDEN_OR_CUT.search(str(messages)):
        raise LeftOut(HIDDEN_OR_CUT)
    for text in (message["content"] for message in messages if isinstance(message["content"], str)):
        # A spreadsheet cut the JSON short.
        if _BROKEN_JSON.match(text) and turns.decoded(text) is text:
            raise LeftOut(HIDDEN_OR_CUT)
        if _RAW.match(text):
            raise LeftOut(RAW_STREAM)


def _request(values: Mapping[str, Any], columns: Mapping[str, str]) -> turns.LoggedRequest | None:
    named = [name for name in ("messages", "prompt") if name in columns]
    requests = (_request_in_cell(name, values.get(name)) for name in named or REQUESTS)
    request = next(filter(None, requests), None)
    if not (request := _with_instruction(values.get("instruction"), request)):
        return None
    earlier = turns.decoded(first_of(values, _HISTORY))
    messages = request.messages
    if len(messages) == 1 and isinstance(earlier, list) and earlier:
        if not (before := turns.request_of(earlier)):
            raise TypeError
        messages = before.messages + messages * (before.messages[-1:] != messages)
    elif messages[-1:] and messages[-1]["role"] == "assistant" and first_of(values, REPLIES):
        # Then `messages` is only the history.
        asked = _request_in_cell("prompt", values.get("prompt"))
        last = [message for message in messages if message["role"] == "user"][-1:]
        messages = messages + (asked.messages if asked and asked.messages != last else [])
    parameters = turns.decoded(first_of(values, _PARAMETERS))
    cells = {name: turns.decoded(values[name]) for name in SETTINGS if values.get(name) is not None}
    settings = {"model": first_of(values, _MODELS), **cells, **request.settings}
    settings |= parameters if isinstance(parameters, dict) else {}
    tools = turns.tools_of(dict(values)) or request.tools or turns.tools_of(settings)
    has_system = any(message["role"] in ("system", "developer") for message in messages)
    system = [] if has_system else system_message(first_of(values, _SYSTEM))
    return turns.LoggedRequest(system + messages, tools, settings)


def _request_in_cell(name: str, cell: Any) -> turns.LoggedRequest | None:
    value = _unquoted(name, cell)
    if name == "prompt" and isinstance(value, int | float):
        value = json.dumps(value)
    request = turns.request_of(value)
    may_be_json_text = name in ("prompt", "input") and isinstance(value, str)
    if not request and may_be_json_text and value.strip("{}[] "):
        return turns.LoggedRequest([{"role": "user", "content": value}], [], {})
    return request


def _with_instruction(
    instruction: Any, request: turns.LoggedRequest | None
) -> turns.LoggedRequest | None:
    """Add an instruction to the request. Alpaca's layout keeps it apart from the material."""
    if not (isinstance(instruction, str) and instruction.strip()):
        return request
    if not request:
        return turns.request_of(instruction)
    if len(request.messages) > 1 or not isinstance(text := request.messages[0]["content"], str):
        return request
    joined = text if instruction in text else f"{instruction}\n\n{text}"
    return request._replace(messages=[{"role": "user", "content": joined}])


def _answer(values: Mapping[str, Any], *, named: bool, ended: bool) -> list[Message] | None:
    """Return the reply's messages. If the conversation `ended` with one, ignore plain text."""
    names = [name for name in (REPLIES[:1] if named else REPLIES) if name in values]
    for name in names if named else [*names, "result"]:
        if (answer := turns.answer_of(values.get(name))) is not None:
            return answer
    if not names or (ended and not named):
        return None
    cells = (_unquoted(name, values[name]) for name in names)
    reply = next((cell for cell in cells if cell not in (None, "")), "")
    text = reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)
    return [{"role": "assistant", "content": text}] if text else []


def _unquoted(name: str, value: Any) -> Any:
    """Return a value without the JSON quotes that Langfuse puts even around plain text."""
    if name in ("input", "output") and isinstance(value, str):
        quoted = turns.decoded(f"[{value}]") if value.startswith('"') or value == "null" else None
        return quoted[0] if isinstance(quoted, list) and len(quoted) == 1 else value
    return value


def first_of(values: Mapping[str, Any], names: Iterable[str]) -> Any:
    return next((values[name] for name in names if values.get(name) not in (None, "", [])), None)


def tags_of(cell: Any) -> Any:
    """Return a cell's tags, without those that LiteLLM adds by itself."""
    if isinstance(tags := turns.decoded(cell), list):
        return [tag for tag in tags if not str(tag).startswith(_AUTOMATIC_TAGS)]
    return None if isinstance(tags, dict) else tags
