"""This module has what every HTTP endpoint shares: deadlines, size caps and retries."""

import asyncio
import base64
import json
import random
import re
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import httpx

from monitor.config.endpoint import Generation, RemoteSpec
from monitor.domain.errors import InputError
from monitor.domain.messages import Failure, Outcome, Prompt, Reply, lost_attempts
from monitor.domain.text import one_line
from monitor.endpoints.conversation import settings_for
from monitor.endpoints.http.connections import (
    Broken,
    Connections,
    Post,
    Unreached,
    UnusableEnvironment,
    proxy_password,
)
from monitor.endpoints.http.limits import account
from monitor.endpoints.http.receiving import ResponseBody, ResponseTooLarge
from monitor.endpoints.http.redaction import MIN_CHARS, Redactor, is_distinct
from monitor.reading.errors import BUSY, classify, status_within
from monitor.reading.model import Answer, Dialect
from monitor.reading.outcomes import outcome_of
from monitor.reading.replies import sent_texts
from monitor.reading.streams import DialectStream, StreamAssembler, StreamError
from monitor.reading.values import SHAPE_ERRORS

S = TypeVar("S", bound=RemoteSpec)
MAX_RETRY_WAIT = 60.0

on_interim: ContextVar[Callable[[Outcome | None], None]] = ContextVar(
    "interim", default=lambda _: None
)
"""A caller that may cancel `ask` sets this callback. It is given the outcome so far while a retry
is awaited, and None when another attempt goes out."""

_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)
_RETRIED_REASONS = {*BUSY.values(), "connection", "disconnected"}
_RETRIED_STATUSES = (500, 502)
_MALFORMED = Failure("lost", "malformed", "the answer is not in this API's format")


class _Envelope(NamedTuple):
    """An envelope is a request without its body, and the redactors for its credentials. `in_errors`
    hides whatever might be a credential, and `in_replies` what surely is one."""

    url: str
    headers: Mapping[str, str]
    in_errors: Redactor
    in_replies: Redactor


class _Request(NamedTuple):
    prompt: Prompt
    post: Post
    envelope: _Envelope


