"""HTTP connections, shared by all the endpoints on one event loop.

An httpx pool looks at each of its connections for every request, so its cost grows with the square
of the concurrency. Here every client has a single connection, and is lent to one request at a time.
"""

import asyncio
import os
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from weakref import WeakKeyDictionary

import httpx

from monitor.domain.errors import WorkError

IDLE_SECONDS = 2.0  # under the 5 s after which common servers hang up
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")

_shared: WeakKeyDictionary[asyncio.AbstractEventLoop, "Connections"] = WeakKeyDictionary()


class UnusableEnvironment(WorkError):
    """httpx reads variables when a client is made. Their values may hold a password."""

    def __init__(self, reason: str, names: list[str], fix: str) -> None:
        super().__init__(f"cannot use {' or '.join(sorted(names))}; {fix}")
        self.reason = reason


class Connections:
    """Idle ones are closed soon, or a large fleet would hold thousands of sockets."""

    def __init__(self) -> None:
        self._idle: defaultdict[object, deque[tuple[float, httpx.AsyncClient]]] = defaultdict(deque)
        self._users = 0
        self._sweeper: asyncio.Task[None] | None = None

    @classmethod
    def join(cls) -> "Connections":
        shared = _shared.setdefault(asyncio.get_running_loop(), cls())
        shared._users += 1
        return shared

    async def leave(self) -> None:
        self._users -= 1
        if not self._users:
            if self._sweeper:
                self._sweeper.cancel()
            self._sweeper = None
            await self._close(time.monotonic())

    @asynccontextmanager
    async def lend(self, url: httpx.URL, ca_file: Path | None) -> AsyncIterator[httpx.AsyncClient]:
        """A client whose request failed or was cancelled is never used again."""
        idle = self._idle[url.scheme, url.host, url.port, ca_file]
        client = idle.pop()[1] if idle else _client(ca_file)
        try:
            yield client
        except BaseException:
            await client.aclose()
            raise
        idle.append((time.monotonic(), client))
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = asyncio.create_task(self._sweep())

    async def _sweep(self) -> None:
        while any(self._idle.values()):
            await asyncio.sleep(IDLE_SECONDS / 2)
            await self._close(time.monotonic() - IDLE_SECONDS)

    async def _close(self, before: float) -> None:
        for idle in list(self._idle.values()):
            while idle and idle[0][0] <= before:
                await idle.popleft()[1].aclose()


def environment_problem() -> str | None:
    """Why no request can be made in this environment, if none can."""
    try:
        _client(None)
    except UnusableEnvironment as error:
        return str(error)
    return None


def _client(ca_file: Path | None) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(
            verify=_trust(ca_file),
            limits=httpx.Limits(keepalive_expiry=IDLE_SECONDS),
            headers={"accept-encoding": "identity", "user-agent": "shiftwatch"},
            # A cookie for one policy's key must not go out with another's.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        )
    except OSError:
        names = [str(ca_file)] if ca_file else ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        raise UnusableEnvironment("certificates", names, "name certificates in PEM") from None
    except (ValueError, ImportError, httpx.InvalidURL):
        names = [name for name, value in os.environ.items() if name.lower() in _PROXIES and value]
        fix = "write a proxy like http://HOST:PORT, and for socks5:// install httpx[socks]"
        raise UnusableEnvironment("proxy", names, fix) from None


@cache
def _trust(ca_file: Path | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
