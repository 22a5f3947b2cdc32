"""This module reads a file's row whose `messages` are a whole episode of an agent."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from monitor.datasets.prompts import parse_prompt
from monitor.domain.errors import InputError
from monitor.domain.messages import Outcome, Prompt, Reply
from monitor.files.layout import Row
from monitor.reading.episodes import OUTCOMES, episode_of, outcomes_in, start_of
from monitor.reading.model import Fields
from monitor.reading.requests import SYSTEM, Request, request_of
from monitor.reading.values import decoded

TASKS = ("task", "task_id", "instance_id")


def cells_of(row: Row) -> dict[str, Any]:
    return {row.column_of(key): cell for key, cell in row.others.items()} | dict(row.values)


def outcomes_of(row: Row, prefix: str = "") -> dict[str, float]:
    """Return the scores in the row's outcome columns, whose names may have a prefix."""
    cells = cells_of(row).items()
    return outcomes_in({key[len(prefix) :]: one for key, one in cells if key.startswith(prefix)})


def _roles(cell: Any) -> list[str]:
    with suppress(InputError):
        if isinstance(cell := decoded(cell), list) and cell[1:] and (request := request_of(cell)):
            return [message["role"] for message in request.messages]
    return []


def uses_tools(cell: Any) -> bool:
    """Return whether a cell holds a conversation in which a tool has been run."""
    return "tool" in _roles(cell)


def holds_replies(cell: Any) -> bool:
    """Return whether a cell holds a conversation that a model has taken part in."""
    return "assistant" in _roles(cell)


def task_and_episode(request: Request, row: Row, split: str | None) -> tuple[Prompt, Outcome]:
    """Return what the agent was given, and what it did. A greeting belongs to the first."""
    opening = _opening(request.messages)
    outcome, cells = episode_of(request, opening), cells_of(row)
    if isinstance(outcome, Reply):
        outcome = replace(outcome, provided=outcomes_in(cells, OUTCOMES) or None)
    name = next((cells[key] for key in ("id", *TASKS) if type(cells.get(key)) in (str, int)), None)
    values = {key: row.values.get(key) for key in ("expected", "tags")}
    values |= {"messages": list(opening), "tools": request.tools, "id": name}
    return parse_prompt(replace(row, values=values), optional=True, split=split), outcome


def episode_row(row: Row, split: str | None) -> tuple[Prompt, Outcome]:
    with row.naming_place():
        if not (request := request_of(decoded(row.values.get("messages")))):
            raise InputError("has no `reply`, and no episode in `messages`; add one")
    return task_and_episode(request, row, split)


def _opening(messages: Sequence[Fields]) -> Sequence[Fields]:
    roles = [one["role"] for one in messages if one["role"] not in SYSTEM]
    start = start_of(messages)
    if roles[:2] == ["assistant", "user"]:
        start = start_of(messages, messages[: start + 1])
    return messages[:start]
