"""The output of `promptfoo eval -o`, as JSON, JSON Lines or CSV.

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
from monitor.workflows.compare.readers.base import (
    ItemTexts,
    Offer,
    Reader,
    ReadRequest,
    Record,
    choices,
    pick,
)
from monitor.workflows.compare.readers.cells import (
    ScoreReader,
    fingerprint,
    id_of,
    mapping,
    named_id,
    prompt_of,
    sequence,
    tags_in,
    text_of,
)
from monitor.workflows.compare.readers.promptfoo_csv import ERROR

Results = Callable[[], Iterator[tuple[str, dict[str, Any]]]]
"""Gives each result with its place, as often as it is called."""
_OWN_METRICS = ("success", "score")
_AGAINST_TARGET = ("equals", "contains", "icontains", "similar", "factuality", "rouge-n", "bleu")
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def is_result(value: Any) -> bool:
    keys = mapping(value).keys()
    return {"success", "provider"} <= keys and not keys.isdisjoint(
        {"testCase", "promptIdx", "vars"}
    )


def results_in(value: Any) -> list[Any] | None:
    """Those of a whole output. None for any other value."""
    found = mapping(value).get("results", value)
    found = sequence(mapping(found).get("results", found))
    return found if found and is_result(found[0]) else None


class Promptfoo(Reader):
    tool = "promptfoo"

    def __init__(self, name: str, results: Results, request: ReadRequest) -> None:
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
        if len(found := pick(name, runs, request)) > 1:
            raise choices(name, "holds several providers or prompts", runs, request)
        super().__init__(name, request)
        if len(runs) > 1:
            self.chose(f"{found[0] + 1}: {runs[found[0]][0]}")
        self._results, self._run = results, keys[found[0]]
        self._named = sorted(named[self._run].difference(_OWN_METRICS))
        self._scores = ScoreReader(request.decimal)

    def records(self, wanted: Collection[int] | None = None) -> Iterator[Record]:
        offers = [Offer("success", ("pass",)), Offer("score")]
        offers += [Offer(name, (f"namedScores.{name}",)) for name in self._named]
        request = self.request
        metric = None if request.replies else self.choose("", offers, self.name)
        if not (metric or request.replies):
            return
        for position, (place, result) in enumerate(self._results()):
            if _run_of(result) != self._run:
                continue
            failed, score = _errored(result), 0.0
            if metric:
                own = result if metric.name in _OWN_METRICS else mapping(result.get("namedScores"))
                if own is not result and metric.name not in own:
                    if not (failed and _may_assert(result, metric.name)):
                        self.note("Tests that have no assertion for that metric are left out.")
                        continue
                elif not failed:
                    score = self._scores.read(place, metric.name, own.get(metric.name))
            id = named_id(result, request.id, place) if request.id else _test_of(result)
            metadata = mapping(result.get("testCase")).get("metadata")
            tags = tags_in(result, metadata, request.columns)
            question = fingerprint(_test_of(result) if request.id else id)
            score = math.nan if failed else score
            yield Record(position, "", id, score, tags, question, 0, (place, result))

    def texts(self, record: Record) -> ItemTexts:
        place, result = record.raw
        variables, column = _variables(result), self.request.columns.get("expected")

        def filled(template: str) -> str:
            return _VARIABLE.sub(lambda own: variables.get(own[1], own[0]), template)

        targets = [
            filled(own["value"])
            for own in _assertions(result)
            if own.get("type") in _AGAINST_TARGET and isinstance(own.get("value"), str)
        ]
        question = mapping(result.get("prompt")).get("raw") or filled(_label(result))
        target = lookup(result, column) if column else variables.get("expected", targets)
        prompt = prompt_of(question, target, record.tags)
        if _errored(result):
            return ItemTexts(
                place, prompt, Failure("lost", one_line(text_of(result.get("error") or "error")))
            )
        return ItemTexts(
            place, prompt, Reply(text_of(mapping(result.get("response")).get("output")))
        )


def _provider(result: dict[str, Any]) -> str:
    own = result.get("provider")
    return text_of(mapping(own).get("label") or mapping(own).get("id") or own)


def _label(result: dict[str, Any]) -> str:
    prompt = mapping(result.get("prompt"))
    return text_of(prompt.get("label") or prompt.get("display"))


def _run_of(result: dict[str, Any]) -> tuple[str, str]:
    """Two providers may have one name, and differ in their settings."""
    return text_of(result.get("promptIdx", _label(result))).rjust(9), _provider(result)


def _variables(result: dict[str, Any]) -> dict[str, str]:
    """As the test has them, without those that promptfoo adds while it runs."""
    found = mapping(mapping(result.get("testCase")).get("vars") or result.get("vars"))
    texts = {key: text_of(own) for key, own in found.items() if not key.startswith("__")}
    return {key: text for key, text in texts.items() if text}


def _assertions(result: dict[str, Any]) -> list[dict[str, Any]]:
    return list(map(mapping, sequence(mapping(result.get("testCase")).get("assert"))))


def _may_assert(result: dict[str, Any], metric: str) -> bool:
    """Whether a test that got no scores may have been due one for this metric."""
    found = _assertions(result)
    return (
        not found or metric in text_of(found) or "{{" in text_of([a.get("metric") for a in found])
    )


def _test_of(result: dict[str, Any]) -> str:
    """What names a test wherever it stands in its file."""
    description = text_of(mapping(result.get("testCase")).get("description"))
    variables = sorted(f"{fold(key)}={text.strip()}" for key, text in _variables(result).items())
    name = "; ".join(filter(None, [description.strip(), *variables]))
    return id_of(" ".join((name or text_of(_assertions(result))).split()))


def _errored(result: dict[str, Any]) -> bool:
    """`error` also tells of a failed assertion. Older versions have no `failureReason`."""
    grading = mapping(result.get("gradingResult"))
    checks = map(mapping, [grading, *sequence(grading.get("componentResults"))])
    return bool(
        result.get("failureReason") == ERROR
        or mapping(result.get("response")).get("error")
        or (result.get("error") and not grading and not result.get("failureReason"))
        or any(mapping(own.get("metadata")).get("graderError") for own in checks)
    )
