"""This module writes a file so that it is complete or absent, whatever fails on the way."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_file(path: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yield a draft to write, which replaces the file only if the block raises nothing.

    A pipe or a device, such as `/dev/stdout`, has no draft. Without `replace`, a path that exists
    raises FileExistsError.
    """
    if not replace and os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
    if path.exists() and not path.is_file():
        yield path
        return
    target = path.resolve()
    # The suffix stays, since some writers choose their format by it.
    draft = target.with_name(f".draft-{secrets.token_hex(6)}{path.suffix}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())  # A full disk may show only now.
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, text: str, *, replace: bool = True) -> None:
    with atomic_file(path, replace=replace) as draft:
        draft.write_text(text, encoding="utf-8")
