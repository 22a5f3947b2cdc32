"""The exception tree. Messages are written for the user and shown without a traceback."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

from monitor.domain.text import one_line


class ShiftwatchError(Exception):
    """Base of every error that shiftwatch raises on purpose."""

    exit_status = 4


class InputError(ShiftwatchError, ValueError):
    """A bad policy, file or argument."""

    exit_status = 2


class WorkError(ShiftwatchError):
    """The input was fine, but the work could not be done."""


class WorkerLost(WorkError):
    """A worker went away in mid-round. Its calls may have been paid for."""


def explain(error: BaseException, what: str) -> ShiftwatchError:
    """Any error as one of ours. One that nobody expected says where it was raised."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ShiftwatchError):
        return error
    frames = traceback.extract_tb(error.__traceback__)
    place = f" at {Path(frames[-1].filename).name} line {frames[-1].lineno}" if frames else ""
    return WorkError(f"{what} failed with {type(error).__name__}{place}: {one_line(str(error))}")


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the closest known one, or else all of them."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"did you mean {close[0]!r}?"
    return f"use one of: {', '.join(names)}" if names else "remove it"
