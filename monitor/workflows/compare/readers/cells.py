"""This module reads ids, scores, tags and texts from values of whatever type a run holds."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.messages import Prompt, digest
from monitor.domain.text import one_line, well_formed
from monitor.files.layout import Row
from monitor.files.numbers import NumberReader
from monitor.files.objects import as_list, lookup

MAX_SCORE = 1e100
MAX_ID_CHARS = 120
TAG_COLUMNS = ("tags", "tag", "category")

_NUMBER = (float, int)
_INTEGER_AS_FLOAT = re.compile(r"(-?\d+)[.,]0+")
_NOTHING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none")
_WORDS = {
    **dict.fromkeys(_NOTHING, math.nan),
    **dict.fromkeys(("1", "true", "yes", "y", "pass", "passed", "correct"), 1.0),
    **dict.fromkeys(("0", "false", "no", "n", "fail", "failed", "incorrect"), 0.0),
}
_NO_ERROR = {*_NOTHING, "0", "0.0", "false", "no", "[]", "{}"}


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return well_formed(value)
    if value is None:
        return ""
    return well_formed(json.dumps(value, ensure_ascii=False, sort_keys=True, default=str))


def id_of(value: Any) -> str:
    """Return an id that is the same for 1, "1" and "1.0". A long one is cut, and ends in a hash."""
    if type(value) is int:
        return str(value)
    text = (value if type(value) is str else text_of(value)).strip()
    if text[-1:] == "0" and (integer := _INTEGER_AS_FLOAT.fullmatch(text)):
        return integer[1]
    if not text.isascii():
        text = unicodedata.normalize("NFC", well_formed(text))
    if len(text) > MAX_ID_CHARS or "\n" in text:
        text = " ".join(text.split())
    if len(text) > MAX_ID_CHARS:
        return f"{text[: MAX_ID_CHARS - 18]}… {digest(text)[:16]}"
    return text


_cached_id = lru_cache(4096)(id_of)


def name_of(value: Any) -> str:
    """Return `id_of(value)` from a cache, for a value that many rows have."""
    return _cached_id(value) if type(value) is str else id_of(value)


def named_id(value: Any, column: str, place: str) -> str:
    if not (id := id_of(lookup(value, column))):
        raise InputError(f"{place}: has no {column!r}; pass another --id, or leave it out")
    return id


def fingerprint(value: Any) -> int:
    """Return a hash that is equal for equal texts within one process, and 0 for no text."""
    if type(value) is str and (len(value) > 30 or value[-1:] != "0"):
        return hash(value.strip())
    return hash(id_of(value))  # A spreadsheet may have written an integer as "1.0".


def tags_of(value: Any) -> tuple[str, ...]:
    """Return the tags in a list, or in a cell with commas between them."""
    if isinstance(value, str):
        return _tags_in_cell(value)
    return tuple(filter(None, map(id_of, as_list(value))))


@lru_cache(4096)
def _tags_in_cell(cell: str) -> tuple[str, ...]:
    return tags_of([part.strip(" \"'") for part in re.split("[,;|]", cell.strip("[]"))])


def tags_in(result: Any, metadata: Any, columns: Mapping[str, str]) -> tuple[str, ...]:
    """Return the tags in the column that was named, or else under a usual key of the metadata."""
    if "tags" in columns:
        return tags_of(lookup(result, columns["tags"]))
    cells = map(mapping(metadata).get, TAG_COLUMNS)
    return tags_of(next((cell for cell in cells if cell is not None), None))


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def unwrapped(value: Any) -> Any:
    """Return a list's first element, or any other value as it is."""
    return next(iter(sequence(value)), value)


def is_score(value: Any) -> bool:
    """Return whether a value of JSON is a number, or a word that stands for one."""
    if isinstance(value, str):
        return value.strip().lower() in _WORDS
    return isinstance(value, _NUMBER)


def is_error(cell: Any) -> bool:
    """Return whether a cell of an `error` column reports an error."""
    return bool(cell) and str(cell).strip().lower() not in _NO_ERROR


def prompt_of(question: Any, target: Any, tags: tuple[str, ...]) -> Prompt:
    """Return the prompt for a text or a list of messages, with one expected answer or a list."""
    targets = map(text_of, as_list(target))
    expected = tuple(filter(None, map(str.strip, targets)))
    if (turns := sequence(question)) and all("role" in mapping(turn) for turn in turns):
        messages = (
            {"role": text_of(turn["role"]), "content": turn.get("content")} for turn in turns
        )
        return Prompt(tuple(messages), expected=expected, tags=tags)
    return Prompt.of(text_of(question), expected=expected, tags=tags)


class ScoreReader:
    """A `ScoreReader` reads one run's scores. An empty cell, a null or a NaN gives NaN."""

    def __init__(
        self, decimal: str | None = ".", cells: Callable[[], Iterable[Any]] = tuple
    ) -> None:
        self._numbers = NumberReader(decimal, cells)

    def read(self, place: str, name: str, value: Any, delimiter: str | None = None) -> float:
        if isinstance(value, str):
            if (plain := self._numbers.plain(value)) is not None:
                return plain
            if (word := _WORDS.get(value.strip().lower())) is not None:
                return word
            value = self._numbers.read(Row(place, {}, delimiter), one_line(name, 60), value)
        elif value is None:
            return math.nan
        elif not isinstance(value, _NUMBER):
            raise InputError(
                f"{place}: {one_line(name, 60)} is {one_line(text_of(value), 40)}, not one number; "
                "pass another --metric, in which dots reach into objects and lists"
            )
        if abs(value) > MAX_SCORE:
            raise InputError(
                f"{place}: {one_line(name, 60)} is over the limit of {MAX_SCORE:g} either way; "
                "correct it, or leave it empty if the item failed"
            )
        return float(value)
