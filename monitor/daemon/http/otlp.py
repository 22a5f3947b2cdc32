"""These routes take OpenTelemetry's spans as traffic, over OTLP/HTTP."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from monitor.daemon.http.access import Access
from monitor.daemon.http.traffic import IngestLimiter, RequestBody, addressed_policy
from monitor.daemon.http.view import DaemonView
from monitor.domain.traffic import TooLarge
from monitor.policy.loaded import LoadedPolicy
from monitor.store.database import StoreError
from monitor.store.queue import QueueFull
from monitor.traffic.inflating import open_body
from monitor.traffic.intake import NoQueue, take_in
from monitor.traffic.spans import evaluations, wire
from monitor.traffic.spans.calls import ModelCall, call_of
from monitor.traffic.spans.episodes import Episodes
from monitor.traffic.spans.limits import LIMITS, MAX_SENT_BYTES, SMALL, Limits
from monitor.traffic.spans.repeats import TracedCalls
from monitor.traffic.spans.rows import SpanRows, late_scores
from monitor.traffic.spans.span import Span

log = structlog.get_logger(__name__)

QUIET_SECONDS = 60.0
"""Each kind of warning about a policy's spans is logged at most once in this time."""
_NO_MATCH = "no call so far matches traffic.otlp.where; check its values"


@dataclass
class _ExportOutcome:
    """This record says what became of an export for one policy, in the terms of `SpanRows`."""

    refused: dict[int, str]
    warnings: Counter[str] = field(default_factory=Counter)
    failure: Exception | None = None


@contextmanager
def _noting_failure(outcome: _ExportOutcome) -> Iterator[None]:
    try:
        yield
    except (QueueFull, NoQueue, TooLarge) as error:
        outcome.failure = error.with_traceback(None)  # Its frames hold the rows.


