"""This module reads a response's body, whole or as server-sent events, within a size cap."""

import asyncio
import re
import time
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx
from httpx_sse import EventSource

from monitor.domain.messages import Reply
from monitor.endpoints.http.connections import Broken, HttpResponse
from monitor.reading.streams import StreamAssembler, StreamError
from monitor.reading.values import SHAPE_ERRORS

GRACE_SECONDS = 0.1
"""After a closing event, the body's end is awaited this long so as to reuse the connection."""

_PIECE_BYTES = 64 << 10
_EVENT_HEADERS = {"content-type": "text/event-stream; charset=utf-8-sig"}
_FIELD = re.compile(rb"(\xef\xbb\xbf)?\s*(data|event|error|id|retry|):")
# Gemini and older builds of llama.cpp report an error in a line that is no part of any event.
_STRAY = re.compile(rb"[\r\n](?:error:|(?=\{))")


class ResponseTooLarge(Exception):
    """A response, or one event of it, is over its size cap."""


class ResponseBody:
    """A `ResponseBody` reads one response. `seconds` run from the request to the latest bytes."""

    def __init__(self, response: HttpResponse, cap: int, started: float) -> None:
        self.seconds = time.monotonic() - started
        self._response, self._cap, self._started = response, cap, started
        self._room, self._head, self._ended = cap, b"", False
        self._output_times: tuple[float, float] | None = None
        self._streamed, self._pending = False, 0
        self._chunks = self._capped()
        for coding in response.headers.get("content-encoding", "").split(",")[:4]:
            if coding.strip().lower() in ("gzip", "x-gzip", "deflate"):
                self._chunks = self._inflated(self._chunks)

    async def is_stream(self) -> bool:
        """Judge by the first bytes, since servers label streams as JSON and errors as streams."""
        async for chunk in self._chunks:
            self._head = (self._head + chunk).lstrip()
            if len(self._head) > 12 or b":" in self._head:
                break
        if "text/event-stream" in self._response.headers.get("content-type", ""):
            return not self._head.startswith((b"{", b"["))
        return bool(_FIELD.match(self._head))

    async def text(self) -> str:
        data = bytearray(self._head)
        async for chunk in self._chunks:
            data += chunk
        return data.decode("utf-8", "replace")

    async def read_stream(self, stream: StreamAssembler, event_cap: int) -> Any:
        """Return the body that the events add up to. Raise Broken if they end too soon."""
        self._streamed = True
        chunks = self._until_closed(stream, event_cap)
        source = EventSource(httpx.Response(200, headers=_EVENT_HEADERS, content=chunks))
        try:
            async for event in source.aiter_sse():
                self._pending = 0
                if not stream.closed and stream.add(event.event, event.data):
                    first = self._output_times[0] if self._output_times else self.seconds
                    self._output_times = first, self.seconds
        except SHAPE_ERRORS:
            if not self._ended:
                raise
            raise Broken("the stream ended within an event") from None
        if not stream.complete:
            raise Broken(f"the stream ended without its closing event, {stream.closing_event}")
        return stream.assemble()

    async def finish(self) -> None:
        """Drain what follows a stream's last event. Nothing in it can change the outcome."""
        if self._streamed and not self._ended:
            with suppress(Exception):
                async with asyncio.timeout(GRACE_SECONDS):
                    async for _ in self._chunks:
                        pass

    def timed(self, reply: Reply, *, asked: bool) -> Reply:
        """Add the timings. If a stream was `asked` for and none came, the first token came last."""
        if not (asked or self._streamed):
            return replace(reply, latency=self.seconds)
        first, last = self._output_times or (self.seconds, self.seconds)
        speed = None
        if (tokens := reply.completion_tokens) is not None:
            # Reasoning that is not shown was done before the first token.
            shown = tokens - (0 if reply.reasoning else reply.reasoning_tokens or 0)
            spread = last > first and shown > 1
            speed = (shown - 1) / (last - first) if spread else tokens / max(self.seconds, 1e-6)
        return replace(reply, latency=self.seconds, first_token=first, tokens_per_second=speed)

    async def _until_closed(self, stream: StreamAssembler, event_cap: int) -> AsyncIterator[bytes]:
        """Yield chunks. `_pending` counts the bytes that the decoder holds for the next event."""
        chunk, tail = self._head, b"\n"
        while True:
            seen = tail + chunk
            stray = _STRAY.search(seen)
            yield seen[len(tail) : stray.start() + 1] if stray else chunk
            if stream.closed or self._ended:
                return
            if stray:
                error = seen[stray.end() :].partition(b"\n\n")[0]
                raise StreamError(error.decode("utf-8", "replace"))
            if self._pending > event_cap:
                raise ResponseTooLarge
            chunk, tail = await anext(self._chunks, b""), seen[-6:]
            self._pending += len(chunk)
            if not chunk:  # Some servers leave out the last blank line.
                self._ended, chunk = True, b"\n\n"

    async def _capped(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.chunks:
            self.seconds = time.monotonic() - self._started
            self._room -= len(chunk)
            if self._room < 0:
                raise ResponseTooLarge
            if chunk:
                yield chunk

    async def _inflated(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        inflater, room = zlib.decompressobj(zlib.MAX_WBITS | 32), self._cap
        async for chunk in chunks:
            while piece := inflater.decompress(chunk, _PIECE_BYTES):
                if (room := room - len(piece)) < 0:
                    raise ResponseTooLarge
                yield piece
                chunk = inflater.unconsumed_tail
