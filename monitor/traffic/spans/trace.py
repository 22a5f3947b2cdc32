"""This module puts the spans of one trace together as an episode.

Each call's request repeats all that came before it. So only the first request is kept whole, and of
each later one what follows its last assistant's turn: the tools' results, or a user's next words.
"""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from monitor.config.otlp import Otlp
from monitor.domain.episodes import MAX_EPISODE_BYTES, MAX_STEPS, STEP_LIMIT, calls_in
from monitor.domain.messages import Reply
from monitor.domain.text import both_ends
from monitor.reading.episodes import RESULT_CHARS
from monitor.reading.model import Message
from monitor.reading.replies import message_of
from monitor.reading.requests import SYSTEM, FailedResult
from monitor.traffic.spans import evaluations
from monitor.traffic.spans.calls import BAD_REPLY, DAMAGED, ModelCall, failure_of, is_agent, is_tool
from monitor.traffic.spans.rows import NO_CONTENT, labels_of
from monitor.traffic.spans.span import Span
from monitor.traffic.spans.tool_runs import ToolRun, results_of, run_of, turn_calling
from monitor.traffic.spans.tree import Node, path_up, within_tools

NO_ROOT = "the trace never ended, as its root span did not come; raise traffic.settle if it is slow"
MISSING = "some of the trace's calls did not come; check that the exporter drops no spans"
NO_AGENT = "the trace has no agent and no call of a model"
OVER_LIMIT = "the episode has reached a step limit"
NO_CALL = "the trace has no call of a model"
NO_SUCH_TOOL = "the episode broke off when its model called a tool that does not exist"


class Turn(NamedTuple):
    """A `Turn` is one call: what was `given` to the model since its last, and what it `said`. That
    is None if no text was captured. A `problem` loses the episode, and a `failure` only if last.
    `unoffered` has the tools that it has called although its request did not list them, and
    `earlier` counts the turns with calls in that request."""

    start: float
    given: list[Message]
    said: Message | None
    about: dict[str, Any]
    failure: str | None
    problem: str | None
    unoffered: list[str]
    earlier: int


