"""This module keeps standard output for a command's results.

A user's scorer may print, start a subprocess or call a C library that prints. All of them write to
file descriptor 1, so that is pointed at standard error, and the results go to a copy of it.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any, TextIO

_NAMES = ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_results: ContextVar[TextIO | None] = ContextVar("results", default=None)


def results() -> TextIO:
    """Return where a command's results go."""
    return _results.get() or sys.stdout


@contextmanager
def reserved(arguments: dict[str, Any], *, give_back: bool) -> Iterator[None]:
    """Send all output to standard error, except what is written to `results()`. If one of the
    command's `arguments` is a path like /dev/stdout, point it at the results too.

    A process that is about to end should not `give_back` the descriptor: threads, exit handlers
    and the buffers of C libraries may still write to it.
    """
    with ExitStack() as stack:
        stream: TextIO = sys.stdout
        if stream and sys.stderr:  # A stream that was closed at the start is None.
            stream.flush()
            copy = os.dup(1)
            stack.callback(os.close, copy)
            os.dup2(2, 1)
            if give_back:
                stack.callback(os.dup2, copy, 1)
                stack.callback(stream.flush)
            if sys.stdout is sys.__stdout__:
                stream = os.fdopen(copy, "w", -1, stream.encoding, stream.errors, closefd=False)
                stack.enter_context(stream)
            for name, value in arguments.items():
                if str(value) in _NAMES:
                    arguments[name] = type(value)(f"/dev/fd/{copy}")
        stack.callback(_results.reset, _results.set(stream))
        stack.enter_context(redirect_stdout(sys.stderr))
        yield
