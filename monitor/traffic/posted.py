"""This module parses the rows of live traffic in a request's body."""

import codecs
import io
import json
import math
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

from monitor.datasets.prompts import parse_prompt
from monitor.datasets.settings import settings_in, settings_of_body
from monitor.domain.episodes import MAX_EPISODE_BYTES, STEP_LIMIT
from monitor.domain.errors import InputError
from monitor.domain.messages import (
    SETTINGS,
    UNFINISHED,
    WITHHELD,
    Failure,
    Outcome,
    Prompt,
    Reply,
    Side,
)
from monitor.domain.text import one_line, well_formed
from monitor.domain.traffic import PostedRow, TooLarge
from monitor.files.layout import Row
from monitor.files.objects import MAX_DEPTH
from monitor.reading.episodes import episode_in, episode_of, outcomes_in, scores_in, start_of
from monitor.reading.model import Answer, Usage
from monitor.reading.outcomes import outcome_of
from monitor.reading.replies import answer_of, ending_answer, message_of, sent_texts, with_details
from monitor.reading.requests import Request, Unreadable, request_of, split_reply, tools_of
from monitor.reading.values import as_text, decoded, first_of
from monitor.traffic.fields import FIELDS, MAX_NAME, fields_of, unix_time

MAX_REQUEST_BYTES = 16 << 20
MAX_ROW_BYTES = 1 << 20
MAX_ROWS = 10_000
MAX_VALUES = 1_500_000
"""The work on a request grows with the number of values in its rows, and not with its bytes."""
MAX_TAGS = 32
FUTURE_SECONDS = 300.0
_SPACE, _DECODER = re.compile(r"[ \t\r\n\ufeff]*"), json.JSONDecoder()
_EARLIEST = 946_684_800  # This is the year 2000.
_TOO_DEEP = f"is nested over {MAX_DEPTH} levels deep; flatten it"
_BODY_KEYS = 200  # A row with more keys than this is not searched for settings.
_PLAIN_BYTES = 2 << 20  # The rows of a larger body are kept pickled.


class _Pickled(Sequence[PostedRow]):
    """A large request's rows are kept pickled. As objects, they could take 30 times its size."""

    def __init__(self, rows: Iterator[PostedRow]) -> None:
        try:
            self._rows = list(map(pickle.dumps, rows))
        except RecursionError:  # The depth was in JSON that came as text.
            raise InputError(f"a row {_TOO_DEEP}") from None

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        data = self._rows[index]
        return list(map(pickle.loads, data)) if isinstance(data, list) else pickle.loads(data)


def read_posted(
    body: bytes,
    sides: Sequence[Side],
    now: float,
    left_out: list[str] | None = None,
    *,
    episodes: bool = False,
) -> Sequence[PostedRow]:
    """Parse JSON Lines or a JSON list, for the `sides` that take traffic. Raise InputError.

    A row whose request cannot be used is left out, and its reason is added to `left_out`. If most
    are, the first reason is raised. A row with an `error` does not count toward that: it is what a
    sender posts in place of a refused row, which is then left out as it would be among others.
    """
    reasons = [] if left_out is None else left_out

    def rows() -> Iterator[PostedRow]:
        total = taken = unreadable = 0
        for place, value in _values(body, MAX_EPISODE_BYTES if episodes else MAX_ROW_BYTES):
            row, size = _row(place, value)
            if (total := total + size) > MAX_VALUES:
                raise TooLarge(f"a request's rows take {MAX_VALUES:,} values; send smaller ones")
            try:
                yield _posted(row, sides, now, episodes)
                taken += 1
            except Unreadable as error:
                reasons.append(f"{place}: {error}")
                unreadable += "error" not in row.values
        if unreadable > taken:
            raise InputError(reasons[0])

    return list(rows()) if len(body) <= _PLAIN_BYTES else _Pickled(rows())


