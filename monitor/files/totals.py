"""This module finds the Total and Average rows with which people close a sheet.

Such a row is left out if its label and its figures both say that it is a total. If only one of them
does, it may be a true row, so the user gets an error.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from monitor.files.layout import Layout, Row

_LABEL = re.compile(
    r"[\s*]*(?:(?:grand|overall|sub)[ -]?)?"
    r"(?:(?P<total>totals?|totale|totaal|gesamt(?:ergebnis|summe)?|итого|[合总總][计計])"
    r"|(?P<likely>sum|averages?|avg|means?|median|overall|std|stdev|summe|mittelwert|durchschnitt"
    r"|somme|moyenne|suma|promedio|среднее|平均值?|σ)"
    r"|all|count|n|min|max)"
    r"(?: (?:scores?|accuracy|correct|rate|values?|général|general))?\.?(?: ?\(.*\))?[\s*:]*",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-−\s]*|[-+−]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s*%?\s*", re.IGNORECASE)
_NAMING_FIELDS = ("id", "tags")
MAX_CLOSING = 20
_MIN_ROWS_WITHOUT_LABEL = 5
"""Fewer unlabelled rows than this may add up to the next one by chance."""


@dataclass(frozen=True)
class _Label:
    """A `_Label` is a cell that may mark a closing row. A `sure` one, like Total, is never a
    category. A `likely` one is like Average. Any other, like Max, counts only beside a likely one.
    With `may_be_data`, its row may hold a prompt or a reply."""

    column: Any
    text: str
    sure: bool
    likely: bool
    may_be_data: bool


def without_totals(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """Yield the rows, except for closing totals. A row that looks like one is held back until a
    true row follows."""
    sheet = _Sheet([name for group in layout.required for name in group])
    held: list[Row] = []
    for row in rows:
        if sheet.may_close(row, held) and len(held) < MAX_CLOSING:
            held.append(row)
            continue
        for true_row in (*held, row):
            sheet.add(true_row)
            yield true_row
        held.clear()
    if not sheet.are_totals(held):
        if not layout.plain:  # One odd prompt does little harm, but one odd pair moves the means.
            sheet.refuse_doubtful(held)
        yield from held


def may_end_in_totals(last: Sequence[Row], layout: Layout) -> bool:
    """Return False only if `without_totals` would leave a file with these last rows unchanged."""
    required = [name for group in layout.required for name in group]
    filled = [row for row in last if not _is_note(row)]
    if len(filled) < 2 or any(_find_label(row, required) for row in last):
        return True
    *above, row = filled
    named = map(_filled_names, above)
    names, cells = dict(_naming_cells(row)), [name for name in required if name in row.values]
    return any(_is_blank(names.get(column)) for column in set.intersection(*named)) or (
        len(cells) > 1
        and not any(
            abs(_number(row.values[name])) <= abs(_number(earlier.values.get(name)))
            for name in cells
            for earlier in above
        )
    )


class _Sheet:
    """A `_Sheet` keeps what the rows so far add up to."""

    def __init__(self, required: list[str]) -> None:
        self._required, self._count = required, 0
        self._sums: dict[str, float] = defaultdict(float)
        self._largest: dict[str, float] = defaultdict(float)
        self._named: set[Any] = set()
        self._labels: set[tuple[Any, str]] = set()
        self._above: Row | None = None
        self._cached_label: tuple[Row | None, _Label | None] = None, None

    def add(self, row: Row) -> None:
        for name in self._required:
            if not _is_blank(cell := row.values.get(name)):
                number = _number(cell)
                self._sums[name] += number
                self._largest[name] = max(self._largest[name], abs(number))
        if self._named or not self._count:
            named = _filled_names(row)
            self._named = self._named & named if self._count else named
        if (label := self._label(row)) and len(self._labels) < 1000:
            self._labels.add((label.column, label.text))
        self._count, self._above = self._count + 1, row

    def may_close(self, row: Row, held: list[Row]) -> bool:
        if not (label := self._label(row)):
            return (bool(held) and _is_note(row)) or self._is_bare_total(row)
        # A label that other rows have too is a category, like the difficulty `average`.
        repeated = (label.column, label.text) in self._labels or label in map(self._label, held)
        return self._count > 0 and (label.sure or not repeated)

    def are_totals(self, held: list[Row]) -> bool:
        labels = list(map(self._label, held))
        return not any(label and label.may_be_data for label in labels) and any(
            label and label.likely and all(labels[:index]) and self._adds_up(held[index])
            for index, label in enumerate(labels)
        )

    def refuse_doubtful(self, held: list[Row]) -> None:
        for row in held:
            label = self._label(row)
            if (label and label.likely) or self._adds_up(row):
                what = f"has the label {label.text!r}" if label else "sums up the rows above it"
                raise row.error(
                    f"{what}, so it may be a closing total; remove it, or if it is a true row, "
                    "move it above another"
                )

    def _label(self, row: Row) -> _Label | None:
        if self._cached_label[0] is not row:
            self._cached_label = row, _find_label(row, self._required)
        return self._cached_label[1]

    def _is_bare_total(self, row: Row) -> bool:
        """Return whether an unlabelled row adds up, and has no name or dwarfs all the others."""
        cells = {name: row.values[name] for name in self._required if name in row.values}
        if self._named:
            names = dict(_naming_cells(row))
            odd = self._count > 1 and all(_is_blank(names.get(column)) for column in self._named)
        else:
            large = (abs(_number(cell)) > self._largest[name] for name, cell in cells.items())
            odd = self._count >= _MIN_ROWS_WITHOUT_LABEL and len(cells) > 1 and all(large)
        return odd and not all(map(_is_blank, cells.values())) and self._adds_up(row)

    def _adds_up(self, row: Row) -> bool:
        """Return whether each required cell is empty, or is its column's sum, mean or count."""
        cells, above = row.values, self._above
        if above and all(cells.get(name) == above.values.get(name) for name in self._required):
            return False  # Where all rows are alike, a true one equals their mean.
        for name in self._required:
            if not _is_blank(cell := row.values.get(name)):
                total, text = self._sums[name], str(cell).strip()
                digits = re.search(r"[.,](\d+) ?%?$", text)
                slack = 10.0 ** -len(digits[1]) / 2 if digits else 0.5 * text.endswith("%")
                slack /= 100 if text.endswith("%") else 1
                if not any(
                    math.isclose(_number(cell), figure, rel_tol=1e-6, abs_tol=slack * 1.001)
                    for figure in (total, total / self._count, self._count)
                ):
                    return False
        return True


