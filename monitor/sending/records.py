"""A row of a log as a row of traffic."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from monitor.datasets import turns
from monitor.datasets.exchanges import (
    IDS,
    RAW,
    REPLIES,
    SPOILT,
    TAGS,
    LeftOut,
    exchange_in,
    first,
    log_layout,
    tags_of,
)
from monitor.datasets.layout import Layout, Row
from monitor.datasets.objects import lookup
from monitor.datasets.posted import FIELDS
from monitor.datasets.settings import asked_with

_IDS = ("litellm_call_id", *IDS)
_TIMES = ("at", "startTime", "start_time", "timestamp", "created_at", "time")
_UNITS = ("unit", "end_user", "user_id", "userId")
_PLAIN = FIELDS | {*_IDS, *_TIMES, *_UNITS, *TAGS}
_OUTCOME = {*REPLIES, "result", "status", "status_code", "level"}
_SCORE = "scores."
_ABOUT = {
    "finish": ("choices.0.finish_reason", "stop_reason", "incomplete_details.reason", "status"),
    "model": ("model",),
    "usage": ("usage",),
}


@dataclass(frozen=True)
class Reading:
    """`side` is for rows that have none. `names` gives the side for values of that column."""

    columns: Mapping[str, str] = field(default_factory=dict)
    side: str | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    seen: set[str] = field(default_factory=set)
    """The fields that some row has had."""

    @cached_property
    def layout(self) -> Layout:
        scores = [name for name in self.columns if name.startswith(_SCORE)]
        own = (*sorted(FIELDS), *scores)
        Layout((*own, "system", "history"), (), self.columns)  # refuses an unknown field
        texts = {name: key for name, key in self.columns.items() if name in ("prompt", "messages")}
        log = log_layout(texts, self.encoding)
        fields = (*own, *log.fields, *_IDS, *_TIMES, *_UNITS, "cache_hit", "error_information")
        required = [[*log.required[0], "reply", "error", "scores", *scores]]
        unique = tuple(dict.fromkeys(fields))
        return replace(log, fields=unique, required=required, columns=self.columns, plain=None)

    def heading(self, values: Mapping[str, Any], made_up_id: str) -> dict[str, Any]:
        """The fields that are the same however the request ended. Raises LeftOut."""

        def find(name: str, usual: tuple[str, ...]) -> Any:
            return first(values, (name,) if name in self.columns else usual)

        side = "" if (cell := values.get("side")) is None else str(cell).strip()
        if self.names and side and not (side := self.names.get(side, "")):
            raise LeftOut("being of neither side")
        name = find("id", _IDS)
        return {
            "id": made_up_id if name is None else name,
            "side": side.lower() or self.side,
            "at": find("at", _TIMES),
            "unit": find("unit", _UNITS),
            "tags": tags_of(find("tags", TAGS)),
        }

    def traffic_row(self, row: Row, made_up_id: str) -> dict[str, Any]:
        """Raises InputError, or LeftOut for a reason that has nothing to do with the reply."""
        self.seen.update(row.values)
        values = {name: own for name, own in row.values.items() if not name.startswith(_SCORE)}
        if str(values.get("cache_hit")).lower() == "true":
            raise LeftOut("a reply from a cache")
        found = self.heading(values, made_up_id)
        own = {name: values[name] for name in FIELDS - found.keys() if values.get(name) is not None}
        own = {name: cell for name, cell in own.items() if cell != "" or name == "reply"}
        own |= {name: turns.decoded(own[name]) for name in own.keys() & {"messages", "usage"}}
        if scores := _scores(row):
            own["scores"] = scores
        elif row.delimiter:
            own.pop("scores", None)
        if row.delimiter and str(own.get("error", "")).lower() in ("false", "0", "null", "none"):
            del own["error"]
        if values.keys() <= _PLAIN and own.keys() & {"reply", "error", "scores"}:
            # With their keys, the daemon can tell of one that is misspelt.
            slips = () if self.columns or row.names else row.others
            return dict.fromkeys(slips) | _present(found | own)
        kept = own.keys() & {"error", "scores", "generation", "finish", "model"}
        logged = _logged(row, self.columns, ended=bool(own.get("error") or "scores" in own))
        return _present(logged) | _present(found) | {name: own[name] for name in kept if own[name]}


def _present(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: row[name] for name in sorted(row) if row[name] is not None}


def _scores(row: Row) -> Any:
    scores = turns.decoded(row.values.get("scores") or {})
    for name, cell in row.values.items():
        if name.startswith(_SCORE) and isinstance(scores, dict):
            with suppress(ValueError, AttributeError, RecursionError):
                cell = json.loads(cell.strip().lower() or "null")
            scores = scores | {name.removeprefix(_SCORE): cell}
    return scores


def _logged(row: Row, columns: Mapping[str, str], *, ended: bool) -> dict[str, Any]:
    """`ended` says that the row has an error or scores, and so needs no text."""
    error, answer = None, None
    try:
        request, answer = exchange_in(row, columns)
    except LeftOut as reason:
        error = str(reason)
        if error in (SPOILT, RAW) and row.values.keys().isdisjoint(REPLIES):
            return {"error": error}  # it may be the conversation's last turn that is spoilt
        # If the request alone is left out too, the reply has no part in that.
        asked = {name: own for name, own in row.values.items() if name not in _OUTCOME}
        request, _ = exchange_in(replace(row, values=asked), columns)
    response = first(row.values, REPLIES)
    whole = turns.decoded(response)
    whole = whole.get("body", whole) if isinstance(whole, dict) else {}
    if lookup(row.values.get("error_information"), "error_class") or (
        isinstance(response, dict) and lookup(whole, "error")
    ):
        error = "a failed request"
    if not request:
        if error or ended:
            return {"error": error}
        raise row.error("has no request; name its `prompt` or `messages` with the column option")
    messages, last = turns.split_reply(request.messages)
    found = {"messages": messages, "tools": request.tools or None} | asked_with(request.settings)
    found["unit"] = request.settings.get("user") or None
    if not request.tools:
        found.pop("tool_choice", None)
    if not error and (said := last if answer is None else answer):
        about = {name: _about(whole, paths) for name, paths in _ABOUT.items()}
        try:
            return found | about | {"reply": turns.message_of(turns.reply_of(said))}
        except TypeError:
            raise row.error("a tool's name must be text; put it in quotes") from None
    if answer is None and not (error or ended):
        raise row.error("has no reply; name its `reply` or its `error` with the column option")
    return found | {"error": error or (None if ended and answer is None else "no reply was logged")}


def _about(response: Any, paths: tuple[str, ...]) -> Any:
    """A reply may itself be JSON, with such keys."""
    if isinstance(response, dict) and response.keys() & {"choices", "output", "stop_reason"}:
        return next(filter(None, (lookup(response, path) for path in paths)), None)
    return None
