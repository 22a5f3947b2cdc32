"""Logged conversations as prompts, each with the reply that it got."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from monitor.datasets import turns
from monitor.datasets.layout import Layout, Row
from monitor.datasets.prompts import FIELDS, MAX_PROMPTS, parse_prompt, too_many
from monitor.datasets.published import Message, system_message, translate
from monitor.domain.errors import InputError
from monitor.domain.probes import Prompt, Reply

REQUESTS = (
    *("proxy_server_request", "body", "params", "request"),
    *("messages", "conversations", "conversation", "input", "prompt"),
)
REPLIES = ("reply", "response", "output", "completion", "expectedOutput")
_IDS = ("custom_id", "id", "request_id")
TAGS = ("tags", "request_tags", "traceTags", "trace_tags")
_SETTINGS = ("model_parameters", "modelParameters")
_MODELS = ("model", "provided_model_name", "providedModelName")
_OTHERS = ("result", "functions", "system", "type", "call_type", "level", "status")
_READ = (*FIELDS, *REQUESTS, *REPLIES, *_IDS, *TAGS, *_SETTINGS, *_MODELS, *_OTHERS)
SPANS = re.compile("SPAN|EVENT|AGENT|TOOL|CHAIN|RETRIEVER|EVALUATOR|EMBEDDING|GUARDRAIL")
_CHAT = re.compile("completion|responses|messages")
_SPOILED = re.compile(
    r"redacted-by-litellm|litellm_truncated|truncated by litellm|@@@langfuseMedia:"
    r"|<truncated due to size exceeding limit>"
)
_BROKEN_JSON = re.compile(r'\s*(\[\s*)?\{\s*"(role|messages|tools|choices)"')
_AUTOMATIC_TAGS = ("User-Agent:", "Credential:")

NO_REPLY = "no reply"
NO_CONVERSATION = "no conversation"
NO_REQUEST = "a batch's reply without its request"
_FAILED, _SPOILT = "a failed request", "text that was hidden or cut short"
_NO_CHAT, _UNSENDABLE = "no call of a chat model", "a part that cannot be sent"


class _LeftOut(Exception):
    """The row is sound, but gives no prompt."""


class _Exchange(NamedTuple):
    """`answer` is the reply, if the row keeps that beside the conversation."""

    row: Row
    request: turns.Request
    answer: list[Message] | None


@dataclass
class Log:
    """
    Attributes:
        left_out: By reason, the number of rows that gave no prompt, and the place of the first.
        settings: How often the requests had each value of `model`, `temperature` and `max_tokens`.
        closed: The rows whose conversation ends with its reply.
        earlier_calls: The rows with a tool call in an earlier turn, which is no prompt here.
        tools: By their names, the latest set of tools as written and as read.
    """

    prompts: list[Prompt] = field(default_factory=list)
    left_out: dict[str, tuple[int, str]] = field(default_factory=dict)
    settings: defaultdict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    closed: int = 0
    earlier_calls: int = 0
    tools: dict[tuple[str, ...], tuple[list[Message], Any]] = field(default_factory=dict)

    def leave_out(self, row: Row, reason: str) -> None:
        count, first = self.left_out.get(reason, (0, row.place))
        self.left_out[reason] = count + 1, first

    @property
    def notes(self) -> list[str]:
        return [
            f"{count:,} {'rows were' if count > 1 else 'row was'} left out for {reason} "
            f"({'the first: ' * (count > 1)}{first})"
            for reason, (count, first) in self.left_out.items()
        ]

    def require_prompts(self, source: str) -> None:
        if self.prompts:
            return
        fix = "name its columns with the column option: `prompt` or `messages`, and `reply`"
        if NO_REPLY in self.left_out:
            fix = (
                "name the replies' column as `reply` with the column option, or get replies with "
                "`shiftwatch record POLICY --logged FILE`"
            )
        if NO_REQUEST in self.left_out:
            fix = "give the batch's input file as the log, and this one as its `replies`"
        if _SPOILT in self.left_out:
            fix = "export the whole text of requests and replies"
        found = f" ({'; '.join(self.notes)})" if self.notes else ""
        raise InputError(f"{source}: holds no conversation with a reply{found}; {fix}")


def log_layout(columns: Mapping[str, str], encoding: str | None) -> Layout:
    Layout((*FIELDS, "reply"), (), columns)  # refuses an unknown field
    named = [name for name in ("messages", "prompt") if name in columns]
    required = named or ["prompt", *REQUESTS, "custom_id"]
    fields = tuple(dict.fromkeys(_READ))
    return Layout(fields, [required], columns, encoding, "prompt", None if named else _other)


def _other(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """A tracer may leave out an input that is empty."""
    return {"input": None} if row.keys() & {"traceId", "trace_id", "call_type"} else translate(row)


def read_log(
    source: str,
    rows: Iterable[Row],
    columns: Mapping[str, str],
    split: str | None = None,
    *,
    every_turn: bool = False,
    unanswered: bool = False,
) -> Log:
    """`rows` have the `log_layout`. Among them may be a batch's replies, in rows of their own. With
    `unanswered`, a conversation that does not end with a reply is a prompt as it stands."""
    log, replies, waiting = Log(), dict[str, tuple[Row, list[Message]]](), list[_Exchange]()

    def add(exchange: _Exchange) -> None:
        try:
            log.prompts += _prompts(log, exchange, split, every_turn, unanswered)
        except _LeftOut as reason:
            log.leave_out(exchange.row, str(reason))

    for row in rows:
        try:
            request, answer = _read(row, columns)
        except _LeftOut as reason:
            log.leave_out(row, str(reason))
            continue
        batched = "custom_id" in row.values
        if request:
            (waiting.append if batched and answer is None else add)(_Exchange(row, request, answer))
        elif batched and row.values.keys() & {"response", "result"}:
            replies[str(row.values["custom_id"])] = row, answer or []
        else:
            log.leave_out(row, NO_CONVERSATION)
        if len(log.prompts) + len(waiting) > MAX_PROMPTS:
            raise too_many(source)
    for exchange in waiting:
        _, answer = replies.pop(str(exchange.row.values["custom_id"]), (None, []))
        add(exchange._replace(answer=answer))
    for row, _ in replies.values():
        log.leave_out(row, NO_REQUEST)
    return log


def _read(
    row: Row, columns: Mapping[str, str]
) -> tuple[turns.Request | None, list[Message] | None]:
    values = row.values
    kind, call = str(values.get("type")), str(values.get("call_type") or "completion")
    if SPANS.fullmatch(kind) or not _CHAT.search(call):
        raise _LeftOut(_NO_CHAT)
    if values.get("status") == "failure" or (kind, values.get("level")) == ("GENERATION", "ERROR"):
        raise _LeftOut(_FAILED)
    try:
        with row.blamed():
            request = _request(values, [n for n in ("messages", "prompt") if n in columns])
            ended = bool(request and turns.split_reply(request.messages)[1])
            return request, _answer(values, named="reply" in columns, ended=ended)
    except turns.Unsendable:
        raise _LeftOut(_UNSENDABLE) from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        what = f"lacks {error}" if isinstance(error, KeyError) else "has the wrong shape"
        raise row.error(f"a message or a tool {what}; correct it, or remove the row") from None


def _request(values: Mapping[str, Any], named: Sequence[str]) -> turns.Request | None:
    for name in named or REQUESTS:
        value = _unquoted(name, values.get(name))
        if name == "prompt" and isinstance(value, int | float):
            value = json.dumps(value)
        if found := turns.request_of(value):
            break
        if isinstance(value, str) and name in ("prompt", "input") and value.strip("{}[] "):
            found = turns.Request([{"role": "user", "content": value}], [], {})  # JSON, as text
            break
    else:
        return None
    parameters = turns.decoded(_first(values, _SETTINGS))
    settings = {"model": _first(values, _MODELS), **found.settings}
    settings |= parameters if isinstance(parameters, dict) else {}
    tools = turns.tools_of(dict(values)) or found.tools or turns.tools_of(settings)
    told = any(message["role"] in ("system", "developer") for message in found.messages)
    system = [] if told else system_message(values.get("system"))
    return turns.Request(system + found.messages, tools, settings)


def _answer(values: Mapping[str, Any], *, named: bool, ended: bool) -> list[Message] | None:
    """If the conversation has `ended` with a reply, a column of mere text is something else."""
    names = [name for name in (REPLIES[:1] if named else REPLIES) if name in values]
    for name in names if named else [*names, "result"]:
        if (found := turns.answer_of(values.get(name))) is not None:
            return found
    if not names or (ended and not named):
        return None
    said = next((_unquoted(n, values[n]) for n in names if values[n] not in (None, "")), "")
    text = said if isinstance(said, str) else json.dumps(said, ensure_ascii=False)
    return [{"role": "assistant", "content": text}] if text else []


def _unquoted(name: str, value: Any) -> Any:
    """Langfuse writes even plain text as JSON."""
    if name in ("input", "output") and isinstance(value, str):
        quoted = turns.decoded(f"[{value}]") if value.startswith('"') or value == "null" else None
        return quoted[0] if isinstance(quoted, list) and len(quoted) == 1 else value
    return value


def _first(values: Mapping[str, Any], names: Iterable[str]) -> Any:
    return next((values[name] for name in names if values.get(name) not in (None, "", [])), None)


def _prompts(
    log: Log, exchange: _Exchange, split: str | None, every_turn: bool, unanswered: bool
) -> list[Prompt]:
    row, request, answer = exchange
    before, last = turns.split_reply(request.messages)
    messages = before + (answer or last)
    if _SPOILED.search(str(messages)) or any(_is_broken(m["content"]) for m in messages):
        raise _LeftOut(_SPOILT)
    # Tools are most of a log's bulk, and it has few sets of them.
    names = tuple(str(own["name"]) for own in request.tools)
    written, tools = log.tools.get(names, (None, ()))
    if written == request.tools:
        whole = replace(_parsed(row, messages, [], split), tools=tools)
    else:
        whole = _parsed(row, messages, request.tools, split)
        log.tools[names] = request.tools, whole.tools
    found = list(_answered(row, whole))
    closed = bool(found) and messages[-1]["role"] == "assistant"
    if unanswered and not closed:
        if not any(message["role"] == "user" for message in before):
            raise _LeftOut(NO_CONVERSATION)
        kept = [replace(whole, messages=whole.messages[: len(before)])]
    elif answer is not None:  # each earlier turn of such a log has a row of its own
        kept = found[-1:] * closed
    elif every_turn:
        kept = [replace(own, expected=()) for own in found[:-1]] + found[-1:]
    else:
        kept = found[-1:]
        log.earlier_calls += any(own.logged and own.logged.tool_calls for own in found[:-1])
    if not (kept := [_labelled(own) for own in kept if unanswered or _says(own.logged)]):
        raise _LeftOut(NO_REPLY)
    log.closed += closed
    settings = {"max_tokens": request.settings.get("max_completion_tokens"), **request.settings}
    for name in ("model", "temperature", "max_tokens"):
        value = settings.get(name)
        log.settings[name][value if isinstance(value, str | int | float) else None] += 1
    return kept


def _is_broken(content: Any) -> bool:
    """As a cell of JSON is, once a spreadsheet has cut it."""
    looks = isinstance(content, str) and _BROKEN_JSON.match(content)
    return bool(looks) and turns.decoded(content) is content


def _parsed(row: Row, messages: list[Message], tools: list[Message], split: str | None) -> Prompt:
    if not messages:
        raise _LeftOut(NO_CONVERSATION)
    values = {"messages": messages, "tools": tools, "id": _first(row.values, _IDS)}
    values |= {"expected": row.values.get("expected"), "tags": tags_of(_first(row.values, TAGS))}
    return parse_prompt(replace(row, values=values), split=split)


def tags_of(cell: Any) -> Any:
    """Without those that LiteLLM adds by itself."""
    if isinstance(tags := turns.decoded(cell), list):
        return [tag for tag in tags if not str(tag).startswith(_AUTOMATIC_TAGS)]
    return None if isinstance(tags, dict) else tags


def _answered(row: Row, whole: Prompt) -> Iterator[Prompt]:
    """A prompt for each of the assistant's turns, other than a greeting."""
    roles = [message["role"] for message in whole.messages] + [None]
    start = roles.index("user") if "user" in roles else len(roles)
    for end, role in enumerate(roles[start:], start):
        if role != "assistant":
            if said := whole.messages[start + 1 : end]:
                try:
                    logged = turns.reply_of(said)
                except TypeError:
                    raise row.error("a tool's name must be text; put it in quotes") from None
                yield replace(whole, messages=whole.messages[: start + 1], logged=logged)
            start = end


def _says(reply: Reply | None) -> bool:
    return bool(reply and (reply.text.strip() or reply.tool_calls))


def _labelled(prompt: Prompt) -> Prompt:
    text = prompt.logged.text.strip() if prompt.logged else ""
    return replace(prompt, expected=(text,)) if text and not prompt.expected else prompt
