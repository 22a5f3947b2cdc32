"""HTTP connections, shared by all the endpoints on one event loop.

A direct request goes through aiohttp, which takes a fraction of httpx's CPU. One through a proxy
goes through httpx, as alerts do.
"""

import asyncio
import os
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import aiohttp
import httpx
import yarl

from monitor.domain.errors import WorkError
from monitor.domain.proxies import proxies_for, proxy_for

IDLE_SECONDS = 2.0  # under the 5 s after which common servers hang up
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_HEADERS = {"accept-encoding": "identity", "user-agent": "shiftwatch"}
_MAX_HEADER_BYTES = 64 << 10

_shared: WeakKeyDictionary[asyncio.AbstractEventLoop, "Connections"] = WeakKeyDictionary()


class UnusableEnvironment(WorkError):
    """It names the variables and not their values, which may hold a password."""

    def __init__(self, reason: str, names: list[str], fix: str) -> None:
        super().__init__(f"cannot use {' or '.join(sorted(names))}; {fix}")
        self.reason = reason


class Unreached(Exception):
    """Nothing was sent."""


class Broken(Exception):
    """The request may have arrived, but its whole answer did not."""


class Post(NamedTuple):
    """`url` has no user or password. The connection must open within `connect` seconds."""

    url: str
    headers: Mapping[str, str]
    data: bytes
    ca_file: Path | None
    connect: float


class HttpResponse(NamedTuple):
    """`chunks` is the body as it is on the wire."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class Connections:
    """Idle ones are closed soon, or a large fleet would hold thousands of sockets."""

    def __init__(self) -> None:
        self._idle: defaultdict[object, deque[tuple[float, httpx.AsyncClient]]] = defaultdict(deque)
        self._direct: dict[object, yarl.URL | None] = {}
        self._session: aiohttp.ClientSession | None = None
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
            session, self._session, self._sweeper = self._session, None, None
            self._direct.clear()
            if session:
                await session.close()
            await self._close(time.monotonic())

    def post(self, request: Post) -> AbstractAsyncContextManager[HttpResponse]:
        """Raises UnusableEnvironment, Unreached or Broken. Redirects are not followed."""
        if (key := (request.url, request.ca_file)) not in self._direct:
            _require_usable(request.url, request.ca_file)
            proxied = _proxied(request.url)
            self._direct[key] = None if proxied else yarl.URL(request.url, encoded=True)
        url = self._direct[key]
        return self._by_proxy(request) if url is None else self._directly(url, request)

    @asynccontextmanager
    async def _directly(self, url: yarl.URL, request: Post) -> AsyncIterator[HttpResponse]:
        self._session = self._session or _session()
        try:
            async with self._session.post(
                url,
                headers=request.headers,
                data=request.data,
                ssl=_trust(request.ca_file),
                timeout=_connecting(request.connect),
                allow_redirects=False,
            ) as response:
                yield HttpResponse(response.status, response.headers, response.content.iter_any())
        except aiohttp.ConnectionTimeoutError:
            raise Unreached("timed out") from None
        except (aiohttp.ClientConnectorError, aiohttp.InvalidURL) as error:
            raise Unreached(str(error.__cause__ or type(error).__name__)) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ssl.SSLError) as error:
            raise Broken(type(error).__name__) from None

    @asynccontextmanager
    async def _by_proxy(self, request: Post) -> AsyncIterator[HttpResponse]:
        url, headers, data, ca_file, connect = request
        limit = httpx.Timeout(None, connect=connect)
        try:
            async with (
                self.lend(httpx.URL(url), ca_file) as client,
                client.stream("POST", url, headers=headers, content=data, timeout=limit) as got,
            ):
                yield HttpResponse(got.status_code, got.headers, got.aiter_raw())
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Unreached(str(error) or "timed out") from None
        except (httpx.HTTPError, ssl.SSLError) as error:
            raise Broken(type(error).__name__) from None

    @asynccontextmanager
    async def lend(self, url: httpx.URL, ca_file: Path | None) -> AsyncIterator[httpx.AsyncClient]:
        """An httpx pool looks at each of its connections for every request, so here every client
        has a single one. A client whose request failed or was cancelled is never used again."""
        idle = self._idle[url.scheme, url.host, url.port, ca_file]
        client = idle.pop()[1] if idle else _client(ca_file, proxy_for(str(url)))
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


def environment_problem(urls: Iterable[str]) -> str | None:
    """Return why one of these addresses cannot be asked in this environment, if one cannot."""
    try:
        for url in urls:
            _require_usable(url, None)
    except UnusableEnvironment as error:
        return str(error)
    return None


def _proxied(url: str) -> bool:
    return proxy_for(url) is not None


def _require_usable(url: str, ca_file: Path | None) -> None:
    """No prompt is sent past a proxy that cannot be used, unless its address is exempt."""
    for proxy in (None, *proxies_for(url).values()):
        _client(ca_file, proxy)


@cache
def _connecting(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds)


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
        headers=_HEADERS,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,  # it would inflate without limit
        max_field_size=_MAX_HEADER_BYTES,
    )


def _client(ca_file: Path | None, proxy: str | None) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(
            proxy=proxy,
            trust_env=False,
            verify=_trust(ca_file),
            limits=httpx.Limits(keepalive_expiry=IDLE_SECONDS),
            headers=_HEADERS,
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
