"""This module reads logged conversations as prompts, each with the reply that it got."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from monitor.datasets import exchanges, turns
from monitor.datasets.exchanges import LeftOut, exchange_in, first_of, tags_of
from monitor.datasets.prompts import MAX_PROMPTS, parse_prompt, too_many
from monitor.datasets.published import Message
from monitor.datasets.settings import settings_in, settings_of_body, unsent_settings
from monitor.domain.errors import InputError
from monitor.domain.messages import Prompt, Reply
from monitor.files.layout import Row
from monitor.files.objects import as_list

NO_REPLY = "no reply"
NO_CONVERSATION = "no conversation"
NO_REQUEST = "a batch's reply without its request"
_FIRST_PROMPTS, _SENTENCE_CHARS = 200, 30


class _Exchange(NamedTuple):
    """An exchange's `answer` is the reply, if the row keeps that beside the conversation."""

    row: Row
    request: turns.LoggedRequest
    answer: list[Message] | None


@dataclass
class ConversationLog:
    """A `ConversationLog` holds a log's prompts, and what was noticed while reading them.

    Attributes:
        left_out: By reason, the number of rows that gave no prompt, and the place of the first.
        settings: How often the requests had each value of `model` and the like, as JSON.
        unread: Columns that were not read, though they hold sentences in the first rows.
        unsent: Fields of the requests that no prompt carries.
        closed: The number of rows whose conversation ends with its reply.
        earlier_calls: The number of rows with a tool call in an earlier turn that gave no prompt.
        sampled: A note on each file of which only a sample was read.
        tools: By their names, the latest set of tools as written and as parsed.
    """

    prompts: list[Prompt] = field(default_factory=list)
    left_out: dict[str, tuple[int, str]] = field(default_factory=dict)
    settings: defaultdict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    unread: Counter[str] = field(default_factory=Counter)
    unsent: set[str] = field(default_factory=set)
    closed: int = 0
    earlier_calls: int = 0
    sampled: list[str] = field(default_factory=list)
    tools: dict[tuple[str, ...], tuple[list[Message], Any]] = field(default_factory=dict)

    def leave_out(self, row: Row, reason: str) -> None:
        count, place = self.left_out.get(reason, (0, row.place))
        self.left_out[reason] = count + 1, place

    @property
    def notes(self) -> list[str]:
        return self.sampled + [
            f"{count:,} {'rows were' if count > 1 else 'row was'} left out for {reason} "
            f"({'the first: ' * (count > 1)}{place})"
            for reason, (count, place) in self.left_out.items()
        ]

    def require_prompts(self, source: str) -> None:
        if self.prompts:
            return
        fix = (
            "name its `prompt` or `messages` and its `reply` with the column option, in which dots "
            "reach into objects. From Langfuse, export observations and not traces. LiteLLM's "
            "spend logs need store_prompts_in_spend_logs"
        )
        if NO_REPLY in self.left_out:
            fix = (
                "name the replies' column as `reply` with the column option, or get replies with "
                "`shiftwatch record POLICY --logged FILE`"
            )
        if NO_REQUEST in self.left_out:
            fix = "give the batch's input file too: as `path` beside `replies`, or with --from-logs"
        if self.left_out.keys() & {exchanges.HIDDEN_OR_CUT, exchanges.RAW_STREAM}:
            fix = "export whole requests and replies, as JSON or as plain text"
        reasons = f" ({'; '.join(self.notes)})" if self.notes else ""
        raise InputError(f"{source}: holds no conversation with a reply{reasons}; {fix}")


def read_log(
    source: str,
    rows: Iterable[Row],
    columns: Mapping[str, str],
    split: str | None = None,
    *,
    every_turn: bool = False,
    unanswered: bool = False,
) -> ConversationLog:
    """Read rows that have the `log_layout`, and join a batch's replies to their requests. With
    `unanswered`, a conversation that does not end with a reply is a prompt as it stands."""
    log = ConversationLog()
    replies: dict[str, tuple[Row, list[Message]]] = {}
    waiting: list[_Exchange] = []

    def add(exchange: _Exchange) -> None:
        try:
            log.prompts += _prompts(log, exchange, split, every_turn, unanswered)
        except LeftOut as reason:
            log.leave_out(exchange.row, str(reason))

    for row in rows:
        try:
            request, answer = exchange_in(row, columns)
        except LeftOut as reason:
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


