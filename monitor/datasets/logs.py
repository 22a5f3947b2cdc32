"""This module reads logged conversations as prompts, each with the reply that it got."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from monitor.datasets import exchanges
from monitor.datasets.episodes import outcomes_of, task_and_episode
from monitor.datasets.exchanges import (
    Exchange,
    LeftOut,
    exchange_in,
    first_of,
    left_out_for,
    tags_of,
)
from monitor.datasets.prompts import MAX_PROMPTS, parse_prompt, too_many
from monitor.datasets.settings import settings_in, settings_of_body, unsent_settings
from monitor.domain.errors import InputError
from monitor.domain.messages import Failure, Outcome, Prompt, Reply
from monitor.files.layout import Row
from monitor.files.objects import as_list
from monitor.reading.model import Message
from monitor.reading.replies import logged_reply, message_of
from monitor.reading.requests import Request, split_reply

NO_REPLY = "no reply"
NO_CONVERSATION = "no conversation"
NO_REQUEST = "a batch's reply without its request"
_UNANSWERED = Failure("lost", "no_choices")
_KEPT_EPISODES = 5000
_FIRST_PROMPTS, _SENTENCE_CHARS = 200, 30


@dataclass
class ConversationLog:
    """A `ConversationLog` holds a log's prompts, and what was noticed while reading them.

    Attributes:
        left_out: By reason, the number of rows that gave no prompt, and the place of the first.
        unreadable: How many of those could not be read, and what is wrong with the first.
        settings: How often the requests had each value of `model` and the like, as JSON.
        unread: Columns that were not read, though they hold sentences in the first rows.
        unsent: Fields of the requests that no prompt carries.
        rows_read: The number of rows that gave a prompt.
        closed: The number of rows whose conversation ends with its reply.
        earlier_calls: The number of rows with a tool call in an earlier turn that gave no prompt.
        outcomes: The number of rows in which a tool has been run, and that have an outcome.
        episodes: If the rows are read as episodes, the first few thousand, with their prompts.
        sampled: A note on each file of which only a sample was read.
        tools: By their names, the latest set of tools as written and as parsed.
    """

    prompts: list[Prompt] = field(default_factory=list)
    left_out: dict[str, tuple[int, str]] = field(default_factory=dict)
    unreadable: tuple[int, str] = (0, "")
    settings: defaultdict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    unread: Counter[str] = field(default_factory=Counter)
    unsent: set[str] = field(default_factory=set)
    rows_read: int = 0
    closed: int = 0
    earlier_calls: int = 0
    outcomes: int = 0
    episodes: list[tuple[Prompt, Reply]] = field(default_factory=list)
    sampled: list[str] = field(default_factory=list)
    tools: dict[tuple[str, ...], tuple[list[Message], Any]] = field(default_factory=dict)

    def leave_out(self, row: Row, why: LeftOut) -> None:
        count, place = self.left_out.get(str(why), (0, row.place))
        self.left_out[str(why)] = count + 1, place
        if why.problem:
            count, first = self.unreadable
            problem = f"{row.place}: {why.problem.removeprefix(f'{row.place}: ')}"
            self.unreadable = count + 1, first or problem

    def require_readable(self) -> None:
        """Raise InputError if most rows cannot be read, since the rest would be no fair sample."""
        count, first = self.unreadable
        if count > self.rows_read:
            total = count + self.rows_read
            raise InputError(first + f"\n{count:,} of {total:,} rows cannot be read" * (total > 1))

    @property
    def notes(self) -> list[str]:
        return self.sampled + [
            f"{count:,} {'rows were' if count > 1 else 'row was'} left out for {reason} "
            f"({'the first: ' * (count > 1)}{place})"
            for reason, (count, place) in self.left_out.items()
        ]

    def require_prompts(self, source: str) -> None:
        self.require_readable()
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
        if exchanges.HIDDEN_OR_CUT in self.left_out:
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
    episodes: bool = False,
) -> ConversationLog:
    """Read rows that have the `log_layout`, and join a batch's replies to their requests. With
    `unanswered`, a conversation that does not end with a reply is a prompt as it stands. With
    `episodes`, a row's prompt is what its agent was given to begin with."""
    log = ConversationLog()
    replies: dict[str, tuple[Row, Outcome]] = {}
    waiting: list[tuple[Row, Exchange]] = []

    def add(row: Row, exchange: Exchange) -> None:
        try:
            if episodes:
                _add_episode(log, row, exchange, split)
            else:
                log.prompts += _prompts(log, row, exchange, split, every_turn, unanswered)
                log.outcomes += bool(exchange.request and _is_episode(row, exchange.request))
            log.rows_read += 1
        except LeftOut as why:
            log.leave_out(row, why)
        except InputError as error:
            log.leave_out(row, LeftOut(exchanges.ODD_REQUEST, str(error)))

    for row in rows:
        try:
            if row.problem:
                raise LeftOut("a line that cannot be read", row.problem)
            exchange = exchange_in(row, columns)
        except LeftOut as why:
            log.leave_out(row, why)
            continue
        batched = "custom_id" in row.values
        if exchange.request and batched and (exchange.ends_with_reply or not exchange.outcome):
            waiting.append((row, exchange))
        elif exchange.request:
            add(row, exchange)
        elif batched and row.values.keys() & {"response", "result"}:
            replies[str(row.values["custom_id"])] = row, exchange.outcome or _UNANSWERED
        else:
            log.leave_out(row, LeftOut(NO_CONVERSATION))
        if len(log.prompts) + len(waiting) > MAX_PROMPTS:
            raise too_many(source)
    for row, exchange in waiting:
        _, outcome = replies.pop(str(row.values["custom_id"]), (None, _UNANSWERED))
        add(row, Exchange(exchange.request, outcome))
    for row, _ in replies.values():
        log.leave_out(row, LeftOut(NO_REQUEST))
    return log


