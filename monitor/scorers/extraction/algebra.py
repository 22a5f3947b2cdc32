"""This module compares and evaluates formulas with math-verify, in a worker process."""

import json
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from monitor.scorers.workers import WorkerPool

CPU_SECONDS = 2.0
MAX_CHARS = 1000


class TooHard(TimeoutError):
    """The formula in the message is too long or too slow, so nobody knows whether it is right."""


_workers = WorkerPool(Path(__file__).with_name("algebra_process.py"), CPU_SECONDS, "math-verify")
_ask = lru_cache(4096)(_workers.ask)


def equal(expected: str, answer: str) -> bool:
    return _result("equal", expected, answer) is True


def value(formula: str) -> Decimal | None:
    digits = _result("value", formula)
    return None if digits is None else Decimal(digits)


def _result(question: str, *formulas: str) -> Any:
    line = _ask(question, *formulas) if max(map(len, formulas)) <= MAX_CHARS else ""
    if not line:
        raise TooHard(formulas[-1])
    return json.loads(line)
