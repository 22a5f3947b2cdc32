"""This module reads the output of `promptfoo eval -o`, as JSON, JSON Lines or CSV.

One file can hold several runs: one for each provider and prompt.
"""

import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.messages import Failure, Reply
from monitor.domain.text import one_line
from monitor.files.layout import fold
from monitor.files.objects import lookup
from monitor.workflows.compare.readers import cells
from monitor.workflows.compare.readers.base import ItemTexts, Metric, Reader, ReadRequest, Record
from monitor.workflows.compare.readers.cells import id_of, mapping, sequence, text_of
from monitor.workflows.compare.readers.promptfoo_csv import ERROR

Results = Callable[[], Iterator[tuple[str, dict[str, Any]]]]
"""A `Results` function yields each result with its place, anew each time that it is called."""
_BUILTIN_METRICS = ("success", "score")
_AGAINST_TARGET = ("equals", "contains", "icontains", "similar", "factuality", "rouge-n", "bleu")
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def is_result(value: Any) -> bool:
    keys = mapping(value).keys()
    return {"success", "provider"} <= keys and bool(keys & {"testCase", "promptIdx", "vars"})


def results_in(value: Any) -> list[Any] | None:
    """Return the results of a complete output, or None for any other value."""
    results = mapping(value).get("results", value)
    results = sequence(mapping(results).get("results", results))
    return results if results and is_result(results[0]) else None


class PromptfooReader(Reader):
    tool = "promptfoo"

    def __init__(self, name: str, results: Results, request: ReadRequest) -> None:
        super().__init__(name, request)
        names: dict[tuple[str, str], tuple[str, ...]] = {}
        named: dict[tuple[str, str], set[str]] = {}
        for _, result in results():
            if (run := _run_of(result)) not in names:
                provider, prompt = _provider(result), _label(result)
                ids = text_of(mapping(result.get("provider")).get("id"))
                names[run] = f"[{provider}] {prompt}", provider, ids, prompt
            named.setdefault(run, set()).update(mapping(result.get("namedScores")))
        if not names:
            raise InputError(f"{name}: holds no results; run promptfoo's tests again")
        keys = sorted(names)
        runs = [names[key] for key in keys]
        if len(picked := self.pick_runs(runs)) > 1:
            raise self.choice_error("holds several providers or prompts", runs)
        if len(runs) > 1:
            self.add_to_title(f"{picked[0] + 1}: {runs[picked[0]][0]}")
        self._results, self._run = results, keys[picked[0]]
        self._named = sorted(named[self._run].difference(_BUILTIN_METRICS))
        self._scores = cells.ScoreReader(request.decimal)

    def records(self, wanted: Collection[int] | None = None) -> Iterator[Record]:
        options = [Metric("success", ("pass",)), Metric("score")]
        options += [Metric(name, (f"namedScores.{name}",)) for name in self._named]
        request = self.request
        metric = None if request.replies else self.choose_metric("", options, self.name)
        if not (metric or request.replies):
            return
        for position, (place, result) in enumerate(self._results()):
            if _run_of(result) != self._run:
                continue
            failed, score = _errored(result), 0.0
            if metric:
                builtin = metric.name in _BUILTIN_METRICS
                scores = result if builtin else mapping(result.get("namedScores"))
                if not builtin and metric.name not in scores:
                    if not (failed and _may_assert(result, metric.name)):
                        self.note("Tests that have no assertion for that metric are left out.")
                        continue
                elif not failed:
                    score = self._scores.read(place, metric.name, scores.get(metric.name))
            id = cells.named_id(result, request.id, place) if request.id else _test_of(result)
            metadata = mapping(result.get("testCase")).get("metadata")
            tags = cells.tags_in(result, metadata, request.columns)
            question = cells.fingerprint(_test_of(result) if request.id else id)
            score = math.nan if failed else score
            yield Record(position, "", id, score, tags, question, 0, (place, result))

    def texts(self, record: Record) -> ItemTexts:
        place, result = record.raw
        variables, column = _variables(result), self.request.columns.get("expected")

        def filled(template: str) -> str:
            return _VARIABLE.sub(lambda match: variables.get(match[1], match[0]), template)

        targets = [
            filled(assertion["value"])
            for assertion in _assertions(result)
            if assertion.get("type") in _AGAINST_TARGET and isinstance(assertion.get("value"), str)
        ]
        question = mapping(result.get("prompt")).get("raw") or filled(_label(result))
        target = lookup(result, column) if column else variables.get("expected", targets)
        prompt = cells.prompt_of(question, target, record.tags)
        if _errored(result):
            error = one_line(text_of(result.get("error") or "error"))
            return ItemTexts(place, prompt, Failure("lost", error))
        output = mapping(result.get("response")).get("output")
        return ItemTexts(place, prompt, Reply(text_of(output)))


def _provider(result: dict[str, Any]) -> str:
    provider = result.get("provider")
    return text_of(mapping(provider).get("label") or mapping(provider).get("id") or provider)


def _label(result: dict[str, Any]) -> str:
    prompt = mapping(result.get("prompt"))
    return text_of(prompt.get("label") or prompt.get("display"))


def _run_of(result: dict[str, Any]) -> tuple[str, str]:
    """Return the key of a result's run. Two providers may have one name, but differ in settings."""
    return text_of(result.get("promptIdx", _label(result))).rjust(9), _provider(result)


def _variables(result: dict[str, Any]) -> dict[str, str]:
    """Return the test's variables, without those that promptfoo adds while it runs."""
    variables = mapping(mapping(result.get("testCase")).get("vars") or result.get("vars"))
    texts = {key: text_of(value) for key, value in variables.items() if not key.startswith("__")}
    return {key: text for key, text in texts.items() if text}


def _assertions(result: dict[str, Any]) -> list[dict[str, Any]]:
    return list(map(mapping, sequence(mapping(result.get("testCase")).get("assert"))))


def _may_assert(result: dict[str, Any], metric: str) -> bool:
    """Return whether a test that got no scores may have been due one for this metric."""
    assertions = _assertions(result)
    metrics = text_of([assertion.get("metric") for assertion in assertions])
    return not assertions or metric in text_of(assertions) or "{{" in metrics


def _test_of(result: dict[str, Any]) -> str:
    """Return an id for a test that does not depend on where it stands in its file."""
    description = text_of(mapping(result.get("testCase")).get("description"))
    variables = sorted(f"{fold(key)}={text.strip()}" for key, text in _variables(result).items())
    name = "; ".join(filter(None, [description.strip(), *variables]))
    return id_of(" ".join((name or text_of(_assertions(result))).split()))


def _errored(result: dict[str, Any]) -> bool:
    """Return whether the provider or the grader failed, and not just an assertion."""
    grading = mapping(result.get("gradingResult"))
    checks = map(mapping, [grading, *sequence(grading.get("componentResults"))])
    return bool(
        result.get("failureReason") == ERROR
        # `error` is also set by a failed assertion, and older versions have no `failureReason`.
        or mapping(result.get("response")).get("error")
        or (result.get("error") and not grading and not result.get("failureReason"))
        or any(mapping(check.get("metadata")).get("graderError") for check in checks)
    )
