"""The daemon's handles on objects that live in child processes."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.machinery import all_suffixes
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any
from weakref import WeakValueDictionary

from monitor.config import user_modules
from monitor.domain.errors import WorkError
from monitor.domain.messages import digest
from monitor.domain.threads import lasting_loop
from monitor.isolation.child import Served, unpacked
from monitor.isolation.host import Ended, Host, PendingCall

LOAD_SECONDS = 900.0
"""Loading may mean a download, so it gets this long even under a shorter deadline."""
MAX_PATIENCE_SECONDS = 10.0
_READER = "whoever reads the policies"


class Lost(WorkError):
    """A call got no answer, because its process ended or its time ran out."""


def _loop() -> asyncio.AbstractEventLoop:
    """Hosts live on a loop of their own, so any thread can call them."""
    return lasting_loop("hosts")


async def _on_loop(work: Coroutine[Any, Any, Any]) -> Any:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop()))


@dataclass(frozen=True)
class Guest:
    """This stands for a `Served` object.

    Attributes:
        title: Names it in errors.
        seconds: The time that its owner allows a call.
    """

    host: Host
    key: str
    caller: str = field(compare=False)
    title: str = field(compare=False)
    seconds: float = field(compare=False)
    recipe: Callable[[], Served] = field(compare=False, repr=False)

    async def call(self, method: str, *arguments: Any, **keys: Any) -> Any:
        """This has no time limit but cancelling. `keys` are further fields of the `PendingCall`."""
        return await _on_loop(self._run(method, arguments, None, **keys))

    def wait(self, method: str, *arguments: Any, loading: bool = False) -> Any:
        """Call it from a thread that may block. That may be interrupted at any statement, so it
        takes no lock that the hosts need."""
        seconds = max(self.seconds, LOAD_SECONDS) if loading else self.seconds
        loop, tasks, done = _loop(), list[asyncio.Task[Any]](), SimpleQueue[asyncio.Task[Any]]()

        def start() -> None:
            tasks.append(loop.create_task(self._run(method, arguments, seconds)))
            tasks[0].add_done_callback(done.put)

        try:
            loop.call_soon_threadsafe(start)
            while True:
                with suppress(Empty):  # an interrupt comes only between two waits
                    return done.get(timeout=0.1).result()
        except BaseException:
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
            raise

    @property
    def reader(self) -> "Guest":
        """Return it for use by a reload, which must not wait for a round that is stuck."""
        return replace(self, caller=_READER)

    async def _run(self, method: str, arguments: Any, seconds: float | None, **keys: Any) -> Any:
        patience = min(self.seconds / 4, MAX_PATIENCE_SECONDS)
        parts = self.caller, self.title, self.key, self.recipe, method, arguments, patience
        try:
            async with asyncio.timeout(seconds):
                return await self.host.run(PendingCall(*parts, **keys))
        except Ended as error:
            raise Lost(f"{self.title} {error}") from None
        except TimeoutError:
            raise Lost(f"{self.title} did not end within {seconds:g} s") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A Ray worker gets the object itself, and runs it in a child process of its own."""
        host = self.host
        data = bytes.fromhex(self.reader.wait("pack", host.folder or Path(), loading=True))
        fields = self.key, self.caller, self.title, self.seconds, partial(unpacked, data)
        return _arrived, (host.module, host.folder, host.version, *fields)


class Hosts:
    """These are the hosts of one daemon. `admitted` has the guests since the last `keep`."""

    def __init__(self) -> None:
        self.admitted: list[Guest] = []
        self._hosts: list[Host] = []
        self._broken: dict[Host, str] = {}

    def admit(
        self, path: str, policy: Path, recipe: Callable[[], Served], settings: Any, **fields: Any
    ) -> tuple[Guest, Any]:
        """Build the object that a policy names as `module:name`. Return it with its description.

        Its `settings` tell it from others of the policy. Raises InputError, or Lost.
        """
        host = self._host_of(path.partition(":")[0].partition(".")[0], policy.parent.resolve())
        guest = Guest(host, digest([str(policy), path, settings]), recipe=recipe, **fields)
        if host in self._broken:  # or each of its policies would wait for it in turn
            raise Lost(self._broken[host])
        try:
            key, description = replace(guest.reader, title=path).wait("describe", loading=True)
        except Lost as error:
            self._broken[host] = f"importing {error}; check that it can be imported by itself"
            raise Lost(self._broken[host]) from None
        self.admitted.append(guest := replace(guest, key=key))
        return guest, description

    async def keep(self, guests: Collection[Guest]) -> None:
        """End the processes that none of these needs."""
        hosts, self._broken, self.admitted = self._hosts, {}, []
        self._hosts = list({guest.host for guest in guests})
        await release(hosts, guests)

    def _host_of(self, module: str, folder: Path) -> Host:
        """An installed module has one host for all folders. An edited file gets a new one."""
        files = (folder / f"{module}{suffix}" for suffix in ("", *all_suffixes()))
        place = folder if module and any(file.exists() for file in files) else None
        for host in self._hosts:
            if (host.module, host.folder) == (module, place) and user_modules.unchanged(
                host.sources
            ):
                return host
        self._hosts.append(host := Host(module, place))
        return host


async def release(hosts: Collection[Host], kept: Iterable[Guest]) -> None:
    """Have these hosts let go of all but the `kept` guests. One that has none of them stops."""
    keys: dict[Host, set[str]] = {host: set() for host in hosts}
    for guest in kept:
        keys.get(guest.host, set()).add(guest.key)

    async def tidy() -> None:
        for host in keys:
            host.keep(keys[host])
        await asyncio.gather(*(host.stop() for host in keys if not keys[host]))

    if hosts:
        await _on_loop(tidy())


_on_worker: WeakValueDictionary[str, Host] = WeakValueDictionary()
"""A Ray worker's counterparts of the daemon's hosts, by version."""


def _arrived(module: str, folder: Path | None, version: str, *fields: Any) -> Guest:
    return Guest(_on_worker.setdefault(version, Host(module, folder, version)), *fields)
