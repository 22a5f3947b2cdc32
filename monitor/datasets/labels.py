"""This module finds the columns of a log that could say which kind of request a row is."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from monitor.datasets import exchanges
from monitor.datasets.columns import SAMPLE
from monitor.domain.errors import InputError
from monitor.domain.messages import Prompt, Reply
from monitor.files.layout import fold
from monitor.files.objects import as_list
from monitor.files.rows import Row, read_rows
from monitor.files.source import FileSource
from monitor.reading.requests import split_reply

MAX_KINDS = 100
_DEPTH, _LONGEST, _MOST_WORDS = 4, 80, 8
_KIND = re.compile(
    r"(.* )?(intent|category|topic|kind|feature|task|use ?case|route|workflow|skill|scenario"
    r"|(request|query|question|ticket|issue|task|prompt|case) (type|class)|prompt|trace)"
)
_NO_KIND = re.compile(
    # These name ids, people and their sessions.
    r"(.* )?(id|uuid|key|ip|user|customer|client|author|owner|assignee|operator|rep|person|email"
    r"|account|tenant|org|by|session|thread|conversation"
    # These say when a request was made, and to which model.
    r"|date|day|weekday|month|year|time|timestamp|at|model|provider|deployment|engine|version"
    r"|llm|model (group|alias|family))"
    # These say how it ended.
    r"|(.* )?(reply|replies|response|answer|output|completion|expected|finish|stop|status|outcome"
    r"|result|resolution|rating|feedback|score|grade|verdict|error|tool|function)s?( .*)?"
)
_NO_LABEL = re.compile(
    r"true|false|yes|no|stop|length|tool_calls|tool_use|end_turn|max_tokens"
    r"|.*@.*|.*\d+[-/.:]\d+[-/.:]\d+.*|.*(?=[a-f]*\d)[\da-f]{8}.*|[\W\d]*[.,:/-]\d+",
    re.I | re.S,
)


class Column(NamedTuple):
    """A column has the `labels` of each row. It is `named` if its name says that it holds kinds."""

    name: str
    labels: list[tuple[str, ...]]
    named: bool


class LabelledLog(NamedTuple):
    """A labelled log has some requests, the reply to each, and the columns that sort them."""

    requests: list[str]
    replies: list[Reply | None]
    columns: list[Column]


def read_labels(
    path: Path | FileSource, columns: Mapping[str, str], encoding: str | None
) -> LabelledLog:
    log, cells = LabelledLog([], [], []), defaultdict[str, dict[int, Any]](dict)
    rows = read_rows(path, exchanges.log_layout(columns, encoding))
    with suppress(InputError):  # The log's usual reader explains the error better.
        for row in islice(rows, SAMPLE):
            with suppress(exchanges.LeftOut):
                request, outcome, _ = exchanges.exchange_in(row, columns)
                if not request:
                    continue
                log.replies.append(outcome if isinstance(outcome, Reply) else None)
                for name, cell in _cells(row, columns):
                    cells[name][len(log.requests)] = cell
                log.requests.append(Prompt(tuple(split_reply(request.messages)[0])).text)
    judged = (_column(name, values, len(log.requests)) for name, values in cells.items())
    return log._replace(columns=list(filter(None, judged)))


def _cells(row: Row, columns: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    """Yield a row's cells by column name, except for the text of the request and the reply."""
    for key, cell in row.others.items():
        yield from _leaves(row.column_of(key), cell, _DEPTH)
    for name, cell in row.values.items():
        if name in exchanges.TAGS:
            yield name, exchanges.tags_of(cell)
        elif name in ("type", "metadata") or (
            name in exchanges.REQUESTS and isinstance(cell, dict)
        ):
            yield from _leaves(columns.get(name, name), cell, _DEPTH)


def _leaves(name: str, cell: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(cell, dict):
        yield name, exchanges.tags_of(cell)
    elif depth:
        for key, inner in cell.items():
            yield from _leaves(f"{name}.{key}", inner, depth - 1)


def _column(name: str, cells: Mapping[int, Any], rows: int) -> Column | None:
    """Return the column if it gives most rows one of a few labels, and nothing says that those are
    ids, people, dates, models or facts about the reply."""
    lists = {
        row: [label for label in as_list(cells[row]) if label not in (None, "")] for row in cells
    }
    if not all(isinstance(label, str | int) for cell in lists.values() for label in cell):
        return None
    labels = [tuple(sorted(set(map(str, lists.get(row, ()))))) for row in range(rows)]
    sizes = Counter(label for row in labels for label in row)
    if not 2 <= len(sizes) <= min(MAX_KINDS, rows / 2) or min(sizes.values()) == rows:
        return None
    if 2 * sum(map(bool, labels)) <= rows:
        return None
    if 2 * sum(size for label, size in sizes.items() if not _is_label(label)) > sizes.total():
        return None
    named = bool(_KIND.fullmatch(subject := _subject(name)))
    if _NO_KIND.fullmatch(subject) or (not named and all(map(str.isdigit, sizes))):
        return None
    return Column(name if name in exchanges.TAGS else fold(name), labels, named)


def _is_label(text: str) -> bool:
    short = len(text) <= _LONGEST and len(text.split()) <= _MOST_WORDS
    return short and not _NO_LABEL.fullmatch(text)


def _subject(name: str) -> str:
    """Return the words of a column's name, without a closing "name" or "label"."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return " ".join(words[:-1] if words[1:] and words[-1] in ("name", "label") else words)
