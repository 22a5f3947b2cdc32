"""This module reads a run that no known tool wrote: a file in any format, or values in Python."""

import math
from array import array
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from monitor.datasets.episodes import episode_row, holds_replies
from monitor.datasets.export import TIE, UNPAIRED
from monitor.datasets.pairs import is_from_subset, unescaped
from monitor.datasets.replies import parse_reply, prompt_beside
from monitor.domain.errors import InputError
from monitor.domain.messages import Failure, Outcome
from monitor.domain.text import one_line
from monitor.files.layout import Layout, Row, fold
from monitor.files.objects import object_row
from monitor.files.rows import read_many_rows, rows_as_written
from monitor.files.source import FileSource
from monitor.workflows.compare.readers import cells, repeats
from monitor.workflows.compare.readers.base import ItemTexts, Reader, ReadRequest, Record
from monitor.workflows.compare.readers.cells import id_of, sequence, text_of
from monitor.workflows.compare.readers.columns import Columns, find_columns

_NO_REPLY = ("lost", TIE, UNPAIRED)
_RARE_FIELDS = frozenset(("error", "finish", "drawn_from", "model"))
_MAX_MODELS = 1000
PlacedRows = list[tuple[str, Any]]


def numbered(name: str, rows: list[Any]) -> PlacedRows:
    return [(f"{name}: item {number}", row) for number, row in enumerate(rows, 1)]


class PlainReader(Reader):
    """A `PlainReader` reads rows. With `by_position`, their order stands in for missing ids."""

    tool = "rows"

    def __init__(
        self, name: str, rows: FileSource | PlacedRows, request: ReadRequest, *, by_position: bool
    ) -> None:
        super().__init__(name, request)
        self._source, self._by_position = rows, by_position
        self._models: set[str] = set()
        self._lines = array("q")

    def records(self, wanted: Collection[int] | None = None) -> Iterator[Record]:
        columns, replies = self._columns, self.request.replies
        scores = cells.ScoreReader(
            self.request.decimal, lambda: (row.values.get("score") for row in self._rows())
        )
        for position, row in enumerate(self._rows()) if wanted is None else self._reread(wanted):
            if wanted is None:
                self._lines.append(row.line)
            values, score = row.values, 0.0
            if columns.by_model or not _RARE_FIELDS.isdisjoint(values):
                if not self._is_in_run(row):
                    continue
                score = math.nan if _failure(row) else score
            if not (replies or score):
                score = scores.read(row.place, columns.value, values.get("score"), row.delimiter)
            if not (id := id_of(values.get("id") if columns.has_id else position)):
                raise row.error("has no id; fill it in, or name another column with --id")
            asked = values.get("prompt") or values.get("messages")
            if not values.get("prompt") and holds_replies(asked):  # These differ between runs.
                asked = None
            yield Record(
                position,
                cells.name_of(values["task"]) if "task" in values else "",
                id,
                score,
                cells.tags_of(values["tags"]) if "tags" in values else (),
                cells.fingerprint(asked) if asked else 0,
                cells.fingerprint(values["expected"]) if "expected" in values else 0,
                row,
            )

    def texts(self, record: Record) -> ItemTexts:
        row = unescaped(record.raw)
        values = {key: cell for key, cell in row.values.items() if key not in ("id", "tags")}
        episode = (
            values.get("reply") if self._columns.value == "messages" else values.get("messages")
        )
        if values.get("reply") in (None, episode) and holds_replies(episode):
            task, outcome = episode_row(replace(row, values=values | {"messages": episode}), None)
            return ItemTexts(row.place, replace(task, tags=record.tags), _failure(row) or outcome)
        if sequence(values.get("prompt")):
            values["messages"] = values.pop("prompt")
        elif isinstance(values.get("prompt"), dict):
            values["prompt"] = text_of(values["prompt"])
        prompt = replace(prompt_beside(replace(row, values=values), None), tags=record.tags)
        reply: Outcome | None = _failure(row)
        if not reply and (values.get("reply") is not None or values.get("tool_calls")):
            reply = parse_reply(replace(row, values={"reply": None, **values}), "reply")
        elif not reply and "reply" in values:
            reply = Failure("lost", "none in the file")
        return ItemTexts(row.place, prompt, reply)

    def check_repeats(self, items: Sequence[Sequence[int]]) -> None:
        if len(self._models) > 1:
            runs = [(model,) for model in sorted(self._models)]
            raise self.choice_error("holds several models' results for an item", runs)
        rows = dict(self._reread({position for item in items for position in item}))
        repeats.check([[rows[position] for position in item] for item in items])

    @cached_property
    def _columns(self) -> Columns:
        request, preferred = self.request, self._preferred.get("")
        if preferred and fold(preferred) == "reference":  # The file holds pairs.
            preferred = None
        columns = find_columns(self.name, self._as_written, request, preferred)
        if not (columns.has_id or self._by_position):
            raise InputError(
                f"{self.name}: has no column with a usual name for an id; name the one that tells "
                "its items apart with --id"
            )
        picked = request.choice is not None and not columns.by_model
        if preferred and not picked and fold(preferred) != fold(columns.value):
            raise InputError(
                f"{self.name}: lacks the reference's column {preferred!r}; to compare it with "
                f"{columns.value!r}, pass that as --candidate"
            )
        if picked or columns.value == request.side:
            self.add_to_title(columns.value)
        self.has_texts = columns.has_texts
        if not request.replies:
            self.metrics[""] = columns.value
            self.others |= dict.fromkeys(columns.others)
        return columns

    @cached_property
    def _model(self) -> str | None:
        """Return the model that was chosen, if the side's choice is one."""
        if not self._columns.by_model:
            return None
        models = {id_of(row.values.get("model")) for row in self._rows()}
        runs = [(model,) for model in sorted(models)]
        if len(picked := self.pick_runs(runs)) > 1:
            raise self.choice_error("has several models of that name", runs)
        self.add_to_title(runs[picked[0]][0])
        return runs[picked[0]][0]

    def _is_in_run(self, row: Row) -> bool:
        if is_from_subset(row):
            return False
        model = id_of(row.values.get("model"))
        if self._model is None and model and len(self._models) < _MAX_MODELS:
            self._models.add(model)
        return self._model in (None, model)

    def _reread(self, wanted: Collection[int]) -> Iterator[tuple[int, Row]]:
        """Return the wanted rows. If each has its line number, no other line is parsed."""
        lines = {self._lines[position]: position for position in wanted}
        if 0 in lines:
            return (pair for pair in enumerate(self._rows()) if pair[0] in wanted)
        rows = self._as_written(replace(self._columns.layout, lines=lines))
        return ((lines[row.line], row) for row in rows)

    def _rows(self) -> Iterator[Row]:
        if isinstance(self._source, FileSource):
            return read_many_rows(self._source, self._columns.layout)
        return self._as_written(self._columns.layout)

    def _as_written(self, layout: Layout) -> Iterator[Row]:
        if isinstance(self._source, FileSource):
            return rows_as_written(self._source, layout)
        return (object_row(place, row, layout) for place, row in self._source)


def _failure(row: Row) -> Failure | None:
    if cells.is_error(error := row.values.get("error")):
        return Failure("lost", one_line(text_of(error)))
    return Failure("lost", "lost") if row.values.get("finish") in _NO_REPLY else None
