"""Rows of live traffic, as a request's body holds them."""

import difflib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from monitor.datasets import turns
from monitor.datasets.layout import Row
from monitor.datasets.objects import MAX_DEPTH, check_depth
from monitor.datasets.prompts import parse_prompt
from monitor.datasets.settings import settings_in
from monitor.domain.errors import InputError
from monitor.domain.probes import SETTINGS, WITHHELD, Failure, Finish, Outcome, Prompt, Reply, Side
from monitor.domain.reasoning import tidy
from monitor.domain.text import one_line, well_formed
from monitor.domain.times import parse_time
from monitor.domain.traffic import Posted, TooLarge
from monitor.domain.yielding import politely

MAX_REQUEST_BYTES = 16 << 20
MAX_ROW_BYTES = 1 << 20
MAX_ROWS = 10_000
MAX_NAME, MAX_TAGS, MAX_SCORES = 256, 32, 64
FUTURE_SECONDS = 300.0
FIELDS = frozenset(
    {"id", "side", "at", "unit", "prompt", "messages", "tools", "tags", *SETTINGS}
    | {"reply", "error", "scores", "finish", "model", "usage"}
)
USERS = ("end_user", "user_id", "userId", "user")
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "tool_calls", "tool_call", "function_call", "completed"), "stop"),
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("filtered", "content_filter", "refusal", "safety"), "filtered"),
    **dict.fromkeys(("context_length", "model_context_window_exceeded"), "context_length"),
}
_USAGE = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "reasoning_tokens": "reasoning_tokens",
}
_MISSHAPEN = (LookupError, TypeError, AttributeError)
_SPACE, _DECODER = re.compile(r"[ \t\r\n\ufeff]*"), json.JSONDecoder()
_EARLIEST = 946_684_800  # the year 2000


def read_posted(body: bytes, sides: Sequence[Side], now: float) -> list[Posted]:
    """From JSON Lines or a JSON list. `sides` are those that take traffic. Raises InputError."""
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = body.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: is not UTF-8; send it as that") from None
    return [parse_posted(place, value, sides, now) for place, value in politely(_values(text))]