@dataclass
class Trace:
    """A `Trace` is stored as JSON. Its `turns`, `runs` and `nodes` are by their spans' ids, so that
    a span which is sent again changes nothing.

    Attributes:
        began: When its first span was received.
        first: The start, the labels, the request and any problem with that, of its earliest call.
        root: The start, the labels and any failure of its root span.
        entry: The id of its earliest span with a parent in another process, and then the same. That
            is the root if no other comes.
        scores: Those of its evaluation events.
        endless: It has passed our limit on steps or on size.
        row: Once it has become a row, that row's id and its sides.
    """

    began: float
    turns: dict[str, Any] = field(default_factory=dict)
    runs: dict[str, Any] = field(default_factory=dict)
    nodes: dict[str, Any] = field(default_factory=dict)
    first: Any = None
    root: Any = None
    entry: Any = None
    scores: dict[str, float] = field(default_factory=dict)
    endless: bool = False
    row: Any = None

    def add_call(self, call: ModelCall, keys: Otlp) -> None:
        span, messages = call.span, call.request.get("messages", [])
        if not self.first or span.start < self.first[0]:
            self.first = span.start, labels_of(span, keys), call.request, call.request_problem
        last = max((n for n, one in enumerate(messages) if one["role"] == "assistant"), default=-1)
        given = [_kept(one) for one in messages[last + 1 :] if one["role"] not in SYSTEM]
        outcome, said, failure = None if span.damaged else call.outcome, None, call.failure
        if isinstance(outcome, Reply) and "reply" in call.reply:
            said = message_of(outcome)
        elif outcome and not isinstance(outcome, Reply):
            failure = failure or BAD_REPLY
        about = {key: call.reply[key] for key in ("usage", "model", "finish")}
        problem = None if call.failure else call.reply_problem
        offered = {tool["name"] for tool in call.request.get("tools", ())}
        unoffered = [
            one.name for one in calls_in(said or {}) if offered and one.name not in offered
        ]
        earlier = sum("tool_calls" in one for one in messages)
        self.turns[span.span_id] = Turn(
            span.start, given, said, about, failure, problem, unoffered, earlier
        )

    def add_span(self, span: Span, keys: Otlp) -> None:
        """Take in what any span says beyond its call."""
        self.scores |= evaluations.scores_of(span.events)
        if not span.start:  # This is a log record.
            return
        failure = None if span.span_id in self.turns else failure_of(span)
        failure = OVER_LIMIT if failure and STEP_LIMIT.search(span.error) else failure
        kind = "tool" if is_tool(span) else "agent" if is_agent(span) else None
        self.nodes[span.span_id] = Node(span.parent_id, span.start, span.end, kind, failure)
        if kind == "tool":
            self.runs[span.span_id] = run_of(span)
        if not span.parent_id:
            self.root = span.start, labels_of(span, keys), failure
        elif span.remote_parent and not (self.entry and self.entry[1] < span.start):
            self.entry = span.span_id, span.start, labels_of(span, keys), failure

    def best_root(self) -> Any:
        """Return the root, or else an entry that encloses the first call, or None."""
        if self.root or not (self.entry and self.turns):
            return self.root
        nodes = {span_id: Node(*node) for span_id, node in self.nodes.items()}
        first = min(self.turns, key=lambda span_id: self.turns[span_id][0])
        return self.entry[1:] if self.entry[0] in path_up(nodes, first) else None

    def looks_whole(self) -> bool:
        """Return whether nothing suggests that more spans are to come. Exports may be retried, and
        so come out of order."""
        if not (self.root and self.turns):
            return bool(self.root and self.endless)
        turns = self._in_order()
        begins_midway = any(one["role"] == "tool" for one in turns[0].given)
        stopped = self.root[2] or any(
            Node(*one).failure == OVER_LIMIT for one in self.nodes.values()
        )
        goes_on = calls_in(turns[-1].said or {}) and not stopped
        return not (begins_midway or goes_on or _has_gap(turns))

    def _in_order(self) -> list[Turn]:
        return sorted((Turn(*turn) for turn in self.turns.values()), key=lambda turn: turn.start)

    def to_bytes(self) -> bytes:
        """Return the trace, which loses its content once that is over the limits."""
        data = json.dumps(vars(self), default=str).encode()
        if len(data) > 2 * MAX_EPISODE_BYTES or len(self.turns) > MAX_STEPS:
            self.endless, self.turns, self.runs, self.nodes = True, {}, {}, {}
            return json.dumps(vars(self), default=str).encode()
        return data

    def as_call(self, trace_id: str) -> ModelCall:
        """Return the episode as if it were one call, whose span has the root's attributes."""
        first: Any = self.first or (self.began, {}, {}, None)
        start, labels, request, request_problem = first
        root = self.best_root()
        ending: Any = root or (start, {}, NO_ROOT)
        start, of_root, failure = ending
        reply, failure, problem = self._reply(OVER_LIMIT if self.endless else failure)
        events = [(evaluations.EVENT, evaluations.event_of(*pair)) for pair in self.scores.items()]
        attributes, name = labels | of_root, str((of_root or labels).get("span_name", ""))
        span = Span(trace_id, "", "", name, start, False, attributes, (), events, not root, False)
        return ModelCall(span, request, request_problem, reply, failure, problem, None)

    def _reply(self, failure: str | None) -> tuple[dict[str, Any], str | None, str | None]:
        """Return the fields of the reply, any failure of the episode, and any problem of ours."""
        nodes = {span_id: Node(*node) for span_id, node in self.nodes.items()}
        inner = within_tools(nodes)
        calls = {span_id: Turn(*turn) for span_id, turn in self.turns.items()}
        # If every call lies within a tool, then that tool is the agent.
        inner = inner if calls.keys() - inner else set()
        order = sorted(calls.keys() - inner, key=lambda span_id: calls[span_id].start)
        if not order:
            ran = any(node.kind for node in nodes.values())
            return {}, failure or (NO_CALL if ran else NO_AGENT), None
        # Not every framework passes an error up to the root.
        errors = (nodes[span_id].failure for span_id in path_up(nodes, order[-1]))
        limits = (
            node.failure for key, node in nodes.items() if key not in inner and node.kind == "agent"
        )
        failure = (
            OVER_LIMIT if OVER_LIMIT in limits else failure or next(filter(None, errors), None)
        )
        if failure := failure or calls[order[-1]].failure:
            return {}, failure, None
        if _has_gap(self._in_order()):
            return {}, None, MISSING
        turns = [turn for turn in map(calls.__getitem__, order) if not turn.failure or turn.problem]
        runs = sorted(ToolRun(*run) for span_id, run in self.runs.items() if span_id not in inner)
        messages: list[Message] = []
        for number, (turn, after) in enumerate(zip(turns, [*turns[1:], None], strict=True)):
            count = sum(not after or run.start < after.start for run in runs)
            made, runs = runs[:count], runs[count:]
            # A long request crowds the reply out of its span, but the tools' spans show the calls.
            if turn.problem and not (turn.problem == DAMAGED and (made or not after)):
                return {}, None, turn.problem
            unknown = set(turn.unoffered) - {run.name for run in made}
            if unknown and not after:
                return {}, NO_SUCH_TOOL, None
            said = turn.said or turn_calling(made, number)
            messages += [said, *results_of(said, after.given if after else [], made, unknown)]
        counts = [turn.about["usage"] for turn in calls.values() if not turn.failure]
        usage = {
            key: sum(one[key] for one in counts)
            for key in (counts[0] if counts else ())
            if all(type(one.get(key)) is int for one in counts)
        }
        textless = None if turns[-1].said else turns[-1].problem or NO_CONTENT
        reply = {"usage": usage, "reply": messages, "textless": textless}
        return turns[-1].about | reply, None, None


def _has_gap(turns: list[Turn]) -> bool:
    """Return whether a request has grown by more turns than there have been calls."""
    return any(turn.earlier > turns[0].earlier + number for number, turn in enumerate(turns))


def _kept(message: Message) -> Message:
    if isinstance(content := message["content"], str) and message["role"] == "tool":
        content = both_ends(content, RESULT_CHARS)
    return message | {"content": content, "is_error": isinstance(message, FailedResult)}
