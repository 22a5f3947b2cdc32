"""This module opens a request's body as a stream, and decompresses only what is read."""

import io
import zlib
from collections.abc import Iterator
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.domain.traffic import TooLarge

_BLOCK = 1 << 16
_GZIP = 16 + zlib.MAX_WBITS
_MAX_MEMBERS = 10_000
_BROKEN = "the body is not whole gzip; send it again"


def open_body(body: bytes, encoding: str, limit: int) -> io.BufferedReader:
    """Return the content. A read past `limit` bytes raises TooLarge, and bad gzip InputError."""
    if encoding not in ("identity", "gzip"):
        raise InputError(f"the encoding {one_line(encoding, 20)!r} is not read; use gzip, or none")
    blocks = (body[start : start + _BLOCK] for start in range(0, len(body), _BLOCK))
    content = _Content(_inflated(blocks) if encoding == "gzip" else blocks, limit)
    return io.BufferedReader(content, _BLOCK)


def skip(file: io.BufferedIOBase, size: int) -> bool:
    """Pass over that many bytes, and return whether there were as many."""
    while size and (block := file.read(min(size, _BLOCK))):
        size -= len(block)
    return not size


def _inflated(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield decompressed blocks. Gzip may have several members, one after another."""
    rest = b""
    for _ in range(_MAX_MEMBERS):
        if not (rest := rest or next(blocks, b"")):
            return
        member = zlib.decompressobj(_GZIP)
        while not member.eof:
            rest = rest or next(blocks, b"")
            try:
                block = member.decompress(rest, _BLOCK)
            except zlib.error:
                raise InputError(_BROKEN) from None
            if block:
                yield block
            elif not rest:
                raise InputError(_BROKEN)
            rest = member.unused_data if member.eof else member.unconsumed_tail
    raise TooLarge(f"the body's gzip has {_MAX_MEMBERS:,} members; compress it in one piece")


class _Content(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes], limit: int) -> None:
        self._blocks, self._limit = blocks, limit
        self._block, self._position = b"", 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        block = self._block or next(self._blocks, b"")
        size = min(len(block), len(buffer))
        buffer[:size], self._block = block[:size], block[size:]
        self._position += size
        if self._position > self._limit:
            problem = f"a request takes {self._limit >> 20} MiB once it is decompressed"
            raise TooLarge(f"{problem}; send smaller ones")
        return size
