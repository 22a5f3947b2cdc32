"""The routes that take OpenTelemetry's spans as traffic, over OTLP/HTTP."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from monitor.daemon.http.access import Access
from monitor.daemon.http.traffic import IngestLimiter, RequestBody, admitted
from monitor.daemon.http.view import DaemonView
from monitor.domain.traffic import TooLarge
from monitor.domain.yielding import politely
from monitor.policy.loaded import LoadedPolicy
from monitor.store.database import StoreError
from monitor.store.queue import QueueFull
from monitor.traffic.intake import NoQueue, take_in
from monitor.traffic.spans import wire
from monitor.traffic.spans.calls import ModelCall, call_of
from monitor.traffic.spans.limits import LIMITS, MAX_SENT_BYTES, SMALL, Limits
from monitor.traffic.spans.rows import SpanRows

log = structlog.get_logger(__name__)

QUIET_SECONDS = 60.0
"""After a kind of line in the log about a policy's spans, there is no other for this long."""
_NO_MATCH = "no call so far matches traffic.otlp.where; check its values"


@dataclass
class _Outcome:
    """What has become of an export for one policy. `refused` and `doubts` are as in `SpanRows`."""

    refused: dict[int, str]
    doubts: Counter[str] = field(default_factory=Counter)
    failure: Exception | None = None


class OtlpRoutes:
    def __init__(self, daemon: DaemonView, access: Access, door: IngestLimiter) -> None:
        self._daemon, self._access, self._door = daemon, access, door
        self._quiet: dict[tuple[str, str], float] = {}
        self._fed: set[str] = set()

    def routes(self) -> list[Route]:
        paths = "/v1/traces", "/api/v1/policies/{name}/v1/traces"
        return [Route(path, self.post, methods=["POST"]) for path in paths]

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
            # Of the codes that mean "again", 503 alone is retried by old exporters and new.
            if code in (408, 429):
                code, headers = 503, {"retry-after": "1"} | headers
            for own in policies if code != 503 else ():
                self._warn(own.name, "an export of spans was refused", why=error.detail)
            body = wire.refusal(media_type, error.detail)
        return Response(
            body, code, headers, wire.PROTOBUF if media_type == wire.PROTOBUF else wire.JSON
        )

    def _addressed(self, request: Request) -> list[LoadedPolicy]:
        if "name" in request.path_params:
            return [admitted(self._daemon, self._access, self._door, request)]
        found = [own for own in self._daemon.policies if own.policy.traffic.otlp]
        with self._door.refusing(*(own.name for own in found)):
            self._access.require_post(request)
        if not found:
            fix = "give one `traffic: {otlp: {}}`, or send to /api/v1/policies/NAME/v1/traces"
            raise HTTPException(404, f"no policy takes spans here; {fix}")
        return found

    async def _export(
        self, request: Request, policies: Sequence[LoadedPolicy], media_type: str
    ) -> bytes:
        door, names = self._door, [own.name for own in policies]
        if media_type not in (wire.PROTOBUF, wire.JSON):
            why = f"the content type must be {wire.PROTOBUF} or {wire.JSON}"
            door.count("bad_row", why, *names)
            raise HTTPException(415, why)
        with door.refusing(*names):
            if len(names) == 1:
                door.require_room(names[0])
            async with door.body(request, MAX_SENT_BYTES) as body:
                job = partial(self._store, policies, body, media_type, time.time())
                # Nothing is stored before an export is known to be within the limits.
                try:
                    outcomes = await door.work(body, partial(job, SMALL))
                except TooLarge:
                    outcomes = None
                outcomes = outcomes or await door.work(body, partial(job, LIMITS), long=True)
        refused, doubts, errors = dict[int, str](), list[str](), list[HTTPException]()
        for name, outcome in outcomes.items():
            self._report(name, outcome)
            refused |= {index: f"{name}: {why}" for index, why in outcome.refused.items()}
            doubts += (f"{name}: {why}" for why in outcome.doubts)
            try:
                with door.refusing(name):
                    if outcome.failure:
                        raise outcome.failure
            except HTTPException as answer:
                errors.append(answer)
        if errors:  # one that is worth sending again goes first
            raise max(errors, key=lambda error: error.status_code)
        return wire.receipt(media_type, len(refused), next(iter([*refused.values(), *doubts]), ""))

    def _store(
        self,
        policies: Sequence[LoadedPolicy],
        body: RequestBody,
        media_type: str,
        now: float,
        limits: Limits,
    ) -> dict[str, _Outcome]:
        """An export is stored in parts, as if it had come in smaller batches. So one that is larger
        than a queue gets further each time that it is sent. One policy's full queue keeps nothing
        from the others."""
        export = wire.Export(body.data, media_type, body.encoding, limits)
        oversized = dict.fromkeys(range(export.oversized), wire.OVERSIZED)
        outcomes = {loaded.name: _Outcome({**oversized}) for loaded in policies}
        count = 0
        for part in export.parts():
            calls = list(map(call_of, politely(part)))
            for loaded in policies:
                if not (outcome := outcomes[loaded.name]).failure:
                    self._store_part(loaded, calls, export.oversized + count, now, outcome)
            count += len(calls)
            del part, calls  # or they would stay while the next are read
            if all(outcome.failure for outcome in outcomes.values()):
                break
        for name, outcome in outcomes.items():
            if count and not (outcome.refused or outcome.doubts or name in self._fed):
                outcome.doubts[_NO_MATCH] = count
        return outcomes

    def _store_part(
        self,
        loaded: LoadedPolicy,
        calls: Sequence[ModelCall],
        first: int,
        now: float,
        outcome: _Outcome,
    ) -> None:
        rows = SpanRows(calls, loaded.policy, loaded.reads_text, now)
        outcome.refused |= {first + index: why for index, why in rows.refused.items()}
        outcome.doubts += rows.doubts
        if not rows.posted:
            return
        self._fed.add(loaded.name)
        try:
            with self._door.filling(loaded.name):
                take_in(self._daemon.database, loaded, rows.posted, now)
        except (QueueFull, NoQueue, TooLarge) as error:
            outcome.failure = error.with_traceback(None)  # its frames hold the rows

    def _report(self, policy: str, outcome: _Outcome) -> None:
        """Python's exporter does not read the answer, so the log is all that an operator sees."""
        refused, doubts = Counter(outcome.refused.values()), outcome.doubts
        if refused:
            self._door.count("bad_row", refused.most_common(1)[0][0], policy)
        for event, reasons in (("spans were refused", refused), ("spans fall short", doubts)):
            if reasons:
                why = [text for text, _ in reasons.most_common(3)]
                self._warn(policy, event, spans=reasons.total(), why=why)

    def _warn(self, policy: str, event: str, **context: object) -> None:
        if (now := time.monotonic()) >= self._quiet.get((policy, event), 0.0):
            self._quiet[policy, event] = now + QUIET_SECONDS
            log.warning(event, policy=policy, **context)
