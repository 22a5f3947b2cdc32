"""This module sends HTTP requests, over connections that all endpoints on an event loop share.

It uses aiohttp, which takes a fraction of the CPU that httpx does.
"""

import asyncio
import base64
import os
import ssl
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import aiohttp
import httpx
import yarl

from monitor.domain.errors import WorkError
from monitor.domain.proxies import proxies_for, proxy_for

IDLE_SECONDS = 2.0
"""An idle connection is closed this soon, or a large fleet would hold thousands of sockets. Common
servers hang up after 5 seconds."""
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")

_shared: WeakKeyDictionary[asyncio.AbstractEventLoop, "Connections"] = WeakKeyDictionary()


class UnusableEnvironment(WorkError):
    """A proxy or a file of certificates cannot be used. The message names the variables and not
    their values, which may hold a password."""

    def __init__(self, reason: str, names: list[str], fix: str) -> None:
        super().__init__(f"cannot use {' or '.join(sorted(names))}; {fix}")
        self.reason = reason


class Unreached(Exception):
    """No connection opened, so nothing was sent."""


class Broken(Exception):
    """The request may have arrived, but its response did not come in full."""


class Post(NamedTuple):
    """A `Post` is a request. Its `url` has no user or password."""

    url: str
    headers: Mapping[str, str]
    data: bytes
    ca_file: Path | None
    connect_seconds: float


class HttpResponse(NamedTuple):
    """A response's `chunks` are its body as it was sent, and so may be compressed."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class Connections:
    """Endpoints `join` this pool and `leave` it. The last to leave closes it."""

    def __init__(self) -> None:
        self._routes: dict[object, tuple[yarl.URL, yarl.URL | None]] = {}
        self._sessions: dict[yarl.URL | None, aiohttp.ClientSession] = {}
        self._users = 0

    @classmethod
    def join(cls) -> "Connections":
        shared = _shared.setdefault(asyncio.get_running_loop(), cls())
        shared._users += 1
        return shared

    async def leave(self) -> None:
        self._users -= 1
        if not self._users:
            sessions, self._sessions, self._routes = self._sessions, {}, {}
            for session in sessions.values():
                await session.close()

    @asynccontextmanager
    async def post(self, request: Post) -> AsyncIterator[HttpResponse]:
        """Send a request, following no redirect. Raise UnusableEnvironment, Unreached or Broken."""
        if (key := (request.url, request.ca_file)) not in self._routes:
            self._routes[key] = yarl.URL(request.url, encoded=True), _usable_proxy(*key)
        url, proxy = self._routes[key]
        if proxy not in self._sessions:
            self._sessions[proxy] = _session(proxy)
        try:
            async with self._sessions[proxy].post(
                url,
                data=request.data,
                ssl=_trust(request.ca_file),
                timeout=aiohttp.ClientTimeout(connect=request.connect_seconds),
                allow_redirects=False,
                **_headers_and_proxy(url, request.headers, proxy),
            ) as response:
                yield HttpResponse(response.status, response.headers, response.content.iter_any())
        except aiohttp.InvalidURL as error:
            raise Unreached(str(error.__cause__ or type(error).__name__)) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ssl.SSLError) as error:
            raise Broken(type(error).__name__) from None


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *args: Any, **keys: Any) -> aiohttp.connector.Connection:
        """Open a connection. No error quotes a proxy's words, which may echo its password."""
        try:
            return await super().connect(*args, **keys)
        except TimeoutError:
            raise Unreached("timed out") from None
        except aiohttp.ClientHttpProxyError as error:
            raise Unreached(f"the proxy answered HTTP {error.status}") from None
        except Exception as error:
            cause = error.__cause__ or error
            reason = str(cause) if isinstance(cause, OSError) else ""
            raise Unreached(reason or type(error).__name__) from None


