"""One policy's rows, from calls. Only a call's request may keep it out. Whatever is wrong with its
reply makes it a lost one."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from monitor.config.otlp import as_text, default_otlp
from monitor.config.policy import Policy
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES, WITHHELD, Side
from monitor.domain.traffic import PostedRow
from monitor.domain.yielding import politely
from monitor.traffic.fields import MAX_NAME, OTHER_NAMES, fields_of, labels_in
from monitor.traffic.posted import MAX_TAGS, parse_posted
from monitor.traffic.spans.calls import BAD_REPLY, BAD_REQUEST, ModelCall
from monitor.traffic.spans.span import Attributes, Span

NO_CONTENT = (
    "the span lacks the text of its messages; with OpenTelemetry's instrumentation set "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only and "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental, with OpenLLMetry set "
    "TRACELOOP_TRACE_CONTENT=true, and with OpenInference unset OPENINFERENCE_HIDE_*"
)
NO_TOOLS = (
    "the reply calls a tool that the span does not define, so the candidate cannot be offered it; "
    "use an instrumentation that records gen_ai.tool.definitions or llm.tools"
)


class SpanRows:
    """
    Attributes:
        refused: By index, the calls that are the policy's and give no row, each with the reason.
        doubts: What the operator should know of the others.
    """

    def __init__(
        self, calls: Sequence[ModelCall], policy: Policy, reads_text: bool, now: float
    ) -> None:
        self._keys = policy.traffic.otlp or default_otlp(policy.traffic.pair_by)
        self._sides, self._mode = policy.posted, policy.mode
        self._reads_text, self._now = reads_text, now
        self.posted: list[PostedRow] = []
        self.refused: dict[int, str] = {}
        self.doubts = Counter[str]()
        self._around: dict[int, tuple[Attributes, dict[str, Any]]] = {}
        for index, call in enumerate(politely(calls)):
            try:
                if self._wanted(call.span):
                    self.posted += self._rows(call)
            except InputError as error:
                self.refused[index] = str(error)

    def _wanted(self, span: Span) -> bool:
        found = ((as_text(span.find(name)), values) for name, values in self._keys.where.items())
        return all(own in values or (own is None and span.damaged) for own, values in found)

    def _rows(self, call: ModelCall) -> list[PostedRow]:
        span, lost = call.span, bool(call.failure or call.span.damaged)
        usual = self._usual(span)
        if not (sides := self._sides_of(span, usual, lost)):
            return []
        tags = [tag for name in self._keys.tags for tag in _texts(span.find(name))]
        if not self._keys.tags and (given := usual.get("tags")):
            given = given[:MAX_TAGS] if isinstance(given, list) else given
            tags = [tag for tag in _texts(given) if len(tag) <= MAX_NAME]
        row = {"id": self._id(span, usual), "at": span.start, "tags": tags}
        if len(sides) == 1:  # or else one of the two rows would spend the unit of the other
            row["unit"] = self._unit(span, usual, lost)
        # A later call of a trace may be there because of a reply, so with the same id it is no row.
        rows = (self._posted(row | {"side": side}, call) for side in sides)
        return [posted._replace(trace=span.trace_id or None) for posted in rows]

    def _usual(self, span: Span) -> dict[str, Any]:
        """Return the fields that the span has under the names that any row may use."""
        found: dict[str, Any] = {}
        for attributes in reversed(span.around):  # many spans share these, so each is read once
            if id(attributes) not in self._around:
                self._around[id(attributes)] = attributes, _labels(attributes)
            found |= self._around[id(attributes)][1]
        return fields_of(found | _labels(span.attributes))

    def _sides_of(self, span: Span, usual: dict[str, Any], lost: bool) -> Sequence[Side]:
        if not (name := self._keys.side_attribute):
            return self._sides
        if (value := _named("side", name, span, usual)) is None:
            if not lost:
                raise _lacking("side", name)
            self.doubts[f"a call that failed has no {name}, so it is lost on every side"] += 1
            return self._sides
        if not (self._keys.reference or self._keys.candidate) and value.strip().lower() in SIDES:
            value = value.strip().lower()
        if not (sides := [side for side in self._sides if value in self._keys.values(side)]):
            fix = "correct the values in traffic.otlp, or keep such calls out with `where`"
            self.doubts[f"calls are passed over whose {name} is that of no side; {fix}"] += 1
        return sides

    def _id(self, span: Span, usual: dict[str, Any]) -> str:
        if not span.start:
            raise InputError("the span has no start time; give it one")
        if name := self._keys.id:
            if not (found := _named("id", name, span, usual)):
                raise _lacking("id", name)
            return found
        if not (span.trace_id and span.span_id):
            raise InputError("the span has no trace id or no span id; give it both")
        return f"{span.trace_id}-{span.span_id}"

    def _unit(self, span: Span, usual: dict[str, Any], lost: bool) -> str | None:
        if (names := self._keys.unit) is None:
            # A trace's calls are routed together, and each may be there because of a reply.
            return as_text(usual.get("unit")) or (span.trace_id if self._mode == "canary" else None)
        found = next(filter(None, (as_text(span.find(name)) for name in names)), None)
        if names and not (found or lost):
            raise _lacking("unit", " or ".join(names))
        return found

    def _posted(self, row: dict[str, Any], call: ModelCall) -> PostedRow:
        shadow, unasked, doubt = self._mode == "shadow", call.unasked, call.unread
        if shadow and call.request:
            doubt = doubt or _unfit(call)
        error, request = call.failure or doubt, call.request
        # Even a missing reply is named, or else an assistant's last message would be taken for it.
        reply = {"reply": WITHHELD, **call.reply, "scores": self._scores(call.span)}
        found = None if error else self._tried(row | request | reply)
        if not found and request and not self._tried(row | request | {"error": BAD_REPLY}):
            self._parsed(row | {"error": BAD_REQUEST})  # the fault may be in neither
            request, unasked = {}, BAD_REQUEST
            found = None if error else self._tried(row | reply)
        if shadow and not (request or call.failure or call.span.damaged):
            raise InputError(unasked or NO_CONTENT)
        if not found:
            doubt = doubt or BAD_REPLY
            found = self._parsed(row | request | {"error": call.failure or doubt})
        elif self._reads_text:
            doubt = unasked or (None if "reply" in call.reply else NO_CONTENT)
        if doubt and not call.failure:
            self.doubts[doubt] += 1
        return found

    def _parsed(self, row: dict[str, Any]) -> PostedRow:
        return parse_posted("the span", row, self._sides, self._now)

    def _tried(self, row: dict[str, Any]) -> PostedRow | None:
        """The error is not passed on, since it may quote a message."""
        with suppress(InputError):
            return self._parsed(row)
        return None

    def _scores(self, span: Span) -> dict[str, float]:
        """One that is no number is missing, and so lost."""
        found = {}
        for name, attribute in self._keys.scores.items():
            with suppress(TypeError, ValueError, OverflowError):
                if abs(score := float(span.find(attribute))) < 1e300:
                    found[name] = score
        return found


def _labels(attributes: Attributes) -> dict[str, Any]:
    """`thread.id` is the operating system's thread, and no conversation."""
    return labels_in({key: value for key, value in attributes.items() if key != "thread.id"})


def _named(field: str, name: str, span: Span, usual: dict[str, Any]) -> str | None:
    """Return the attribute's value. One of the field's usual names stands for them all."""
    found = span.find(name)
    is_usual = name in (field, *OTHER_NAMES[field])
    return as_text(usual.get(field) if found is None and is_usual else found)


def _unfit(call: ModelCall) -> str | None:
    """Why the candidate's reply could not be held against this one."""
    if not (reply := call.reply.get("reply")):
        return NO_CONTENT
    return NO_TOOLS if reply.get("tool_calls") and not call.request["tools"] else None


def _texts(value: Any) -> list[str]:
    return list(filter(None, map(as_text, value if isinstance(value, list) else [value])))


def _lacking(key: str, name: str) -> InputError:
    fix = "set it on the model's span or on the resource, since a parent's attributes are not read"
    return InputError(f"the span has no {name}, which gives its {key}; {fix}")
