"""This module puts the spans of one trace together as an episode.

Each call's request repeats all that came before it. So only the first request is kept whole, and of
each later one what follows its last assistant's turn: the tools' results, or a user's next words.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from monitor.config.otlp import Otlp
from monitor.domain.episodes import MAX_EPISODE_BYTES, MAX_STEPS, STEP_LIMIT
from monitor.domain.messages import Reply
from monitor.domain.text import both_ends
from monitor.reading.episodes import RESULT_CHARS
from monitor.reading.model import Call, Message
from monitor.reading.replies import message_of
from monitor.reading.requests import SYSTEM, FailedResult, tool_call_of
from monitor.reading.values import as_text, first_of
from monitor.traffic.spans import evaluations
from monitor.traffic.spans.calls import BAD_REPLY, ModelCall, failure_of, is_agent, is_tool
from monitor.traffic.spans.rows import labels_of
from monitor.traffic.spans.span import Span

NO_ROOT = (
    "timed out, since the trace's root span did not come; raise traffic.settle if it ends later"
)
OVER_LIMIT = "the episode has reached a step limit"
NO_CALL = "the trace has no call of a model"
_TOOL_NAMES = "gen_ai.tool.name", "tool.name", "traceloop.entity.name"
_ARGUMENTS = "gen_ai.tool.call.arguments", "tool_arguments", "input.value", "traceloop.entity.input"


class Turn(NamedTuple):
    """A `Turn` is one call: what was `given` to the model since its last, and what it `said`. That
    is None if no text was captured. A `problem` loses the episode, and a `failure` only if last."""

    start: float
    given: list[Message]
    said: Message | None
    about: dict[str, Any]
    failure: str | None
    problem: str | None


class ToolRun(NamedTuple):
    start: float
    name: str
    call_id: str | None
    arguments: str | None
    failed: bool


@dataclass
class Trace:
    """A `Trace` is stored as JSON. Its `turns` and `runs` are by their spans' ids, so that a span
    which is sent again changes nothing.

    Attributes:
        began: When its first span was received.
        first: The start, the labels, the request and any problem with that, of its earliest call.
        root: The start, the labels and any failure of its root span.
        scores: Those of its evaluation events.
        endless: It has passed a limit on steps or on size, be it ours or its framework's.
        row: Once it has become a row, that row's id and its sides.
    """

    began: float
    turns: dict[str, Any] = field(default_factory=dict)
    runs: dict[str, Any] = field(default_factory=dict)
    first: Any = None
    root: Any = None
    scores: dict[str, float] = field(default_factory=dict)
    endless: bool = False
    row: Any = None

    def add_call(self, call: ModelCall, keys: Otlp) -> None:
        span, messages = call.span, call.request.get("messages", [])
        if not self.first or span.start < self.first[0]:
            self.first = span.start, labels_of(span, keys), call.request, call.request_problem
        last = max((n for n, one in enumerate(messages) if one["role"] == "assistant"), default=-1)
        given = [_kept(one) for one in messages[last + 1 :] if one["role"] not in SYSTEM]
        outcome, said, failure = call.outcome, None, call.failure
        if isinstance(outcome, Reply) and "reply" in call.reply:
            said = message_of(outcome)
        elif outcome and not isinstance(outcome, Reply):
            failure = failure or BAD_REPLY
        about = {key: call.reply[key] for key in ("usage", "model", "finish")}
        problem = None if call.failure else call.reply_problem
        self.turns[span.span_id] = Turn(span.start, given, said, about, failure, problem)

    def add_span(self, span: Span, keys: Otlp) -> None:
        """Take in what any span says beyond its call."""
        self.scores |= evaluations.scores_of(span.events)
        if is_tool(span):
            name = str(first_of(span.attributes, *_TOOL_NAMES) or span.name)
            call_id = first_of(span.attributes, "gen_ai.tool.call.id", "tool.id")
            arguments = both_ends(as_text(first_of(span.attributes, *_ARGUMENTS)), RESULT_CHARS)
            self.runs[span.span_id] = ToolRun(
                span.start, name, call_id, arguments, bool(failure_of(span))
            )
        elif span.failed and STEP_LIMIT.search(span.error) and span.span_id not in self.turns:
            self.endless = self.endless or is_agent(span) or not span.parent_id
        if span.start and not span.parent_id:
            self.root = span.start, labels_of(span, keys), failure_of(span)

    def to_bytes(self) -> bytes:
        """Return the trace, which loses its content once that is over the limits."""
        data = json.dumps(vars(self), default=str).encode()
        if len(data) > 2 * MAX_EPISODE_BYTES or len(self.turns) > MAX_STEPS:
            self.endless, self.turns, self.runs = True, {}, {}
            return json.dumps(vars(self), default=str).encode()
        return data

    def as_call(self, trace_id: str) -> ModelCall:
        """Return the episode as if it were one call, whose span has the root's attributes."""
        first: Any = self.first or (self.began, {}, {}, None)
        start, labels, request, request_problem = first
        root: Any = self.root or (start, {}, NO_ROOT)
        start, of_root, failure = root
        turns = sorted((Turn(*turn) for turn in self.turns.values()), key=lambda turn: turn.start)
        failure = (
            OVER_LIMIT if self.endless else failure or (turns[-1].failure if turns else NO_CALL)
        )
        turns = [turn for turn in turns if not turn.failure or turn.problem]
        problem = next((turn.problem for turn in turns if turn.problem), None)
        reply: dict[str, Any] = {}
        if turns and not (failure or problem):
            usage = Counter[str]()
            for turn in turns:
                usage.update({key: n for key, n in turn.about["usage"].items() if type(n) is int})
            reply = turns[-1].about | {"usage": dict(usage), "reply": self._messages(turns)}
            reply["textless"] = turns[-1].said is None
        events = [(evaluations.EVENT, evaluations.event_of(*pair)) for pair in self.scores.items()]
        attributes, name = labels | of_root, str((of_root or labels).get("span_name", ""))
        span = Span(
            trace_id, "", "", name, start, False, attributes, (), events, not self.root, False
        )
        return ModelCall(span, request, request_problem, reply, failure, problem, None)

    def _messages(self, turns: list[Turn]) -> list[Message]:
        runs = sorted((ToolRun(*run) for run in self.runs.values()), key=lambda run: run.start)
        messages: list[Message] = []
        for number, (turn, after) in enumerate(zip(turns, [*turns[1:], None], strict=True)):
            count = sum(not after or run.start < after.start for run in runs)
            made, runs = runs[:count], runs[count:]
            said = turn.said or _calling(made, number)
            messages += [said, *_results(said, after.given if after else [], made)]
        return messages


