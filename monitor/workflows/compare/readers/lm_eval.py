"""This module reads the samples that lm-evaluation-harness writes with `--log_samples`.

A task's file has a row for each document and filter. The filters of a task are different metrics.
"""

import ast
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.messages import Reply
from monitor.files.json import first_value, objects_by_line
from monitor.files.objects import lookup
from monitor.files.source import FileSource
from monitor.workflows.compare.readers import cells
from monitor.workflows.compare.readers.base import (
    ItemTexts,
    Metric,
    Reader,
    ReadRequest,
    Record,
    listed,
)
from monitor.workflows.compare.readers.cells import id_of, mapping, sequence, text_of

_NAME = re.compile(r"samples_(.+)_(\d{4}-\d\d-\d\dT[\d:-]+(?:\.\d+)?)\b")
_NO_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "error"}
_NO_METRICS |= {"metrics", "doc_hash", "prompt_hash", "target_hash"}
_LINES_PER_FILE = 1 << 40
_PERPLEXITY = re.compile(r"perplexity|(?<![a-z])ppl(?![a-z])", re.IGNORECASE)
_LOG_PERPLEXITY = (
    "For a perplexity, lm-eval's rows hold log-likelihoods. Their negatives are compared, whose "
    "mean is the log of the perplexity: higher is worse, and 0.1 is about 10%."
)


def is_sample(value: Any) -> bool:
    keys = mapping(value)
    return "doc_id" in keys and any(key in keys for key in ("resps", "filtered_resps", "doc_hash"))


def is_summary(value: Any) -> bool:
    keys = mapping(value)
    return isinstance(keys.get("results"), dict) and ("versions" in keys or "configs" in keys)


def samples_beside(summary: Path) -> list[FileSource]:
    """Return the sample files with the summary's time in their names, or all if it was renamed."""
    stamp = re.search(r"\d{4}-\d\d-\d\dT[\d-]+(\.\d+)?", summary.name)
    paths = sorted(summary.parent.glob(f"samples_*{stamp[0] if stamp else ''}*.jsonl*"))
    if not paths:
        raise InputError(
            f"{summary}: has lm-eval's totals only, and no samples_*.jsonl of that run lies beside "
            "it; run lm-eval with --log_samples"
        )
    return list(map(FileSource, paths))


@dataclass(frozen=True)
class _RowFilter:
    """A `_RowFilter` selects the rows of one of lm-eval's filters. A line that lacks the text
    `marker` need not be parsed. Where rows name no filter, `turn` says which of each document's
    rows to take."""

    metric: str
    filter: str
    turn: int | None
    marker: str


