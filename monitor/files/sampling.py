"""This module draws rows at random from a file of any size, in one pass and bounded memory.

Each row gets a random key between 0 and 1, and rows whose keys are below some share are kept. Keys
depend only on the rows' order, so a file always gives the same sample, and much the same once it
has grown. In a batch they depend on `custom_id`, so a request and its reply are drawn together.
"""

import hashlib
import heapq
import io
import random
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, islice
from typing import IO, NamedTuple
from weakref import WeakValueDictionary

from monitor.domain.errors import InputError
from monitor.files.layout import Layout, Row
from monitor.files.raw_rows import RawRow, RawRows, raw_rows
from monitor.files.rows import read_rows
from monitor.files.source import FileSource

SAMPLE_ROWS = 10_000
_MIN_BYTES, _BYTES_PER_ROW = 64 << 20, 4 << 10
_HEAD_ROWS = 100


class _SampledRow(NamedTuple):
    """A sampled row's `rank` is its negated random key, so that a heap pops the highest key."""

    rank: float
    position: int
    place: int | str
    text: bytes


class Excerpt(FileSource):
    """An `Excerpt` is some of a file's rows, as a file in memory. Its `rows` keep their places."""

    def __init__(self, sample: "RowSample", drawn: Sequence[_SampledRow]) -> None:
        super().__init__(sample.source.path)
        self.is_gzip = self.is_pipe = False
        self.count, self._records, self._drawn = len(drawn), sample.records, drawn
        texts = [sample.records.header.encode(), *(row.text for row in drawn)]
        self._starts = list(accumulate((text.count(b"\n") for text in texts), initial=1))[1:-1]
        self._text = b"".join(texts)
        if sample.encoding:  # The readers will decode it with that encoding.
            self._text = self._text.decode().encode(sample.encoding)
        self._line = re.compile(rf"\A{re.escape(str(self.path))}:(\d+)")

    @property
    def suffix(self) -> str:
        return self._records.suffix

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        yield io.BytesIO(self._text)

    def rows(self, layout: Layout) -> Iterator[Row]:
        try:
            for row in read_rows(self, layout) if self.count else ():
                row.place = self._line.sub(self._place, row.place)
                yield row
        except InputError as error:
            raise type(error)(self._line.sub(self._place, str(error))) from None

    def _place(self, line: re.Match[str]) -> str:
        if not (index := bisect_right(self._starts, int(line[1]))):
            return line[0]  # The line is in the header.
        return f"{self.path}{self._records.place.format(self._drawn[index - 1].place)}"


@dataclass(eq=False)
class RowSample:
    """A `RowSample` holds those of a file's `total` rows whose random keys are below `share`."""

    source: FileSource
    encoding: str | None
    records: RawRows
    share: float = 1.0
    total: int = 0
    drawn: list[_SampledRow] = field(default_factory=list)

    def file(self, share: float = 1.0) -> FileSource:
        """Return a file of the sampled rows whose random keys are below `share`. If all rows are,
        return the source itself, provided that its usual reader can take it."""
        if min(share, self.share) == 1 and not self.records.too_large:
            return self.source
        drawn = (row for row in self.drawn if -row.rank < share)
        return Excerpt(self, sorted(drawn, key=lambda row: row.position))


_live_samples: WeakValueDictionary[object, RowSample] = WeakValueDictionary()


def draw_sample(source: FileSource, layout: Layout, size: int) -> RowSample | None:
    """Return a sample of up to `size` rows, or fewer if they are long. It is reused while it lives.
    None leaves the file to its usual reader, which explains faults better."""
    key: object = object()
    with suppress(OSError):
        if not source.is_pipe:
            stat = source.path.stat()
            key = stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_size, layout.encoding, size
    if cached := _live_samples.get(key):
        return replace(cached, source=source)  # The path may be spelled differently.
    sample = None
    try:
        if raw := raw_rows(source.streamed(), layout):
            sample = RowSample(source, layout.encoding, raw._replace(rows=()))
            _fill(sample, iter(raw.rows), size)
            _live_samples[key] = sample
    except InputError:
        if sample and (sample.share < 1 or sample.records.too_large):
            raise
        return None
    return sample


def _fill(sample: RowSample, rows: Iterator[RawRow], size: int) -> None:
    head = list(islice(rows, _HEAD_ROWS))
    # A batch has each `custom_id` at most twice. A log may use that name for something else.
    batched = max(Counter(batch_id for *_, batch_id in head).values(), default=0) <= 2
    room, drawn, rng = max(_MIN_BYTES, size * _BYTES_PER_ROW), sample.drawn, random.Random(0)
    for sample.total, (place, text, batch_id) in enumerate(chain(head, rows), 1):
        key = _random_key(batch_id) if batched and batch_id else rng.random()
        if key >= sample.share:
            continue
        data = (text if isinstance(text, str) else text()).removesuffix("\n").encode() + b"\n"
        heapq.heappush(drawn, _SampledRow(-key, sample.total, place, data))
        room -= len(data)
        while drawn and (len(drawn) > size or room < 0 or -drawn[0].rank >= sample.share):
            evicted = heapq.heappop(drawn)
            sample.share, room = -evicted.rank, room + len(evicted.text)


def _random_key(batch_id: str) -> float:
    digest = hashlib.blake2b(batch_id.encode(errors="replace"), digest_size=6).digest()
    return int.from_bytes(digest) / (1 << 48)


def needed_size(source: FileSource, layout: Layout, limit: int) -> int | None:
    """Return a sample size if the file is too large to read whole, as with over `limit` rows. A
    pipe is always left to its usual reader."""
    size = None
    with suppress(InputError):  # Whoever reads the file meets the error again.
        if not source.is_pipe and (raw := raw_rows(streamed := source.streamed(), layout)):
            size = limit if raw.too_large else None
            if streamed.exceeds(2 * limit) and next(islice(raw.rows, limit, None), None):
                size = SAMPLE_ROWS
    return size


def sampled_rows(
    files: Sequence[tuple[FileSource, Layout]], size: int | None, thinned: float = 1.0
) -> tuple[Iterator[Row], list[str]]:
    """Return the same share of each file's rows, and a note on each file that was sampled. The
    share is the largest that keeps each within `size` rows, times `thinned`."""
    samples = [draw_sample(source, layout, size) if size else None for source, layout in files]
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
