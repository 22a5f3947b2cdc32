"""This module reads the rows on which a whole policy is replayed, in the order of their times."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from monitor.config.policy import Policy
from monitor.datasets.exchanges import LeftOut
from monitor.datasets.pairs import TIME_FIELDS, PairFile
from monitor.datasets.prompts import parse_prompt
from monitor.domain.errors import InputError
from monitor.domain.messages import NO_REFERENCE, SIDES, Outcome, Pair, Prompt, Reply, Side
from monitor.domain.text import one_line
from monitor.domain.traffic import PostedRow
from monitor.files.layout import Layout, NoRowsError, Row
from monitor.files.rows import read_rows
from monitor.files.source import FileSource
from monitor.scorers.registry import BUILTIN, find_scorer
from monitor.traffic.conversion import RowConverter
from monitor.traffic.fields import unix_time
from monitor.traffic.posted import parse_posted

MAX_ROWS = 1_000_000
Kind = Literal["pairs", "traffic", "stream"]


class Recorded(NamedTuple):
    """`Recorded` is one row, whose `number` counts from 1. Its time is NaN if the file has none.
    A row of traffic is also as it would be `posted`."""

    number: int
    at: float
    pair: Pair
    posted: PostedRow | None = None


@dataclass(frozen=True)
class Recording:
    """A `Recording` has pairs, rows of traffic with a `side`, or one stream of replies."""

    path: Path
    kind: Kind
    rows: Sequence[Recorded]
    left_out: int = 0

    @property
    def replies(self) -> Iterator[Reply]:
        outcomes = (outcome for row in self.rows for outcome in row.pair.outcomes)
        return (outcome for outcome in outcomes if isinstance(outcome, Reply))

    def with_labels(self, known: Sequence[Prompt]) -> "Recording":
        """Give each row the tags and the answers that it lacks, from the same prompt in `known`."""
        by_request, shared, rows = {one.request_key: one for one in known}, dict[str, Prompt](), []
        for row in self.rows:
            prompt = replace(row.pair.prompt, id=None)
            if same := by_request.get(prompt.request_key):
                labels = {key: getattr(prompt, key) for key in ("expected", "tags", "logged")}
                prompt = replace(same, **{key: value for key, value in labels.items() if value})
            pair = replace(row.pair, prompt=shared.setdefault(prompt.key, prompt), row=row.number)
            rows.append(row._replace(pair=pair))
        return replace(self, rows=rows)


@dataclass(frozen=True)
class RecordingFile:
    path: Path
    columns: Mapping[str, str]
    encoding: str | None = None
    decimal: str | None = None
    split: str | None = None
    episodes: bool = False

    @cached_property
    def source(self) -> FileSource:
        return FileSource(self.path)

    def is_stream(self) -> bool:
        """Return whether the first row is one reply, which has no other to be compared with."""
        with suppress(InputError):
            first = next(self._rows(), None)
            return bool(first and first.pair.alone)
        return False

    def _rows(self) -> Iterator[Recorded | None]:
        return self._pairs() if self._has_pairs() else self._single()

    def read(self) -> Recording:
        rows, left_out = list[Recorded](), 0
        for row in self._rows():
            rows += [row] if row else []
            left_out += not row
            if len(rows) > MAX_ROWS:
                raise InputError(f"{self.path}: has over {MAX_ROWS:,} rows; replay a part of it")
        if not rows:
            raise NoRowsError(f"{self.path}: holds no row that can be read; add some")
        timed = [not math.isnan(row.at) for row in rows]
        if any(timed) and not all(timed):
            number = rows[timed.index(False)].number
            raise InputError(f"{self.path}: row {number} has no time, as others do; add its `at`")
        sides = {row.posted.side for row in rows if row.posted}
        kind: Kind = "pairs" if any(not row.pair.alone for row in rows) else "stream"
        rows.sort(key=lambda row: row.at if timed[0] else 0.0)
        return Recording(self.path, "traffic" if len(sides) > 1 else kind, rows, left_out)

    def _has_pairs(self) -> bool:
        """Return whether the file has a column for each side."""
        named = {name: self.columns[name] for name in self.columns.keys() & SIDES}
        layout = Layout(SIDES, [[side] for side in SIDES], named, self.encoding)
        try:
            return bool(named or next(read_rows(self.source, layout), None))
        except InputError:  # The other reader says what else is wrong with it.
            return False

    def _pairs(self) -> Iterator[Recorded | None]:
        columns = {"time" if name == "at" else name: key for name, key in self.columns.items()}
        file = PairFile(
            self.path, columns, self.encoding, self.decimal, self.split, True, self.source
        )
        for number, (row, pair) in enumerate(file.rows_with_replies(), 1):
            at = next(filter(row.values.get, ("at", *TIME_FIELDS)), "at")
            pair = replace(pair, reference=NO_REFERENCE) if file.alone else pair
            yield Recorded(number, _time(row, row.values.get(at)), pair)

    def _single(self) -> Iterator[Recorded | None]:
        """Read rows as `send` does, so that any log which can be sent can be replayed."""
        columns = {name: key for name, key in self.columns.items() if name != "expected"}
        converter = RowConverter(columns, "candidate", {}, self.encoding, self.decimal)
        layout = replace(converter.layout, columns=self.columns)
        for number, row in enumerate(read_rows(self.source, layout), 1):
            values = dict(row.values)
            labels = Row(row.place, {"expected": values.pop("expected", None)})
            try:
                fields = converter.traffic_row(replace(row, values=values))
            except LeftOut:
                yield None
                continue
            at = _time(row, fields.pop("at", None))
            posted = parse_posted(
                row.place,
                {"id": f"row {number}"} | fields,
                SIDES,
                time.time(),
                episodes=self.episodes,
            )
            expected = parse_prompt(labels, optional=True, split=self.split).expected
            prompt = replace(posted.prompt, expected=expected)
            yield Recorded(number, at, Pair(prompt, NO_REFERENCE, posted.outcome), posted)


def _time(row: Row, cell: Any) -> float:
    if cell in (None, ""):
        return math.nan
    if math.isnan(at := unix_time(cell)):
        fix = "write it like 2026-01-31T12:00:00Z, or in Unix seconds"
        raise row.error(f"{one_line(str(cell), 40)!r} is no time; {fix}")
    return at


def posted_rows(row: Recorded, at: float) -> list[PostedRow]:
    """Return a row as it would have been posted at that time. A pair is two rows with one id."""
    if row.posted:
        return [row.posted._replace(at=at)]

    def posted(side: Side, prompt: Prompt, outcome: Outcome) -> PostedRow:
        if isinstance(outcome, Reply):
            outcome = replace(outcome, provided=outcome.provided or {})
        return PostedRow(
            name := f"row {row.number}", side, at, replace(prompt, id=name), outcome, None
        )

    return list(map(posted, SIDES, row.pair.prompts, row.pair.outcomes))


def for_policy(file: RecordingFile, policy: Policy) -> RecordingFile:
    """Return the file, to be read as episodes if the policy is about those."""
    scorers = (find_scorer(one.scorer) for one in policy.behaviors if one.scorer in BUILTIN)
    named = policy.traffic.rows == "episodes" or policy.prompts.episodes
    return replace(file, episodes=named or any(scorer.of_episodes for scorer in scorers))
