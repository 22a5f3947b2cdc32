"""This module finds the rows of a run that is one JSON object: in a list, or under their ids."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.json import parse_json
from monitor.files.layout import fold
from monitor.files.objects import as_list, lookup
from monitor.files.source import FileSource
from monitor.workflows.compare.readers import evalplus
from monitor.workflows.compare.readers.base import ReadRequest, listed
from monitor.workflows.compare.readers.cells import id_of, is_score, mapping, sequence, unwrapped
from monitor.workflows.compare.readers.columns import USUAL
from monitor.workflows.compare.readers.plain import PlacedRows, numbered

KEY = "json_key"
"""This column holds the key that a row stands under."""
Object = dict[str, Any]
_SETTINGS = re.compile("config|setting|param|option|args|meta|usage|summar|total|metrics", re.I)


def rows_in(source: FileSource, document: Object, request: ReadRequest) -> PlacedRows | None:
    """Return the rows that stand among the document's settings, or None if it is itself a row."""
    name = str(source.path)
    finder = _Finder(name, request)
    lists = [rows for rows in map(sequence, document.values()) if mapping(unwrapped(rows))]
    if len(lists) == 1 and not finder.has_better_rows(document, lists[0]):
        return numbered(name, lists[0])
    with source.open() as file:  # Only this parser refuses an id that stands twice.
        text = file.read().decode(source.encoding(request.encoding), "replace").lstrip("\ufeff")
    if not (results := finder.results_in(parse_json(source.path, 1, text))):
        return None
    rows = [(key, row) for key, held in results.items() for row in _repeats(held)]
    if not any(mapping(row) for _, row in rows):
        rows = [
            (key, {request.value_column: score, request.id or "id": key}) for key, score in rows
        ]
    return list(_identified(name, rows, request))


class _Finder:
    """A `_Finder` tells the object that maps ids to results from a run's settings and totals."""

    def __init__(self, name: str, request: ReadRequest) -> None:
        self._name, self._request = name, request
        named = request.choice, request.metric, request.columns.get("reply")
        self._named = [fold(column) for column in named if column]
        self._columns = [*self._named, *USUAL["reply" if request.replies else "score"]]
        outer = (column.partition(".")[0] for column in self._named)
        self._signs = {*self._columns, *outer, *USUAL["score"], "error"}

    def has_better_rows(self, document: Object, rows: list[Any]) -> bool:
        """Return whether these rows have no scores, while an object beside them has some."""
        tables = self._tables(document).items()
        return not any(map(self._is_row, rows)) and any(
            self._has_rows(table) or self._is_bare(key, document) for key, table in tables
        )

    def results_in(self, document: Object) -> Object | None:
        """Return the results by id, from the surest sign of them to the weakest."""
        if all(self._is_row(row) for row in _cells(document) if row not in (None, {})):
            return document
        tables = self._tables(document)
        by_name = {fold(key): table for key, table in tables.items()}
        for named in filter(None, map(by_name.get, self._columns)):
            if not any(map(mapping, _cells(named))):
                return _transposed(named, tables)
        if table := self._only(tables, lambda key: self._has_rows(tables[key])):
            return table
        if table := self._only(tables, lambda key: self._is_bare(key, document)):
            return _transposed(table, tables) if self._named else table
        if not self._has_rows(document) and (
            table := self._only(tables, lambda key: all(map(mapping, _cells(tables[key]))))
        ):
            return table
        is_one_row = self._is_row(document) or not set(map(fold, document)).isdisjoint(USUAL["id"])
        return None if is_one_row or len(document) < 2 else document

    def _only(self, tables: dict[str, Object], fits: Callable[[str], bool]) -> Object | None:
        if len(keys := list(filter(fits, tables))) > 1:
            raise InputError(
                f"{self._name}: may hold its results under several keys ({listed(keys, 4)}); keep "
                "one, or name the key or the column of the scores with --metric"
            )
        return tables[keys[0]] if keys else None

    def _tables(self, document: Object) -> dict[str, Object]:
        members = document.items()
        return {key: table for key, table in members if mapping(table) and not self._is_row(table)}

    def _is_row(self, value: Any) -> bool:
        return not self._signs.isdisjoint(map(fold, mapping(value)))

    def _has_rows(self, table: Object) -> bool:
        return any(map(self._is_row, _cells(table)))

    def _is_bare(self, key: str, document: Object) -> bool:
        """Return whether the key holds bare results. Settings and rows hold numbers too, so it must
        have no fewer entries than the document or any other part of it."""
        table, parts = document[key], [part for part in document.values() if type(part) is not str]
        sizes = (len(part) for part in (parts, *parts) if isinstance(part, dict | list))
        if len(table) < max(sizes) or _SETTINGS.search(key):
            return False
        cells = [cell for cell in _cells(table) if cell is not None]
        if self._request.replies:
            return bool(cells) and all(isinstance(cell, str) for cell in cells)
        return sum(map(is_score, cells)) * 2 > len(cells)


def _repeats(held: Any) -> list[Any]:
    """Return what stands under one id. An id that has nothing has one result, which is missing."""
    return as_list(held) or [None]


def _cells(table: Object) -> Iterator[Any]:
    return (cell for held in table.values() for cell in _repeats(held))


def _transposed(scores: Object, tables: dict[str, Object]) -> Object:
    """Return rows by id. Each table with the same ids as the scores is one of their columns."""
    columns = {name: table for name, table in tables.items() if table.keys() == scores.keys()}
    return {
        key: [
            {name: score if table is scores else table[key] for name, table in columns.items()}
            for score in _repeats(held)
        ]
        for key, held in scores.items()
    }


def _identified(
    name: str, rows: Iterable[tuple[str, Any]], request: ReadRequest
) -> Iterator[tuple[str, Any]]:
    """Yield each row with its place and an id. Keys and ids must agree, unless the user has said
    what they mean, since items would otherwise be taken for repeats, or repeats for items."""
    rows = [(key, {} if row is None else row) for key, row in rows]
    names = {fold(name): name for _, row in rows for name in mapping(row)}
    column = next((names[usual] for usual in USUAL["id"] if usual in names), "id")
    ids: dict[str, str] = {}
    keys: dict[str, str] = {}
    for key, row in rows:
        place = f"{name}: under {one_line(key, 60)!r}"
        if not isinstance(row, dict):
            yield place, row
            continue
        id = id_of(lookup(row, column)) or key
        agree = ids.setdefault(key, id) == id and keys.setdefault(id, key) == key
        if not (agree or request.id or "task" in request.columns):
            raise InputError(
                f"{place}: the keys and the rows' {column!r} tell different items apart; pass --id "
                f"{KEY} or --id {column}, or if the keys are tasks, --column task={KEY}"
            )
        yield place, {**evalplus.completed(row), column: id, KEY: key}
