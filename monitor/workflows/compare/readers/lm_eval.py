"""The samples that lm-evaluation-harness writes with `--log_samples`.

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
from monitor.files.objects import lookup
from monitor.files.source import FileSource, read_lines
from monitor.workflows.compare.readers.base import (
    ItemTexts,
    Offer,
    Reader,
    ReadRequest,
    Record,
    choices,
    listed,
    pick,
)
from monitor.workflows.compare.readers.cells import (
    ScoreReader,
    fingerprint,
    id_of,
    is_error,
    mapping,
    named_id,
    prompt_of,
    sequence,
    tags_of,
    text_of,
)
from monitor.workflows.compare.readers.documents import first_value, parse_line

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
    return "doc_id" in keys and any(own in keys for own in ("resps", "filtered_resps", "doc_hash"))


def is_summary(value: Any) -> bool:
    keys = mapping(value)
    return isinstance(keys.get("results"), dict) and ("versions" in keys or "configs" in keys)


def samples_beside(summary: Path) -> list[FileSource]:
    """Those with its time in their names. If it was renamed, all that are there."""
    stamp = re.search(r"\d{4}-\d\d-\d\dT[\d-]+(\.\d+)?", summary.name)
    found = sorted(summary.parent.glob(f"samples_*{stamp[0] if stamp else ''}*.jsonl*"))
    if not found:
        raise InputError(
            f"{summary}: has lm-eval's totals only, and no samples_*.jsonl of that run lies beside "
            "it; run lm-eval with --log_samples"
        )
    return list(map(FileSource, found))


@dataclass(frozen=True)
class _Reading:
    """Which rows of a file to read. Rows that name no filter have theirs by their `turn`. A line
    that lacks the `sign` is of another filter."""

    metric: str
    filter: str
    turn: int | None
    sign: str


class LmEval(Reader):
    tool = "lm-eval"

    def __init__(self, name: str, sources: Sequence[FileSource], request: ReadRequest) -> None:
        super().__init__(name, request)
        whole_run = name != str(sources[0].path)
        runs = [(str(own.path), own.path.parent.name) for own in sources]
        chosen = [sources[index] for index in pick(name, runs, request)]
        self._files = {_task_of(own, alone=len(chosen) == 1): own for own in chosen}
        if len(self._files) < len(chosen):
            raise choices(name, "holds several runs of one task", runs, request)
        if request.choice:
            self.chose(request.choice)
        if absent := _unlogged(chosen) if whole_run else ():
            self.note(
                f"The {request.side} ran tasks whose samples are not there: {listed(absent)}."
            )
        self._readings: dict[str, _Reading | None] = {}
        self._scores = ScoreReader()

    @property
    def identity(self) -> object:
        return [own.path for own in self._files.values()]

    def records(self, wanted: Collection[int] | None = None) -> Iterator[Record]:
        for index, (task, source) in enumerate(self._files.items()):
            if task not in self._readings:
                self._readings[task] = self._reading(task, source)
            if reading := self._readings[task]:
                yield from self._records(index * _LINES_PER_FILE, task, reading, wanted)

    def texts(self, record: Record) -> ItemTexts:
        place, sample = record.raw
        requests, target = _requests(sample.get("arguments")), _target(sample.get("target"))
        question = next((own[0] for own in requests if own), None)
        replies = [next(iter(sequence(own)), own) for own in sequence(sample.get("resps"))]
        reply = extracted = None
        if replies and isinstance(replies[0], str):
            reply = text_of(replies[0])
            extracted = text_of(next(iter(sequence(sample.get("filtered_resps"))), reply))
        elif replies and not self.request.replies:
            options = [text_of(own[-1]).strip() for own in requests if own]
            reply = _ranking(options, replies)
            if len(set(options)) > 1:
                target = {str(n): own for n, own in enumerate(options)}.get(text_of(target), target)
        if column := self.request.columns.get("expected"):
            target = lookup(sample, column)
        return ItemTexts(
            place,
            prompt_of(question, target, record.tags),
            None if reply is None else Reply(reply),
            None if extracted == reply or self.request.replies else extracted,
        )

    def _records(
        self, start: int, task: str, reading: _Reading, wanted: Collection[int] | None
    ) -> Iterator[Record]:
        source, request, turns = self._files[task], self.request, Counter[str]()
        path, tags = str(source.path), request.columns.get("tags")
        is_perplexity = bool(_PERPLEXITY.search(reading.metric))

        def keep(number: int, line: str) -> bool:
            if reading.turn is not None:
                return True
            return (wanted is None or start + number in wanted) and reading.sign in line

        for number, sample in self._samples(source, keep):
            place = f"{path}:{number}"
            if (document := sample.get("doc_id")) is None:
                raise InputError(f"{place}: has no doc_id, as lm-eval's samples do; remove the row")
            id = id_of(document)
            if reading.turn is not None:
                turns[id] += 1
                if turns[id] != reading.turn:
                    continue
            elif sample.get("filter", reading.filter) != reading.filter:
                continue
            score = 0.0
            if not request.replies:
                score = self._scores.read(place, reading.metric, sample.get(reading.metric))
            if is_perplexity and score < 0:  # a true perplexity is at least 1
                score, self.unbounded = -score, _LOG_PERPLEXITY
            # A document's hash covers its target too.
            digest = hash(found) if isinstance(found := sample.get("doc_hash"), str) else 0
            yield Record(
                start + number,
                task,
                named_id(sample, request.id, place) if request.id else id,
                math.nan if "error" in sample and is_error(sample["error"]) else score,
                tags_of(lookup(sample, tags)) if tags else (),
                digest or fingerprint(sample.get("doc")),
                digest,
                (place, sample),
            )

    def _samples(
        self, source: FileSource, keep: Callable[[int, str], bool] | None = None
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Lines that `keep` turns down are not parsed. Early versions write one JSON list."""
        first, whole = first_value(source, self.request.encoding)
        if whole:
            yield from enumerate(map(mapping, first if isinstance(first, list) else [first]), 1)
            return
        for number, line in enumerate(read_lines(source, self.request.encoding), 1):
            if (keep is None or keep(number, line)) and line.strip():
                yield number, parse_line(source, number, line)

    def _reading(self, task: str, source: FileSource) -> _Reading | None:
        """Filters go by the alphabet, as in lm-eval's own table, and not by the order of rows."""
        filters, readings, offers = self._filters(task, source), {}, []
        for filter, (turn, sample) in sorted(filters.items()):
            sign = filter if len(filters) > 1 and re.fullmatch(r"[\w-]+", filter, re.ASCII) else ""
            if self.request.replies:
                return _Reading("", filter, turn, sign)
            names = sequence(sample.get("metrics")) or [k for k in sample if k not in _NO_METRICS]
            for metric in map(text_of, names):
                full, value = f"{metric},{filter}", sample.get(metric)
                is_number = isinstance(value, int | float | None) or (
                    isinstance(value, str) and "metrics" in sample
                )
                name = full if len(filters) > 1 else metric
                offers.append(Offer(name, (full, metric, filter), is_number))
                readings[name] = _Reading(metric, filter, turn, sign)
        chosen = self.choose(task, offers, str(source.path))
        return readings[chosen.name] if chosen else None

    def _filters(
        self, task: str, source: FileSource
    ) -> dict[str, tuple[int | None, dict[str, Any]]]:
        """Each filter with its turn and a sample, at the cost of parsing only a few lines."""
        first = next(self._samples(source), (0, {}))[1]
        if "filter" in first:
            seen = set()

            def is_new(_: int, line: str) -> bool:
                start = line.rfind('"filter"')
                if (spelled := line[start : line.find(",", start)]) in seen:
                    return False
                seen.add(spelled)
                return True

            samples = (own for _, own in self._samples(source, is_new) if "filter" in own)
            return {text_of(own["filter"]): (None, own) for own in samples}
        same = re.compile(rf'"doc_id": ?"?{re.escape(id_of(first.get("doc_id")))}\b')
        found = self._samples(source, lambda _, line: bool(same.search(line)))
        twins = [own for _, own in found if own.get("doc_id") == first.get("doc_id")]
        if len(twins) < 2 or any(own.get("resps") != first.get("resps") for own in twins):
            return {"none": (None, first)}
        names = _filter_names(task, source.path, len(twins))
        return dict(zip(names, enumerate(twins, 1), strict=True))


