"""This module limits what an export of spans may cost, and what is read of each span.

A *value* is an attribute, an event, a link, or an item of a list or an object at any depth, also
within JSON that an attribute holds as text. Values cost memory and time that bytes do not show: an
empty one takes two bytes, and far less once it is compressed.
"""

import re
from typing import NamedTuple

from monitor.domain.traffic import TooLarge
from monitor.files.json_stream import object_count

MAX_SENT_BYTES = 64 << 20
MAX_SPAN_BYTES, MAX_SPAN_VALUES = 16 << 20, 250_000
MAX_HEAD_BYTES, MAX_HEADS_BYTES = 1 << 20, 16 << 20
"""A head is a resource or a scope. The second limit is for all different heads of an export."""
MAX_TEXT_BYTES, MAX_TEXT_VALUES = 4 << 20, 50_000
"""A longer text is not read. No row could hold it, even without its escapes."""
MAX_VECTOR = 256
"""A longer list of floats is taken for an embedding, and is not read."""

_JSON = re.compile(r'\s*[\[{"]')
_BYTES_PER_VALUE, _VALUES_PER_STEP = 256, 4


class Limits(NamedTuple):
    """These limits are for a whole export. `size` is in bytes, decompressed. Scopes and resources
    count among the `spans`, and `largest` is the size limit for any one of them."""

    size: int
    largest: int
    spans: int
    calls: int
    values: int


LIMITS = Limits(256 << 20, MAX_SPAN_BYTES, 100_000, 32_768, 6_000_000)
SMALL = Limits(8 << 20, 256 << 10, 5000, 1024, 200_000)
"""An export within these limits takes so little time that others can wait for it."""


class ExportCounter:
    """This counter raises TooLarge as soon as an export passes one of its limits."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._spans = self._calls = self._values = 0

    def step(self) -> None:
        """Count a field outside of the spans, which takes as long as several values."""
        self.spend(_VALUES_PER_STEP)

    def spend(self, values: int = 0, *, spans: int = 0, calls: int = 0) -> None:
        self._values += values
        self._spans += spans
        self._calls += calls
        limits = self._limits
        if self._values > limits.values:
            what = f"{limits.values:,} attributes and values within them"
        elif self._spans > limits.spans:
            what = f"{limits.spans:,} spans, scopes and resources"
        elif self._calls > limits.calls:
            what = f"{limits.calls:,} calls of a model"
        else:
            return
        raise TooLarge(f"a request takes {what}; send smaller batches")


class Oversized(Exception):
    """A span, a scope or a resource has too many values to be decoded."""


class Unread(Exception):
    """An attribute is too large to be read."""


class ValueCounter:
    """This counter counts the values of one span, scope or resource while that is decoded.

    A text that is too large by itself is left unread. Texts that are too large only together make
    the span `damaged` as well, or else a long reply could decide whether its request is read.

    `values` were decoded. `steps` is the time taken to count or parse the rest, in values.
    `nested` values are within texts, and cost nothing unless the span is a call.
    """

    def __init__(self) -> None:
        self.values = self.steps = self.nested = self._size = 0
        self.damaged = False

    def count(self, values: int) -> None:
        self.values += values
        if self.values > MAX_SPAN_VALUES:
            raise Oversized

    def step(self) -> None:
        """Count a field of protobuf that is yet to be decoded. Most values have two."""
        self.steps += 2
        if self.steps > 4 * MAX_SPAN_VALUES:
            raise Oversized

    def admits(self, size: int) -> bool:
        """Return whether a text of that many bytes is to be read."""
        if size > MAX_TEXT_BYTES:
            return False
        if self._size + size > 2 * MAX_TEXT_BYTES:
            self.damaged = True
            return False
        self._size += size
        return True

    def checked(self, text: str) -> str:
        """Return the text. Raise Unread if it is JSON with too many values."""
        if not _JSON.match(text):
            return text
        if (values := object_count(text) + len(text) // _BYTES_PER_VALUE) > MAX_TEXT_VALUES:
            raise Unread
        if self.nested + values > 3 * MAX_TEXT_VALUES:
            self.damaged = True
            raise Unread
        self.nested += values
        return text
