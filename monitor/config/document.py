"""This module reads a YAML file into plain values, and keeps their lines for error messages.

Scalars follow YAML 1.2, so `1e-3` is a number and `no` is a word. Duplicate keys are errors.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from monitor.domain.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000

Place = tuple[str | int, ...]  # A place is a path of keys, such as ("behaviors", 0, "epsilon").

_INTEGER = re.compile(r"[-+]?\d{1,30}(_\d{3})*", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
# Values of these keys keep their spelling: `expected: 007`, `model: 3.10`.
_TEXT_KEYS = {"expected", "id", "label", "labels", "model", "name", "pattern", "prompt", "tags"}
# Under these keys the user writes any JSON, so no value keeps its spelling.
_FREE_FORM = {"body", "request", "schema", "tools"}


@dataclass(frozen=True)
class Document:
    """A document is a parsed file, or a policy that a program has built, which has no `lines`."""

    path: Path
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    is_text: Callable[[Place], bool] | None = None
    given: Mapping[str, Any] = field(default_factory=dict)
    """A program may pass functions themselves. They are here, under their names in `data`."""
    host_function: Callable[[str, float], tuple[Any, bool]] | None = None
    """The daemon sets this, to find an endpoint's function in a child process."""
    candidate: str | None = None
    """This one of its `candidates` stands for its `candidate`."""

    def locate(self, place: Sequence[str | int]) -> str:
        """Return `file:line: key` for a place. A missing key gets the line of what surrounds it."""
        if self.candidate and place[:1] in (("candidate",), ["candidate"]):
            place = ("candidates", self.candidate, *place[1:])
        around = (tuple(place[:end]) for end in range(len(place), -1, -1))
        line = next((self.lines[key] for key in around if key in self.lines), 1)
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
        key = "".join(steps).lstrip(".")
        where = f"{self.path}:{line}" if self.lines or not key else str(self.path)
        return f"{where}: {key}" if key else where

    def error(self, place: Sequence[str | int], problem: str) -> InputError:
        return InputError(f"{self.locate(place)}: {problem}")

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        """Add this place's file, line and key to any InputError that the block raises."""
        try:
            yield
        except InputError as error:
            raise self.error(place, str(error)) from None


def read_document(path: Path) -> Document:
    """Read a file. A path such as `policy.yaml#host-a` chooses one of its candidates."""
    name, _, candidate = path.name.rpartition("#")
    if name and not path.exists():
        return replace(read_document(path.with_name(name)), candidate=candidate)
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: is over the 1 MiB limit; move prompts to a file of their own")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: is not UTF-8; save the file as UTF-8") from None
    return parse_document(path, text)


def parse_document(
    path: Path, text: str, is_text: Callable[[Place], bool] | None = None
) -> Document:
    """Parse YAML. `is_text` may name further places whose values keep their spelling."""
    try:
        _check_depth(path, text)
        node = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{path}:{line}: has a control character; remove it") from None
    document = Document(path, is_text=is_text)
    data = None if node is None else _value(node, (), document)
    return Document(path, data, document.lines)


def _check_depth(path: Path, text: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{path}: is nested over {MAX_DEPTH} levels deep; flatten it")


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> InputError:
    mark = error.problem_mark
    line, index = (mark.line + 1, mark.index) if mark else (1, 0)
    if text[index : index + 1] == "\t":
        return InputError(f"{path}:{line}: has a tab, which YAML forbids here; use spaces")
    if (position := text.find("\xa0", 0, index + 1)) >= 0:
        line = text.count("\n", 0, position) + 1
        return InputError(f"{path}:{line}: has a no-break space; type a plain space there")
    if isinstance(error, yaml.composer.ComposerError) and "single document" in str(error.context):
        return InputError(f"{path}:{line}: starts a second document; give it a file of its own")
    return InputError(
        f"{path}:{line}: is not valid YAML ({error.problem}); check the indentation, "
        "and put values that hold : # { [ * or \\ in single quotes"
    )


def _value(node: yaml.Node, place: Place, document: Document) -> Any:
    document.lines.setdefault(place, node.start_mark.line + 1)
    if len(place) > MAX_DEPTH or len(document.lines) > MAX_VALUES:
        raise InputError(
            f"{document.path}: expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels; "
            "use fewer aliases"
        )
    if isinstance(node, yaml.SequenceNode):
        return [_value(child, (*place, i), document) for i, child in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        return _mapping(node, place, document)
    assert isinstance(node, yaml.ScalarNode)
    text = node.value
    *outer, key = ["", *(step for step in place if isinstance(step, str) and step != "<<")]
    if node.style or (text and _keeps_spelling(outer, key)):
        return text
    value = _WORDS.get(text.lower(), text) if (number := as_number(text)) is None else number
    return text if value is not None and document.is_text and document.is_text(place) else value


def _keeps_spelling(outer: list[str], key: str) -> bool:
    if not _FREE_FORM.isdisjoint(outer):
        return False
    *around, parent = ["", *outer]
    # In a behavior, only a judge's endpoint has headers. A scorer's options may be numbers.
    is_our_key = "behaviors" not in outer or "endpoint" in outer
    is_header = parent == "headers" or key == "version"
    is_alert_label = parent == "labels" and "alerts" in around
    return key in _TEXT_KEYS or (is_our_key and (is_header or is_alert_label))


def as_number(text: str) -> float | None:
    """Return the number that a scalar without quotes stands for, or None if it is no number."""
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else None


def _mapping(node: yaml.MappingNode, place: Place, document: Document) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key_node, value_node in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise document.error(place, "has a key that is not a word; put {{...}} in quotes")
        inner = (*place, key_node.value)
        first = document.lines.get(inner)
        document.lines[inner] = key_node.start_mark.line + 1
        if key_node.value in result:
            raise document.error(inner, f"is also set on line {first}; keep one of the two")
        result[key_node.value] = _value(value_node, inner, document)
    merged = result.pop("<<", [])
    for base in merged if isinstance(merged, list) else [merged]:
        if not isinstance(base, dict):
            raise document.error((*place, "<<"), "can only merge a mapping; name one by its alias")
        result = {**base, **result}
    return result
