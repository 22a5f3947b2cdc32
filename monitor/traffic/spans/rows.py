"""This module turns calls into one policy's rows. Only a call's request may keep it out, since the
choice of rows must not depend on replies. Whatever is wrong with a reply makes it lost."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from monitor.config.otlp import Otlp, as_text, default_otlp
from monitor.config.policy import Policy
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES, WITHHELD, Reply, Side
from monitor.domain.traffic import LateScores, PostedRow
from monitor.reading.episodes import MAX_SCORES
from monitor.traffic.fields import MAX_NAME, OTHER_NAMES, fields_of, labels_in
from monitor.traffic.posted import MAX_TAGS, parse_posted
from monitor.traffic.spans import evaluations
from monitor.traffic.spans.calls import BAD_REPLY, BAD_REQUEST, ModelCall
from monitor.traffic.spans.repeats import TracedCalls
from monitor.traffic.spans.span import Attributes, Span

NO_CONTENT = (
    "the span lacks the text of its messages; with OpenTelemetry's instrumentation set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only and "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental, with OpenLLMetry set "
    "TRACELOOP_TRACE_CONTENT=true, and with OpenInference unset OPENINFERENCE_HIDE_*. Google's "
    "Agent Development Kit takes the first two"
)
NO_TOOLS = (
    "the reply calls a tool that the span does not define, so the candidate cannot be offered it; "
    "use an instrumentation that records gen_ai.tool.definitions or llm.tools"
)


class SpanRows:
    """The policy's calls become `posted` rows, or are `refused`, by index and with a reason.
    `warnings` counts what the operator should know about the calls that were not refused. A span
    gives no row if one of the `earlier` ones has traced the same call."""

    def __init__(
        self,
        calls: Sequence[ModelCall],
        policy: Policy,
        reads_text: bool,
        now: float,
        earlier: TracedCalls | None,
    ) -> None:
        self._keys, self._episodes = keys_of(policy), policy.traffic.rows == "episodes"
        self._sides, self._mode = policy.sides_of_rows, policy.mode
        self._reads_text, self._now = reads_text, now
        self.refused: dict[int, str] = {}
        self.warnings = Counter[str]()
        self._inherited: dict[int, tuple[Attributes, dict[str, Any]]] = {}
        by_index: dict[int, list[PostedRow]] = {}
        # Of two spans for one call, the one with its request counts, or else the inner one.
        for index, call in sorted(
            enumerate(calls), key=lambda pair: (not pair[1].request, -pair[0])
        ):
            if self._wanted(call.span) and not (
                earlier and earlier.repeats(call, self._side_value(call.span))
            ):
                try:
                    by_index[index] = self._rows(call)
                except InputError as error:
                    self.refused[index] = str(error)
                if earlier and by_index.get(index):
                    earlier.add(call, self._side_value(call.span))
        self.posted = [row for index in sorted(by_index) for row in by_index[index]]
        self.refused = dict(sorted(self.refused.items()))

    def _side_value(self, span: Span) -> str | None:
        return as_text(span.find(name)) if (name := self._keys.side_attribute) else None

    def _wanted(self, span: Span) -> bool:
        values = ((as_text(span.find(name)), wanted) for name, wanted in self._keys.where.items())
        return all(value in wanted or (value is None and span.damaged) for value, wanted in values)

    def _rows(self, call: ModelCall) -> list[PostedRow]:
        span, lost = call.span, bool(call.failure or call.span.damaged)
        usual = self._usual_fields(span)
        if not (sides := self._sides_of(span, usual, lost)):
            return []
        if self._episodes and len(sides) > 1:  # On both sides, a score for that would cancel out.
            call = call._replace(failure="the episode has failed, and its side is not known")
        tags = [tag for name in self._keys.tags for tag in _texts(span.find(name))]
        if not self._keys.tags and (usual_tags := usual.get("tags")):
            usual_tags = usual_tags[:MAX_TAGS] if isinstance(usual_tags, list) else usual_tags
            tags = [tag for tag in _texts(usual_tags) if len(tag) <= MAX_NAME]
        row = {"id": self._id(span, usual), "at": span.start, "tags": tags}
        if len(sides) == 1:  # With two sides, one row would use up the other's unit.
            row["unit"] = self._unit(span, usual, lost)
        # A later call of a trace may be there because of a reply, so with the same id it is no row.
        rows = (self._row(row | {"side": side}, call) for side in sides)
        return [posted._replace(trace=span.trace_id or None) for posted in rows]

    def _usual_fields(self, span: Span) -> dict[str, Any]:
        """Return the fields that the span has under the names that any row may use."""
        labels: dict[str, Any] = {}
        for attributes in reversed(span.inherited):  # Many spans share these, so each is read once.
            if id(attributes) not in self._inherited:
                self._inherited[id(attributes)] = attributes, _labels(attributes)
            labels |= self._inherited[id(attributes)][1]
        return fields_of(labels | _labels(span.attributes))

    def _sides_of(self, span: Span, usual: dict[str, Any], lost: bool) -> Sequence[Side]:
        if not (name := self._keys.side_attribute):
            return self._sides
        if (value := _named("side", name, span, usual)) is None:
            if not lost:
                raise _lacking("side", name)
            self.warnings[
                f"a failed call or an unfinished trace has no {name}, so it is lost on every side"
            ] += 1
            return self._sides
        if not (self._keys.reference or self._keys.candidate) and value.strip().lower() in SIDES:
            value = value.strip().lower()
        if not (sides := [side for side in self._sides if value in self._keys.values(side)]):
            fix = "correct the values in traffic.otlp, or keep such calls out with `where`"
            self.warnings[f"calls whose {name} matches neither side are ignored; {fix}"] += 1
        return sides

    def _id(self, span: Span, usual: dict[str, Any]) -> str:
        if not span.start:
            raise InputError("the span has no start time; give it one")
        if name := self._keys.id:
            if call_id := _named("id", name, span, usual):
                return call_id
            if not (self._episodes and span.damaged):  # Only its root may have had the id.
                raise _lacking("id", name)
        if self._episodes:
            return span.trace_id
        if not (span.trace_id and span.span_id):
            raise InputError("the span has no trace id or no span id; give it both")
        return f"{span.trace_id}-{span.span_id}"

    def _unit(self, span: Span, usual: dict[str, Any], lost: bool) -> str | None:
        if (names := self._keys.unit) is None:
            # A trace's calls are routed together, and each may be there because of a reply.
            several = self._mode == "canary" and not self._episodes
            return as_text(usual.get("unit")) or (span.trace_id if several else None)
        unit = next(filter(None, (as_text(span.find(name)) for name in names)), None)
        if names and not (unit or lost):
            raise _lacking("unit", " or ".join(names))
        return unit

    def _row(self, row: dict[str, Any], call: ModelCall) -> PostedRow:
        shadow = self._mode == "shadow"
        request_problem, warning = call.request_problem, call.reply_problem
        if shadow and call.request:
            warning = warning or _why_not_comparable(call)
        error, request = call.failure or warning, call.request
        # Even a missing reply is named, or else an assistant's last message would be taken for it.
        reply = {"reply": WITHHELD, **call.reply, "scores": self._scores(call.span)}
        reply |= {"whole": True} if self._episodes else {}
        posted = None if error else self._try_parse(row | request | reply)
        if not posted and request and not self._try_parse(row | request | {"error": BAD_REPLY}):
            # This raises if the fault is in the row's labels.
            self._parse(row | {"error": BAD_REQUEST})
            request, request_problem = {}, BAD_REQUEST
            posted = None if error else self._try_parse(row | reply)
        if shadow and not (request or call.failure or call.span.damaged):
            raise InputError(request_problem or NO_CONTENT)
        if not posted:
            warning = warning or BAD_REPLY
            posted = self._parse(row | request | {"error": call.failure or warning})
        elif self._reads_text:
            warning = request_problem or (
                call.reply.get("textless") if "reply" in call.reply else NO_CONTENT
            )
        if call.reply.get("textless") and isinstance(posted.outcome, Reply):
            posted = posted._replace(outcome=replace(posted.outcome, text=WITHHELD))
        if warning and not call.failure:
            self.warnings[warning] += 1
        return posted

    def _parse(self, row: dict[str, Any]) -> PostedRow:
        return parse_posted("the span", row, self._sides, self._now, episodes=self._episodes)

    def _try_parse(self, row: dict[str, Any]) -> PostedRow | None:
        """Return the row, or None. The error is not passed on, since it may quote a message."""
        with suppress(InputError):
            return self._parse(row)
        return None

    def _scores(self, span: Span) -> dict[str, float]:
        """Return the scores. One that is not a number is missing, and so counts as lost."""
        scores = dict(
            islice(evaluations.scores_of(span.events).items(), MAX_SCORES - len(self._keys.scores))
        )
        for name, attribute in self._keys.scores.items():
            with suppress(TypeError, ValueError, OverflowError):
                if abs(score := float(span.find(attribute))) < 1e300:
                    scores[name] = score
        return scores


def keys_of(policy: Policy) -> Otlp:
    """Return the policy's keys. An episode's root may have a score under that score's name."""
    keys = policy.traffic.otlp or default_otlp(policy.traffic.pair_by)
    if policy.traffic.rows != "episodes":
        return keys
    provided = (one for one in policy.behaviors if one.scorer == "provided")
    names = [one.options.get("score") or one.name for one in provided]
    return keys.model_copy(update={"scores": {name: name for name in names} | keys.scores})