class LmEvalReader(Reader):
    tool = "lm-eval"

    def __init__(self, name: str, sources: Sequence[FileSource], request: ReadRequest) -> None:
        super().__init__(name, request)
        whole_run = name != str(sources[0].path)
        runs = [(str(source.path), source.path.parent.name) for source in sources]
        chosen = [sources[index] for index in self.pick_runs(runs)]
        self._files = {_task_of(source, alone=len(chosen) == 1): source for source in chosen}
        if len(self._files) < len(chosen):
            raise self.choice_error("holds several runs of one task", runs)
        if request.choice:
            self.add_to_title(request.choice)
        if absent := _unlogged(chosen) if whole_run else ():
            tasks = listed(absent)
            self.note(f"The {request.side} ran tasks whose samples are not there: {tasks}.")
        self._row_filters: dict[str, _RowFilter | None] = {}

    @property
    def identity(self) -> object:
        return [source.path for source in self._files.values()]

    def records(self, wanted: Collection[int] | None = None) -> Iterator[Record]:
        for index, (task, source) in enumerate(self._files.items()):
            if task not in self._row_filters:
                self._row_filters[task] = self._choose_rows(task, source)
            if row_filter := self._row_filters[task]:
                yield from self._records(index * _LINES_PER_FILE, task, row_filter, wanted)

    def texts(self, record: Record) -> ItemTexts:
        place, sample = record.raw
        requests, target = _requests(sample.get("arguments")), _target(sample.get("target"))
        question = next((request[0] for request in requests if request), None)
        replies = list(map(cells.unwrapped, sequence(sample.get("resps"))))
        reply = extracted = None
        if replies and isinstance(replies[0], str):
            reply = text_of(replies[0])
            extracted = text_of(next(iter(sequence(sample.get("filtered_resps"))), reply))
        elif replies and not self.request.replies:
            options = [text_of(request[-1]).strip() for request in requests if request]
            reply = _ranking(options, replies)
            if len(set(options)) > 1:
                by_number = {str(number): option for number, option in enumerate(options)}
                target = by_number.get(text_of(target), target)
        if column := self.request.columns.get("expected"):
            target = lookup(sample, column)
        return ItemTexts(
            place,
            cells.prompt_of(question, target, record.tags),
            None if reply is None else Reply(reply),
            None if extracted == reply or self.request.replies else extracted,
        )

    def _records(
        self, start: int, task: str, row_filter: _RowFilter, wanted: Collection[int] | None
    ) -> Iterator[Record]:
        source, request, turns = self._files[task], self.request, Counter[str]()
        path, tags = str(source.path), request.columns.get("tags")
        is_perplexity = bool(_PERPLEXITY.search(row_filter.metric))

        def keep(number: int, line: str) -> bool:
            if row_filter.turn is not None:
                return True
            return (wanted is None or start + number in wanted) and row_filter.marker in line

        for number, sample in self._samples(source, keep):
            place = f"{path}:{number}"
            if (document := sample.get("doc_id")) is None:
                raise InputError(f"{place}: has no doc_id, as lm-eval's samples do; remove the row")
            id = id_of(document)
            if row_filter.turn is not None:
                turns[id] += 1
                if turns[id] != row_filter.turn:
                    continue
            elif sample.get("filter", row_filter.filter) != row_filter.filter:
                continue
            score = 0.0
            if not request.replies:
                score = self._scores.read(place, row_filter.metric, sample.get(row_filter.metric))
            if is_perplexity and score < 0:  # A true perplexity is at least 1.
                score, self.unbounded = -score, _LOG_PERPLEXITY
            # A document's hash covers its target too.
            digest = hash(doc_hash) if isinstance(doc_hash := sample.get("doc_hash"), str) else 0
            yield Record(
                start + number,
                task,
                cells.named_id(sample, request.id, place) if request.id else id,
                math.nan if "error" in sample and cells.is_error(sample["error"]) else score,
                cells.tags_of(lookup(sample, tags)) if tags else (),
                digest or cells.fingerprint(sample.get("doc")),
                digest,
                (place, sample),
            )

    def _samples(
        self, source: FileSource, keep: Callable[[int, str], bool] | None = None
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the numbered samples whose lines `keep` accepts. Early versions write one list."""
        first, whole = first_value(source, self.request.encoding)
        if whole:
            return enumerate(map(mapping, first if isinstance(first, list) else [first]), 1)
        return objects_by_line(source, self.request.encoding, keep)

    def _choose_rows(self, task: str, source: FileSource) -> _RowFilter | None:
        """Choose the metric and filter. Filters go by the alphabet, as in lm-eval's table."""
        filters, row_filters, options = self._filters(task, source), {}, []
        for filter, (turn, sample) in sorted(filters.items()):
            searchable = len(filters) > 1 and re.fullmatch(r"[\w-]+", filter, re.ASCII)
            marker = filter if searchable else ""
            if self.request.replies:
                return _RowFilter("", filter, turn, marker)
            undeclared = (key for key in sample if key not in _NO_METRICS)
            for metric in map(text_of, sequence(sample.get("metrics")) or undeclared):
                full, value = f"{metric},{filter}", sample.get(metric)
                declared_text = isinstance(value, str) and "metrics" in sample
                is_number = isinstance(value, int | float | None) or declared_text
                name = full if len(filters) > 1 else metric
                options.append(Metric(name, (full, metric, filter), is_number))
                row_filters[name] = _RowFilter(metric, filter, turn, marker)
        chosen = self.choose_metric(task, options, str(source.path))
        return row_filters[chosen.name] if chosen else None

    def _filters(
        self, task: str, source: FileSource
    ) -> dict[str, tuple[int | None, dict[str, Any]]]:
        """Return each filter with its turn and a sample, parsing only a few lines."""
        first = next(self._samples(source), (0, {}))[1]
        if "filter" in first:
            seen = set()

            def is_new(_: int, line: str) -> bool:
                start = line.rfind('"filter"')
                if (spelled := line[start : line.find(",", start)]) in seen:
                    return False
                seen.add(spelled)
                return True

            samples = (sample for _, sample in self._samples(source, is_new) if "filter" in sample)
            return {text_of(sample["filter"]): (None, sample) for sample in samples}
        same = re.compile(rf'"doc_id": ?"?{re.escape(id_of(first.get("doc_id")))}\b')
        matches = self._samples(source, lambda _, line: bool(same.search(line)))
        rows = [sample for _, sample in matches if sample.get("doc_id") == first.get("doc_id")]
        if len(rows) < 2 or any(sample.get("resps") != first.get("resps") for sample in rows):
            return {"none": (None, first)}
        names = _filter_names(task, source.path, len(rows))
        return dict(zip(names, enumerate(rows, 1), strict=True))


def _task_of(source: FileSource, *, alone: bool) -> str:
    """Return the task that the file's name tells. A renamed file among others goes by its stem."""
    if named := _NAME.search(source.path.name):
        return named[1]
    stem = Path(source.path.name.removesuffix(".gz")).stem
    return "" if alone else stem.removeprefix("samples_")


def _unlogged(sources: Sequence[FileSource]) -> list[str]:
    """Return the tasks that the summaries beside these samples list, but that have no samples."""
    named = [source for source in sources if _NAME.search(source.path.name)]
    summaries = {_summary_path(source.path) for source in named}
    ran = {task for path in summaries for task in _summary_part(path, "configs")}
    return sorted(ran - {_task_of(source, alone=False) for source in named})


def _summary_path(samples: Path) -> Path | None:
    named = _NAME.search(samples.name)
    return samples.with_name(f"results_{named[2]}.json") if named else None


def _summary_part(path: Path | None, key: str) -> dict[str, Any]:
    summary = first_value(FileSource(path), None)[0] if path and path.is_file() else None
    return mapping(mapping(summary).get(key))


def _filter_names(task: str, samples: Path, count: int) -> list[str]:
    """Return the filters' names from the run's summary, or numbers if it is not there."""
    totals = mapping(_summary_part(_summary_path(samples), "results").get(task))
    if len(names := {key.partition(",")[2]: None for key in totals if "," in key}) == count:
        return list(names)
    return [f"filter-{number}" for number in range(1, count + 1)]


def _target(value: Any) -> Any:
    """Return the target. lm-eval writes a list of answers as Python would print it."""
    if isinstance(value, str) and value.startswith(("['", '["')) and len(value) < 100_000:
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value)
    return value


def _requests(arguments: Any) -> list[list[Any]]:
    """Return each request's arguments, which new versions write as objects, and old as lists."""
    requests = mapping(arguments).values() or sequence(arguments)
    return [list(mapping(request).values()) or sequence(request) for request in requests]


def _ranking(options: Sequence[str], replies: Sequence[Any]) -> str | None:
    """Return the options by likelihood, to show as the reply of a model that only rates them."""
    try:
        likelihoods = [float(cells.unwrapped(reply)) for reply in replies]
    except (TypeError, ValueError, OverflowError):
        return None
    ranked = sorted(zip(likelihoods, options, strict=False), key=lambda pair: -pair[0])
    return "\n".join(f"{option} (log-likelihood {value:.2f})" for value, option in ranked) or None
