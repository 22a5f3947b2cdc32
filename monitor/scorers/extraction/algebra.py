"""Equal maths, decided by math-verify in a process of its own."""

import json
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from monitor.scorers.limited import Limited

CPU_SECONDS = 2.0
MAX_CHARS = 1000


class TooHard(TimeoutError):
    """A formula is past the limits, so nobody knows whether it is right."""

    def __init__(self, formula: str) -> None:
        super().__init__(formula)
        self.formula = formula


_process = Limited(Path(__file__).with_name("algebra_process.py"), CPU_SECONDS, "math-verify")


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
    return _process.ask(question, *formulas)