class _Window:
    """A window decodes only the part of a body that is being read, since one emoji would make the
    whole text four times as large. `at` is the position in `text`."""

    def __init__(self, body: bytes, limit: int) -> None:
        self.limit = limit
        self._body, self._decoder = io.BytesIO(body), codecs.getincrementaldecoder("utf-8")()
        self.text, self.at, self.line, self.ended = "", 0, 1, False

    def move(self, end: int) -> str:
        """Return the next character from `end` on that is no space, with a row's worth read
        ahead."""
        while True:
            end = _SPACE.match(self.text, end).end()  # type: ignore[union-attr]
            self.line += self.text.count("\n", self.at, end)
            self.at = end
            if self.ended or len(self.text) - end > self.limit:
                return self.text[end : end + 1]
            piece = self._body.read(self.limit)
            self.text, self.at, end, self.ended = self.text[end:], 0, 0, not piece
            try:
                self.text += self._decoder.decode(piece, self.ended)
            except UnicodeDecodeError as error:
                line = self.line + self.text.count("\n") + error.object.count(10, 0, error.start)
                raise InputError(f"line {line}: is not UTF-8; send it as that") from None


def _values(body: bytes, limit: int) -> Iterator[tuple[str, Any]]:
    """Yield each row's place and JSON. Parsing one at a time never holds the interpreter long."""
    window = _Window(body, limit)
    is_list = window.move(0) == "["
    mark = window.move(window.at + is_list)
    for number in range(1, MAX_ROWS + 2):
        if is_list and mark == "]":
            if window.move(window.at + 1):
                raise InputError(f"line {window.line}: follows the list's end; send valid JSON")
            return
        if not (is_list or mark):
            return
        place = f"row {number}" + f" (line {window.line})" * (not is_list and window.line != number)
        if number > MAX_ROWS:
            raise TooLarge(f"{place}: a request takes {MAX_ROWS:,} rows; send smaller ones")
        value, end = _value(place, window.text, window.at, limit, ended=window.ended)
        yield place, value
        mark = window.move(end)
        if is_list and mark not in (",", "]"):
            raise InputError(f"{place}: is followed by neither a comma nor ]; send valid JSON")
        if is_list and mark == ",":
            mark = window.move(window.at + 1)


def _value(place: str, text: str, start: int, limit: int, *, ended: bool) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        end = len(text) if error.msg.startswith("Unterminated") and not ended else error.pos
        if end - start <= limit:
            problem = f"is not JSON ({error.msg.removesuffix(' at').lower()})"
            raise InputError(f"{place}: {problem}; send JSON Lines or a JSON list") from None
    except RecursionError:
        raise InputError(f"{place}: {_TOO_DEEP}") from None
    except ValueError:
        raise InputError(f"{place}: has a number with too many digits; put it in quotes") from None
    if 4 * (end - start) > limit and len(text[start:end].encode()) > limit:
        fix = "send it without its text, and with an `error`, for leaving it out favors a side"
        raise TooLarge(f"{place}: is over the limit of {limit >> 20} MiB; {fix}")
    return value, end


def parse_posted(
    place: str, value: Any, sides: Sequence[Side], now: float, *, episodes: bool = False
) -> PostedRow:
    """Parse one row. Its time is `now` if, and only if, it has no `at`."""
    return _posted(_row(place, value)[0], sides, now, episodes)


def _row(place: str, value: Any) -> tuple[Row, int]:
    """Return the row's fields, and how many values they hold."""
    if not isinstance(value, dict):
        raise InputError(f'{place}: is not an object; write each row like {{"id": "r1", ...}}')
    try:
        fields = fields_of(value, strict=True)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    except RecursionError:
        raise InputError(f"{place}: {_TOO_DEEP}") from None
    level, size = list[Any]([fields]), 0
    for _ in range(MAX_DEPTH):
        contents = (outer.values() if type(outer) is dict else outer for outer in level)
        size += len(values := list(chain.from_iterable(contents)))
        if not (level := [inner for inner in values if type(inner) in (dict, list)]):
            cells = {key: cell for key, cell in fields.items() if cell is not None}
            is_body = len(value) <= _BODY_KEYS and not value.keys() <= FIELDS
            return Row(place, cells, others=value if is_body else {}), size
    raise InputError(f"{place}: {_TOO_DEEP}")


