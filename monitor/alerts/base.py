"""A notifier sends one message once, and says whether a failure is worth another try."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping

import httpx

from monitor.config.routes import Route
from monitor.domain.alerts import Alert
from monitor.domain.errors import WorkError

_HEADERS = {"content-type": "application/json", "accept-encoding": "identity"}
_ANSWER_BYTES = 4096


class DeliveryError(WorkError):
    """Its message never holds the URL, which may be a secret."""

    def __init__(self, message: str, *, retry: bool = True) -> None:
        super().__init__(message)
        self.retry = retry


def open_client() -> httpx.AsyncClient:
    """Where httpx cannot use the environment's proxy or certificates, it goes without them. The
    alert that says so must still get out."""
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    try:
        return httpx.AsyncClient(timeout=None, limits=limits)
    except (ValueError, ImportError, OSError, httpx.InvalidURL):
        return httpx.AsyncClient(timeout=None, limits=limits, trust_env=False)


class Notifier(ABC):
    resend: float | None = None
    """Seconds after which the receiver must hear of a firing alert again."""

    def __init__(self, spec: Route) -> None:
        self.severities = spec.severities
        self._url = spec.address()
        self._secret = spec.secret()
        self._timeout = spec.timeout

    @abstractmethod
    async def send(self, client: httpx.AsyncClient, alert: Alert) -> None:
        """Raises DeliveryError."""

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
                said = await anext(response.aiter_raw(_ANSWER_BYTES), b"") if status == 400 else b""
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            raise DeliveryError(type(error).__name__) from None
        if status >= 300:
            # A wrong address or key can be mended, and the alert should then arrive. A message
            # that is refused for its content never will, and must not hold up those behind it.
            raise DeliveryError(f"HTTP {status}", retry=not self.refuses_for_good(status, said))

    def refuses_for_good(self, status: int, said: bytes) -> bool:
        """`said` is how the body of a 400 begins."""
        return status in (400, 413, 422)
