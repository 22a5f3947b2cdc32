"""This module chooses a side's reader by its content, and never by its name alone."""

import os
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from monitor.domain.errors import InputError
from monitor.files.formats.detect import binary_format
from monitor.files.json import first_value, objects_by_line
from monitor.files.source import FileSource
from monitor.workflows.compare.readers import (
    documents,
    eval_archive,
    inspect_ai,
    lm_eval,
    promptfoo,
    promptfoo_csv,
)
from monitor.workflows.compare.readers.base import Reader, ReadRequest
from monitor.workflows.compare.readers.cells import mapping, unwrapped
from monitor.workflows.compare.readers.plain import PlainReader, numbered

MAX_FILES = 100_000


def open_path(source: FileSource, request: ReadRequest, *, shared: bool) -> Reader:
    """Return the reader of a file or a folder. With `shared`, it holds the other side too."""
    name, encoding = str(source.path), request.encoding
    if source.path.is_dir():
        return _open_folder(source.path, request)
    if log := _archived_log(source):
        return inspect_ai.InspectReader(name, [log], request)
    if binary_format(source):
        return PlainReader(name, source, request, by_position=shared)
    first, whole = first_value(source, encoding)
    if lm_eval.is_sample(unwrapped(first)):
        return lm_eval.LmEvalReader(name, [source], request)
    if whole and lm_eval.is_summary(first):
        return lm_eval.LmEvalReader(name, lm_eval.samples_beside(source.path), request)
    if whole and inspect_ai.is_log(first):
        log = inspect_ai.InspectLog(source, first, is_archive=False)
        return inspect_ai.InspectReader(name, [log], request)
    if whole and (results := promptfoo.results_in(first)):
        return promptfoo.PromptfooReader(name, partial(_placed, name, results), request)
    if promptfoo.is_result(first):
        return promptfoo.PromptfooReader(name, partial(_lines, source, encoding), request)
    if first is None and (header := promptfoo_csv.header_in(source, encoding)):
        read = partial(promptfoo_csv.results_in, source, encoding, *header)
        return promptfoo.PromptfooReader(name, read, request)
    is_document = whole and isinstance(first, dict) and source.suffix != ".jsonl"
    rows = documents.rows_in(source, first, request) if is_document else None
    return PlainReader(name, rows or source, request, by_position=shared)


def open_values(values: Mapping[Any, Any] | Iterable[Any], request: ReadRequest) -> Reader:
    """Return the reader of scores, replies or rows that are given by id or in a sequence."""
    name, column = f"the {request.side}", request.value_column

    def row(value: Any) -> dict[str, Any]:
        if isinstance(value, Mapping):
            return {str(key): _builtin_value(cell) for key, cell in value.items()}
        return {column: _builtin_value(value)}

    if hasattr(values, "columns"):
        raise InputError(f'{name}: is a table; pass its rows, as `to_dict("records")` gives them')
    if hasattr(values, "items"):  # A pandas Series is no Mapping, but has its ids.
        id_column = request.id or "id"
        rows = [{**row(value), id_column: _builtin_value(key)} for key, value in values.items()]
    elif isinstance(values, Iterable) and not isinstance(values, bytes | set | frozenset):
        rows = list(map(row, values))
    else:
        raise InputError(f"{name}: must be a path, a mapping of id to score, or a sequence")
    if not rows:
        raise InputError(f"{name}: is empty; add items")
    return PlainReader(name, numbered(name, rows), request, by_position=True)


def _builtin_value(value: Any) -> Any:
    """Return the value without the types of NumPy and torch, or of exact arithmetic."""
    if isinstance(value, Decimal | Fraction):
        return float(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _open_folder(folder: Path, request: ReadRequest) -> Reader:
    samples, logs, summaries = [], [], []
    for source in map(FileSource, _files_in(folder)):
        if source.suffix == ".eval":
            if not (log := _archived_log(source)):
                raise InputError(f"{source.path}: is no log of Inspect AI; remove it")
            logs.append(log)
        elif source.suffix in (".json", ".jsonl"):
            first, _ = first_value(source, request.encoding)
            if lm_eval.is_sample(unwrapped(first)):
                samples.append(source)
            elif inspect_ai.is_log(first):
                logs.append(inspect_ai.InspectLog(source, first, is_archive=False))
            elif lm_eval.is_summary(first):
                summaries.append(source.path)
            elif first is None or source.path.name.startswith("samples_"):
                raise InputError(
                    f"{source.path}: is empty or damaged, and may be a part of this run; copy it "
                    "again, or remove it"
                )
    if samples and logs:
        raise InputError(f"{folder}: has runs of both lm-eval and Inspect AI; name one's folder")
    if logs:
        return inspect_ai.InspectReader(str(folder), logs, request)
    if samples or summaries:
        samples = samples or lm_eval.samples_beside(summaries[0])
        return lm_eval.LmEvalReader(str(folder), samples, request)
    raise InputError(f"{folder}: has no samples of lm-eval and no logs of Inspect AI; name a file")


def _files_in(folder: Path) -> list[Path]:
    """Return the folder's files, without hidden ones such as the `._` files that macOS leaves."""

    def walk() -> Iterator[Path]:
        for parent, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield from (Path(parent, name) for name in names if not name.startswith("."))

    if len(paths := list(islice(walk(), MAX_FILES + 1))) > MAX_FILES:
        raise InputError(f"{folder}: is over the limit of {MAX_FILES:,} files; name a subfolder")
    return sorted(filter(Path.is_file, paths))


def _archived_log(source: FileSource) -> inspect_ai.InspectLog | None:
    if source.start.startswith(b"PK\x03\x04") and (header := eval_archive.header_of(source)):
        return inspect_ai.InspectLog(source, header, is_archive=True)
    return None


def _placed(name: str, results: list[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, result in enumerate(results, 1):
        yield f"{name}: result {number}", mapping(result)


def _lines(source: FileSource, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, result in objects_by_line(source, encoding):
        yield f"{source.path}:{number}", result
