"""This route takes live traffic, and its limiter keeps a flood from holding up the daemon."""

import asyncio
import io
import time
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from monitor.daemon.http.access import Access
from monitor.daemon.http.view import DaemonView
from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.domain.threads import in_thread
from monitor.domain.traffic import Refusal, TooLarge
from monitor.policy.loaded import LoadedPolicy
from monitor.store.database import StoreError
from monitor.store.queue import QueueFull
from monitor.traffic.inflating import open_body
from monitor.traffic.intake import NoQueue, Receipt, record_refusals, take_in
from monitor.traffic.posted import MAX_REQUEST_BYTES, read_posted

T = TypeVar("T")

MAX_HELD_BYTES, MAX_HELD_REQUESTS = 96 << 20, 256
"""These limits are for all requests at once. The largest export of spans leaves room for others."""
READ_SECONDS = 30.0
FULL_SECONDS = 1.0
"""For this long after a queue was found full, requests for it are refused unread."""
STORE_SECONDS = 0.5
"""Anyone can have a request refused, so refusals are stored at most this often."""
_WRONG_TOKEN = "the token is missing or wrong; send the daemon's traffic token as a bearer token"
_NO_TOKEN = "the daemon has no token; start it with SHIFTWATCH_TRAFFIC_TOKEN set"


class Busy(Exception):
    """Too many requests, or too many bytes, are under way."""


@dataclass
class RequestBody:
    data: bytes
    encoding: str


class IngestLimiter:
    """The limiter reads requests side by side, within a limit. It then works on one short request
    and one long one at a time."""

    def __init__(self, daemon: DaemonView) -> None:
        self._daemon = daemon
        self._unstored: dict[str, tuple[int, str, float]] = {}
        self._storing: asyncio.Task[None] | None = None
        self._bytes = self._requests = 0
        self._turns = {False: asyncio.Lock(), True: asyncio.Lock()}
        self._full: dict[str, tuple[float, str]] = {}

    def count_refusal(self, reason: Refusal, why: str, *policies: str) -> None:
        """Count a refused request. `why` has the fix, and no prompt or reply."""
        for policy in policies:
            self._daemon.refused[policy, reason] += 1
            count = self._unstored[policy][0] if policy in self._unstored else 0
            self._unstored[policy] = count + 1, why, time.time()
        if not self._storing or self._storing.done():
            self._storing = asyncio.create_task(self._store_refusals())

    async def _store_refusals(self) -> None:
        """Store each policy's count and last reason, so that pages and alerts can name them."""
        while self._unstored:
            batch, self._unstored = self._unstored, {}
            for policy, refusals in batch.items():
                with suppress(StoreError):  # A store that is down has a separate alert.
                    await asyncio.to_thread(
                        record_refusals, self._daemon.database, policy, *refusals
                    )
            await asyncio.sleep(STORE_SECONDS)

    @contextmanager
    def refusing(self, *policies: str) -> Iterator[None]:
        """Turn the reasons for refusing a request into answers, and count them."""

        def refusal(reason: Refusal, code: int, text: object, wait: int = 0) -> HTTPException:
            self.count_refusal(reason, str(text), *policies)
            return HTTPException(code, str(text), {"retry-after": str(wait)} if wait else None)

        try:
            yield
        except HTTPException as error:
            if error.status_code in (401, 403):
                why = _WRONG_TOKEN if error.status_code == 401 else _NO_TOKEN
                self.count_refusal("token", why, *policies)
            raise
        except TooLarge as error:
            raise refusal("too_large", 413, error) from None
        except InputError as error:
            raise refusal("bad_row", 400, error) from None
        except QueueFull as error:
            fix = "try again, or run rounds more often, or raise `retention.pairs`"
            raise refusal("queue_full", 429, f"{error}; {fix}", 5) from None
        except Busy:
            raise refusal("busy", 429, "too many requests are under way; try again", 1) from None
        except NoQueue as error:
            raise refusal("busy", 503, error, 1) from None

    def require_room(self, policy: str) -> None:
        until, why = self._full.get(policy, (0.0, ""))
        if time.monotonic() < until:
            raise QueueFull(why)

    @contextmanager
    def filling(self, policy: str) -> Iterator[None]:
        """Raise QueueFull if the queue was full a moment ago, and remember if it is full now."""
        self.require_room(policy)
        try:
            yield
        except QueueFull as error:
            self._full[policy] = time.monotonic() + FULL_SECONDS, str(error)
            raise

    @asynccontextmanager
    async def body(
        self, request: Request, limit: int = MAX_REQUEST_BYTES
    ) -> AsyncIterator[RequestBody]:
        """Read a body as it was sent. It counts against the shared limit until the block ends."""
        too_large = f"a request takes {limit >> 20} MiB; send smaller ones"
        if (stated := int(request.headers.get("content-length", 0))) > limit:
            raise TooLarge(too_large)
        if self._requests >= MAX_HELD_REQUESTS or self._bytes + stated > MAX_HELD_BYTES:
            raise Busy
        body = RequestBody(b"", request.headers.get("content-encoding", "identity").lower())
        buffer, size = io.BytesIO(), 0
        self._requests += 1
        try:
            try:
                async with asyncio.timeout(READ_SECONDS):
                    async for piece in request.stream():
                        buffer.write(piece)
                        size, self._bytes = size + len(piece), self._bytes + len(piece)
                        if size > limit:
                            raise TooLarge(too_large)
                        if self._bytes > MAX_HELD_BYTES:
                            raise Busy
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(408, f"the body did not come in {READ_SECONDS:g} s") from None
            body.data = buffer.getvalue()
            yield body
        finally:
            # A refusal's traceback would keep both until the garbage is collected.
            buffer.close()
            body.data = b""
            self._requests, self._bytes = self._requests - 1, self._bytes - size

    async def work(self, job: Callable[[], T], *, long: bool = False) -> T:
        """Run a job in a thread. Short and `long` jobs queue apart, so neither delays the other."""

        def run() -> T:
            try:
                return job()
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # The frames hold what was parsed.
                raise

        async with self._turns[long]:
            return await in_thread(run)


