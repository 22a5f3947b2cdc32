"""The daemon calls users' objects in child processes through the proxies of this module."""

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
from monitor.domain.threads import background_loop
from monitor.isolation.child import Served, unpacked
from monitor.isolation.host import Host, PendingCall, ProcessEnded

LOAD_SECONDS = 900.0
"""Loading may mean a download, so it gets this long even under a shorter deadline."""
MAX_PATIENCE_SECONDS = 10.0
"""A call waits at most this long for a process that another caller has frozen."""
_RELOAD_CALLER = "whoever reads the policies"


class CallLost(WorkError):
    """A call got no answer, because its process ended or its time ran out."""


async def _on_loop(work: Coroutine[Any, Any, Any]) -> Any:
    """Run `work` on the event loop that all hosts share, so that any thread can call them."""
    return await asyncio.wrap_future(
        asyncio.run_coroutine_threadsafe(work, background_loop("hosts"))
    )


@dataclass(frozen=True)
class ObjectProxy:
    """A proxy forwards calls to a `Served` object. `PendingCall` explains most of its fields."""

    host: Host
    key: str
    caller: str = field(compare=False)
    title: str = field(compare=False)
    seconds: float = field(compare=False)  # This is the time limit of `wait`.
    recipe: Callable[[], Served] = field(compare=False, repr=False)

    async def call(self, method: str, *arguments: Any, **fields: Any) -> Any:
        """Call a method, with no time limit. `fields` are further fields of the `PendingCall`."""
        return await _on_loop(self._run(method, arguments, None, **fields))

    def wait(self, method: str, *arguments: Any, loading: bool = False) -> Any:
        """Call a method and block. The calling thread may be interrupted at any statement, so this
        takes no lock that the hosts need."""
        seconds = max(self.seconds, LOAD_SECONDS) if loading else self.seconds
        loop, tasks = background_loop("hosts"), list[asyncio.Task[Any]]()
        done = SimpleQueue[asyncio.Task[Any]]()

        def start() -> None:
            tasks.append(loop.create_task(self._run(method, arguments, seconds)))
            tasks[0].add_done_callback(done.put)

        try:
            loop.call_soon_threadsafe(start)
            while True:
                with suppress(Empty):  # An interrupt can come only between two waits.
                    return done.get(timeout=0.1).result()
        except BaseException:
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
            raise

    @property
    def for_reload(self) -> "ObjectProxy":
        """Return a copy for use by a reload, which must not wait for a round that is stuck."""
        return replace(self, caller=_RELOAD_CALLER)

    async def _run(self, method: str, arguments: Any, seconds: float | None, **fields: Any) -> Any:
        patience = min(self.seconds / 4, MAX_PATIENCE_SECONDS)
        parts = self.caller, self.title, self.key, self.recipe, method, arguments, patience
        try:
            async with asyncio.timeout(seconds):
                return await self.host.run(PendingCall(*parts, **fields))
        except ProcessEnded as error:
            raise CallLost(f"{self.title} {error}") from None
        except TimeoutError:
            raise CallLost(f"{self.title} did not end within {seconds:g} s") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the object itself, so that a Ray worker can run it in a child process there."""
        host = self.host
        data = bytes.fromhex(self.for_reload.wait("pack", host.folder or Path(), loading=True))
        fields = self.key, self.caller, self.title, self.seconds, partial(unpacked, data)
        return _proxy_on_worker, (host.module, host.folder, host.version, *fields)


class Hosts:
    """`Hosts` has a host for each user's module. `new_proxies` were built since `keep` last ran."""

    def __init__(self) -> None:
        self.new_proxies: list[ObjectProxy] = []
        self._hosts: list[Host] = []
        self._broken: dict[Host, str] = {}

    def build(
        self, path: str, policy: Path, recipe: Callable[[], Served], settings: Any, **fields: Any
    ) -> tuple[ObjectProxy, Any]:
        """Build the object that a policy names as `module:name`, and return its proxy and its
        description. `settings` tell it from the policy's other objects."""
        host = self._host_of(path.partition(":")[0].partition(".")[0], policy.parent.resolve())
        proxy = ObjectProxy(host, digest([str(policy), path, settings]), recipe=recipe, **fields)
        if host in self._broken:  # Otherwise each policy that uses it would wait for it in turn.
            raise CallLost(self._broken[host])
        try:
            key, description = replace(proxy.for_reload, title=path).wait("describe", loading=True)
        except CallLost as error:
            self._broken[host] = f"importing {error}; check that it can be imported by itself"
            raise CallLost(self._broken[host]) from None
        self.new_proxies.append(proxy := replace(proxy, key=key))
        return proxy, description

    async def keep(self, proxies: Collection[ObjectProxy]) -> None:
        """End the processes that none of these proxies needs."""
        hosts, self._broken, self.new_proxies = self._hosts, {}, []
        self._hosts = list({proxy.host for proxy in proxies})
        await release(hosts, proxies)

    def _host_of(self, module: str, folder: Path) -> Host:
        """Return the module's host. Folders share an installed one's. An edit gets a new host."""
        files = (folder / f"{module}{suffix}" for suffix in ("", *all_suffixes()))
        place = folder if module and any(file.exists() for file in files) else None
        for host in self._hosts:
            same_module = (host.module, host.folder) == (module, place)
            if same_module and user_modules.unchanged(host.sources):
                return host
        self._hosts.append(host := Host(module, place))
        return host


async def release(hosts: Collection[Host], needed: Iterable[ObjectProxy]) -> None:
    """Have the hosts forget all objects but those in `needed`, and stop hosts that have none."""
    keys: dict[Host, set[str]] = {host: set() for host in hosts}
    for proxy in needed:
        keys.get(proxy.host, set()).add(proxy.key)

    async def tidy() -> None:
        for host in keys:
            host.keep(keys[host])
        await asyncio.gather(*(host.stop() for host in keys if not keys[host]))

    if hosts:
        await _on_loop(tidy())


_on_worker: WeakValueDictionary[str, Host] = WeakValueDictionary()
"""A Ray worker keeps its counterparts of the daemon's hosts here, by version."""


def _proxy_on_worker(module: str, folder: Path | None, version: str, *fields: Any) -> ObjectProxy:
    return ObjectProxy(_on_worker.setdefault(version, Host(module, folder, version)), *fields)
