"""This module starts the daemon's parts in order, and stops them in reverse."""

import asyncio
import gc
import importlib
import signal
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

import sqlalchemy as sa
import structlog

from monitor.daemon.http.access import Access, is_loopback
from monitor.daemon.http.routes import build_app
from monitor.daemon.http.scrape import Scrape
from monitor.daemon.http.server import serving, url_of
from monitor.daemon.scheduler.leader import Leader
from monitor.daemon.scheduler.reload import Snapshot, read_settled, snapshot, watched_files
from monitor.daemon.scheduler.supervisor import Supervisor
from monitor.domain.errors import explain
from monitor.domain.links import Links
from monitor.domain.status import PolicyStatus
from monitor.domain.traffic import Refusal
from monitor.isolation.proxies import Hosts
from monitor.metrics.collector import DaemonFigures
from monitor.policy.keys import require_secrets
from monitor.policy.loaded import LoadedPolicy, load_policies
from monitor.policy.tolerances import new_test
from monitor.store import views
from monitor.store.database import Database, StoreError

THREADS = 16_384
"""The pool starts a thread only when all are busy, and a policy uses one or two at a time. This
limit is never reached, so slow scorers cannot keep other policies waiting for a thread."""
WATCH_SECONDS = 1.0
RETRY_SECONDS = 10.0
LOCK_SECONDS = 1.0

log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class DaemonOptions:
    """These options come from the `run` command. A reload reads `paths`, and alerts link to
    `external_url`. With `ray_workers`, rounds run on Ray. With `require_token`, no request counts
    as local. `hosts` are the processes of the user's code, which begin before the daemon does."""

    paths: Sequence[Path] = ()
    external_url: str | None = None
    token: str | None = field(default=None, repr=False)
    fleet_alpha: float | None = None
    ray_workers: int | None = None
    require_token: bool = False
    max_rounds: int = 512
    grafana_url: str | None = None
    traffic_token: str | None = field(default=None, repr=False)
    hosts: Hosts = field(default_factory=Hosts, repr=False, kw_only=True)


def load_runnable(options: DaemonOptions) -> list[LoadedPolicy]:
    policies = load_policies(options.paths, options.hosts)
    for loaded in policies:
        require_secrets(loaded, routes=True)
        if loaded.policy.device == "cuda" and not options.ray_workers:
            new_test(loaded, 0)  # This fails now, and not after a round has been paid for.
    secret = options.token or options.traffic_token
    return [
        replace(loaded, fleet_alpha=options.fleet_alpha, queue_secret=loaded.policy.mode and secret)
        for loaded in policies
    ]


