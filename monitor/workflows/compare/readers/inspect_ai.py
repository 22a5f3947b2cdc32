"""This module reads the logs of Inspect AI, as `.eval` or JSON. Its epochs count as repeats."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import count, takewhile
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.examples import message_text
from monitor.domain.messages import Failure, Finish, Outcome, Reply, ToolCall, content_text
from monitor.domain.text import one_line
from monitor.files.json import first_value
from monitor.files.objects import lookup
from monitor.files.source import FileSource
from monitor.workflows.compare.readers import cells, eval_archive
from monitor.workflows.compare.readers.base import ItemTexts, Metric, Reader, ReadRequest, Record
from monitor.workflows.compare.readers.cells import id_of, mapping, sequence, text_of

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_length": "context_length",
    "content_filter": "filtered",
}


def is_log(value: Any) -> bool:
    return {"task", "model"} <= mapping(mapping(value).get("eval")).keys()


class InspectLog:
    def __init__(self, source: FileSource, header: dict[str, Any], *, is_archive: bool) -> None:
        self.source, self.is_archive = source, is_archive
        self.about = mapping(header.get("eval"))
        # A task's package is there or not by how the task was named, so it is left out.
        self.task = id_of(text_of(self.about.get("task")).rpartition("/")[2])
        self.model = text_of(self.about.get("model"))
        self.status = text_of(header.get("status")) or "started"


class InspectReader(Reader):
    tool = "Inspect AI"

    def __init__(self, name: str, logs: Sequence[InspectLog], request: ReadRequest) -> None:
        super().__init__(name, request)
        runs = [(f"{log.model}: {log.source.path}", log.model) for log in logs]
        self._logs = [logs[index] for index in self.pick_runs(runs)]
        if len({log.model for log in self._logs}) > 1:
            raise self.choice_error("holds runs of several models", runs)
        if len({log.task for log in self._logs}) < len(self._logs):
            raise self.choice_error("holds several runs of one task", runs)
        self.add_to_title(self._logs[0].model)

    @property
    def identity(self) -> object:
        return [log.source.path for log in self._logs]

    def records(self, wanted: Collection[int] | None = None) -> Iterator[Record]:
        positions, side = count(), self.request.side
        for log in self._logs:
            if (metric := self._metric(log)) is None:
                continue
            seen, despite_errors = set(), 0
            for sample in self._samples(log):
                record = self._record(next(positions), log, sample, metric)
                seen.add(record.id)
                despite_errors += bool(sample.get("error")) and not math.isnan(record.score or 0)
                yield record
            if not seen:
                raise _no_scores(log)
            if despite_errors:
                self.note(
                    f"In the {side}'s log of {log.task}, {despite_errors:,} of the scores came "
                    "from samples that ended in an error. They count, as they do in Inspect."
                )
            if log.status != "success":
                self.note(f"The {side}'s log of {log.task} has the status {log.status}.")
                planned = sequence(mapping(log.about.get("dataset")).get("sample_ids"))
                for id in () if self.request.id else sorted(set(map(id_of, planned)) - seen):
                    yield Record(next(positions), log.task, id, None, (), 0, 0, None)

    def texts(self, record: Record) -> ItemTexts:
        place, sample, metric = record.raw
        messages, given = map(mapping, sequence(sample.get("messages"))), sample.get("input")
        sent = list(takewhile(lambda message: message.get("role") != "assistant", messages))
        if len(sequence(given)) > len(sent):  # The input has turns of the assistant, as examples.
            sent = given
        target = lookup(sample, self.request.columns.get("expected", "target"))
        answer = mapping(mapping(sample.get("scores")).get(metric.partition(".")[0])).get("answer")
        prompt, reply = cells.prompt_of(sent or given, target, record.tags), _reply(sample)
        is_whole_reply = isinstance(reply, Reply) and answer == reply.text
        return ItemTexts(place, prompt, reply, None if is_whole_reply else text_of(answer) or None)

    def _samples(self, log: InspectLog) -> Iterator[dict[str, Any]]:
        if log.is_archive:
            return eval_archive.samples_of(log.source)
        document = mapping(first_value(log.source, self.request.encoding)[0])
        return map(mapping, sequence(document.get("samples")))

    def _metric(self, log: InspectLog) -> str | None:
        """Return the metric to read. A sample may lack a score, so read until all were seen."""
        if self.request.replies or log.task in self.metrics:
            return self.metrics.get(log.task, "")
        declared = map(mapping, sequence(log.about.get("scorers")))
        scorers = [text_of(scorer.get("name")) for scorer in declared]
        first_scores: dict[str, Any] = {}
        for sample in self._samples(log):
            scores = mapping(sample.get("scores")).items()
            first_scores |= {name: score for name, score in scores if not _is_unscored(score)}
            if scorers and len(first_scores) >= len(scorers):
                break
        if not first_scores:
            raise _no_scores(log)
        names = [name for name in dict.fromkeys([*scorers, *first_scores]) if name in first_scores]
        options = [
            Metric(name, (scorer, key), not isinstance(value, list | dict))
            for scorer in names
            for name, key, value in _values(scorer, first_scores[scorer])
        ]
        reducers = sequence(mapping(log.about.get("config")).get("epochs_reducer"))
        if reducers and reducers[0] != "mean":
            self.note(f"Epochs are averaged here, while Inspect reduced them by {reducers[0]}.")
        chosen = self.choose_metric(log.task, options, str(log.source.path))
        return chosen.name if chosen else None

    def _record(
        self, position: int, log: InspectLog, sample: dict[str, Any], metric: str
    ) -> Record:
        place = f"{log.source.path}: sample {one_line(text_of(sample.get('id')), 60)}"
        score = 0.0
        # A sample with an error may have scores, as under `score_on_error`, and those count.
        if sample.get("invalidation") or (sample.get("error") and not metric):
            score = math.nan
        elif metric:
            scores = mapping(sample.get("scores")).items()
            values = (part for pair in scores for name, _, part in _values(*pair) if name == metric)
            value = next(values, None)
            grade = _GRADES.get(value, value) if isinstance(value, str) else value
            score = self._scores.read(place, metric, grade)
        # Only the messages' text is hashed, since each message has a random id.
        if turns := sequence(question := sample.get("input")):
            question = [message_text(mapping(turn).get("content")) for turn in turns]
        return Record(
            position,
            log.task,
            cells.named_id(sample, self.request.id or "id", place),
            score,
            cells.tags_in(sample, sample.get("metadata"), self.request.columns),
            cells.fingerprint(question),
            cells.fingerprint(sample.get("target")),
            (place, sample, metric),
        )


def _values(scorer: str, score: Any) -> list[tuple[str, str, Any]]:
    """Return each metric's name, key and value. A score may be an object of several."""
    if isinstance(value := mapping(score).get("value"), dict):
        return [(f"{scorer}.{key}", key, part) for key, part in value.items()]
    return [(scorer, scorer, value)]


def _is_unscored(score: Any) -> bool:
    value = mapping(score).get("value")
    return value is None or (isinstance(value, float) and math.isnan(value))


def _no_scores(log: InspectLog) -> InputError:
    return InputError(
        f"{log.source.path}: has no scored sample (its status is {one_line(log.status, 40)}); run "
        "the task to its end, with a scorer and without --no-log-samples"
    )


def _reply(sample: dict[str, Any]) -> Outcome:
    if error := sample.get("error"):
        return Failure("lost", one_line(text_of(mapping(error).get("message", error))))
    output = mapping(sample.get("output"))
    choice = mapping(next(iter(sequence(output.get("choices"))), None))
    message = mapping(choice.get("message"))
    calls = (
        ToolCall(text_of(call.get("function")), text_of(call.get("arguments")))
        for call in map(mapping, sequence(message.get("tool_calls")))
    )
    return Reply(
        text_of(output.get("completion") or content_text(message.get("content"))),
        _FINISHES.get(text_of(choice.get("stop_reason")), "stop"),
        tool_calls=tuple(calls),
    )