def labels_of(span: Span, keys: Otlp) -> dict[str, Any]:
    """Return all of a span's attributes that make it a row, with those that it has inherited."""
    labels: dict[str, Any] = {}
    for attributes in (*reversed(span.inherited), span.attributes):
        labels |= _labels(attributes)
    names = [keys.side_attribute, keys.id, *(keys.unit or ()), *keys.tags, *keys.where]
    found = {name: span.find(name) for name in (*names, *keys.scores.values(), "span_name") if name}
    return labels | {name: value for name, value in found.items() if value is not None}


def late_scores(spans: Iterable[Span], policy: Policy) -> Iterator[LateScores]:
    """Yield the scores of spans that are no calls, for the call that each is about. If both sides
    have its id, a score that does not say its side is for no row."""
    keys = keys_of(policy)
    for span in spans:
        if not (scores := evaluations.scores_of(span.events)):
            continue
        sides = list(range(len(policy.posted)))
        if not keys.id:
            call = span.parent_id if span.start else span.span_id
            yield LateScores(f"{span.trace_id}-{call}", sides, scores)
            continue
        if keys.side_attribute:
            value = as_text(span.find(keys.side_attribute))
            sides = [side for side in sides if value in keys.values(SIDES[side])]
        named = as_text(span.find(keys.id))
        yield LateScores(named or "", sides if named else (), scores)


def _labels(attributes: Attributes) -> dict[str, Any]:
    """Return the labels but `thread.id`, which is the system's thread and not a conversation."""
    return labels_in({key: value for key, value in attributes.items() if key != "thread.id"})


def _named(field: str, name: str, span: Span, usual: dict[str, Any]) -> str | None:
    """Return the attribute's value. One of the field's usual names stands for them all."""
    value = span.find(name)
    is_usual = name in (field, *OTHER_NAMES[field])
    return as_text(usual.get(field) if value is None and is_usual else value)


def _why_not_comparable(call: ModelCall) -> str | None:
    """Return why a shadow candidate's reply could not be compared with this one, or None."""
    if "reply" not in call.reply:
        return NO_CONTENT
    calls = isinstance(call.outcome, Reply) and any(name for name, _ in call.outcome.tool_calls)
    return NO_TOOLS if calls and not call.request["tools"] else None


def _texts(value: Any) -> list[str]:
    return list(filter(None, map(as_text, value if isinstance(value, list) else [value])))


def _lacking(key: str, name: str) -> InputError:
    fix = "set it on the resource, or on the model's span, or for episodes on the root span"
    return InputError(f"the span has no {name}, which gives its {key}; {fix}")