class _HttpsProxyConnector(_Connector):
    def _get_ssl_context(self, request: aiohttp.ClientRequest) -> ssl.SSLContext | None:
        """Check the proxy by the system's certificates. aiohttp would use the endpoint's."""
        if request.proxy:
            return super()._get_ssl_context(request)
        return _trust(None, system=True)


def environment_problem(urls: Iterable[str]) -> str | None:
    """Return why the environment's proxies or certificates rule out one of these URLs, or None."""
    try:
        for url in urls:
            _usable_proxy(url, None)
    except UnusableEnvironment as error:
        return str(error)
    return None


def proxy_password(url: str) -> str | None:
    """Return the password of the proxy for this URL, so that errors can hide it."""
    try:
        return yarl.URL(proxy_for(url) or "").password
    except ValueError:
        return None


def _usable_proxy(url: str, ca_file: Path | None) -> yarl.URL | None:
    """Return the URL's proxy, if it has one. Unless the URL is exempt, raise UnusableEnvironment if
    any proxy variable cannot be used, so that no prompt bypasses a proxy by mistake."""
    try:
        _trust(ca_file)
    except OSError:
        names = [str(ca_file)] if ca_file else ["SSL_CERT_FILE", "SSL_CERT_DIR"]
        raise UnusableEnvironment("certificates", names, "name certificates in PEM") from None
    if not all(map(_is_usable, proxies_for(url).values())):
        names = [name for name, value in os.environ.items() if name.lower() in _PROXIES and value]
        fix = "write a proxy like http://HOST:PORT, and for socks5:// install aiohttp-socks"
        raise UnusableEnvironment("proxy", names, fix)
    return yarl.URL(proxy) if (proxy := proxy_for(url)) else None


def _is_usable(address: str) -> bool:
    try:
        proxy = yarl.URL(address)
        if proxy.scheme in ("socks5", "socks5h"):
            return bool(proxy.host and find_spec("aiohttp_socks"))
        return bool(proxy.host) and proxy.scheme in ("http", "https")
    except ValueError:
        return False


def _headers_and_proxy(
    url: yarl.URL, headers: Mapping[str, str], proxy: yarl.URL | None
) -> dict[str, Any]:
    """Return aiohttp's arguments. The login is encoded here, since aiohttp takes only Latin-1."""
    if not proxy or proxy.scheme.startswith("socks"):
        return {"headers": headers}
    login = {}
    if proxy.user or proxy.password:
        encoded = base64.b64encode(f"{proxy.user or ''}:{proxy.password or ''}".encode())
        login["proxy-authorization"] = f"Basic {encoded.decode()}"
    if url.scheme == "https":  # The login goes with CONNECT, and not through the tunnel.
        return {"headers": headers, "proxy": proxy.origin(), "proxy_headers": login}
    return {"headers": {**headers, **login}, "proxy": proxy.origin()}


def _session(proxy: yarl.URL | None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_connector(proxy, limit=0, keepalive_timeout=IDLE_SECONDS),
        headers={"accept-encoding": "identity", "user-agent": "shiftwatch"},
        cookie_jar=aiohttp.DummyCookieJar(),  # One policy's cookie must not go out with another's.
        auto_decompress=False,  # aiohttp would decompress without limit.
        max_field_size=64 << 10,
    )


def _connector(proxy: yarl.URL | None, **options: Any) -> _Connector:
    if not proxy or proxy.scheme == "http":
        return _Connector(**options)
    if proxy.scheme == "https":
        return _HttpsProxyConnector(**options)
    from aiohttp_socks import ProxyConnector

    class SocksConnector(_Connector, ProxyConnector):
        pass

    login: dict[str, Any] = {"username": proxy.user, "password": proxy.password}
    return SocksConnector(proxy.host or "", proxy.port or 1080, rdns=True, **login, **options)


@cache
def _trust(ca_file: Path | None, *, system: bool = False) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
    if system:
        context.load_default_certs()
    return context