def _posted(row: Row, sides: Sequence[Side], now: float, episodes: bool) -> PostedRow:
    with row.naming_place():
        if not (name := _name(row.values, "id")):
            raise InputError("has no `id`; give each request its own, so that it counts once")
        side, at = _side(row.values.get("side"), sides), _time(row.values.get("at", now), now)
        if at == now and "at" in row.values:  # The time of arrival marks a row without `at`.
            at = math.nextafter(now, 0)
        unit = _name(row.values, "unit")
        if row.values.get("prompt") and row.values.get("messages"):
            raise InputError("has both prompt and messages; keep one")
    is_shadow = "candidate" not in sides
    amends: Literal["perhaps", "surely"] | None = None
    if episodes and (outcomes := outcomes_in(row.others)):
        with row.naming_place():
            scores = outcomes | scores_in(row.values.get("scores", {}))
        row = replace(row, values={**row.values, "scores": scores})
    if "scores" in row.values and row.values.keys() <= {"id", "side", "scores"}:
        amends = "surely" if row.others.get("amends") is True else "perhaps"
    request, answer = _request(row), None
    if not request and is_shadow and "error" not in row.values:
        request_of(first_of(row.others, "request", "body"))  # It is unreadable, if it is there.
    if episodes and not amends:
        with row.naming_place():
            request, outcome = _episode(row, request)
        sent = request.messages if request else []
    else:
        if request and "reply" not in row.values and (answer := ending_answer(request)):
            sent = split_reply(request.messages)[0]
        else:
            sent = request.messages if request else []
        with row.naming_place():
            outcome = _outcome(row.values, request, answer)
    if is_shadow and request and (obstacle := request.obstacle(ends_with_reply=bool(answer))):
        raise Unreadable(f"the request has {obstacle}, so the candidate cannot be asked")
    prompt = _prompt(row, name, request and replace(request, messages=sent))
    is_asked = is_shadow and not (amends == "surely" or (amends and episodes))
    if is_asked and isinstance(outcome, Reply) and (prompt.textless or outcome.textless):
        raise row.error("needs `prompt` or `messages`, and a `reply`, since the candidate is asked")
    return PostedRow(name, side, at, prompt, outcome, unit, amends=amends)


def _episode(row: Row, request: Request | None) -> tuple[Request | None, Outcome]:
    """Return a row's task and its episode. That is its `reply` if this is a list of messages, and
    otherwise its messages from their first assistant's turn on, with any reply at their end."""
    values = {**row.values, "scores": scores_in(row.values.get("scores", {}))}
    messages = request.messages if request else []
    listed = decoded(values.get("reply"))
    episode = episode_in(listed, messages) if isinstance(listed, list) else None
    whole, last = request, _outcome(values, request, None)
    if request and not (episode and (len(listed) > 1 or row.others.get("whole"))):
        start, episode = start_of(messages), None
        unknown_at = request.unknown_at if (request.unknown_at or 0) < start else None
        request = replace(request, messages=messages[:start], last_turns=(), unknown_at=unknown_at)
    if isinstance(last, Failure) and (values.get("error") or not episode):
        ran_on = last.reason == "reported" and STEP_LIMIT.search(last.detail)
        return request, replace(last, reason=UNFINISHED) if ran_on else last
    if not episode:
        whole = whole or Request([])
        if isinstance(last, Reply) and not last.textless:
            whole = replace(whole, messages=[*messages, message_of(last)], last_turns=())
        elif start_of(messages) == len(messages) and "scores" in row.values:
            return request, last
        episode = episode_of(whole)
    if isinstance(episode, Failure):
        return request, episode
    if isinstance(last, Failure):  # A row's `finish` may say so.
        return request, last if values.get("finish") else replace(
            episode, provided=values["scores"]
        )
    details = {
        key: getattr(last, key) or getattr(episode, key) for key in ("model", *Usage._fields)
    }
    details["finish"] = episode.finish if last.finish == "stop" else last.finish
    details["unknown_finish"] = last.unknown_finish and episode.unknown_finish
    return request, replace(episode, provided=values["scores"], id=None, logprobs=(), **details)


