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

_lock = threading.Lock()
_process: subprocess.Popen[str] | None = None


def equal(expected: str, answer: str) -> bool:
    """False too if it cannot be shown within the limits."""
    return _ask("equal", expected, answer) is True


def value(formula: str) -> Decimal | None:
    found = _ask("value", formula)
    return None if found is None else Decimal(found)


@lru_cache(4096)
def _ask(question: str, *formulas: str) -> Any:
    global _process
    if any(len(formula) > MAX_CHARS for formula in formulas):
        return None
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
        return json.loads(line) if line else None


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
