"""The process behind `algebra`. It answers one JSON line with another, until its input ends."""

import json
import re
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

MAX_BYTES = 2 << 30
_SIGNS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "∪": r"\cup ", "×": r"\times ", "·": r"\cdot ", "−": "-"}
    | {"≤": r"\le ", "≥": r"\ge ", "±": r"\pm ", "²": "^2", "³": "^3"}
)


def read(formula: str) -> list[Any]:
    """As LaTeX only: math-verify's other reader hands its text to `eval`."""
    text = re.sub(r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]*)\)|(\w+))", r"\\sqrt{\1\2}", formula)
    text = re.sub(r"(?<![\\a-z])pi\b", r"\\pi ", text).translate(_SIGNS)
    return parse(
        f"\\boxed{{{text}}}",
        [LatexExtractionConfig(boxed_match_priority=0)],
        extraction_mode="first_match",
        parsing_timeout=None,
    )


def equal(expected: str, answer: str) -> bool:
    return verify(read(expected), read(answer), timeout_seconds=None)


def value(formula: str) -> str | None:
    number = read(formula)[0].doit().evalf(30)
    return str(number) if number.is_Float and abs(number) < 1e300 else None


def serve(seconds: float) -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a daemon that is stopping finishes its round
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    equal(r"\frac{\sqrt{2}}{x+1}", r"(1, 2^3]")  # the first call loads much more
    print("ready", flush=True)
    for line in sys.stdin:
        question, *formulas = json.loads(line)
        # Nothing handles this signal, so it ends the process wherever it is. It counts processor
        # time, so a busy machine gives the same scores.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        result = None
        with suppress(Exception):
            result = equal(*formulas) if question == "equal" else value(*formulas)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
