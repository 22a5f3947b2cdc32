"""This module reads files of recorded pairs, which have two scores or two replies in each row."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from monitor.datasets.export import CANDIDATE_FIELDS, ESCAPED, SUBSET, TIE, UNPAIRED
from monitor.datasets.replies import PROMPT_FIELDS, check_split, parse_reply, prompt_beside
from monitor.domain.errors import InputError
from monitor.domain.messages import (
    SIDES,
    UNFINISHED,
    WITHHELD,
    Failure,
    Outcome,
    Pair,
    Prompt,
    Side,
)
from monitor.files.layout import NoRowsError
from monitor.files.numbers import NumberReader
from monitor.files.rows import Layout, Row, read_rows, rows_as_written
from monitor.files.source import FileSource
from monitor.reading.values import decoded

_EXTRAS = [
    f"{side}_{name}" for side in SIDES for name in ("finish", "tool_calls", "model", "episode")
]
_EXTRAS += [f"{side}_scores" for side in SIDES] + [f"candidate_{name}" for name in CANDIDATE_FIELDS]
_FIELDS = (*SIDES, *PROMPT_FIELDS, *_EXTRAS, ESCAPED, SUBSET, "drawn_from")
TIME_FIELDS = ("time", "timestamp", "created_at", "datetime", "date")


@dataclass(frozen=True)
class PairFile:
    """A `PairFile` streams its rows, so it may be larger than memory. With `history`, a row without
    a reference is read too, as if the reference was lost."""

    path: Path
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    decimal: str | None = None
    split: str | None = None
    history: bool = False
    opened: FileSource | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError("--decimal must be . or ,")
        check_split(self.split)

    def scores(self) -> Iterator[tuple[Any, Any]]:
        """Yield each pair's numbers or vectors. A lost reply is NaN, and a tie is infinity."""
        numbers = NumberReader(
            self.decimal, lambda: (row.values[side] for row in self._rows() for side in SIDES)
        )
        first = None
        for row in self._rows():
            cells = [row.values[side] for side in SIDES]
            sizes = [len(cell) if isinstance(cell, list) else None for cell in cells]
            first = first or sizes
            if sizes != [first[0]] * 2 or sizes[0] == 0:
                raise row.error("the scores differ in length or are empty; give all one length")
            x, y = (_score(numbers, row, side) for side in SIDES)
            yield x, y

    def replies(self) -> Iterator[tuple[str, Pair]]:
        """Yield each pair's place in the file, and the pair."""
        return ((row.place, pair) for row, pair in self.rows_with_replies(times=False))

    def rows_with_replies(self, *, times: bool = True) -> Iterator[tuple[Row, Pair]]:
        for row in self._rows(("at", *TIME_FIELDS) if times else ()):
            prompt, (x, y) = prompt_beside(row, self.split), (_outcome(row, side) for side in SIDES)
            yield row, Pair(prompt, x, y, candidate_prompt=_second_prompt(row))

    def cells(self) -> Iterator[Mapping[str, Any]]:
        """Yield each pair's fields with its times and its position, and then any closing totals."""
        fields = (*_FIELDS, *TIME_FIELDS, "position")
        layout = Layout(fields, [[side] for side in SIDES], self.columns, self.encoding)
        rows = rows_as_written(self._source, layout)
        return (row.values for row in rows if not is_from_subset(row))

    @cached_property
    def alone(self) -> bool:
        """Return whether the file was exported from a policy that is tested against a history."""
        return any(map(_lacks_reference, islice(self._rows(), 1)))

    @cached_property
    def _source(self) -> FileSource:
        return self.opened or FileSource(self.path)

    def _rows(self, times: tuple[str, ...] = ()) -> Iterator[Row]:
        columns = {name: key for name, key in self.columns.items() if times or name != "time"}
        layout = Layout((*_FIELDS, *times), [[side] for side in SIDES], columns, self.encoding)
        row = None
        for row in read_rows(self._source, layout):
            if _lacks_reference(row) and not self.history:
                raise row.error(
                    "has no reference, since it was tested against a history; use `replay` on "
                    "this file, or `report` on its policy's name"
                )
            if not is_from_subset(row):
                yield unescaped(row)
        if row is None:
            raise NoRowsError(f"{self.path}: holds no pairs; add rows")


def unescaped(row: Row) -> Row:
    if not row.values.get(ESCAPED):
        return row
    values = {
        name: cell.removeprefix("'") if isinstance(cell, str) else cell
        for name, cell in row.values.items()
    }
    if isinstance(text := values.get("expected"), str) and text.startswith(('["', "[[")):
        with suppress(ValueError, RecursionError):
            values["expected"] = json.loads(text)
    return replace(row, values=values)


def _score(numbers: NumberReader, row: Row, side: Side) -> Any:
    if isinstance(cell := row.values[side], list):
        return [numbers.read(row, side, number) for number in cell]
    if _is_lost(row, side):
        return math.inf if _is_tie(row) else math.nan
    return numbers.read(row, side, cell)


def is_from_subset(row: Row) -> bool:
    """Return whether the row was drawn from only some prompts. Other files may have a `subset`."""
    return bool(row.values.get("drawn_from") and row.values.get(SUBSET))


def _is_lost(row: Row, side: Side) -> bool:
    failed = row.values.get(f"{side}_finish") in ("lost", TIE)
    return failed or (side == "reference" and _lacks_reference(row))


def _lacks_reference(row: Row) -> bool:
    return row.values.get("reference_finish") == UNPAIRED and not row.values.get("reference")


def _is_tie(row: Row) -> bool:
    return all(row.values.get(f"{side}_finish") == TIE for side in SIDES)


def _outcome(row: Row, side: Side) -> Outcome:
    if row.values.get(f"{side}_episode") == UNFINISHED:
        return Failure("lost", UNFINISHED)
    if _is_lost(row, side):
        return Failure("lost", "rejected" if _is_tie(row) else "recorded")
    reply, scores = parse_reply(row, side, f"{side}_"), decoded(row.values.get(f"{side}_scores"))
    numbers = isinstance(scores, dict) and all(
        isinstance(score, int | float) for score in scores.values()
    )
    if numbers and _is_exported(row):
        return replace(reply, provided=scores)
    if reply.text == WITHHELD and _is_exported(row):
        fix = "export a behavior's scores with --behavior"
        raise row.error(f"has no text, since its policy had `text_in_store: false`; {fix}")
    return reply


def _is_exported(row: Row) -> bool:
    """Return whether shiftwatch wrote the row. In other files, traffic's columns are ignored."""
    return "candidate_finish" in row.values


def _second_prompt(row: Row) -> Prompt | None:
    if not (row.values.get("candidate_id") and _is_exported(row)):
        return None
    values = {name: row.values.get(f"candidate_{name}") for name in CANDIDATE_FIELDS}
    return prompt_beside(replace(row, values=values), None)