def _is_episode(row: Row, request: Request) -> bool:
    return any("tool_calls" in message for message in request.messages[:-1]) and bool(
        outcomes_of(row)
    )


def _add_episode(log: ConversationLog, row: Row, exchange: Exchange, split: str | None) -> None:
    request, outcome, ends_with_reply = exchange
    assert request
    if isinstance(outcome, Reply) and not ends_with_reply:
        request = replace(request, messages=[*request.messages, message_of(outcome)], last_turns=())
    prompt, episode = task_and_episode(request, row, split)
    if not prompt.text.strip():
        raise LeftOut(NO_CONVERSATION)
    log.prompts.append(prompt)
    if isinstance(episode, Reply) and len(log.episodes) < _KEPT_EPISODES:
        log.episodes.append((prompt, episode))


def _prompts(
    log: ConversationLog,
    row: Row,
    exchange: Exchange,
    split: str | None,
    every_turn: bool,
    unanswered: bool,
) -> list[Prompt]:
    request, outcome, ends_with_reply = exchange
    assert request
    before, last = split_reply(request.messages)
    if isinstance(outcome, Reply):
        last = [message_of(outcome if ends_with_reply else _continued(last, outcome))]
    elif outcome and not unanswered:
        raise left_out_for(outcome, row)
    messages = before + last
    # Tools are most of a log's bulk, and it has few sets of them.
    names = tuple(str(tool["name"]) for tool in request.tools)
    written, tools = log.tools.get(names, (None, ()))
    if written == request.tools:
        conversation = replace(_parsed(row, messages, [], split), tools=tools)
    else:
        conversation = _parsed(row, messages, request.tools, split)
        log.tools[names] = request.tools, conversation.tools
    answered = list(_answered_turns(conversation))
    settings = _settings(row, request, names)
    closed = bool(answered) and messages[-1]["role"] == "assistant"
    if closed and isinstance(outcome, Reply):
        logged = Reply(outcome.text, outcome.finish, tool_calls=outcome.tool_calls)
        answered[-1] = replace(answered[-1], logged=replace(logged, text=last[0]["content"] or ""))
    if unanswered and not closed:
        if not any(message["role"] == "user" for message in before):
            raise LeftOut(NO_CONVERSATION)
        prompts = [replace(conversation, messages=conversation.messages[: len(before)])]
    elif outcome and not ends_with_reply:  # Each earlier turn of such a log has its own row.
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


def _settings(row: Row, request: Request, tools: tuple[str, ...]) -> dict[str, Any]:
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


def _continued(begun: list[Message], reply: Reply) -> Reply:
    """Return the reply, joined to the start that the request prefilled, since that is not sent."""
    start = begun[0]["content"] if len(begun) == 1 else None
    if isinstance(start, str) and reply.text and not reply.text.startswith(start):
        return replace(reply, text=start + reply.text)
    return reply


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


def _answered_turns(conversation: Prompt) -> Iterator[Prompt]:
    """Yield a prompt for each of the assistant's turns, other than a greeting."""
    roles = [message["role"] for message in conversation.messages] + [None]
    start = roles.index("user") if "user" in roles else len(roles)
    for end, role in enumerate(roles[start:], start):
        if role != "assistant":
            if logged := logged_reply(conversation.messages[start + 1 : end]):
                asked = conversation.messages[: start + 1]
                yield replace(conversation, messages=asked, logged=logged)
            start = end


def _has_content(reply: Reply | None) -> bool:
    return bool(reply and (reply.text.strip() or reply.tool_calls))


def _expecting_logged_reply(prompt: Prompt) -> Prompt:
    text = prompt.logged.text.strip() if prompt.logged else ""
    return replace(prompt, expected=(text,)) if text and not prompt.expected else prompt
