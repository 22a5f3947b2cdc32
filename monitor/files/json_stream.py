"""This module walks through JSON of any size without building its values."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_BLOCK = 1 << 16
_LONGEST_KEY, _LONGEST_SCALAR = 4096, 512
_SPACE = re.compile(rb"[ \t\r\n]*")
_SCALAR = re.compile(rb"[\w.+-]{1,%d}" % _LONGEST_SCALAR)
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


class NotJson(ValueError):
    pass


def object_count(text: Any) -> int:
    """Estimate how many objects a parser builds for this JSON. A scalar counts as a quarter."""
    brace, bracket, comma = "{[," if isinstance(text, str) else b"{[,"
    return text.count(brace) + text.count(bracket) + text.count(comma) // 4


class JsonStream:
    """A `JsonStream` is a position in JSON that is read from UTF-8, a block at a time.

    At each value, the caller takes its `members`, its `items` or the whole `value`, or skips it.
    Only brackets and quotes are checked within a whole value, so its parser must check the rest.
    """

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._block = self._levels = b""
        self._start = self._offset = 0
        self._depth = 0
        # These hold the state at the end of the last block: open brackets, an open string, an
        # escape.
        self._last_depth, self._in_text, self._escaped = 0, False, False
        if self._read_block() and self._block.startswith(b"\xef\xbb\xbf"):
            self._offset = 3

    @property
    def position(self) -> int:
        return self._start + self._offset

    def peek(self) -> bytes:
        """Skip white space, and return the next character, or nothing at the end."""
        while True:
            self._offset = _SPACE.match(self._block, self._offset).end()  # type: ignore[union-attr]
            if self._offset < len(self._block) or not self._read_block():
                return self._block[self._offset : self._offset + 1]

    def members(self) -> Iterator[str]:
        """Yield each key of an object, at the start of its value."""
        for _ in self._entries(b"{", b"}"):
            key = self.value(_LONGEST_KEY) if self.peek() == b'"' else None
            self._expect(b":")
            try:
                name = json.loads((key or b"").decode(errors="replace"))
            except json.JSONDecodeError:
                raise NotJson from None
            self.peek()
            yield name

    def items(self) -> Iterator[None]:
        """Yield at the start of each item of a list."""
        return self._entries(b"[", b"]")

    def value(self, limit: int) -> bytes | None:
        """Return the next value as it is written, or None if it has over `limit` bytes."""
        pieces, size = [], 0
        for piece in self._pieces():
            if (size := size + len(piece)) <= limit:
                pieces.append(piece)
        return b"".join(pieces) if size <= limit else None

    def skip(self) -> None:
        self.value(0)

    def _pieces(self) -> Iterator[bytes]:
        if self.peek() not in (b"{", b"[", b'"'):
            if len(self._block) - self._offset < _LONGEST_SCALAR:
                self._read_block()
            if not (scalar := _SCALAR.match(self._block, self._offset)):
                raise NotJson
            self._offset = scalar.end()
            yield scalar[0]
            return
        while not (end := self._levels.find(self._depth, self._offset) + 1):
            piece, self._offset = self._block[self._offset :], len(self._block)
            yield piece
            if not self._read_block():
                raise NotJson
        piece, self._offset = self._block[self._offset : end], end
        yield piece

    def _entries(self, opening: bytes, closing: bytes) -> Iterator[None]:
        self._expect(opening)
        self._depth += 1
        if self.peek() != closing:
            yield
            while self.peek() == b",":
                self._offset += 1
                self.peek()
                yield
        self._expect(closing)
        self._depth -= 1

    def _expect(self, character: bytes) -> None:
        if self.peek() != character:
            raise NotJson
        self._offset += 1

    def _read_block(self) -> bool:
        if not (block := self._read(_BLOCK)):
            return False
        self._block = self._block[self._offset :] + block
        self._levels = self._levels[self._offset :] + self._levels_of(block)
        self._start, self._offset = self.position, 0
        return True

    def _levels_of(self, block: bytes) -> bytes:
        """Return how many brackets and quotes are open after each byte. A value ends where the
        level falls back to what it was before the value."""
        plain = b"." + block[1:] if self._escaped else block
        plain = plain.replace(b"\\\\", b"..").replace(b'\\"', b"..")
        codes = np.frombuffer(plain, np.uint8)
        in_text = np.logical_xor.accumulate(codes == ord('"')) ^ self._in_text
        depths = np.cumsum(_STEPS.take(codes) * ~in_text, dtype=np.int32) + self._last_depth
        self._last_depth, self._in_text = int(depths[-1]), bool(in_text[-1])
        self._escaped = plain.endswith(b"\\")
        return (depths + in_text).clip(0, 255).astype(np.uint8).tobytes()
