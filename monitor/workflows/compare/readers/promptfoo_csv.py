"""This module turns promptfoo's CSV into results like those of its JSON.

A row is a test. Its variables come first, and then a few columns for each provider and prompt.
"""

import csv
import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from monitor.domain.errors import InputError
from monitor.files.formats.tables import find_header, read_head
from monitor.files.layout import Layout, fold
from monitor.files.source import FileSource, read_lines
from monitor.workflows.compare.readers.cells import mapping

ERROR = 2
"""This `failureReason` means that a request failed, and not an assertion."""
_RUN = re.compile(r"\[(.*?)\] (.*)", re.DOTALL)
_LAYOUT = Layout(["status", "named scores"], [["status"], ["named scores"]])
_GUARD = re.compile(r"^'(?=\s*[-=+@])")
"""promptfoo puts an apostrophe before what a spreadsheet would take for a formula."""
_PASSED = {"PASS": True, "FAIL": False, "ERROR": False}


def header_in(source: FileSource, encoding: str | None) -> tuple[int, str] | None:
    """Return the number of lines above the header and the delimiter, or None for another table."""
    head = read_head(source, encoding)
    for skipped, line in enumerate(head):
        # A prompt in the header may have line breaks.
        joined = " ".join(part.rstrip("\n") for part in head[skipped:])
        if "[" in line and "grader reason" in joined.casefold():
            header = find_header([joined[: 1 << 20] + "\n"], _LAYOUT)
            return (skipped, header[1]) if header else None
    return None


def results_in(
    source: FileSource, encoding: str | None, skipped: int, delimiter: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = islice(read_lines(source, encoding), skipped, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [cell.strip() for cell in next(reader)]
        names = [*map(fold, header), ""]
        starts = [
            n for n, cell in enumerate(header) if names[n + 1] == "status" and _RUN.match(cell)
        ]
        if not starts:
            raise InputError(f"{source.path}: its columns are not in promptfoo's order; restore it")
        for cells in reader:
            place = f"{source.path}:{skipped + reader.line_num}"
            cells = [_GUARD.sub("", cell) for cell in cells] + [""] * (len(header) - len(cells))
            if all(fold(cells[start + 1]) in ("", "status") for start in starts):
                continue
            for index, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
                run_cells = dict(zip(names[start:end], cells[start:end], strict=False))
                variables = dict(zip(header[: starts[0]], cells, strict=False))
                result = _result(place, index, header[start], cells[start], run_cells, variables)
                yield place, result
    except csv.Error as error:
        place = f"{source.path}:{skipped + reader.line_num}"
        raise InputError(f"{place}: is not valid CSV ({error}); export it again") from None


def _result(
    place: str, index: int, run: str, output: str, cells: dict[str, str], variables: dict[str, str]
) -> dict[str, Any]:
    if (status := cells["status"].strip().upper() or "ERROR") not in _PASSED:
        raise InputError(f"{place}: its Status is not PASS, FAIL or ERROR; export it again")
    try:
        named = mapping(json.loads(cells.get("named scores") or "{}"))
    except (ValueError, RecursionError):
        raise InputError(f"{place}: its Named Scores are not JSON; export it again") from None
    described = (variables.pop(name) for name in list(variables) if fold(name) == "description")
    description = next(described, None)
    provider, label = _RUN.findall(run)[0]
    return {
        "promptIdx": index,
        "provider": {"id": provider},
        "prompt": {"label": label},
        "testCase": {"description": description, "vars": variables},
        "response": {"output": output},
        "success": _PASSED[status],
        "score": cells.get("score"),
        "namedScores": named,
        "failureReason": ERROR if status == "ERROR" else 0,
    }
