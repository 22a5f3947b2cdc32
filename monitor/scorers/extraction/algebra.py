"""Equal maths, decided by math-verify in a process of its own.

A short formula can take hours to evaluate, within one call that no thread can interrupt. So the
process ends itself when a question has used up its time, and the next question starts another.
"""

import json
import os
import subprocess
import sys
import threading
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from monitor.domain.errors import WorkError

CPU_SECONDS = 2.0
MAX_CHARS = 1000


class TooHard(TimeoutError):
    """A formula is past the limits, so nobody knows whether it is right."""

    def __init__(self, formula: str) -> None:
        super().__init__(formula)
        self.formula = formula


_lock = threading.Lock()
_process: subprocess.Popen[str] | None = None


def equal(expected: str, answer: str) -> bool:
    """This raises `TooHard` if the limits do not let it tell."""
    return _result("equal", expected, answer) is True


def value(formula: str) -> Decimal | None:
    """This raises `TooHard` if the limits do not let it tell."""
    found = _result("value", formula)
    return None if found is None else Decimal(found)


def _result(question: str, *formulas: str) -> Any:
    line = _ask(question, *formulas) if max(map(len, formulas)) <= MAX_CHARS else ""
    if not line:
        raise TooHard(formulas[-1])
    return json.loads(line)


@lru_cache(4096)
def _ask(question: str, *formulas: str) -> str:
    """The line that the process answers with is empty if the question ended it."""
    global _process
    with _lock:
        process, _process, line = _process, None, ""
        if process is None or process.poll() is not None:
            process = _start()
        try:
            assert process.stdin and process.stdout
            print(json.dumps([question, *formulas]), file=process.stdin, flush=True)
            line = process.stdout.readline()
        finally:  # if this thread is interrupted, its answer must not go to the next question
            if line:
                _process = process
            else:
                process.kill()
                process.communicate()
        return line


def _start() -> subprocess.Popen[str]:
    """It reads what models wrote, so it is given no keys."""
    script = Path(__file__).with_name("algebra_process.py")
    process = subprocess.Popen(
        [sys.executable, "-P", script, str(CPU_SECONDS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env={"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C lets the round in flight finish
    )
    assert process.stdout
    if not process.stdout.readline():
        process.communicate()
        raise WorkError("math-verify does not start; see why with: python -c 'import math_verify'")
    return process
