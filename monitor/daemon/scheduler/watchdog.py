"""The watchdog notices a policy whose rounds do not commit, whatever the reason.

A round that commits records that it gave no data. One that hangs, crashes in its commit or finds
the store unusable cannot. Such a *lapse* is kept here until the store has it, and meanwhile the
policy runs no round. If the store takes no writes, the alert is sent without being stored.
"""

import asyncio
import secrets
import time
from dataclasses import dataclass, field, replace

from monitor.daemon.scheduler.dispatch import Dispatcher
from monitor.domain.alerts import Alert
from monitor.domain.status import Fault, PolicyStatus, without_detail
from monitor.domain.text import printable
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.health import conditions
from monitor.rounds.sources import source_of
from monitor.store import epochs, outbox, views
from monitor.store.database import Database, StoreError

POLL_SECONDS = 1.0
STORE_SECONDS = 3.0


@dataclass
class _Lapse:
    loaded: LoadedPolicy
    cause: str
    rounds: int = 0
    alert: Alert | None = None
    since: float = field(default_factory=time.monotonic)


class Watchdog:
    def __init__(self, database: Database, dispatcher: Dispatcher) -> None:
        self._database = database
        self._dispatcher = dispatcher
        self._lapses: dict[str, _Lapse] = {}
        self._expected: dict[str, tuple[LoadedPolicy, float, float]] = {}
        """Each policy has a start and a limit. Times are monotonic, so a clock jump is harmless."""
        self._wake = asyncio.Event()

    def expect(self, loaded: LoadedPolicy) -> None:
        """Start the wait for the next round of a policy that has just begun or committed one."""
        patience = loaded.policy.patience(time.time())
        self._expected[loaded.name] = loaded, time.monotonic(), patience

    def forget(self, name: str) -> None:
        self._expected.pop(name, None)

    def add_lapse(self, loaded: LoadedPolicy, cause: str, rounds: int = 1) -> None:
        lapse = self._lapses.setdefault(loaded.name, _Lapse(loaded, cause))
        lapse.rounds += rounds
        self._wake.set()

    def holds_back(self, name: str) -> bool:
        """Return whether a round that is due must not run. If so, it adds to the lapse."""
        if lapse := self._lapses.get(name):
            lapse.rounds += 1
        return lapse is not None

    def unrecorded(self) -> dict[str, int]:
        return {name: lapse.rounds for name, lapse in self._lapses.copy().items()}

    def with_lapse(self, status: PolicyStatus) -> PolicyStatus:
        """Return a stored status, with what the store does not know yet."""
        if not (lapse := self._lapses.get(status.name)):
            return status
        firing = status.firing | {lapse.alert.kind} if lapse.alert else status.firing
        empty = status.empty_rounds + lapse.rounds
        return replace(status, empty_rounds=empty, last_error=lapse.cause, firing=firing)

    async def record(self) -> None:
        """Store lapses as they come, and keep trying while the store refuses them."""
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._lapses:
                try:
                    await self._record(next(iter(self._lapses.values())))
                except StoreError:
                    await asyncio.sleep(POLL_SECONDS)

    async def watch(self) -> None:
        """Look for overdue policies. This is a separate task, since `record` may be stuck."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._find_overdue()
            for lapse in self._lapses.values():
                self._wake.set()
                self._alert_if_stuck(lapse)

    def _find_overdue(self) -> None:
        now = time.monotonic()
        for loaded, since, patience in list(self._expected.values()):
            if now > since + patience:
                cause = f"no round has ended for over {patience:,.0f} s"
                self.add_lapse(loaded, cause, loaded.policy.health.no_data_rounds)
                self.expect(loaded)

    async def _record(self, lapse: _Lapse) -> None:
        loaded, rounds, alert = lapse.loaded, lapse.rounds, lapse.alert
        await asyncio.to_thread(_store_lapses, self._database, loaded, rounds, lapse.cause, alert)
        lapse.rounds -= rounds
        if lapse.alert is alert:  # An alert that went out meanwhile must be stored too.
            del self._lapses[loaded.name]
            self._dispatcher.unstored.pop(loaded.name, None)
        self._dispatcher.wake()

    def _alert_if_stuck(self, lapse: _Lapse) -> None:
        name, health = lapse.loaded.name, lapse.loaded.policy.health
        stuck = time.monotonic() > lapse.since + STORE_SECONDS
        if stuck and not lapse.alert and lapse.rounds >= health.no_data_rounds:
            summary = f"{name}: {conditions.no_data(lapse.rounds, lapse.cause)}"
            alert = Alert(secrets.token_hex(16), "no_data", name, 0, None, summary, time.time())
            lapse.alert = self._dispatcher.unstored[name] = replace(alert, severity=health.severity)
            self._dispatcher.wake()


def _store_lapses(
    database: Database, loaded: LoadedPolicy, count: int, cause: str, sent: Alert | None
) -> None:
    """Store `count` lapses, and the alert that was `sent` while the store was unusable, if any."""
    shown = cause if loaded.policy.privacy.may_quote else without_detail(cause)
    with database.write(loaded.name) as connection:
        if sent:
            outbox.fire(connection, sent)
        status = views.status(connection, loaded.name)
        if status.idle == "removed":
            outbox.resolve(connection, status.name, epochs.REMOVED, time.time())
            return
        wasted, empty = status.vitals.wasted_rounds + 1, status.empty_rounds + count
        vitals = replace(status.vitals, fault=Fault(tuple(loaded.live)), wasted_rounds=wasted)
        status = replace(
            status, vitals=vitals, empty_rounds=empty, last_error=printable(shown or "")
        )
        conditions.update(connection, source_of(loaded), loaded.policy.health, status, time.time())