def _kept(message: Message) -> Message:
    if isinstance(content := message["content"], str) and message["role"] == "tool":
        content = both_ends(content, RESULT_CHARS)
    return message | {"content": content, "is_error": isinstance(message, FailedResult)}


def _calling(runs: list[ToolRun], number: int) -> Message:
    """Return a turn whose text was not captured. Unknown arguments never count as the same."""
    calls = [Call(None, run.name, run.arguments or f'{{"step": {number}}}') for run in runs]
    listed = [tool_call_of(f"call_{n}", call) for n, call in enumerate(calls)]
    return {"role": "assistant", "content": "", **({"tool_calls": listed} if listed else {})}


def _results(said: Message, given: list[Message], runs: list[ToolRun]) -> list[Message]:
    """Return what followed a turn. Results are matched with its calls, and with the tools' spans,
    which know of errors. One that no later request has is there only if it was an error."""
    results, calls = [one for one in given if one["role"] == "tool"], said.get("tool_calls", [])
    failed = [run for run in runs if run.failed]
    marked = []
    for index, call in enumerate(calls):
        result = results[index] if index < len(results) else {"role": "tool", "content": ""}
        same = (run for run in failed if run.name == call["function"]["name"])
        ids = {one.get("tool_call_id") for one in results}
        run = next(
            (
                one
                for one in same
                if one.call_id not in ids or one.call_id == result.get("tool_call_id")
            ),
            None,
        )
        failed = [one for one in failed if one is not run]
        if run or index < len(results):
            is_error = bool(run or result.get("is_error"))
            marked.append(result | {"tool_call_id": call["id"], "is_error": is_error})
    return [*marked, *results[len(calls) :], *(one for one in given if one["role"] != "tool")]
