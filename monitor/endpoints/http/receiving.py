"""Reading an answer's body, whole or as server-sent events, within a size cap."""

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
from monitor.endpoints.http.streams import MISSHAPEN, StreamAssembler, StreamError

GRACE_SECONDS = 0.1
"""How long the end of a body is awaited after a closing event, to use the connection again."""

_PIECE = 64 << 10
_EVENTS = {"content-type": "text/event-stream; charset=utf-8-sig"}
_FIELD = re.compile(rb"(\xef\xbb\xbf)?\s*(data|event|error|id|retry|):")
# Gemini and older builds of llama.cpp report an error in a line that is no part of any event.
_STRAY = re.compile(rb"[\r\n](?:error:|(?=\{))")


class ResponseTooLarge(Exception):
    pass


class ResponseBody:
    """`seconds` is the time from when the request `started` to the latest bytes."""

    def __init__(self, answer: HttpResponse, cap: int, started: float) -> None:
        self.seconds = time.monotonic() - started
        self._answer, self._cap, self._started = answer, cap, started
        self._room, self._head, self._ended = cap, b"", False
        self._output: tuple[float, float] | None = None
        self._streamed, self._pending = False, 0
        self._chunks = self._capped()
        for coding in answer.headers.get("content-encoding", "").split(",")[:4]:
            if coding.strip().lower() in ("gzip", "x-gzip", "deflate"):
                self._chunks = self._inflated(self._chunks)

    async def is_stream(self) -> bool:
        """By its first bytes, since servers label streams as JSON and errors as streams."""
        async for chunk in self._chunks:
            self._head = (self._head + chunk).lstrip()
            if len(self._head) > 12 or b":" in self._head:
                break
        if "text/event-stream" in self._answer.headers.get("content-type", ""):
            return not self._head.startswith((b"{", b"["))
        return bool(_FIELD.match(self._head))

    async def text(self) -> str:
        data = bytearray(self._head)
        async for chunk in self._chunks:
            data += chunk
        return data.decode("utf-8", "replace")

    async def put_together(self, stream: StreamAssembler, event_cap: int) -> Any:
        """Raises Broken if the events end too soon."""
        self._streamed = True
        source = EventSource(
            httpx.Response(200, headers=_EVENTS, content=self._until(stream, event_cap))
        )
        try:
            async for event in source.aiter_sse():
                self._pending = 0
                if not stream.closed and stream.add(event.event, event.data):
                    first = self._output[0] if self._output else self.seconds
                    self._output = first, self.seconds
        except MISSHAPEN:
            if not self._ended:
                raise
            raise Broken("the stream ended within an event") from None
        if not stream.complete:
            raise Broken(f"the stream ended without its closing event, {stream.closing}")
        return stream.whole()

    async def finish(self) -> None:
        """Whatever follows a stream's last event changes nothing."""
        if self._streamed and not self._ended:
            with suppress(Exception):
                async with asyncio.timeout(GRACE_SECONDS):
                    async for _ in self._chunks:
                        pass

    def timed(self, reply: Reply, *, asked: bool) -> Reply:
        """If a stream was `asked` for and the reply came whole, its first token came with it."""
        if not (asked or self._streamed):
            return replace(reply, latency=self.seconds)
        first, last = self._output or (self.seconds, self.seconds)
        speed = None
        if (tokens := reply.completion_tokens) is not None:
            # Reasoning that is not shown was done before the first token.
            shown = tokens - (0 if reply.reasoning else reply.reasoning_tokens or 0)
            spread = last > first and shown > 1
            speed = (shown - 1) / (last - first) if spread else tokens / max(self.seconds, 1e-6)
        return replace(reply, latency=self.seconds, first_token=first, tokens_per_second=speed)

    async def _until(self, stream: StreamAssembler, event_cap: int) -> AsyncIterator[bytes]:
        """`_pending` counts the bytes since the last event, which the decoder holds on to."""
        chunk, tail = self._head, b"\n"
        while True:
            seen = tail + chunk
            stray = _STRAY.search(seen)
            yield seen[len(tail) : stray.start() + 1] if stray else chunk
            if stream.closed or self._ended:
                return
            if stray:
                said = seen[stray.end() :].partition(b"\n\n")[0]
                raise StreamError(said.decode("utf-8", "replace"))
            if self._pending > event_cap:
                raise ResponseTooLarge
            chunk, tail = await anext(self._chunks, b""), seen[-6:]
            self._pending += len(chunk)
            if not chunk:  # some servers leave out the last blank line
                self._ended, chunk = True, b"\n\n"

    async def _capped(self) -> AsyncIterator[bytes]:
        async for chunk in self._answer.chunks:
            self.seconds = time.monotonic() - self._started
            self._room -= len(chunk)
            if self._room < 0:
                raise ResponseTooLarge
            if chunk:
                yield chunk

    async def _inflated(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        inflater, room = zlib.decompressobj(zlib.MAX_WBITS | 32), self._cap
        async for chunk in chunks:
            while piece := inflater.decompress(chunk, _PIECE):
                if (room := room - len(piece)) < 0:
                    raise ResponseTooLarge
                yield piece
                chunk = inflater.unconsumed_tail
