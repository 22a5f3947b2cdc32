"""This module reads an agent's messages, in any dialect, as one episode."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from monitor.domain.episodes import MAX_STEPS, calls_in, tool_name
from monitor.domain.errors import InputError
from monitor.domain.messages import UNFINISHED, WITHHELD, Failure, Outcome, Reply, content_text
from monitor.domain.text import both_ends, one_line, well_formed
from monitor.reading.model import Fields, Message, Result, Usage
from monitor.reading.outcomes import UNRECOGNIZED, outcome_of, tokens_in
from monitor.reading.parts import recognized, turn_of
from monitor.reading.replies import (
    answer_of,
    are_choices,
    ending_answer,
    is_stream,
    logged_reply,
    message_of,
)
from monitor.reading.requests import SYSTEM, FailedResult, Request, Unreadable, conversation_of
from monitor.reading.values import SHAPE_ERRORS, decoded

MAX_SCORES, RESULT_CHARS = 64, 20_000
OUTCOMES = ("success", "reward", "resolved", "solved", "passed", "correct", "score")
"""Beside an episode, a column with one of these names is a score."""
ENDLESS = Failure("lost", UNFINISHED, f"the episode has over {MAX_STEPS:,} steps")
_ERROR = re.compile(
    r"\W{0,8}((\w{0,40}(error|exception))\b(?![_-])\s*[:(-]|(error|exception)\s*(\Z|[.!\n])"
    r"|error (\d{3}|\w+ing|in|while|from)\b|an error occurred|traceback \(most|tool call failed)",
    re.IGNORECASE,
)
OUTCOME_WORDS = dict.fromkeys(("true", "yes", "pass", "correct"), 1.0)
OUTCOME_WORDS |= dict.fromkeys(("false", "no", "fail", "incorrect"), 0.0)


def episode_in(value: Any, prompt: Sequence[Fields] = ()) -> Outcome | None:
    """Return the episode in a list of messages, or in an object with `messages` and `scores`.
    Return None if the value is neither, and raise InputError for a bad score."""
    fields = value if isinstance(value, dict) else {"messages": value}
    items, scores = fields.get("messages"), fields.get("scores")
    if items is None and (scores is None or not fields.keys() <= {"scores", "usage"}):
        return None
    provided = outcomes_in(fields) | scores_in({} if scores is None else scores) or None
    if items is None:
        return Reply(WITHHELD, provided=provided, **tokens_in(fields.get("usage")))
    try:
        if not isinstance(items, list) or is_stream(items) or not any(map(_is_message, items)):
            return None
        if items is value and are_choices(items) and all("finish_reason" in one for one in items):
            return _one_step(outcome_of(answer_of(items)))
        outcome = episode_of(conversation_of(items), prompt)
    except (Unreadable, *SHAPE_ERRORS):
        return UNRECOGNIZED
    if isinstance(outcome, Failure):
        return outcome
    answers = filter(None, (recognized("response", item) for item in items))
    tokens = Counter[str]()
    for answer in list(answers)[-sum(one["role"] == "assistant" for one in outcome.messages) :]:
        tokens.update(tokens_in(answer.usage))
    counts: dict[str, Any] = tokens_in(fields.get("usage")) or tokens
    return replace(outcome, provided=provided, unknown_finish=None, **counts)


def _one_step(reply: Outcome) -> Outcome:
    if isinstance(reply, Failure):
        return reply
    tools = tuple(sorted({tool_name(call.name) for call in reply.tool_calls}))
    return replace(reply, messages=(message_of(reply),), tools=tools)


def _is_message(item: Any) -> bool:
    return bool(turn_of(item)) or isinstance(recognized("part", item), Result)


def start_of(messages: Sequence[Fields], prompt: Sequence[Fields] = ()) -> int:
    """Return the index of the first assistant's turn, after the `prompt` if that is repeated."""
    places = [index for index, one in enumerate(messages) if one["role"] not in SYSTEM]
    asked = [_gist(one) for one in prompt if one["role"] not in SYSTEM]
    if [_gist(messages[index]) for index in places[: len(asked)]] == asked:
        places = places[len(asked) :]
    return next((n for n in places if messages[n]["role"] == "assistant"), len(messages))