class OtlpRoutes:
    def __init__(self, daemon: DaemonView, access: Access, limiter: IngestLimiter) -> None:
        self._daemon, self._access, self._limiter = daemon, access, limiter
        self._quiet_until: dict[tuple[str, str], float] = {}
        self._traced = defaultdict[str, TracedCalls](TracedCalls)
        self._had_rows: set[str] = set()

    async def post(self, request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        policies, code, headers = [], 200, dict[str, str]()
        try:
            policies = self._addressed(request)
            body = await self._export(request, policies, media_type)
        except StoreError:
            code, headers = 503, {"retry-after": "1"}
            body = wire.refusal(media_type, "the store is unavailable; see the daemon's log")
        except HTTPException as error:
            code, headers = error.status_code, dict(error.headers or {})
            # Older Python exporters do not retry a 429. Both old and new ones retry a 503.
            if code in (408, 429):
                code, headers = 503, {"retry-after": "1"} | headers
            for loaded in policies if code != 503 else ():
                self._warn(loaded.name, "an export of spans was refused", why=error.detail)
            body = wire.refusal(media_type, error.detail)
        answer_type = wire.PROTOBUF if media_type == wire.PROTOBUF else wire.JSON
        return Response(body, code, headers, answer_type)

    def _addressed(self, request: Request) -> list[LoadedPolicy]:
        if "name" in request.path_params:
            return [addressed_policy(self._daemon, self._access, self._limiter, request)]
        policies = [loaded for loaded in self._daemon.policies if loaded.policy.traffic.otlp]
        with self._limiter.refusing(*(loaded.name for loaded in policies)):
            self._access.require_post(request)
        if not policies:
            fix = "give one `traffic: {otlp: {}}`, or send to /api/v1/policies/NAME/v1/traces"
            raise HTTPException(404, f"no policy takes spans here; {fix}")
        return policies

    async def _export(
        self, request: Request, policies: Sequence[LoadedPolicy], media_type: str
    ) -> bytes:
        limiter, names = self._limiter, [loaded.name for loaded in policies]
        if media_type not in (wire.PROTOBUF, wire.JSON):
            why = f"the content type must be {wire.PROTOBUF} or {wire.JSON}"
            limiter.count_refusal("bad_row", why, *names)
            raise HTTPException(415, why)
        with limiter.refusing(*names):
            if len(names) == 1:
                limiter.require_room(names[0])
            async with limiter.body(request, MAX_SENT_BYTES) as body:
                store = self._store_logs if request.url.path.endswith("/logs") else self._store
                job = partial(store, policies, body, media_type, time.time())
                # Nothing is stored before an export is known to be within the limits.
                try:
                    outcomes = await limiter.work(partial(job, SMALL))
                except TooLarge:
                    outcomes = None
                outcomes = outcomes or await limiter.work(partial(job, LIMITS), long=True)
        refused, warnings, errors = dict[int, str](), list[str](), list[HTTPException]()
        for name, outcome in outcomes.items():
            self._report(name, outcome)
            refused |= {index: f"{name}: {why}" for index, why in outcome.refused.items()}
            warnings += (f"{name}: {why}" for why in outcome.warnings)
            try:
                with limiter.refusing(name):
                    if outcome.failure:
                        raise outcome.failure
            except HTTPException as answer:
                errors.append(answer)
        if errors:  # An error that is worth a retry goes first.
            raise max(errors, key=lambda error: error.status_code)
        reasons = [*refused.values(), *warnings, ""]
        return wire.receipt(media_type, len(refused), reasons[0])

    def _store(
        self,
        policies: Sequence[LoadedPolicy],
        body: RequestBody,
        media_type: str,
        now: float,
        limits: Limits,
    ) -> dict[str, _ExportOutcome]:
        """Store an export in parts, so that one which is larger than a queue gets further each time
        that it is sent. One policy's full queue does not stop the others."""
        whole = [loaded for loaded in policies if loaded.policy.traffic.rows == "episodes"]
        export = wire.Export(body.data, media_type, body.encoding, limits, traces=bool(whole))
        oversized = dict.fromkeys(range(export.oversized), wire.OVERSIZED)
        outcomes = {loaded.name: _ExportOutcome({**oversized}) for loaded in policies}
        count = 0
        for part in export.parts():
            calls = list(map(call_of, part))
            for loaded in policies:
                if loaded.policy.traffic.rows == "episodes":
                    self._store_others(loaded, calls, [], now, outcomes[loaded.name])
                elif not (outcome := outcomes[loaded.name]).failure:
                    earlier = self._traced[loaded.name]
                    rows = SpanRows(calls, loaded.policy, loaded.reads_text, now, earlier)
                    self._store_part(loaded, rows, export.oversized + count, now, outcome)
                    del rows
            count += len(calls)
            del part, calls  # Otherwise they would stay in memory while the next part is read.
            if all(outcome.failure for outcome in outcomes.values()):
                break
        for part in export.other_parts():
            for loaded in policies:
                self._store_others(loaded, [], part, now, outcomes[loaded.name])
        for loaded in whole:
            self._close_traces(loaded, now, outcomes[loaded.name])
        for name, outcome in outcomes.items():
            waits = any(loaded.name == name for loaded in whole)
            if (
                count
                and not waits
                and not (outcome.refused or outcome.warnings or name in self._had_rows)
            ):
                outcome.warnings[_NO_MATCH] = count
        return outcomes

    def _store_logs(
        self,
        policies: Sequence[LoadedPolicy],
        body: RequestBody,
        media_type: str,
        now: float,
        _: Limits,
    ) -> dict[str, _ExportOutcome]:
        data = open_body(body.data, body.encoding, evaluations.MAX_LOGS_BYTES).read()
        spans = evaluations.in_logs(data, is_json=media_type == wire.JSON)
        outcomes = {loaded.name: _ExportOutcome({}) for loaded in policies}
        for loaded in policies if spans else ():
            self._store_others(loaded, [], spans, now, outcomes[loaded.name])
        return outcomes

    def _store_others(
        self,
        loaded: LoadedPolicy,
        calls: Sequence[ModelCall],
        spans: Sequence[Span],
        now: float,
        outcome: _ExportOutcome,
    ) -> None:
        """Store what makes no row by itself: the parts of episodes, and evaluations."""
        database = self._daemon.database
        if outcome.failure:
            return
        if loaded.policy.traffic.rows == "episodes":
            with _noting_failure(outcome):
                episodes = Episodes(database, loaded, now)
                episodes.add(calls, spans, self._traced[loaded.name])
                outcome.warnings += episodes.refused
        elif scores := list(late_scores(spans, loaded.policy)):
            with _noting_failure(outcome):
                take_in(database, loaded, [], now, scores)

    def _close_traces(self, loaded: LoadedPolicy, now: float, outcome: _ExportOutcome) -> None:
        with _noting_failure(outcome), self._limiter.filling(loaded.name):
            episodes = Episodes(self._daemon.database, loaded, now)
            episodes.close_due()
            outcome.refused |= {-n: why for n, why in enumerate(episodes.refused.elements(), 1)}
            outcome.warnings += episodes.warnings

    def _store_part(
        self, loaded: LoadedPolicy, rows: SpanRows, first: int, now: float, outcome: _ExportOutcome
    ) -> None:
        outcome.refused |= {first + index: why for index, why in rows.refused.items()}
        outcome.warnings += rows.warnings
        if not rows.posted:
            return
        self._had_rows.add(loaded.name)
        with _noting_failure(outcome), self._limiter.filling(loaded.name):
            take_in(self._daemon.database, loaded, rows.posted, now)

    def _report(self, policy: str, outcome: _ExportOutcome) -> None:
        """Log the outcome, since Python's exporter does not show the operator our answer."""
        refused, warnings = Counter(outcome.refused.values()), outcome.warnings
        if refused:
            self._limiter.count_refusal("bad_row", refused.most_common(1)[0][0], policy)
        for event, reasons in (("spans were refused", refused), ("spans have problems", warnings)):
            if reasons:
                why = [text for text, _ in reasons.most_common(3)]
                self._warn(policy, event, spans=reasons.total(), why=why)

    def _warn(self, policy: str, event: str, **context: object) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get((policy, event), 0.0):
            self._quiet_until[policy, event] = now + QUIET_SECONDS
            log.warning(event, policy=policy, **context)