class RemoteEndpoint(ABC, Generic[S]):
    """A provider's subclass says how to write a request, and in which `dialect` replies come."""

    dialect: Dialect

    def __init__(self, spec: S, generation: Generation) -> None:
        self.concurrency = spec.concurrency
        self._spec, self._generation = spec, generation
        self._account = account(spec.account_name())
        self._account.join(spec.requests_per_minute)
        self._slots = asyncio.Semaphore(spec.concurrency)
        self._connections = Connections.join()
        self._inline_secrets = spec.written_secrets()
        self._cached_envelope: tuple[object, _Envelope] | None = None

    @classmethod
    def body(cls, spec: S, generation: Generation, prompt: Prompt) -> Any:
        """Return a request's JSON body, which `check` builds too. Raise Inexpressible."""

    @abstractmethod
    def address(self, key: str | None) -> tuple[httpx.URL, dict[str, str]]:
        """Return the URL and the headers of every request."""

    def parse(self, body: Any) -> Outcome:
        """Parse a successful answer. A malformed one may raise any of `SHAPE_ERRORS`."""
        answer = body if isinstance(body, Answer) else self.dialect.response(body)
        return outcome_of(answer) if answer else _MALFORMED

    def stream(self) -> StreamAssembler | None:
        """Return an assembler that turns a stream's events into a body for `parse`."""
        return DialectStream(self.dialect)

    def request(self, prompt: Prompt, key: str | None) -> tuple[httpx.URL, dict[str, str], Any]:
        settings = settings_for(prompt, self._generation, self._spec)
        body = self.body(self._spec, settings, prompt)
        return *self.address(key), body

    def decode(self, text: str) -> Any:
        return json.loads(text)

    def url(self, path: str) -> httpx.URL:
        """Return the endpoint's URL with `path` added, unless the user has written it already."""
        return _with_path(self._spec.url, path)

    async def prepare(self) -> None:
        pass

    @property
    def paced(self) -> bool:
        """Return whether a `turn` may have to wait."""
        return self._account.paced

    async def turn(self) -> None:
        await self._account.turn()

    async def ask(self, prompt: Prompt) -> Outcome:
        try:
            request = self._build_request(prompt)
        except InputError as error:
            return Failure("dropped", "auth", str(error))
        except (ValueError, LookupError, TypeError) as error:
            return Failure("lost", "bad_prompt", one_line(f"cannot write the prompt: {error!r}"))
        outcomes: list[Outcome] = []
        report = on_interim.get()
        async with self._slots:
            while True:
                report(None)
                outcome, wait = await self._attempt(request)
                outcomes.append(outcome)
                report(final := _final(outcomes))
                if not _is_retried(outcome) or len(outcomes) > self._spec.retries:
                    return final
                await asyncio.sleep(_backoff(len(outcomes)) if wait is None else wait)
                await self.turn()

    async def aclose(self) -> None:
        self._account.leave(self._spec.requests_per_minute)
        await self._connections.leave()

    def _build_request(self, prompt: Prompt) -> _Request:
        spec = self._spec
        key, extra = spec.secrets()
        url, headers, body = self.request(prompt, key)
        inputs = key, extra, url, headers
        if not (self._cached_envelope and self._cached_envelope[0] == inputs):
            self._cached_envelope = inputs, self._envelope(*inputs)
        envelope, data = self._cached_envelope[1], _JSON.encode(body).encode()
        # A connection that never opens must fail as such, ahead of the total deadline.
        post = Post(envelope.url, envelope.headers, data, spec.ca_file, min(10.0, spec.timeout / 2))
        return _Request(prompt, post, envelope)

    def _envelope(
        self, key: str | None, extra: dict[str, str], url: httpx.URL, api_headers: dict[str, str]
    ) -> _Envelope:
        headers = httpx.Headers({"content-type": "application/json", **api_headers})
        headers.update(extra)
        if url.userinfo:
            login = base64.b64encode(f"{url.username}:{url.password}".encode())
            headers["authorization"] = f"Basic {login.decode()}"
        from_environment = [extra[name] for name in self._spec.headers_env]
        secrets = [key or "", *self._inline_secrets, *from_environment]
        possible = [url.username, *extra.values(), *url.params.values()]
        possible = [value for value in possible if len(value) >= MIN_CHARS]
        return _Envelope(
            str(url.copy_with(userinfo=b"")),
            {name.decode(): value.decode() for name, value in headers.raw},
            Redactor([*secrets, *possible, proxy_password(str(url))]),
            Redactor([value for value in secrets if is_distinct(value)]),
        )

    async def _attempt(self, request: _Request) -> tuple[Outcome, float | None]:
        """Return the outcome, and the seconds that the server asks us to wait, if it does."""
        spec, envelope, started = self._spec, request.envelope, time.monotonic()
        try:
            async with (
                asyncio.timeout(spec.timeout) as deadline,
                self._connections.post(request.post) as response,
            ):
                body = ResponseBody(response, spec.size_cap, started)
                outcome = await self._receive(request, response.status, body)
                if isinstance(outcome, Reply):
                    outcome = envelope.in_replies.reply(outcome)
                    outcome = body.timed(outcome, asked=spec.stream)
                deadline.reschedule(None)
                await body.finish()
        except UnusableEnvironment as error:
            return Failure("dropped", error.reason, str(error)), None
        except Unreached as error:
            detail = one_line(envelope.in_errors.text(str(error)))
            return Failure("dropped", "connection", detail), None
        except TimeoutError:
            return Failure("lost", "timeout", f"no reply in {spec.timeout:g} s"), None
        except Broken as error:
            return Failure("lost", "disconnected", str(error)), None
        except ResponseTooLarge:
            return Failure("lost", "too_large", "over max_reply_bytes"), None
        except zlib.error:
            return Failure("lost", "malformed", "the answer's compression is not gzip"), None
        return outcome, None if isinstance(outcome, Reply) else retry_after(response.headers)

    async def _receive(self, request: _Request, status: int, body: ResponseBody) -> Outcome:
        """Read a response as a stream or in one piece by its content, whatever was asked for."""
        if status >= 300:
            return _classify(request, status, await body.text(), body.seconds)
        try:
            if (stream := self.stream()) and await body.is_stream():
                return self.parse(await body.read_stream(stream, self._spec.max_reply_bytes))
            decoded = self.decode(text := await body.text())
            if isinstance(decoded, dict) and (error := decoded.get("error")):
                return _classify(request, status_within(error), text, body.seconds)
            return self.parse(decoded)
        except StreamError as error:
            # Generation may have begun, so nothing is dropped. A filter's block is still a reply.
            outcome = _classify(request, 500, str(error), body.seconds, "the stream broke off:")
            if isinstance(outcome, Reply):
                return outcome
            return Failure("lost", "disconnected", outcome.detail)
        except SHAPE_ERRORS:
            return _MALFORMED


def _classify(
    request: _Request, status: int, text: str, seconds: float, title: str = ""
) -> Outcome:
    outcome = classify(status, text, seconds, sent_texts(request.prompt.messages))
    if isinstance(outcome, Reply):
        return outcome
    shown = request.envelope.in_errors.text(text[:65_536])
    return replace(outcome, detail=one_line(f"{title or f'HTTP {status}'} {shown}", 300))


def _is_retried(outcome: Outcome) -> bool:
    """Return whether to try again. Retries are not left to a library, as lost attempts count."""
    if isinstance(outcome, Reply):
        return False
    return outcome.reason in _RETRIED_REASONS or outcome.status in _RETRIED_STATUSES


def _final(outcomes: list[Outcome]) -> Outcome:
    """Return the outcome of all attempts. A dropped retry of a lost attempt is lost, since the
    retry was made only because of that loss."""
    lost = [outcome for outcome in outcomes if lost_attempts(outcome)]
    if not lost:
        return outcomes[-1]
    if isinstance(outcomes[-1], Reply):
        return replace(outcomes[-1], retried_losses=len(lost))
    return replace(lost[-1], retried_losses=len(lost) - 1 or None)


@cache
def _with_path(base: str, path: str) -> httpx.URL:
    url = httpx.URL(base)
    return url.copy_with(path=url.path.rstrip("/").removesuffix(path) + path)


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a server asks us to wait, in any standard form, up to a cap."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return min(float(value) * unit, MAX_RETRY_WAIT)
    if (date := parsedate_tz(value)) and date[0] < 10_000:
        return min(max(mktime_tz(date) - time.time(), 0.0), MAX_RETRY_WAIT)
    return None


def _backoff(attempts: int) -> float:
    return min(0.2 * 2**attempts, 10.0) * random.uniform(0.5, 1.0)