def _gist(message: Fields) -> tuple[str, str]:
    return message["role"], content_text(message.get("content")).strip()


def episode_of(request: Request, prompt: Sequence[Fields] = ()) -> Outcome:
    """Return a conversation from its first assistant's turn on. Its last words are its text."""
    messages = _steps(request.messages[start_of(request.messages, prompt) :])
    turns = [message for message in messages if message["role"] == "assistant"]
    if len(turns) > MAX_STEPS:
        return ENDLESS
    if not turns:
        return Failure(
            "lost", "no_choices", "the episode has no assistant's turn; put those in `messages`"
        )
    if are_choices(ending := list(request.last_turns)):  # Each of these is a whole turn.
        request = replace(request, last_turns=ending[-1:])
    answer = ending_answer(request)
    last = outcome_of(answer) if answer else logged_reply(turns[-1:]) or UNRECOGNIZED
    if isinstance(last, Failure):
        return last
    said = (reply.text for turn in reversed(turns) if (reply := logged_reply([turn])))
    tools = tuple(sorted({tool_name(call.name) for turn in turns for call in calls_in(turn)}))
    text = last.text
    if not text and last.tool_calls and messages[1:]:
        # A framework has its model give a structured answer as the arguments of a last call.
        text = next(filter(None, said), last.tool_calls[-1].arguments)
    counts: dict[str, Any] = dict.fromkeys(Usage._fields)  # The last step's are not the whole's.
    return replace(last, text=text, messages=tuple(messages), tools=tools, **counts)


def _steps(messages: Sequence[Message]) -> list[Message]:
    """Return the messages as text. Some dialects put a turn's words and calls in two of them."""
    steps: list[Message] = []
    for message in messages:
        step = message | {"content": well_formed(content_text(message.get("content")))}
        if step["role"] == "tool":
            if isinstance(message, FailedResult) or says_error(step["content"]):
                step["is_error"] = True
            step["content"] = both_ends(step["content"], RESULT_CHARS)
        only_words = steps and steps[-1]["role"] == "assistant" and "tool_calls" not in steps[-1]
        if only_words and "tool_calls" in step and not step["content"]:
            steps[-1]["tool_calls"] = step["tool_calls"]
        else:
            steps.append(step)
    return steps


def says_error(text: str) -> bool:
    """Return whether a result that nothing has marked says itself that it is an error."""
    if not isinstance(value := decoded(text), dict):
        return bool(_ERROR.match(text))
    flagged = any(map(value.get, ("error", "errors", "is_error", "isError")))
    return flagged or value.get("status") == "error" or value.get("success") is False


def scores_in(scores: Any) -> dict[str, float]:
    if not isinstance(scores, dict) or len(scores) > MAX_SCORES:
        raise InputError(f'scores must name up to {MAX_SCORES} numbers, like {{"thumbs": 1}}')
    for name, score in scores.items():
        if not (score is None or (isinstance(score, int | float) and abs(score) < 1e300)):
            fix = "write true or false, a number below 1e300, or null if it is missing"
            raise InputError(f"the score {one_line(name, 40)!r} is no number; {fix}")
    return {well_formed(name): float(score) for name, score in scores.items() if score is not None}


def outcomes_in(cells: Mapping[str, Any], names: Sequence[str] = OUTCOMES) -> dict[str, float]:
    """Return the scores in a row's outcome columns, and in its `scores`."""
    given, found = decoded(cells.get("scores")), dict[str, float]()
    cells = {key.strip().lower(): cell for key, cell in cells.items()}
    for name in filter(cells.__contains__, map(str.lower, names)):
        word = str(cells[name]).strip().lower().replace(",", ".")
        with suppress(ValueError):
            found |= scores_in(
                {name: OUTCOME_WORDS[word] if word in OUTCOME_WORDS else json.loads(word)}
            )
    with suppress(InputError):
        found |= scores_in(given)
    return found
