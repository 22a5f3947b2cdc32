"""This module keeps a file's scores on disk, from where they can be read in any order."""

import os
import tempfile
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monitor.betting.state import Array
from monitor.domain.errors import InputError

CHUNK = 200
MAX_SPILLED_BYTES = 16 << 30


@dataclass(frozen=True)
class Spill:
    """A `Spill` has the scores of a file's pairs, each of one `shape`, and each pair's row."""

    descriptor: int
    shape: tuple[int, ...]
    rows: Array
    checksum: int

    def shuffled(self, seed: int) -> Array:
        """Return a random order, which is the same for the same seed and scores.

        The scores have a part in the seed, because sorted files of one length are nearly equal. If
        they all got one order, and that was an unlucky one, each would raise a false alarm.
        """
        return np.random.default_rng([seed % 2**64, self.checksum]).permutation(len(self.rows))

    def chunks(self, order: Array | range) -> Iterator[Array]:
        size = 8 * int(np.prod(self.shape))
        for start in range(0, len(order), CHUNK):
            pairs = order[start : start + CHUNK]
            data = bytearray().join(os.pread(self.descriptor, size, pair * size) for pair in pairs)
            yield np.frombuffer(data).reshape(-1, *self.shape)


@contextmanager
def spilled(chunks: Iterable[tuple[Sequence[int], Array]], source: Path) -> Iterator[Spill]:
    """Write each chunk's scores to a temporary file, which lasts as long as the block."""
    rows, checksum = array("q"), 0
    shape: tuple[int, ...] = ()
    with tempfile.TemporaryFile() as file:
        for numbers, scores in chunks:
            data, shape = scores.astype(np.float64).tobytes(), scores.shape[1:]
            checksum = zlib.crc32(data, checksum)
            rows.extend(numbers)
            file.write(data)
            if file.tell() > MAX_SPILLED_BYTES:
                raise InputError(
                    f"{source}: its scores take over 16 GiB; use a sample of its rows, or pass "
                    "--in-order if they are in the order of time"
                )
        file.flush()
        yield Spill(file.fileno(), shape, np.asarray(rows), checksum)