def _values(text: str) -> Iterator[tuple[str, Any]]:
    """One at a time, so that no row holds the interpreter for longer than its limit allows."""

    def skip(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    listed = text.startswith("[", at := skip(0))
    at, line, counted, window, start = skip(at + listed), 1, 0, "", 0
    for number in range(1, MAX_ROWS + 2):
        if text.startswith("]", at) and skip(at + 1) == len(text) if listed else at == len(text):
            return
        line, counted = line + text.count("\n", counted, at), at
        place = f"row {number}" + f" (line {line})" * (not listed and line != number)
        if number > MAX_ROWS:
            raise TooLarge(f"{place}: a request takes {MAX_ROWS:,} rows; send smaller ones")
        if start + len(window) < min(at + MAX_ROW_BYTES + 1, len(text)):
            window, start = text[at : at + 2 * MAX_ROW_BYTES], at
        value, end = _value(place, window, at - start, whole=start + len(window) == len(text))
        yield place, value
        at = skip(start + end)
        if listed and not text.startswith((",", "]"), at):
            raise InputError(f"{place}: is followed by neither a comma nor ]; send valid JSON")
        at = skip(at + (listed and text[at] == ","))


def _value(place: str, text: str, start: int, *, whole: bool) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        end = len(text) if error.msg.startswith("Unterminated") and not whole else error.pos
        if end - start <= MAX_ROW_BYTES:
            problem = f"is not JSON ({error.msg.removesuffix(' at').lower()})"
            raise InputError(f"{place}: {problem}; send JSON Lines or a JSON list") from None
    except RecursionError:
        raise InputError(f"{place}: is nested over {MAX_DEPTH} levels deep; flatten it") from None
    except ValueError:
        raise InputError(f"{place}: has a number with too many digits; put it in quotes") from None
    if 4 * (end - start) > MAX_ROW_BYTES and len(text[start:end].encode()) > MAX_ROW_BYTES:
        fix = "send it without its text, and with an `error`, for leaving it out favors a side"
        raise TooLarge(f"{place}: is over the limit of {MAX_ROW_BYTES >> 20} MiB; {fix}")
    return value, end


def parse_posted(place: str, value: Any, sides: Sequence[Side], now: float) -> Posted:
    if not isinstance(value, dict):
        raise InputError(f'{place}: is not an object; write each row like {{"id": "r1", ...}}')
    check_depth(place, value)
    row = Row(place, {key: own for key, own in value.items() if own is not None})
    with row.blamed():
        for key in value.keys() - FIELDS:
            if (meant := _meant(key[:40])) and meant not in value:
                raise InputError(f"has the key {one_line(key, 40)!r}; did you mean {meant!r}?")
        if not (name := _name(row.values, "id")):
            raise InputError("has no `id`; give each request its own, so that it counts once")
        side, at = _side(row.values.get("side"), sides), _time(row.values.get("at", now), now)
        if at == now and "at" in row.values:  # the time of arrival marks a row without its own
            at = math.nextafter(now, 0)
        unit, (messages, outcome) = _unit(value), _exchange(row.values)
    prompt = _prompt(row, name, messages)
    if len(sides) == 1 and isinstance(outcome, Reply) and (prompt.textless or outcome.textless):
        raise row.error("needs `prompt` or `messages`, and a `reply`, since the candidate is asked")
    return Posted(name, side, at, prompt, outcome, unit)


@lru_cache(1024)
def _meant(key: str) -> str | None:
    """Logs have many keys of their own. Only one that is all but ours is taken for a slip."""
    return next(iter(difflib.get_close_matches(key.lower(), FIELDS, 1, 0.85)), None)


def _name(values: Mapping[str, Any], key: str) -> str | None:
    value = values.get(key, "")
    if isinstance(value, bool) or not isinstance(value, str | int) or len(str(value)) > MAX_NAME:
        raise InputError(f"{key} must be text of up to {MAX_NAME} characters, or a whole number")
    return well_formed(str(value)) or None


def _unit(row: Mapping[str, Any]) -> str | None:
    """To overlook a user could cause a false alert, so the usual names for one are read too."""
    named = (key for key in USERS if isinstance(row.get(key), str | int))
    key = "unit" if "unit" in row else next(named, "unit")
    return None if row.get(key) is None else _name(row, key)


def _side(value: Any, sides: Sequence[Side]) -> Side:
    if value in sides or (value is None and len(sides) == 1):
        return value or sides[0]
    if len(sides) == 1:
        raise InputError("only the reference takes traffic here; leave `side` out")
    raise InputError('needs "side": "reference" or "side": "candidate"')


def _time(value: Any, now: float) -> float:
    at = math.nan
    with suppress(ValueError, OverflowError, TypeError):
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            at = parse_time(value)
        else:
            at = float(value)
            at = next((at / unit for unit in (1, 1e3, 1e6, 1e9) if at / unit < 1e11), math.nan)
    if not at >= _EARLIEST:
        raise InputError("at is no time; write it like 2026-01-31T12:00:00Z, or in Unix seconds")
    if at > now + FUTURE_SECONDS:
        ahead = f"at is {(at - now) / 60:,.0f} minutes in the future"
        raise InputError(f"{ahead}; give its time zone, and check the sender's clock")
    return at


def _exchange(values: Mapping[str, Any]) -> tuple[Any, Outcome]:
    """The messages that were sent, and what came of them. A reply may end the messages."""
    messages, said = values.get("messages"), values.get("reply")
    try:
        if isinstance(messages, list):
            with suppress(turns.Unsendable):
                messages = turns.messages_of(messages)
            if said is None and (parts := turns.split_reply(messages))[1]:
                messages, said = parts[0], {"role": "assistant", **parts[1][-1]}
    except _MISSHAPEN:
        raise InputError("messages must be a list of messages, as OpenAI's chat API has") from None
    scores = _scores(values.get("scores", {}))
    if error := values.get("error"):
        detail = error.get("message", error) if isinstance(error, dict) else error
        return messages, Failure("lost", "reported", one_line(str(detail)))
    if said is None and "scores" not in values:
        raise InputError('has no `reply`, `error` or `scores`; write an empty reply as ""')
    reply = Reply(WITHHELD) if said is None else _reply(said)
    return messages, replace(reply, provided=scores, **_about(values))


def _reply(said: Any) -> Reply:
    if isinstance(said, str):
        return tidy(Reply(said))
    with suppress(*_MISSHAPEN, turns.Unsendable):
        if answer := turns.answer_of(said):
            return turns.reply_of(answer)
    raise InputError('reply must be text, or a message like {"role": "assistant", "content": ...}')


def _about(values: Mapping[str, Any]) -> dict[str, Any]:
    """A reply's fields. A provider's whole answer has them within it."""
    said = values.get("reply")
    inner: Any = said if isinstance(said, dict) else {}
    choice: Any = next((own for own in _listed(inner.get("choices")) if isinstance(own, dict)), {})
    finish = values.get("finish") or choice.get("finish_reason") or inner.get("stop_reason")
    finish = one_line(str(finish or "missing"), 40).lower()
    found: dict[str, Any] = (
        {"finish": _FINISHES[finish]} if finish in _FINISHES else {"unknown_finish": finish}
    )
    if model := values.get("model") or inner.get("model"):
        found["model"] = one_line(str(model))
    if not isinstance(usage := values.get("usage") or inner.get("usage") or {}, dict):
        raise InputError('usage must be an object, like {"completion_tokens": 12}')
    for details in map(usage.get, ("completion_tokens_details", "output_tokens_details")):
        usage = details | usage if isinstance(details, dict) else usage
    counts = {name: usage.get(name, usage.get(other)) for name, other in _USAGE.items()}
    return found | {name: n for name, n in counts.items() if type(n) is int and 0 <= n < 2**40}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _scores(given: Any) -> dict[str, float]:
    if not isinstance(given, dict) or len(given) > MAX_SCORES:
        raise InputError(f'scores must name up to {MAX_SCORES} numbers, like {{"thumbs": 1}}')
    for name, score in given.items():
        if not (score is None or (isinstance(score, int | float) and abs(score) < 1e300)):
            fix = "write true or false, a number below 1e300, or null if it is missing"
            raise InputError(f"the score {one_line(name, 40)!r} is no number; {fix}")
    return {well_formed(name): float(own) for name, own in given.items() if own is not None}


def _prompt(row: Row, name: str, messages: Any) -> Prompt:
    values = {key: row.values.get(key) for key in ("prompt", "tools", "tags")}
    if isinstance(values["tags"], dict):
        raise row.error('tags must be a list, like ["plan=free", "billing"]')
    if values["prompt"] and messages:
        raise row.error("has both prompt and messages; keep one")
    if any(isinstance(own, dict) and "input_schema" in own for own in _listed(values["tools"])):
        with suppress(*_MISSHAPEN):  # as Anthropic's API has them
            values["tools"] = turns.tools_of(values)
    if not (messages or values["prompt"]):
        values["prompt"] = WITHHELD
    prompt = parse_prompt(
        Row(row.place, values | {"messages": messages, "id": name}), optional=True
    )
    if len(prompt.tags) > MAX_TAGS or any(len(tag) > MAX_NAME for tag in prompt.tags):
        raise row.error(f"takes up to {MAX_TAGS} tags of {MAX_NAME} characters; send fewer")
    if row.values.keys().isdisjoint(SETTINGS):
        return prompt
    with row.blamed():
        offered = [tool["function"]["name"] for tool in prompt.tools]
        return replace(prompt, **settings_in(row.values, offered, in_file=False))