def _name(values: Mapping[str, Any], key: str) -> str | None:
    value = values.get(key, "")
    if isinstance(value, bool) or not isinstance(value, str | int) or len(str(value)) > MAX_NAME:
        raise InputError(f"{key} must be text of up to {MAX_NAME} characters, or a whole number")
    return well_formed(str(value)) or None


def _side(value: Any, sides: Sequence[Side]) -> Side:
    if "reference" not in sides:  # A single stream has no sides.
        return sides[0]
    if value in sides or (value is None and len(sides) == 1):
        return value or sides[0]
    if len(sides) == 1:
        raise InputError("only the reference takes traffic here; leave `side` out")
    raise InputError('needs "side": "reference" or "side": "candidate"')


def _time(value: Any, now: float) -> float:
    hint = "without `at`, a key like `timestamp` is read as that"
    if not (at := unix_time(value)) >= _EARLIEST:
        fix = "write it like 2026-01-31T12:00:00Z, or in Unix seconds"
        raise InputError(f"at is no time; {fix} ({hint})")
    if at > now + FUTURE_SECONDS:
        ahead = f"at is {(at - now) / 60:,.0f} minutes in the future"
        raise InputError(f"{ahead}; give its time zone, and check the sender's clock ({hint})")
    return at


def _request(row: Row) -> Request | None:
    """Return the request, which may end with its reply. Raise Unreadable."""
    values = row.values
    if isinstance(asked := values.get("prompt") or None, str | int | float):
        request: Request | None = Request([{"role": "user", "content": as_text(asked)}])
    elif not (request := request_of(asked or values.get("messages"))):
        return None
    assert request
    if "tools" in values:
        request = replace(request, tools=tools_of(values["tools"]))
    if row.others:  # They may be the rest of the request's body, or about anything else.
        with suppress(Unreadable):
            return request.completed({"instructions": values.get("system"), **row.others})
    return request


def _outcome(values: Mapping[str, Any], request: Request | None, ending: Answer | None) -> Outcome:
    scores = scores_in(values.get("scores", {}))
    if error := values.get("error"):
        detail = error.get("message", error) if isinstance(error, dict) else error
        return Failure("lost", "reported", one_line(str(detail)))
    if not (ending or values.keys() & {"reply", "scores"}):
        raise InputError('has no `reply`, `error` or `scores`; write an empty reply as ""')
    if not isinstance(usage := values.get("usage") or {}, dict):
        raise InputError('usage must be an object, like {"completion_tokens": 12}')
    answer = ending or answer_of(values.get("reply", WITHHELD), request)
    model = as_text(values.get("model", ""))
    answer = with_details(answer, values.get("finish"), usage, model)
    outcome = outcome_of(answer, sent_texts(request.messages if request else ()))
    if isinstance(outcome, Failure):
        return outcome
    # The row has an id for itself, and no scorer of traffic reads log-probabilities.
    return replace(outcome, provided=scores, id=None, logprobs=())


def _prompt(row: Row, name: str, request: Request | None) -> Prompt:
    if isinstance(tags := row.values.get("tags"), dict):
        raise row.error('tags must be a list, like ["plan=free", "billing"]')
    values = {"id": name, "tags": tags, "prompt": WITHHELD}
    if request and request.messages:
        values |= {"prompt": None, "messages": request.messages, "tools": request.tools}
    prompt = parse_prompt(Row(row.place, values), optional=True)
    if len(prompt.tags) > MAX_TAGS or any(len(tag) > MAX_NAME for tag in prompt.tags):
        raise row.error(f"takes up to {MAX_TAGS} tags of {MAX_NAME} characters; send fewer")
    settings = settings_of_body(request.settings) if request and request.settings else {}
    if not prompt.tools:  # The tools were the provider's, or were not recorded.
        settings.pop("tool_choice", None)
    given = {name: row.values[name] for name in SETTINGS if name in row.values}
    if isinstance(given.get("generation"), dict):
        given["generation"] = settings.get("generation", {}) | given["generation"]
    if not (settings or given):
        return prompt
    with row.naming_place():
        offered = [tool["function"]["name"] for tool in prompt.tools]
        return replace(prompt, **settings_in(settings | given, offered, in_file=False))
