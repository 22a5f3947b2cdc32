"""This module reads numbers with decimal commas, grouped digits or a percent sign."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from monitor.domain.text import one_line
from monitor.files.layout import Row

_FORMS = {
    mark: re.compile(
        rf"[-+]?((\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})({point}\d*)?|{point}\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, point, group in ((".", r"\.", "[, ']"), (",", ",", "[. ']"))
}
_PLAIN: dict[str | None, re.Pattern[str]] = {
    None: re.compile(r"-?[0-9]{1,30}"),
    **{mark: re.compile(rf"-?[0-9]{{1,30}}(?:\{mark}[0-9]+)?") for mark in _FORMS},
}
_TYPOGRAPHY = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "’": "'"})
_WORDS = {"true": 1.0, "false": 0.0}


def _readings(text: str) -> dict[str, float]:
    """Return the text's value under each decimal mark that can read it."""
    text = text.translate(_TYPOGRAPHY).strip()
    if text.lower() in _WORDS:
        return dict.fromkeys(_FORMS, _WORDS[text.lower()])
    scale = 100.0 if text.endswith("%") else 1.0
    text = text.removesuffix("%").strip()
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")) / scale
        for mark, form in _FORMS.items()
        if form.fullmatch(text)
    }


def parse_number(text: str, *, integer: bool) -> float | None:
    """Return one cell's number, or None. `1,024` is 1024 for an `integer`, and else 1.024."""
    return (max if integer else min)(_readings(text).values(), key=abs, default=None)


class NumberReader:
    """A `NumberReader` reads one file's numbers, all with the same decimal mark.

    `1,234` has two readings. The file's numeric `cells` are then searched for one that has only
    one.
    """

    def __init__(self, mark: str | None, cells: Callable[[], Iterable[Any]]) -> None:
        self._mark = mark
        self._cells = cells

    def plain(self, text: str) -> float | None:
        """Return what `read` would, but faster, for bare digits and a decimal mark; else None."""
        if not _PLAIN[self._mark].fullmatch(text):
            return None
        return float(text.replace(",", "."))

    def read(self, row: Row, column: str, value: Any) -> float:
        number = math.nan
        if isinstance(value, str):
            number = self._parse(row, column, value)
        elif isinstance(value, int | float) and abs(value) <= 1.797e308:
            number = float(value)
        if not math.isfinite(number):
            raise row.error(
                f"{column} is {one_line(str(value), 40)!r}, not a finite number; "
                "correct or remove the row, or pass --scorer if the file holds text"
            )
        return number

    def _parse(self, row: Row, column: str, text: str) -> float:
        readings = _readings(text)
        if not readings:
            return math.nan
        if self._mark is None:
            if len(readings) == 1:
                self._mark = next(iter(readings))
            elif readings["."] == readings[","]:
                return readings["."]
            else:
                self._mark = self._find_mark(row, column, text)
        if self._mark not in readings:
            raise row.error(
                f"{column} is {one_line(text, 40)!r}, but this file's decimal mark is "
                f"{self._mark!r}; use one mark throughout"
            )
        return readings[self._mark]

    def _find_mark(self, row: Row, column: str, text: str) -> str:
        for cell in self._cells():
            if isinstance(cell, str) and len(readings := _readings(cell)) == 1:
                return next(iter(readings))
        if "." in text and row.delimiter != ";":
            return "."
        raise row.error(
            f"{column} is {text.strip()!r}, which may be a fraction or thousands; "
            "pass --decimal . or --decimal ,"
        )