async def post_traffic(
    daemon: DaemonView, access: Access, limiter: IngestLimiter, request: Request
) -> Response:
    loaded = addressed_policy(daemon, access, limiter, request)

    left_out: list[str] = []

    def store() -> Receipt:
        with limiter.filling(loaded.name):
            data = open_body(body.data, body.encoding, MAX_REQUEST_BYTES).read()
            episodes = loaded.policy.traffic.rows == "episodes"
            rows = read_posted(data, loaded.policy.sides_of_rows, now, left_out, episodes=episodes)
            return take_in(daemon.database, loaded, rows, now)

    with limiter.refusing(loaded.name):
        limiter.require_room(loaded.name)
        async with limiter.body(request) as body:
            now = time.time()
            receipt = await limiter.work(store)
    if not left_out:
        return JSONResponse(receipt.to_json(), 202)
    limiter.count_refusal("bad_row", left_out[0], loaded.name)
    return JSONResponse(receipt.to_json() | {"left_out": len(left_out), "reason": left_out[0]}, 202)


def addressed_policy(
    daemon: DaemonView, access: Access, limiter: IngestLimiter, request: Request
) -> LoadedPolicy:
    """Return the policy in the request's path, if it takes traffic and the sender may post."""
    name = request.path_params["name"]
    loaded = next((loaded for loaded in daemon.policies if loaded.name == name), None)
    if not (loaded and loaded.policy.mode):
        access.require_post(request)
        if not loaded:
            raise HTTPException(404, f"there is no policy {one_line(name, 100)!r}")
        raise HTTPException(409, f"{name} takes no traffic; give it `reference: {{api: traffic}}`")
    with limiter.refusing(name):
        access.require_post(request)
    return loaded
