"""A pipe is copied to a temporary file, so that it can be read more than once."""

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
    """The copy grows only as far as someone has read. So `send` can post the rows of a pipe that
    never ends, and a pipe of nonsense is refused at once."""

    def __init__(self, path: Path) -> None:
        self._path, self._pipe = path, path.open("rb", buffering=0)
        weakref.finalize(self, self._pipe.close)
        self.copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the pipe
        weakref.finalize(self, self.copy.close)

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_Cursor(self))

    def fill(self, size: int) -> int:
        """Copy until there are `size` bytes or the pipe ends, and return how many there are."""
        try:
            while self.copy.tell() < size and not self._pipe.closed:
                if not (chunk := self._pipe.read(1 << 16)):
                    self._pipe.close()
                if self.copy.tell() + len(chunk) > MAX_PIPE_BYTES:
                    problem = "is over the 16 GiB limit for a pipe; use a file"
                    raise InputError(f"{self._path}: {problem}")
                while chunk:
                    chunk = chunk[self.copy.write(chunk) :]
        except OSError as error:
            raise InputError(
                f"{self._path}: cannot keep a copy of the pipe in {tempfile.gettempdir()} "
                f"({error.strerror}); set TMPDIR to a folder with room, or use a file"
            ) from None
        return self.copy.tell()


class _Cursor(io.RawIOBase):
    """A cursor is one reader's position in the copy, which has no name to be reopened by."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._position = pipe, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def readinto(self, buffer: Any) -> int:
        self._pipe.fill(self._position + 1)
        self._position += (size := os.preadv(self._pipe.copy.fileno(), [buffer], self._position))
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence != os.SEEK_SET:
            offset += self._position if whence == os.SEEK_CUR else self._pipe.fill(sys.maxsize)
        self._position = offset
        return offset
