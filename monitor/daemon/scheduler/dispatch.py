"""The dispatcher delivers each alert at least once and in order, and no route waits for another."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import httpx
import structlog

from monitor.alerts.base import DeliveryError, Notifier, open_client
from monitor.domain.alerts import Alert, Delivery
from monitor.store import incidents, outbox, rounds
from monitor.store.database import Database, StoreError

POLL_SECONDS = 0.5
MAX_BACKOFF = 60.0

log = structlog.get_logger(__name__)


@dataclass
class _Lane:
    """A lane is one route of one policy. Times are monotonic, so a clock jump delays nothing."""

    task: asyncio.Task[None] | None = None
    failures: int = 0
    retry_at: float = 0.0
    resend_at: float = 0.0
    last_unstored: str | None = None
    """The last alert that was sent without being stored has this id."""

    @property
    def free(self) -> bool:
        return (self.task is None or self.task.done()) and time.monotonic() >= self.retry_at


@dataclass
class Dispatcher:
    database: Database
    notifiers: dict[str, Mapping[str, Notifier]] = field(default_factory=dict)
    """Notifiers are listed by policy, then by route."""
    base_url: str | None = None
    _lanes: dict[tuple[str, str], _Lane] = field(default_factory=dict)
    _wake: asyncio.Event = field(default_factory=asyncio.Event)
    _stopping: bool = False
    unstored: dict[str, Alert] = field(default_factory=dict)
    """A policy's alert waits here while the store cannot take it."""

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        """Make one more pass, then let `run` return."""
        self._stopping = True
        self.wake()

    async def run(self) -> None:
        async with open_client() as client, asyncio.TaskGroup() as group:
            last = False
            while not last:
                last = self._stopping
                self._wake.clear()
                self._send_unstored(client, group)
                try:
                    await self._send_stored(client, group)
                except StoreError as error:
                    log.error("outbox unreadable", error=str(error))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), 0 if last else POLL_SECONDS)

    async def _send_stored(self, client: httpx.AsyncClient, group: asyncio.TaskGroup) -> None:
        # This must precede the read, or a lane that finishes meanwhile would send an alert twice.
        busy = {key for key, lane in self._lanes.items() if not lane.free}
        pending, firing = await asyncio.to_thread(self._read)
        for delivery in pending:
            key = (delivery.alert.policy, delivery.route)
            if key not in busy and delivery.alert.policy in self.notifiers:
                busy.add(key)
                lane = self._lanes.setdefault(key, _Lane())
                lane.task = group.create_task(self._deliver(client, lane, delivery))
        for policy in {alert.policy for alert in firing}:
            for route, notifier in self.notifiers.get(policy, {}).items():
                lane = self._lanes.setdefault((policy, route), _Lane())
                due = notifier.resend and time.monotonic() >= lane.resend_at
                if due and (policy, route) not in busy:
                    of_policy = (alert for alert in firing if alert.policy == policy)
                    alerts = [alert for alert in of_policy if alert.severity in notifier.severities]
                    lane.task = group.create_task(self._resend(client, lane, route, alerts))

    def _send_unstored(self, client: httpx.AsyncClient, group: asyncio.TaskGroup) -> None:
        async def send(lane: _Lane, route: str, alert: Alert) -> None:
            if await self._send(client, lane, route, alert) != "failed":
                lane.last_unstored = alert.id

        for policy, alert in self.unstored.items():
            for route, notifier in self.notifiers.get(policy, {}).items():
                # This needs another lane, since the outbox's may be stuck on recording a delivery.
                lane = self._lanes.setdefault((policy, f"{route} unstored"), _Lane())
                repeat = notifier.resend and time.monotonic() >= lane.resend_at
                due = lane.last_unstored != alert.id or repeat
                if due and lane.free and alert.severity in notifier.severities:
                    lane.task = group.create_task(send(lane, route, alert))

    def _read(self) -> tuple[list[Delivery], list[Alert]]:
        with self.database.read() as connection:
            return outbox.next_deliveries(connection), outbox.firing(connection)

    def _with_latest_figures(self, alerts: list[Alert]) -> list[Alert]:
        with suppress(StoreError), self.database.read() as connection:
            return [incidents.with_incident(connection, alert) for alert in alerts]
        return alerts

    async def _deliver(self, client: httpx.AsyncClient, lane: _Lane, delivery: Delivery) -> None:
        outcome = await self._send(client, lane, delivery.route, delivery.alert)
        try:
            await asyncio.to_thread(self._record, delivery, outcome)
        except StoreError as error:
            # The delivery stays pending and will be sent again, but not every half second.
            lane.retry_at = time.monotonic() + MAX_BACKOFF
            log.error("delivery not recorded", policy=delivery.alert.policy, error=str(error))
        self.wake()

    async def _resend(
        self, client: httpx.AsyncClient, lane: _Lane, route: str, alerts: list[Alert]
    ) -> None:
        for alert in await asyncio.to_thread(self._with_latest_figures, alerts):
            if await self._send(client, lane, route, alert) == "failed":
                lane.resend_at = 0.0
                return

    async def _send(self, client: httpx.AsyncClient, lane: _Lane, route: str, alert: Alert) -> str:
        context = {"policy": alert.policy, "route": route, "id": alert.id, "status": alert.status}
        notifier = self.notifiers.get(alert.policy, {}).get(route)
        if notifier is None:
            log.warning("alert not sent: its route is no longer in any policy", **context)
            return "unrouted"
        lane.resend_at = time.monotonic() + (notifier.resend or 0)
        alert = alert.with_links(self.base_url) if self.base_url else alert
        try:
            await notifier.send(client, alert)
        except Exception as error:  # Whatever one notifier does, the others go on.
            known = error if isinstance(error, DeliveryError) else DeliveryError(repr(type(error)))
            log.warning("delivery failed", error=str(known), retry=known.retry, **context)
            if not known.retry:
                return "rejected"
            lane.retry_at = time.monotonic() + min(0.5 * 2 ** min(lane.failures, 10), MAX_BACKOFF)
            lane.failures += 1
            return "failed"
        lane.failures = 0
        log.info("alert delivered", **context)
        return "delivered"

    def _record(self, delivery: Delivery, outcome: str) -> None:
        with self.database.write(delivery.alert.policy) as connection:
            if outcome != "failed":
                outbox.close_delivery(connection, delivery.id, outcome)
            count = {f"deliveries/{delivery.route}/{outcome}": 1}
            rounds.add_totals(connection, delivery.alert.policy, count)