class Daemon:
    """A daemon always serves HTTP from the store, and runs rounds only while it is the `leader`."""

    def __init__(self, database: Database, options: DaemonOptions) -> None:
        self.database = database
        self.leader: Leader | None = None
        self.ready = False
        self.reload_error: str | None = None
        self.missed: Counter[str] = Counter()
        self.refused: Counter[tuple[str, Refusal]] = Counter()
        self.supervisor = Supervisor()
        self.scrape = Scrape(self)
        self.metrics = self.scrape.page
        self._options = options
        self.policies: Sequence[LoadedPolicy] = ()
        self._files: Snapshot = {}
        """The watched files were in this state at the last reload."""
        self._leadership = database.leadership()
        self.links = Links()
        self._changing, self._reloading = asyncio.Lock(), asyncio.Lock()

    @property
    def names(self) -> list[str]:
        return [loaded.name for loaded in self.policies]

    def statuses(self, connection: sa.Connection, names: Iterable[str]) -> list[PolicyStatus]:
        """Return the stored statuses, with what only this daemon knows."""
        return list(map(self._shown, views.statuses(connection, names)))

    def status(self, connection: sa.Connection, name: str) -> PolicyStatus:
        return self._shown(views.status(connection, name))

    def _shown(self, status: PolicyStatus) -> PolicyStatus:
        status, leader = status.at(time.time()), self.leader
        return leader.watchdog.with_lapse(status) if leader else status

    def figures(self) -> DaemonFigures:
        leader = self.leader
        return DaemonFigures(
            reloaded=self.reload_error is None,
            leads=leader is not None,
            store_errors=self.database.errors,
            missed={name: self.missed[name] for name in self.names} if leader else {},
            workers=leader.pool.count_up() if leader and leader.pool else None,
            waiting=leader.admission.waiting if leader else 0,
            running=leader.admission.running if leader else 0,
            behind=bool(leader and leader.admission.behind),
            task_failures=dict(self.supervisor.failures),
            tasks_down=self.supervisor.down(),
            lapses=leader.watchdog.unrecorded() if leader else {},
            refused={
                (loaded.name, reason): self.refused[loaded.name, reason]
                for loaded in self.policies
                for reason in (get_args(Refusal) if loaded.policy.mode else ())
            },
        )

    @asynccontextmanager
    async def running(
        self, policies: Sequence[LoadedPolicy], sock: socket.socket
    ) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
        options, self.policies = self._options, policies
        grafana = options.grafana_url and options.grafana_url.rstrip("/")
        self.links = Links((options.external_url or url_of(sock)).rstrip("/"), grafana)
        self._files = self._snapshot()
        hosts = sock.getsockname()[0], urlsplit(self.links.pages).hostname
        local = all(map(is_loopback, hosts)) and not options.require_token
        access = Access(local, options.token, options.traffic_token)
        tasks = [self.supervisor.start("files", self._watch)]
        tasks.append(self.supervisor.start("metrics", self.scrape.keep_warm))
        try:
            if not options.ray_workers:
                await asyncio.to_thread(importlib.import_module, "monitor.betting.policy_test")
            # Otherwise each full collection would walk all of torch, and stall the loop.
            gc.freeze()
            leads = await self._holds_lock()
            if self._leadership:
                tasks.append(self.supervisor.start("leadership", self._contend))
            if leads:
                await self._lead()
                await self.scrape.warm()
            async with serving(build_app(self, access), sock):
                self.ready = True
                log.info("ready", url=url_of(sock), policies=len(policies), leader=leads)
                try:
                    yield
                finally:
                    self.ready = False
                    await self._resign(*tasks)
        finally:
            await self._resign(*tasks)
            await options.hosts.keep([])
            if self._leadership:
                await asyncio.to_thread(self._leadership.release)
        log.info("stopped")

    async def reload(self, *, asked: bool = True) -> str | None:
        """Read all policies again. If any is bad, keep all the old ones and return the error.
        Unless someone has `asked`, files get longer to settle."""
        async with self._reloading:
            error, hosts = await self._reload(asked), self._options.hosts
            if self.ready:
                hosted = [code for policy in self.policies for code in policy.proxies]
                # A reload that failed is tried again, and should not import everything anew.
                await hosts.keep(hosted + hosts.new_proxies if error else hosted)
            return error

    async def _reload(self, asked: bool) -> str | None:
        if not self.ready:
            return "the daemon is not ready"
        options, files = self._options, await asyncio.to_thread(self._snapshot)
        try:
            read = partial(load_runnable, options)
            policies, files = await read_settled(read, options.paths, self.policies, asked=asked)
            async with self._changing:
                if not self.ready:
                    return "the daemon is not ready"
                if self.leader:
                    await self.leader.apply(policies)
                self.policies, self.reload_error = policies, None
            log.info("reloaded", policies=len(policies))
        except Exception as error:
            before, self.reload_error = self.reload_error, str(explain(error, "the reload"))
            if asked or self.reload_error != before:
                log.error("reload failed: the old policies keep running", error=self.reload_error)
        self._files = files
        return self.reload_error

    async def _lead(self) -> None:
        async with self._changing:
            options = self._options
            parts = self.missed, options.ray_workers, self.supervisor, options.max_rounds
            self.leader = self.leader or Leader(self.database, self.links.pages, *parts)
            await self.leader.apply(self.policies)

    async def _resign(self, *tasks: asyncio.Task[None]) -> None:
        async with self._changing:
            for task in tasks:
                task.cancel()
            if leader := self.leader:
                self.leader = None
                await leader.stop()

    async def _holds_lock(self) -> bool:
        if self._leadership is None:
            return True
        try:
            with self.database.guarded():
                return await asyncio.to_thread(self._leadership.hold)
        except StoreError as error:
            log.error("the leader's lock cannot be reached", error=str(error))
            return False

    async def _contend(self) -> None:
        """Lead whenever the lock is ours. The lock is checked even while the role is changing."""
        leads = self.leader is not None

        async def follow(current: bool) -> None:
            while True:
                if (wanted := leads) != current:
                    log.warning("leading" if wanted else "standing by: the lock was lost")
                    current = wanted
                    try:
                        await (self._lead() if wanted else self._resign())
                    except Exception as error:
                        log.error("cannot lead", error=str(error))
                        await self._resign()
                        await asyncio.sleep(LOCK_SECONDS)
                        current = False
                await asyncio.sleep(0.1)

        async with asyncio.TaskGroup() as group:
            group.create_task(follow(leads))
            while True:
                await asyncio.sleep(LOCK_SECONDS)
                leads = await self._holds_lock()

    async def _watch(self) -> None:
        """Reload once the files have changed and then held still. A reload that failed is tried
        again: its cause may lie in the store, or in a file that no running policy names."""
        last, took, retry_at = self._files, 0.0, 0.0
        while self._options.paths:
            # Polling thousands of files takes time, so it is then done less often.
            await asyncio.sleep(max(WATCH_SECONDS, min(50 * took, 30)))
            started = time.monotonic()
            files = await asyncio.to_thread(self._snapshot)
            took = time.monotonic() - started if len(files) > 100 else 0.0
            again = self.reload_error and started > retry_at
            if files == last and (files != self._files or again) and self.ready:
                await self.reload(asked=False)
                spent = time.monotonic() - started
                retry_at = time.monotonic() + max(RETRY_SECONDS, min(20 * spent, 300))
            last = files

    def _snapshot(self) -> Snapshot:
        return snapshot(watched_files(self._options.paths, self.policies))


async def serve(
    database: Database,
    policies: Sequence[LoadedPolicy],
    sock: socket.socket,
    options: DaemonOptions,
) -> None:
    """Run until SIGTERM or SIGINT. SIGHUP reloads."""
    daemon, loop = Daemon(database, options), asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, signals.put_nowait, number)
    async with daemon.running(policies, sock), asyncio.TaskGroup() as group:
        reloads: list[asyncio.Task[str | None]] = []
        while await signals.get() == signal.SIGHUP:  # A reload that hangs must not hold up SIGTERM.
            reloads = [task for task in reloads if not task.done()]
            if len(reloads) < 2:  # A reload that is still waiting will see this change too.
                reloads.append(group.create_task(daemon.reload()))
        for task in reloads:
            task.cancel()
