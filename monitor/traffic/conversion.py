"""This module converts a row of a log to a row of traffic.

A log does not tell a fallback's reply from one that was routed at random. So a canary with
fallbacks needs `litellm_callback.py` instead.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from monitor.datasets import exchanges
from monitor.datasets.episodes import uses_tools
from monitor.datasets.exchanges import LeftOut, exchange_in, tags_of
from monitor.datasets.settings import settings_of_body
from monitor.domain.messages import Failure, Reply
from monitor.domain.text import one_line
from monitor.files.layout import Layout, Row
from monitor.files.numbers import NumberReader, parse_number
from monitor.files.objects import lookup
from monitor.reading.episodes import outcomes_in
from monitor.reading.model import Usage
from monitor.reading.replies import message_of
from monitor.reading.requests import FailedResult, split_reply
from monitor.reading.values import decoded, present, wraps_messages
from monitor.traffic.fields import FIELDS, bare_name, fields_of

_HEADING = ("id", "side", "at", "unit", "tags")
_PLAIN = FIELDS | {*exchanges.IDS, *exchanges.TAGS, "metadata"}
_OUTCOME = {*exchanges.REPLIES, "result", "status", "status_code", "level"}
_SCORE = "scores."
_NOTHING = ("", "null", "none")
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d|\d\d\.\d\d\.\d{4})[T ]\d\d:\d\d[\d:.,+Z-]*( UTC)?")
_OTHER_TIMES = re.compile(
    "updat|modif|edit|grad|scor|rated|review|label|export|expir|user|account|sign|regist|birth"
)
"""Columns with such names have the time of something else, or one that may yet change."""


@dataclass(frozen=True)
class RowConverter:
    """A `RowConverter` turns one file's rows into rows of traffic.

    Attributes:
        side: The side of rows that name none.
        names: The side that each value of the side's column stands for.
        rows: A function that reads the file again, to settle a number's decimal mark.
        seen: The fields that some row has had.
        guessed: The columns that were taken for `at`, each with whether the user has been told.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    side: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    decimal: str | None = None
    rows: Callable[[], Iterable[Row]] = tuple
    seen: set[str] = field(default_factory=set)
    guessed: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def layout(self) -> Layout:
        scores = [name for name in self.columns if name.startswith(_SCORE)]
        posted = (*sorted(FIELDS), *scores)
        Layout((*posted, "system", "history"), (), self.columns)  # This refuses an unknown field.
        texts = {name: key for name, key in self.columns.items() if name in ("prompt", "messages")}
        log = exchanges.log_layout(texts, self.encoding)
        fields = tuple(dict.fromkeys((*posted, *log.fields, "cache_hit", "error_information")))
        required = [[*log.required[0], "reply", "error", "scores", *scores]]
        log = replace(log, fields=fields, required=required, columns=self.columns, plain=None)
        return replace(log, every_column=True, tolerant=False)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {bare_name(name): name for name in self.layout.fields}

    @cached_property
    def _numbers(self) -> NumberReader:
        def cells() -> Iterator[Any]:
            for row in self.rows():
                cells = (pair for part in self._split(row) for pair in part.items())
                yield from (cell for name, cell in cells if name.startswith(_SCORE))
                yield from map(row.values.get, ("temperature", "top_p"))

        return NumberReader(self.decimal, cells)

    def warnings(self) -> Iterator[str]:
        """Yield what the user should know of the rows so far, each warning once."""
        for name in sorted(self.columns.keys() - self.seen) if self.seen else ():
            self.seen.add(name)
            yield f"no row so far has {self.columns[name]!r}; check the column option"
        for name in [name for name, reported in self.guessed.items() if not reported]:
            self.guessed[name] = True
            fix = "if the requests began at another time, name `at` with the column option"
            yield f"{one_line(name, 40)!r} is read as `at`; {fix}"

    def _split(self, row: Row) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the cells that the layout reads, however they are spelled, and the others."""
        values, others = dict(row.values), {}
        for key, cell in row.others.items():
            column = row.column_of(key)
            if not (name := self._spellings.get(bare_name(column))):
                others[column] = cell
            elif name not in self.columns:
                values.setdefault(name, cell)
        if "id" in self.columns:  # A conversation's id may be the unit as well.
            others[self.columns["id"]] = values.get("id")
        if "call_type" in values:  # LiteLLM's `user` owns the API key, and its `id` is the reply's.
            others.pop("user", None)
            if others.get("litellm_call_id") and "id" not in self.columns:
                values["id"] = others["litellm_call_id"]
        return values, others

    def _fields(self, values: dict[str, Any], others: dict[str, Any], strict: bool) -> Any:
        fields = fields_of(others | values, strict=strict)
        for name in self.columns.keys() & _HEADING:
            if values.get(name) in (None, ""):
                fields.pop(name, None)
        if "at" not in fields and "at" not in self.columns:
            for name, cell in others.items():
                is_time = isinstance(cell, str) and _TIMESTAMP.fullmatch(cell.strip())
                if is_time and not _OTHER_TIMES.search(name.lower()):
                    self.guessed.setdefault(name, False)
                    return fields | {"at": cell}
        return fields

    def _heading(self, values: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
        side = str(fields.get("side", ""))
        if self.names and side:
            named = str(values.get("side", side)).strip()
            if not (side := self.names.get(named, "")):
                raise LeftOut("being of neither side")
        chosen = {"side": side or self.side, "tags": tags_of(fields.get("tags") or None)}
        return _present({name: fields.get(name) for name in _HEADING} | chosen)

    def heading(self, row: Row) -> dict[str, Any]:
        """Return the row's id, side, time, unit and tags, which do not depend on how the request
        ended. Raise LeftOut if it is of neither side."""
        values, others = self._split(row)
        return self._heading(values, self._fields(values, others, strict=False))

    def traffic_row(self, row: Row) -> dict[str, Any]:
        """Return the row to post. Raise InputError if it cannot be read, or LeftOut if it is to be
        skipped for a reason that does not depend on its reply."""
        self.seen.update(row.values)
        values, others = self._split(row)
        cells = others | values
        score_cells = {name: cells[name] for name in cells if name.startswith(_SCORE)}
        values = {name: cell for name, cell in values.items() if name not in score_cells}
        if str(values.get("cache_hit")).lower() == "true":
            raise LeftOut("a reply from a cache")
        is_plain = values.keys() <= _PLAIN
        with row.naming_place():
            fields = self._fields(values, others, is_plain and not (self.columns or row.names))
        heading = self._heading(values, fields)
        rest = {name: cell for name, cell in fields.items() if name not in _HEADING}
        rest |= {name: decoded(rest[name]) for name in rest.keys() & {"messages", "usage"}}
        scores, is_episode = self._scores(row, score_cells), uses_tools(values.get("messages"))
        if "messages" in rest and isinstance(scores, dict):
            scores = outcomes_in(others) | scores
        if scores:
            rest["scores"] = scores
        elif row.delimiter:
            rest.pop("scores", None)
        if row.delimiter and str(rest.get("error")).lower() in ("false", "0", *_NOTHING):
            rest.pop("error", None)
        # The daemon takes a text for the reply's words, while a log's may hold messages.
        texts = (rest.get(name) for name in ("prompt", "reply"))
        is_plain &= all(
            isinstance(text, str | None) and not wraps_messages(text or "") for text in texts
        )
        if is_plain and rest.keys() & {"reply", "error", "scores"}:
            return _present(heading | rest)
        ended = bool(rest.get("error") or "scores" in rest or is_episode)
        logged = _present(_logged(replace(row, values=values), self.columns, ended=ended))
        if "unit" in fields:  # The row's unit holds even if it is null.
            logged.pop("unit", None)
        if isinstance(rest.get("generation"), dict):
            rest["generation"] = logged.get("generation", {}) | rest["generation"]
        overrides = {"error", "scores", "generation", "finish", "model"}
        overrides |= {"usage"} if isinstance(rest.get("usage"), dict) else set()
        return logged | heading | {name: rest[name] for name in sorted(overrides) if rest.get(name)}

    def _scores(self, row: Row, score_cells: Mapping[str, Any]) -> Any:
        scores = decoded(row.values.get("scores") or {})
        for name, cell in score_cells.items():
            if isinstance(scores, dict):
                scores = scores | {name.removeprefix(_SCORE): self._score(row, name, cell)}
        return scores

    def _score(self, row: Row, name: str, cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        if cell.strip().lower() in _NOTHING:
            return None
        column = self.columns.get(name) or one_line(name, 60)
        if parse_number(cell, integer=False) is None:
            fix = "write a number, true or false, or leave it empty"
            raise row.error(f"{column} is {one_line(cell, 40)!r}; {fix}")
        return self._numbers.read(row, column, cell)


def _present(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in sorted(row) if row[name] is not None}


def _logged(row: Row, columns: Mapping[str, str], *, ended: bool) -> dict[str, Any]:
    """Return a row's request and outcome. If it `ended` in an error or scores, it needs no text."""
    error, outcome = None, None
    try:
        request, outcome, _ = exchange_in(row, columns)
    except LeftOut as reason:
        error = str(reason)
        if error == exchanges.HIDDEN_OR_CUT and row.values.keys().isdisjoint(exchanges.REPLIES):
            return {"error": error}  # The hidden text may be the reply that ends the conversation.
        # If the request alone raises LeftOut too, the reply had no part in leaving the row out.
        asked = {name: cell for name, cell in row.values.items() if name not in _OUTCOME}
        request = exchange_in(replace(row, values=asked), columns).request
    if lookup(row.values.get("error_information"), "error_class"):
        error = exchanges.FAILED
    if isinstance(outcome, Failure) and (request or outcome.reason != "no_choices"):
        error = error or outcome.detail
    if not request:
        if error or ended:
            return {"error": error}
        raise row.error("has no request; name its `prompt` or `messages` with the column option")
    messages = [
        one | {"is_error": True} if isinstance(one, FailedResult) else one
        for one in split_reply(request.messages)[0]
    ]
    fields = {"messages": messages, "tools": request.tools or None}
    fields |= settings_of_body(request.settings) | {"unit": request.settings.get("user") or None}
    if not request.tools:
        fields.pop("tool_choice", None)
    if isinstance(outcome, Reply) and not error:
        return fields | _reply_fields(outcome)
    if not (error or ended):
        raise row.error("has no reply; name its `reply` or its `error` with the column option")
    return fields | {"error": error}


def _reply_fields(reply: Reply) -> dict[str, Any]:
    finish = reply.unknown_finish or reply.finish
    return {
        "reply": message_of(reply) | present({"reasoning": reply.reasoning}),
        "finish": None if finish == "missing" else finish,
        "model": reply.model,
        "usage": present({name: getattr(reply, name) for name in Usage._fields}) or None,
    }
