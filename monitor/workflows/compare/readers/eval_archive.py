"""This module reads Inspect AI's `.eval`: a zip archive of a header and a member per sample."""

import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.files.json import MAX_DOCUMENT
from monitor.files.source import FREE_BYTES, MAX_INFLATION, FileSource
from monitor.workflows.compare.readers.cells import mapping

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

# A log that was never finished has no header.json, but has the start of its journal.
_HEADERS = ("header.json", "_journal/start.json")
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_READ_BYTES = 4096
"""Reads are small, since each is inflated in full before a false stated size would show."""


def header_of(source: FileSource) -> dict[str, Any] | None:
    """Return the log's header, or None for an archive that is no log."""
    with _opened(source) as archive:
        if not (names := [name for name in _HEADERS if name in archive.namelist()]):
            return None
        with source.open() as raw:
            allowed = max(FREE_BYTES, MAX_INFLATION * raw.seek(0, 2))
        if sum(member.file_size for member in archive.infolist()) > allowed:
            raise InputError(
                f"{source.path}: inflates past the limit of {FREE_BYTES >> 20} MiB and "
                f"{MAX_INFLATION} times its size; if you trust it, export its scores as CSV"
            )
        return _member(source, archive, names[0])


def samples_of(source: FileSource) -> Iterator[dict[str, Any]]:
    """Yield the samples. One that was written twice counts as it was written last."""
    with _opened(source) as archive:
        for name in dict.fromkeys(archive.namelist()):
            if name.startswith("samples/") and name.endswith(".json"):
                yield _member(source, archive, name)


@contextmanager
def _opened(source: FileSource) -> Iterator[zipfile.ZipFile]:
    with source.open() as raw:
        try:
            with zipfile.ZipFile(raw) as archive:
                yield archive
        except InputError:
            raise
        except (
            *(zipfile.BadZipFile, zlib.error, ZstdError),
            *(EOFError, OSError, RuntimeError, ValueError),
        ) as error:
            raise InputError(
                f"{source.path}: is a zip archive that is cut off or damaged "
                f"({one_line(str(error), 120)}); copy or write it again"
            ) from None


def _member(source: FileSource, archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
    member, place = archive.getinfo(name), f"{source.path}: {one_line(name, 80)}"
    if member.compress_type not in _METHODS:
        raise InputError(f"{place}: is not compressed as Inspect does it; use the original log")
    if member.file_size > MAX_DOCUMENT:
        raise InputError(
            f"{place}: is over the limit of {MAX_DOCUMENT >> 20} MiB; export the scores as CSV"
        )
    with archive.open(member) as file:
        content = b"".join(iter(lambda: file.read(_READ_BYTES), b""))
    try:
        return mapping(json.loads(content))
    except (ValueError, RecursionError):
        raise InputError(f"{place}: is not valid JSON; copy or write the log again") from None
