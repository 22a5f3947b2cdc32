"""This module reads files that have one reply in each row, and perhaps a label for it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

from monitor.datasets.episodes import episode_row, outcomes_of
from monitor.datasets.export import LOGGED
from monitor.datasets.prompts import FIELDS, parse_prompt
from monitor.domain.errors import InputError
from monitor.domain.messages import Finish, Outcome, Prompt, Reply, ToolCall
from monitor.domain.text import one_line, well_formed
from monitor.files.rows import Layout, Row, read_rows
from monitor.reading.episodes import episode_in
from monitor.reading.outcomes import ending_of
from monitor.reading.replies import logged_reply
from monitor.reading.requests import split_reply
from monitor.reading.values import decoded, wraps_messages

PROMPT_FIELDS = (*FIELDS, LOGGED, f"{LOGGED}_tool_calls")
_WORDS = {"true": "false", "yes": "no", "y": "n", "correct": "incorrect", "pass": "fail"}
_ONES, _ZEROS = {"1", "1.0", "1,0", *_WORDS}, {"0", "0.0", "0,0", *_WORDS.values()}


class ReplyRow(NamedTuple):
    place: str
    prompt: Prompt
    reply: Reply
    label: int | None
    group: str | None


@dataclass(frozen=True)
class ReplyFile:
    """A `ReplyFile` streams its rows. `label` and `group` are names of columns."""

    path: Path
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    label: str | None = None
    group: str | None = None
    split: str | None = None

    def __post_init__(self) -> None:
        check_split(self.split)

    def rows(self) -> Iterator[ReplyRow]:
        named = {"label": self.label, "group": self.group}
        extra = {name: column for name, column in named.items() if column}
        fields = ("reply", "finish", "tool_calls", *PROMPT_FIELDS, *extra)
        required = [["reply", "messages"], *([name] for name in extra)]
        layout, row = Layout(fields, required, {**self.columns, **extra}, self.encoding), None
        for row in read_rows(self.path, layout):
            group = one_line(str(row.values["group"])) if self.group else None
            if "reply" in row.values:
                prompt, reply = prompt_beside(row, self.split), parse_reply(row, "reply")
            else:
                prompt, outcome = episode_row(row, self.split)
                reply = _readable(row, "messages", outcome)
            yield ReplyRow(row.place, prompt, reply, self._label(row), group)
        if row is None:
            raise InputError(f"{self.path}: holds no replies; add rows")

    def _label(self, row: Row) -> int | None:
        value = row.values.get("label")
        word = "" if value is None else str(value).strip().casefold()
        if word and word not in _ONES | _ZEROS:
            raise row.error(
                f"{self.label} is {one_line(str(value), 40)!r}; write a label as 1 or 0, true or "
                "false, or yes or no, or leave it empty"
            )
        return int(word in _ONES) if word else None


def check_split(split: str | None) -> None:
    if split == "":
        raise InputError("--split is empty; give the separator in quotes, like ';'")


def prompt_beside(row: Row, split: str | None) -> Prompt:
    """Return the prompt of a row of replies. A logged reply has its columns, or ends `messages`."""
    prompt = parse_prompt(row, optional=True, split=split)
    if row.values.get(LOGGED) or row.values.get(f"{LOGGED}_tool_calls"):
        logged_row = replace(row, values={LOGGED: None, **row.values})
        return replace(prompt, logged=parse_reply(logged_row, LOGGED, f"{LOGGED}_"))
    logged = logged_reply(split_reply(list(map(dict, prompt.messages)))[1])
    return replace(prompt, logged=logged) if logged else prompt


def parse_reply(row: Row, name: str, prefix: str = "") -> Reply:
    """Return the reply whose text is the field `name`, and whose other fields have the `prefix`."""
    value = row.values[name]
    listed = value if isinstance(value, list | dict) or wraps_messages(str(value)) else None
    with row.naming_place():
        episode = episode_in(decoded(row.values.get(f"{prefix}episode") or listed))
    if episode:
        reply = _readable(row, name, episode)
        provided = outcomes_of(row, prefix) | dict(reply.provided or {})
        text = reply.text if listed or not isinstance(value, str) else well_formed(value)
        return replace(reply, text=text, provided=provided or None)
    finish: Any = row.values.get(f"{prefix}finish") or "stop"
    finish = ending_of(str(finish))
    given = decoded(row.values.get(f"{prefix}tool_calls")) or ()
    if value is None and (given or finish != "stop"):
        value = ""
    if isinstance(value, int | float):
        value = json.dumps(value)
    if not isinstance(value, str):
        raise row.error(f'{name} must be text; write an empty reply as ""')
    if finish not in get_args(Finish):
        others = "lost, tie, or " if prefix else ""
        raise row.error(f"{prefix}finish must be {others}one of {', '.join(get_args(Finish))}")
    try:
        calls = list(map(_tool_call, given))
    except (TypeError, KeyError):
        raise row.error(
            f"{prefix}tool_calls must list [name, arguments], or OpenAI's calls"
        ) from None
    model = one_line(str(row.values.get(f"{prefix}model") or "")) or None
    return Reply(well_formed(value), finish, tool_calls=tuple(calls), model=model)


def _readable(row: Row, name: str, episode: Outcome) -> Reply:
    if not isinstance(episode, Reply):
        raise row.error(f"{name} is no episode, as {episode.detail}; give an agent's messages")
    return episode


def _tool_call(call: Any) -> ToolCall:
    if isinstance(call, dict):
        function = call.get("function", call)
        call = function["name"], function["arguments"]
    return ToolCall(*(part if isinstance(part, str) else json.dumps(part) for part in call))
