"""Rows drawn at random from all over a file of any size, in one pass and in bounded memory.

Each row gets a lot between 0 and 1, and those whose lots are below some share are kept. The lots go
by the rows' order alone, so the same file gives the same sample, and one that has grown much the
same. In a batch they go by `custom_id`, so a request and its reply are drawn together.
"""

import hashlib
import heapq
import io
import random
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice
from typing import IO, NamedTuple
from weakref import WeakValueDictionary

from monitor.domain.errors import InputError
from monitor.files.layout import Layout, Row
from monitor.files.records import Record, Records, records_of
from monitor.files.rows import read_rows
from monitor.files.source import FileSource

SAMPLE_ROWS = 10_000
_LEAST_BYTES, _BYTES_A_ROW = 64 << 20, 4 << 10
_LOOKED_AT = 100


class _Drawn(NamedTuple):
    """`rank` is the lot's negative, so that a heap has the highest lot first."""

    rank: float
    position: int
    place: int | str
    text: bytes


class Excerpt(FileSource):
    """Some of a file's rows, as a file in memory. `rows` tells their places in the whole."""

    def __init__(self, sample: "RowSample", drawn: Sequence[_Drawn]) -> None:
        super().__init__(sample.source.path)
        self.is_gzip = self.is_pipe = False
        self.count, self._records, self._drawn = len(drawn), sample.records, drawn
        texts = [sample.records.header.encode(), *(row.text for row in drawn)]
        self._starts = list(accumulate((text.count(b"\n") for text in texts), initial=1))[1:-1]
        self._text = b"".join(texts)
        if sample.encoding:  # the readers will take it for that
            self._text = self._text.decode().encode(sample.encoding)
        self._line = re.compile(rf"\A{re.escape(str(self.path))}:(\d+)")

    @property
    def suffix(self) -> str:
        return self._records.suffix

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return io.BytesIO(self._text)

    def rows(self, layout: Layout) -> Iterator[Row]:
        try:
            for row in read_rows(self, layout) if self.count else ():
                row.place = self._line.sub(self._place, row.place)
                yield row
        except InputError as error:
            raise type(error)(self._line.sub(self._place, str(error))) from None

    def _place(self, line: re.Match[str]) -> str:
        if not (index := bisect_right(self._starts, int(line[1]))):
            return line[0]  # the header
        return f"{self.path}{self._records.place.format(self._drawn[index - 1].place)}"


@dataclass(eq=False)
class RowSample:
    """It has those of a file's `total` rows whose lots are below `share`."""

    source: FileSource
    encoding: str | None
    records: Records
    share: float = 1.0
    total: int = 0
    drawn: list[_Drawn] = field(default_factory=list)

    def file(self, share: float = 1.0) -> FileSource:
        """Return the rows whose lots are below that share too. If all are, it is the file itself,
        provided that its usual reader can take it."""
        if min(share, self.share) == 1 and not self.records.only_so:
            return self.source
        drawn = (row for row in self.drawn if -row.rank < share)
        return Excerpt(self, sorted(drawn, key=lambda row: row.position))


_held: WeakValueDictionary[object, RowSample] = WeakValueDictionary()


def draw(source: FileSource, layout: Layout, size: int) -> RowSample | None:
    """Return up to `size` rows, or fewer if they are long. None leaves the file to its reader,
    which words better what is wrong. While a sample is held, its file is not read again."""
    key: object = object()
    with suppress(OSError):
        if not source.is_pipe:
            stat = source.path.stat()
            key = stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_size, layout.encoding, size
    if held := _held.get(key):
        return replace(held, source=source)  # the path may be written otherwise
    sample = None
    try:
        if records := records_of(source.streamed(), layout):
            sample = RowSample(source, layout.encoding, records._replace(rows=()))
            _fill(sample, iter(records.rows), size)
            _held[key] = sample
    except InputError:
        if sample and (sample.share < 1 or sample.records.only_so):
            raise
        return None
    return sample


def _fill(sample: RowSample, rows: Iterator[Record], size: int) -> None:
    head = list(islice(rows, _LOOKED_AT))
    # A log may have a column of that name for something else.
    batched = max(Counter(batch_id for *_, batch_id in head).values(), default=0) <= 2
    room, drawn, lots = max(_LEAST_BYTES, size * _BYTES_A_ROW), sample.drawn, random.Random(0)
    for sample.total, (place, text, batch_id) in enumerate(chain(head, rows), 1):
        lot = _lot_of(batch_id) if batched and batch_id else lots.random()
        if lot >= sample.share:
            continue
        data = (text if isinstance(text, str) else text()).removesuffix("\n").encode() + b"\n"
        heapq.heappush(drawn, _Drawn(-lot, sample.total, place, data))
        room -= len(data)
        while drawn and (len(drawn) > size or room < 0 or -drawn[0].rank >= sample.share):
            dropped = heapq.heappop(drawn)
            sample.share, room = -dropped.rank, room + len(dropped.text)


def _lot_of(batch_id: str) -> float:
    digest = hashlib.blake2b(batch_id.encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest) / (1 << 48)


def needed_size(source: FileSource, layout: Layout, limit: int) -> int | None:
    """Return the size of the sample without which the file could not be read, if there is one. It
    may have `limit` rows. A pipe may never end, so it is left to its reader."""
    size = None
    with suppress(InputError):  # whoever reads the file meets it again
        if not source.is_pipe and (records := records_of(streamed := source.streamed(), layout)):
            size = limit if records.only_so else None
            if streamed.exceeds(2 * limit) and next(islice(records.rows, limit, None), None):
                size = SAMPLE_ROWS
    return size


def sampled_rows(
    files: Sequence[tuple[FileSource, Layout]], size: int | None, thinned: float = 1.0
) -> tuple[Iterator[Row], list[str]]:
    """Return the rows of the files, or the same share of each, and a note on each that was cut. The
    share is the most that keeps each within `size` rows, times `thinned`."""
    samples = [draw(source, layout, size) if size else None for source, layout in files]
    share = thinned * min((sample.share for sample in samples if sample), default=1.0)
    rows, notes = [], []
    for (source, layout), sample in zip(files, samples, strict=True):
        file = sample.file(share) if sample else source
        rows.append(file.rows(layout) if isinstance(file, Excerpt) else read_rows(file, layout))
        if sample and isinstance(file, Excerpt) and file.count < sample.total:
            notes.append(
                f"only a sample of {source.path} is read: {file.count:,} of its {sample.total:,} "
                "rows, drawn at random from all over it; `prompts.sample` sets the most"
            )
    return chain(*rows), notes
