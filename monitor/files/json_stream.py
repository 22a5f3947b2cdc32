"""Walking through JSON of any size without building its values."""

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


def weight(text: Any) -> int:
    """Return about how many objects a parser builds for this JSON, as text or as bytes. A value
    that is no list or object counts as a quarter of one."""
    brace, bracket, comma = "{[," if isinstance(text, str) else b"{[,"
    return text.count(brace) + text.count(bracket) + text.count(comma) // 4


class JsonStream:
    """A position in JSON that is read from UTF-8, a block at a time.

    At each value, the caller takes its `members`, its `items` or the whole `value`, or skips it.
    Only a whole value's brackets and quotes are looked at, so whoever parses it checks the rest.
    """

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._block = self._levels = b""
        self._start = self._at = 0
        self._depth = 0
        # These tell of the end of the last block that was read.
        self._last_depth, self._in_text, self._escaped = 0, False, False
        if self._more() and self._block.startswith(b"\xef\xbb\xbf"):
            self._at = 3

    @property
    def position(self) -> int:
        return self._start + self._at

    def peek(self) -> bytes:
        """Go to the next character that is no space, and return it. At the end there is none."""
        while True:
            self._at = _SPACE.match(self._block, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._block) or not self._more():
                return self._block[self._at : self._at + 1]

    def members(self) -> Iterator[str]:
        """Yield each key of an object, at the start of its value."""
        for _ in self._entries(b"{", b"}"):
            key = self.value(_LONGEST_KEY) if self.peek() == b'"' else None
            self._pass(b":")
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
        """Return the next value as it is written, or None if it has more bytes than that."""
        kept, size = [], 0
        for piece in self._pieces():
            if (size := size + len(piece)) <= limit:
                kept.append(piece)
        return b"".join(kept) if size <= limit else None

    def skip(self) -> None:
        self.value(0)

    def _pieces(self) -> Iterator[bytes]:
        if self.peek() not in (b"{", b"[", b'"'):
            if len(self._block) - self._at < _LONGEST_SCALAR:
                self._more()
            if not (scalar := _SCALAR.match(self._block, self._at)):
                raise NotJson
            self._at = scalar.end()
            yield scalar[0]
            return
        while not (end := self._levels.find(self._depth, self._at) + 1):
            piece, self._at = self._block[self._at :], len(self._block)
            yield piece
            if not self._more():
                raise NotJson
        piece, self._at = self._block[self._at : end], end
        yield piece

    def _entries(self, opening: bytes, closing: bytes) -> Iterator[None]:
        self._pass(opening)
        self._depth += 1
        if self.peek() != closing:
            yield
            while self.peek() == b",":
                self._at += 1
                self.peek()
                yield
        self._pass(closing)
        self._depth -= 1

    def _pass(self, character: bytes) -> None:
        if self.peek() != character:
            raise NotJson
        self._at += 1

    def _more(self) -> bool:
        if not (block := self._read(_BLOCK)):
            return False
        self._block = self._block[self._at :] + block
        self._levels = self._levels[self._at :] + self._levels_of(block)
        self._start, self._at = self.position, 0
        return True

    def _levels_of(self, block: bytes) -> bytes:
        """Return how many brackets and quotes are open after each byte. So a value ends where the
        level is back at its own."""
        plain = b"." + block[1:] if self._escaped else block
        plain = plain.replace(b"\\\\", b"..").replace(b'\\"', b"..")
        codes = np.frombuffer(plain, np.uint8)
        in_text = np.logical_xor.accumulate(codes == ord('"')) ^ self._in_text
        depths = np.cumsum(_STEPS.take(codes) * ~in_text, dtype=np.int32) + self._last_depth
        self._last_depth, self._in_text = int(depths[-1]), bool(in_text[-1])
        self._escaped = plain.endswith(b"\\")
        return (depths + in_text).clip(0, 255).astype(np.uint8).tobytes()
