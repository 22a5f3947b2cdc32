"""The JSON that evaluation tools write: one large value, or one on each line."""

import io
import json
from typing import Any

from monitor.domain.errors import InputError
from monitor.files.formats.jsons import parse_json
from monitor.files.source import FileSource

MAX_DOCUMENT = 256 << 20


def first_value(source: FileSource, encoding: str | None) -> tuple[Any, bool]:
    """A file's first JSON value, and whether that is all of it. None if it begins with none."""
    with source.open() as raw, io.TextIOWrapper(raw, source.encoding(encoding), "replace") as file:
        try:
            text = file.read(1 << 16).lstrip("\ufeff").lstrip()
            if not text.startswith(("{", "[")):
                return None, False
            text += file.readline(MAX_DOCUMENT)
            line, _, rest = text.partition("\n")
            if (value := _parsed(line)) is not None:
                return value, not (rest.strip() or file.read(1 << 16).strip())
            if source.exceeds(MAX_DOCUMENT):
                raise InputError(
                    f"{source.path}: its first JSON value is damaged, or over the limit of "
                    f"{MAX_DOCUMENT >> 20} MiB; save it as JSON Lines, or from Inspect as .eval"
                )
            return _parsed(text + file.read()), True
        except UnicodeError:  # the reader of rows names the line
            return None, False


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


def parse_line(source: FileSource, number: int, line: str) -> dict[str, Any]:
    value = parse_json(source.path, number, line.strip(), unique=False)
    if not isinstance(value, dict):
        raise InputError(f"{source.path}:{number}: is not an object, as the rows above it are")
    return value
