"""This module parses the JSON in files: a value, a line, or what is left of a truncated line."""

import codecs
import io
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jiter

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.objects import MAX_DEPTH
from monitor.files.source import FileSource, read_lines

MAX_DOCUMENT = 256 << 20


def _unique(members: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(members)
    if len(result) < len(members):
        keys = [key for key, _ in members]
        raise ValueError(f"the key {one_line(max(result, key=keys.count))!r} stands twice")
    return result


def parse_json(path: Path, line: int, text: str, *, unique: bool = True) -> Any:
    """Parse text that begins on that line. Without `unique`, repeated keys may go unnoticed."""
    with suppress(ValueError):  # The slower parser also takes control codes and lone surrogates.
        return jiter.from_json(text.encode(), cache_mode="keys", catch_duplicate_keys=unique)
    try:
        return json.JSONDecoder(object_pairs_hook=_unique, strict=False).decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{line + error.lineno - 1}: is not valid JSON ({error.msg}, column "
            f"{error.colno}); check its quotes, commas and brackets"
        ) from None
    except RecursionError:
        raise InputError(f"{path}:{line}: is nested over {MAX_DEPTH} levels; flatten it") from None
    except ValueError as error:
        raise InputError(f"{path}:{line}: {one_line(str(error))}; correct it") from None


def is_json(text: str) -> bool:
    with suppress(InputError):
        parse_json(Path(), 1, text)
        return True
    return False


def is_complete_object(line: bytes) -> bool:
    with suppress(ValueError):
        return isinstance(jiter.from_json(line.removeprefix(codecs.BOM_UTF8)), dict)
    return False


def parse_truncated(line: bytes) -> Any:
    """Return as much of the line's value as is complete, or None."""
    with suppress(ValueError):
        text = line.decode("utf-8-sig", "replace").strip()
        return jiter.from_json(text.encode(), partial_mode=True)
    return None


def first_value(source: FileSource, encoding: str | None) -> tuple[Any, bool]:
    """Return a file's first JSON object or list, or None, and whether that is all of the file."""
    with source.open() as raw, io.TextIOWrapper(raw, source.encoding(encoding), "replace") as file:
        try:
            text = file.read(1 << 16).lstrip("\ufeff").lstrip()
            if not text.startswith(("{", "[")):
                return None, False
            text += file.readline(MAX_DOCUMENT)
            line, _, rest = text.partition("\n")
            if (value := _parsed_or_none(line)) is not None:
                return value, not (rest.strip() or file.read(1 << 16).strip())
            if source.exceeds(MAX_DOCUMENT):
                raise InputError(
                    f"{source.path}: its first JSON value is damaged, or over the limit of "
                    f"{MAX_DOCUMENT >> 20} MiB; save it as JSON Lines, or from Inspect as .eval"
                )
            return _parsed_or_none(text + file.read()), True
        except UnicodeError:  # The reader of rows will name the line.
            return None, False


def _parsed_or_none(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    return None


def objects_by_line(
    source: FileSource, encoding: str | None, keep: Callable[[int, str], bool] | None = None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number and object. Lines that `keep` turns down are not parsed."""
    for number, line in enumerate(read_lines(source, encoding), 1):
        if (keep is None or keep(number, line)) and line.strip():
            value = parse_json(source.path, number, line.strip(), unique=False)
            if not isinstance(value, dict):
                problem = "is not an object, as the rows above it are"
                raise InputError(f"{source.path}:{number}: {problem}")
            yield number, value