def _find_label(row: Row, required: list[str]) -> _Label | None:
    """Return the label of a row whose other required cells are figures or empty."""
    for column, cell in (*row.others.items(), *row.values.items()):
        if isinstance(cell, str) and len(cell) < 50 and (match := _LABEL.fullmatch(cell)):
            ignored = column, *_NAMING_FIELDS
            rest = {name: value for name, value in row.values.items() if name not in ignored}
            texts = {name for name, value in rest.items() if not _is_figure(value)}
            if rest.keys().isdisjoint(required) or not texts.isdisjoint(required):
                continue
            is_field = column in row.values and column not in _NAMING_FIELDS
            if not texts:
                sure, likely = bool(match["total"]), bool(match["total"] or match["likely"])
                return _Label(column, cell.strip(), sure, likely, is_field)
            if match["total"] and not is_field:
                return _Label(column, cell.strip(), sure=False, likely=False, may_be_data=True)
    return None


def _naming_cells(row: Row) -> list[tuple[Any, Any]]:
    """Return the cells that may name this row: its id, its prompt, and its first ignored cell."""
    cells = [(name, row.values[name]) for name in ("id", "prompt") if name in row.values]
    return [*cells, *islice(row.others.items(), 1)]


def _filled_names(row: Row) -> set[Any]:
    return {column for column, cell in _naming_cells(row) if not _is_blank(cell)}


def _is_note(row: Row) -> bool:
    return all(_is_blank(cell) for name, cell in row.values.items() if name not in _NAMING_FIELDS)


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_figure(cell: Any) -> bool:
    if isinstance(cell, str):
        return len(cell) < 50 and bool(_FIGURE.fullmatch(cell))
    return cell is None or isinstance(cell, int | float)


def _number(cell: Any) -> float:
    """Return the cell's number, or NaN, after which its column adds up to nothing."""
    try:
        if not isinstance(cell, str):
            return float(cell)
        text = cell.strip().lower().replace(",", ".")
        if text in ("true", "false"):
            return float(text == "true")
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except (TypeError, ValueError, OverflowError):
        return math.nan
