"""This module defines the errors. Their messages are for the user, and need no traceback."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

from monitor.domain.text import one_line


class ShiftwatchError(Exception):
    """`ShiftwatchError` is the base of every error that shiftwatch raises on purpose.

    >>> issubclass(InputError, ShiftwatchError), issubclass(WorkError, ShiftwatchError)
    (True, True)
    """

    exit_status = 4


class InputError(ShiftwatchError, ValueError):
    """An `InputError` reports a bad policy, file or argument, as in `ShiftTest(epsilon=2)`."""

    exit_status = 2


class WorkError(ShiftwatchError):
    """A `WorkError` reports that good input could not be worked on, as when `gate("policy.yaml")`
    gets no reply from an endpoint."""


class WorkerLost(WorkError):
    """A worker went away in mid-round. Its calls may have been paid for."""


def explain(error: BaseException, what: str) -> ShiftwatchError:
    """Return any error as a `ShiftwatchError`. An unexpected one says where it was raised."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ShiftwatchError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
    return WorkError(f"{what} failed with {type(error).__name__}{place}: {one_line(str(error))}")


def suggest(word: str, known: Iterable[str]) -> str:
    """Return advice for an unknown name: the closest known name, or else all of them."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"use one of: {', '.join(names)}" if names else "remove it"
