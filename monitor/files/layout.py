"""This module describes what to read from a file, and a row of it, whatever the format."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from monitor.domain.errors import InputError, suggest

_MAX_SHAPES = 1000


class NoRowsError(InputError):
    """A file is well formed, but has nothing in it to test."""


class Shape(NamedTuple):
    """A `Shape` says where an object with certain keys holds a layout's fields.

    Attributes:
        direct: Each field that is directly under one key, with that key.
        deeper: Each other field, with the keys that match it and the rest of its path.
        others: The keys that no field is named after.
        complete: Whether `direct` has all the required fields.
    """

    direct: list[tuple[str, str]]
    deeper: list[tuple[str, list[str], str]]
    others: list[str]
    complete: bool


@dataclass(frozen=True)
class Layout:
    """A `Layout` says what to read from a file.

    Attributes:
        fields: Every field that is read. Other columns are ignored.
        required: Groups of fields. A file needs one field of each group.
        columns: The file's name for a field. Dots reach into nested objects and lists.
        plain: The field that a line of plain text fills, if plain text is allowed.
        translate: A function that finds the fields in an object that lacks the required ones.
        lines: If set, JSON Lines and delimited text give only the rows that begin on these lines.
        every_column: Whether Parquet also gives times, lists and structs among a row's `others`.
        tolerant: Whether a bad line of JSON Lines gives a row with a `problem`, and no error.
    """

    fields: Sequence[str]
    required: Sequence[Sequence[str]]
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    plain: str | None = None
    translate: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    lines: Container[int] | None = None
    every_column: bool = False
    tolerant: bool = False
    _shapes: dict[tuple[str, ...], Shape] = field(default_factory=dict, init=False, compare=False)

    def __post_init__(self) -> None:
        for name in self.columns:
            if name not in self.fields:
                raise InputError(f"there is no field {name!r}; {suggest(name, self.fields)}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is no encoding; try utf-8 or cp1252") from None

    def column(self, name: str) -> str:
        return fold(self.columns.get(name, name))

    def missing(self, present: Sequence[str]) -> str | None:
        for group in self.required:
            if not any(name in present for name in group):
                return self._title(group)
        return None

    def found_in(self, names: Iterable[str]) -> list[str]:
        """Return the fields that have a column among these names."""
        folded = set(map(fold, names))
        return [name for name in self.fields if self.column(name) in folded]

    def shape(self, keys: tuple[str, ...]) -> Shape:
        """Return the shape for these keys. Shapes are cached, since a file has few sets of keys."""
        if known := self._shapes.get(keys):
            return known
        folded, direct, deeper = list(map(fold, keys)), [], []
        for name in self.fields:
            if folded.count(column := self.column(name)) == 1:
                direct.append((name, keys[folded.index(column)]))
                continue
            outer, _, path = (column, "", "") if column in folded else column.partition(".")
            if fitting := [key for key, name in zip(keys, folded, strict=True) if name == outer]:
                deeper.append((name, fitting, path))
        read = set(map(self.column, self.fields))
        others = [key for key, name in zip(keys, folded, strict=True) if name not in read]
        shape = Shape(direct, deeper, others, not self.missing([name for name, _ in direct]))
        if len(self._shapes) < _MAX_SHAPES:
            self._shapes[keys] = shape
        return shape

    @property
    def wanted(self) -> str:
        """Return the required columns, worded for a message."""
        return " and ".join(repr(self._title(group)) for group in self.required)

    def _title(self, group: Sequence[str]) -> str:
        return next((self.columns[name] for name in group if name in self.columns), group[0])


@dataclass(slots=True)  # A frozen dataclass takes four times as long to make.
class Row:
    """A `Row` holds the `values` of a layout's fields, and its `place` in the file for messages.

    `delimiter` is None unless the values are cells of delimited text. `others` has the cells of the
    ignored columns, and `names` is the header, if any. `line` is the row's line number, or 0 if the
    row cannot be found again through `Layout.lines`.
    """

    place: str
    values: Mapping[str, Any]
    delimiter: str | None = None
    others: Mapping[Any, Any] = field(default_factory=dict, compare=False, repr=False)
    names: Sequence[str] = field(default=(), compare=False, repr=False)
    line: int = field(default=0, compare=False, repr=False)
    problem: str = ""

    def column_of(self, key: int | str) -> str:
        """Return the column's name for a key of `others`, which in a table is a position. A cell
        beyond the header, as after a trailing comma, is in a column without a name."""
        if not isinstance(key, int):
            return key
        return self.names[key] if key < len(self.names) else ""

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    @contextmanager
    def naming_place(self) -> Iterator[None]:
        """Put this row's place before the message of any `InputError` that the block raises."""
        try:
            yield
        except InputError as error:
            raise self.error(str(error)) from None


def fold(name: str) -> str:
    """Return a column's name without case, surrounding spaces or a byte-order mark."""
    return name.replace("\ufeff", "").strip().casefold()