def _task_of(source: FileSource, *, alone: bool) -> str:
    """Only a file's name tells it. Among others, a renamed file goes by what is left."""
    if named := _NAME.search(source.path.name):
        return named[1]
    stem = Path(source.path.name.removesuffix(".gz")).stem
    return "" if alone else stem.removeprefix("samples_")


def _unlogged(sources: Sequence[FileSource]) -> list[str]:
    """The tasks that the totals beside these samples have, and they do not."""
    named = [(own.path, found) for own in sources if (found := _NAME.search(own.path.name))]
    summaries = {path.with_name(f"results_{found[2]}.json") for path, found in named}
    read = (first_value(FileSource(own), None)[0] for own in summaries if own.is_file())
    ran = {task for own in read for task in mapping(mapping(own).get("configs"))}
    return sorted(ran - {found[1] for _, found in named})


def _filter_names(task: str, samples: Path, count: int) -> list[str]:
    """From the totals of the same run, if they are there."""
    named = _NAME.search(samples.name)
    if named and (summary := samples.with_name(f"results_{named[2]}.json")).is_file():
        totals = mapping(
            mapping(mapping(first_value(FileSource(summary), None)[0]).get("results")).get(task)
        )
        if len(names := {key.partition(",")[2]: None for key in totals if "," in key}) == count:
            return list(names)
    return [f"filter-{number}" for number in range(1, count + 1)]


def _target(value: Any) -> Any:
    """A list of answers is written as Python would print it."""
    if isinstance(value, str) and value.startswith(("['", '["')) and len(value) < 100_000:
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(value)
    return value


def _requests(arguments: Any) -> list[list[Any]]:
    """Each request's arguments, which newer versions write as objects and older ones as lists."""
    requests = mapping(arguments).values() or sequence(arguments)
    return [list(mapping(own).values()) or sequence(own) for own in requests]


def _ranking(options: Sequence[str], replies: Sequence[Any]) -> str | None:
    """A model that is given options makes no reply, but finds one the likeliest."""
    try:
        likelihoods = [float(next(iter(sequence(own)), own)) for own in replies]
    except (TypeError, ValueError, OverflowError):
        return None
    ranked = sorted(zip(likelihoods, options, strict=False), key=lambda own: -own[0])
    return "\n".join(f"{option} (log-likelihood {own:.2f})" for own, option in ranked) or None