def _prompts(
    log: ConversationLog, exchange: _Exchange, split: str | None, every_turn: bool, unanswered: bool
) -> list[Prompt]:
    row, request, answer = exchange
    before, last = turns.split_reply(request.messages)
    messages = before + (_continued(last, answer) if answer else last)
    # Tools are most of a log's bulk, and it has few sets of them.
    names = tuple(str(tool["name"]) for tool in request.tools)
    written, tools = log.tools.get(names, (None, ()))
    if written == request.tools:
        conversation = replace(_parsed(row, messages, [], split), tools=tools)
    else:
        conversation = _parsed(row, messages, request.tools, split)
        log.tools[names] = request.tools, conversation.tools
    answered = list(_answered_turns(row, conversation))
    settings = _settings(row, request, names)
    closed = bool(answered) and messages[-1]["role"] == "assistant"
    if unanswered and not closed:
        if not any(message["role"] == "user" for message in before):
            raise LeftOut(NO_CONVERSATION)
        prompts = [replace(conversation, messages=conversation.messages[: len(before)])]
    elif answer is not None:  # Each earlier turn of such a log has its own row.
        prompts = answered[-1:] * closed
    elif every_turn:
        prompts = [replace(prompt, expected=()) for prompt in answered[:-1]] + answered[-1:]
    else:
        prompts = answered[-1:]
        log.earlier_calls += any(turn.logged and turn.logged.tool_calls for turn in answered[:-1])
    # The row does not tell which settings earlier turns were asked with.
    prompts = [
        replace(prompt, **settings) if settings and len(prompt.messages) >= len(before) else prompt
        for prompt in prompts
    ]
    prompts = [prompt for prompt in prompts if unanswered or _has_content(prompt.logged)]
    if not prompts:
        raise LeftOut(NO_REPLY)
    log.closed += closed
    log.unsent |= unsent_settings(row, request.settings)
    for name in ("model", *exchanges.SETTINGS):
        value = request.settings.get(name)
        log.settings[name]["null" if value is None else json.dumps(value, default=str)] += 1
    if len(log.prompts) < _FIRST_PROMPTS:
        long = (key for key, cell in row.others.items() if any(map(_is_sentence, as_list(cell))))
        log.unread.update(map(row.column_of, long))
    return list(map(_expecting_logged_reply, prompts))


def _settings(row: Row, request: turns.LoggedRequest, tools: tuple[str, ...]) -> dict[str, Any]:
    fields = settings_of_body(request.settings)
    if not tools:  # The tools were not logged.
        fields.pop("tool_choice", None)
    try:
        settings = settings_in(fields, tools)
    except InputError:
        raise LeftOut("a response_format or tool_choice that cannot be sent") from None
    if generation := row.values.get("generation"):
        with row.naming_place():
            read = settings_in({"generation": generation}, ())
        settings |= {name: value for name, value in read.items() if value}
    return settings


def _continued(begun: list[Message], answer: list[Message]) -> list[Message]:
    """Return the reply, joined to the start that the request prefilled, since that is not sent."""
    if len(begun) == len(answer) == 1:
        start, rest = begun[0]["content"], answer[0]["content"]
        if isinstance(start, str) and isinstance(rest, str) and not rest.startswith(start):
            return [answer[0] | {"content": start + rest}]
    return answer


def _is_sentence(text: Any) -> bool:
    is_long = isinstance(text, str) and len(text) > _SENTENCE_CHARS
    return is_long and text.count(" ") > 3 and text[0] != "{"


def _parsed(row: Row, messages: list[Message], tools: list[Message], split: str | None) -> Prompt:
    if not messages:
        raise LeftOut(NO_CONVERSATION)
    id, tags = first_of(row.values, exchanges.IDS), tags_of(first_of(row.values, exchanges.TAGS))
    values = {"messages": messages, "tools": tools, "id": id, "tags": tags}
    values["expected"] = row.values.get("expected")
    return parse_prompt(replace(row, values=values), split=split)


def _answered_turns(row: Row, conversation: Prompt) -> Iterator[Prompt]:
    """Yield a prompt for each of the assistant's turns, other than a greeting."""
    roles = [message["role"] for message in conversation.messages] + [None]
    start = roles.index("user") if "user" in roles else len(roles)
    for end, role in enumerate(roles[start:], start):
        if role != "assistant":
            if answer := conversation.messages[start + 1 : end]:
                try:
                    logged = turns.reply_of(answer)
                except TypeError:
                    raise row.error("a tool's name must be text; put it in quotes") from None
                asked = conversation.messages[: start + 1]
                yield replace(conversation, messages=asked, logged=logged)
            start = end


def _has_content(reply: Reply | None) -> bool:
    return bool(reply and (reply.text.strip() or reply.tool_calls))


def _expecting_logged_reply(prompt: Prompt) -> Prompt:
    text = prompt.logged.text.strip() if prompt.logged else ""
    return replace(prompt, expected=(text,)) if text and not prompt.expected else prompt
