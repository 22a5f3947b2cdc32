"""This module sets two episodes side by side, as short lists of steps."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from monitor.domain.episodes import calls_in
from monitor.domain.examples import unescaped
from monitor.domain.messages import Outcome, Reply
from monitor.domain.text import both_ends, one_line

_LINE_CHARS, _FOLDED_CHARS = 70, 1500
_BEFORE, _AFTER, _LAST = 3, 10, 2


class Step(NamedTuple):
    """A `Step` is a call, a result or someone's words. `line` begins it, and `rest` is all of it if
    that is longer. The step of the kind `gap` stands for those that are left out."""

    kind: str
    name: str
    line: str = ""
    rest: str = ""
    differs: bool = False


def side_by_side(outcomes: Sequence[Outcome]) -> list[list[Step]]:
    """Return each side's steps around the first that differs, which is marked. Agents seldom use
    the same words twice, so another tool or an error counts first, and other words only then."""
    sides = [list(_steps(one)) if isinstance(one, Reply) else [] for one in outcomes]
    actions = [[(n, step[:2]) for n, step in enumerate(side) if step.name] for side in sides]
    whole = [list(enumerate(side)) for side in sides]
    firsts = _first_difference(actions) or _first_difference(whole) or [None, None]
    return [
        _shortened(side, first if all(sides) else None)
        for side, first in zip(sides, firsts, strict=True)
    ]


def _first_difference(sides: Sequence[Sequence[tuple[int, object]]]) -> list[int | None] | None:
    """Return where each side first differs. One that has nothing more does so at its last step."""
    for both in zip_longest(*sides, fillvalue=(-1, None)):
        if both[0][1] != both[1][1]:
            return [place for place, _ in both]
    return None


def _steps(reply: Reply) -> Iterator[Step]:
    names: dict[object, str] = {}
    for message in reply.messages:
        role, text = message["role"], message["content"].strip()
        if role == "tool":
            name = names.get(message.get("tool_call_id"), "")
            yield (
                _step("error", name or "a tool", text)
                if message.get("is_error")
                else _step("result", "", text)
            )
        elif text:
            yield _step("says" if role == "assistant" else "user", "", text)
        for call, written in zip(calls_in(message), message.get("tool_calls", ()), strict=True):
            names[written["id"]] = call.name
            yield _step("calls", call.name, unescaped(call.arguments))


def _step(kind: str, name: str, text: str) -> Step:
    line = one_line(text, _LINE_CHARS)
    return Step(kind, one_line(name, 80), line, both_ends(text, _FOLDED_CHARS) * (line != text))


def _shortened(steps: list[Step], first: int | None) -> list[Step]:
    center = 0 if first is None else first % len(steps)
    if first is not None:
        steps[center] = steps[center]._replace(differs=True)
    start, stop = max(center - _BEFORE, 0), center + _AFTER
    shown = [*_gap(start), *steps[start:stop]]
    end = max(len(steps) - _LAST, stop)
    return [*shown, *_gap(end - stop), *steps[end:]]


def _gap(steps: int) -> list[Step]:
    return [Step("gap", "", f"{steps:,} more")] * bool(steps)
