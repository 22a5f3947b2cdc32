"""A pipe that can be read more than once, because what has come through it is kept on disk."""

import io
import os
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from monitor.domain.errors import InputError

MAX_PIPE_BYTES = 16 << 30


class Pipe:
    """It is drained only as far as someone has read, so an endless one can still be refused."""

    def __init__(self, path: Path) -> None:
        self._path, self._size = path, 0
        self._pipe = path.open("rb", buffering=0)
        weakref.finalize(self, self._pipe.close)
        self._copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as this
        weakref.finalize(self, self._copy.close)

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self))

    def fill(self, end: int) -> int:
        """Copy until there are `end` bytes, or no more. Returns how many there are."""
        while self._size < end and not self._pipe.closed:
            if chunk := self._pipe.read(1 << 16):
                self._keep(chunk)
            else:
                self._pipe.close()
        return self._size

    def read(self, size: int, position: int) -> bytes:
        self.fill(position + 1)
        return os.pread(self._copy.fileno(), size, position)

    def _keep(self, chunk: bytes) -> None:
        if self._size + len(chunk) > MAX_PIPE_BYTES:
            raise InputError(f"{self._path}: is over the 16 GiB limit for a pipe; use a file")
        try:
            while chunk:
                written = self._copy.write(chunk)
                self._size, chunk = self._size + written, chunk[written:]
        except OSError as error:
            raise InputError(
                f"{self._path}: cannot keep a copy of the pipe in {tempfile.gettempdir()} "
                f"({error.strerror}); set TMPDIR to a folder with room, or use a file"
            ) from None


class _Reader(io.RawIOBase):
    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._position = pipe, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pipe.read(len(buffer), self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self._pipe.fill(sys.maxsize)
        self._position = offset
        return offset
