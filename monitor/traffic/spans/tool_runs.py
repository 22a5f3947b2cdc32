"""This module reads the spans of tools, and matches them with the calls that a model made."""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from monitor.domain.episodes import calls_in
from monitor.domain.text import both_ends
from monitor.reading.episodes import RESULT_CHARS, says_error
from monitor.reading.model import Call, Message
from monitor.reading.parts import turn_of
from monitor.reading.requests import tool_call_of
from monitor.reading.values import SHAPE_ERRORS, as_text, decoded, first_of
from monitor.traffic.spans.calls import failure_of
from monitor.traffic.spans.span import Span

_RESULTS = "gen_ai.tool.call.result", "tool_response", "output.value", "traceloop.entity.output"
_TOOL_NAMES = "gen_ai.tool.name", "tool.name", "traceloop.entity.name"
_ARGUMENTS = "gen_ai.tool.call.arguments", "tool_arguments", "input.value", "traceloop.entity.input"


class ToolRun(NamedTuple):
    start: float
    name: str
    call_id: str
    arguments: str
    failed: bool


def run_of(span: Span) -> ToolRun:
    values = span.attributes
    name = str(first_of(values, *_TOOL_NAMES) or span.name)
    call_id = as_text(first_of(values, "gen_ai.tool.call.id", "tool.id") or "")
    arguments = both_ends(as_text(first_of(values, *_ARGUMENTS) or ""), RESULT_CHARS)
    result = first_of(values, *_RESULTS)
    failed = bool(failure_of(span)) or says_error(as_text(result))
    with suppress(*SHAPE_ERRORS):  # LangChain's result is a message, which has a status.
        if message := turn_of((value := decoded(result)).get("output", value)):
            failed, call_id = failed or message.failed, call_id or as_text(message.call_id or "")
    return ToolRun(span.start, name, call_id, arguments, failed)


def turn_calling(runs: list[ToolRun], number: int) -> Message:
    """Return a turn whose text was not captured. Unknown arguments never count as the same."""
    calls = [Call(None, run.name, run.arguments or f'{{"step": {number}}}') for run in runs]
    listed = [tool_call_of(f"call_{n}", call) for n, call in enumerate(calls)]
    return {"role": "assistant", "content": "", **({"tool_calls": listed} if listed else {})}


def results_of(
    said: Message, given: list[Message], runs: list[ToolRun], unknown: set[str]
) -> list[Message]:
    """Return what followed a turn. Each call gets its result from what was `given` to the next
    turn, if there is one, and its error from the tool's span that fits it best."""
    calls, named = said.get("tool_calls", []), calls_in(said)
    results = [one for one in given if one["role"] == "tool"]
    results += [{"role": "tool", "content": ""}] * (len(calls) - len(results))
    asked = [
        ToolRun(0.0, name, str(result.get("tool_call_id")), arguments, False)
        for (name, arguments), result in zip(named, results, strict=False)
    ]
    matched, marked = _matched(asked, runs), []
    for index, (call, result) in enumerate(zip(calls, results, strict=False)):
        run = matched.get(index)
        failed = (run and run.failed) or result.get("is_error") or named[index].name in unknown
        marked.append(result | {"tool_call_id": call["id"], "is_error": bool(failed)})
    others = (one for one in given if one["role"] != "tool")
    return [*marked, *results[len(calls) :], *others]


def _matched(calls: list[ToolRun], runs: list[ToolRun]) -> dict[int, ToolRun]:
    """Return each call's run, which has its id, or else its arguments, or else just its name."""
    keys: list[Callable[[ToolRun], str]] = [
        lambda run: run.call_id,
        lambda run: as_text(decoded(run.arguments)),
        lambda _: "",
    ]
    matched = dict[int, ToolRun]()
    for key in keys:
        free = defaultdict[tuple[str, str], deque[ToolRun]](deque)
        for run in runs:
            free[run.name, key(run)].append(run)
        for index, call in enumerate(calls):
            if index not in matched and (alike := free[call.name, key(call)]):
                matched[index] = alike.popleft()
        runs = sorted(run for alike in free.values() for run in alike)
    return matched
