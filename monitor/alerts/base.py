"""This module defines a notifier, which sends once and says if a failure is worth another try."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress

import httpx

from monitor.config.routes import Route
from monitor.domain.alerts import Alert
from monitor.domain.errors import WorkError
from monitor.domain.proxies import proxy_for

_HEADERS = {"content-type": "application/json", "accept-encoding": "identity"}
_ANSWER_BYTES = 4096


class DeliveryError(WorkError):
    """An alert was not delivered. The message never holds the URL, which may be a secret."""

    def __init__(self, message: str, *, retry: bool = True) -> None:
        super().__init__(message)
        self.retry = retry


class _Transport(httpx.AsyncBaseTransport):
    """This transport goes without the environment's proxy or certificates if they are unusable,
    since the alert that says so must still get out."""

    def __init__(self) -> None:
        try:
            self._trust = httpx.create_ssl_context()
        except OSError:
            self._trust = httpx.create_ssl_context(trust_env=False)
        self._by_proxy: dict[str | None, httpx.AsyncHTTPTransport] = {None: self._open(None)}

    def _open(self, proxy: str | None) -> httpx.AsyncHTTPTransport:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        return httpx.AsyncHTTPTransport(verify=self._trust, limits=limits, proxy=proxy)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if (proxy := proxy_for(str(request.url))) not in self._by_proxy:
            with suppress(ValueError, ImportError, httpx.InvalidURL):
                self._by_proxy[proxy] = self._open(proxy)
        return await self._by_proxy.get(proxy, self._by_proxy[None]).handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()


def open_client() -> httpx.AsyncClient:
    return httpx.AsyncClient(timeout=None, transport=_Transport(), trust_env=False)


class Notifier(ABC):
    resend: float | None = None
    """The receiver must hear of a firing alert again after this many seconds."""

    def __init__(self, spec: Route) -> None:
        self.severities = spec.severities
        self._url = spec.address()
        self._secret = spec.secret()
        self._timeout = spec.timeout

    @abstractmethod
    async def send(self, client: httpx.AsyncClient, alert: Alert) -> None:
        """Send the alert once, or raise `DeliveryError`."""

    async def post(
        self, client: httpx.AsyncClient, body: str, headers: Mapping[str, str] | None = None
    ) -> None:
        headers = {**_HEADERS, **(headers or {})}
        try:
            async with (
                asyncio.timeout(self._timeout),
                client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                status = response.status_code
                answer = (
                    await anext(response.aiter_raw(_ANSWER_BYTES), b"") if status == 400 else b""
                )
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise DeliveryError(type(error).__name__) from None
        if status >= 300:
            # A wrong address or key can be mended, and the alert should then arrive. A message
            # that is refused for its content never will, and must not hold up those behind it.
            raise DeliveryError(f"HTTP {status}", retry=not self.refuses_for_good(status, answer))

    def refuses_for_good(self, status: int, answer: bytes) -> bool:
        """Return whether another try is useless. `answer` is the start of a 400's body."""
        return status in (400, 413, 422)
