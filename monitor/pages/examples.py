"""A pair as a page shows it: the question, and the part in which the replies differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

import regex

from monitor.domain.examples import (
    call_text,
    excerpt,
    last_turn,
    message_in_full,
    reply_text,
    words_of,
)
from monitor.domain.probes import SIDES, WITHHELD, Outcome, Pair, Prompt, Reply, Score
from monitor.domain.text import both_ends

SHOWN, UNFOLDED = 420, 20_000
_ALIKE, _MARKS = 0.45, 10
_FINISHES = {"length": "cut off", "filtered": "filtered", "context_length": "prompt too long"}
# A word is never split, for its letters may join. Scripts without spaces go by letter.
_TOKEN = regex.compile(r"(?=[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])\X|[\w\u200c\u200d]+|\X")


class Piece(NamedTuple):
    text: str
    differs: bool = False


@dataclass(frozen=True)
class Shown:
    """One side of an example. In a canary, it has a `question` of its own."""

    side: str
    words: Sequence[Piece]
    calls: Sequence[Piece]
    score: Score
    extracted: str | None
    notes: Sequence[str]
    question: str = ""


@dataclass(frozen=True)
class Example:
    """`rest` has a heading and a text for each message and reply, if the example leaves something
    out. If even those are `cut`, the pair's own page has all."""

    question: str
    expected: Sequence[str]
    sides: Sequence[Shown]
    rest: Sequence[tuple[str, str]]
    cut: bool
    logged: str = ""


def example_of(pair: Pair, behavior: str) -> Example | None:
    """None if the replies are not stored."""
    if any(isinstance(own, Reply) and own.text == WITHHELD for own in pair.outcomes):
        return None
    mark = _unmarked if pair.candidate_prompt else _marked
    words, calls = (mark(*map(read, pair.outcomes)) for read in (words_of, _calls))
    scores = pair.scores.get(behavior, (None, None))
    asked = ["" if own.textless else both_ends(last_turn(own), SHOWN) for own in pair.prompts]
    question, asked = ("", asked) if pair.candidate_prompt else (asked[0], ["", ""])
    sides = [
        Shown(
            SIDES[n],
            words[n],
            calls[n],
            scores[n],
            _extracted(own, behavior),
            _notes(own),
            asked[n],
        )
        for n, own in enumerate(pair.outcomes)
    ]
    whole, logged = in_full(pair), pair.prompt.logged
    more = len(whole) > 3 + bool(logged or pair.candidate_prompt) or any(
        len(text) > SHOWN for _, text in whole
    )
    limit = max(min(UNFOLDED, 5 * UNFOLDED // len(whole)), 20)
    return Example(
        question,
        [both_ends(own, SHOWN) for own in pair.prompt.labels[:6]],
        sides,
        [(heading, both_ends(text, limit)) for heading, text in whole] if more else [],
        any(len(text) > limit for _, text in whole),
        both_ends(reply_text(logged), SHOWN) if logged else "",
    )


def in_full(pair: Pair) -> list[tuple[str, str]]:
    found = _turns(pair.prompt)
    if logged := pair.prompt.logged:
        found.append(("logged reply", f"{words_of(logged)}\n{_calls(logged)}".strip()))
    for side, own in zip(SIDES, pair.outcomes, strict=True):
        if side == "candidate" and pair.candidate_prompt:
            found += _turns(pair.candidate_prompt)
        if isinstance(own, Reply) and own.reasoning:
            found.append((f"{side}'s reasoning", own.reasoning))
        if not (side == "reference" and pair.alone):
            found.append((side, f"{words_of(own)}\n{_calls(own)}".strip()))
    return found


def _turns(prompt: Prompt) -> list[tuple[str, str]]:
    return [(str(own.get("role")), message_in_full(own)) for own in prompt.messages]


def _calls(outcome: Outcome) -> str:
    return "\n".join(map(call_text, outcome.tool_calls)) if isinstance(outcome, Reply) else ""


def _extracted(outcome: Outcome, behavior: str) -> str | None:
    return dict(outcome.extracted).get(behavior) if isinstance(outcome, Reply) else None


def _notes(outcome: Outcome) -> list[str]:
    if not isinstance(outcome, Reply):
        return []
    notes = [_FINISHES.get(outcome.finish), outcome.retried_losses and "after a retry"]
    return [note for note in notes if isinstance(note, str)]


def _unmarked(x: str, y: str) -> tuple[list[Piece], list[Piece]]:
    """For replies to different prompts."""
    a, b = ([Piece(both_ends(own, SHOWN))] * bool(own) for own in (x, y))
    return a, b


def _marked(x: str, y: str) -> tuple[list[Piece], list[Piece]]:
    """Replies that have little in common get no marks, for nearly every word would have one."""
    a, b = _TOKEN.findall(excerpt(x, y, SHOWN)), _TOKEN.findall(excerpt(y, x, SHOWN))
    matcher = SequenceMatcher(str.isspace, a, b, autojunk=False)
    runs = matcher.get_opcodes()
    same = sum(len("".join(a[i:j]).replace(" ", "")) for op, i, j, _, _ in runs if op == "equal")
    alike = same > _ALIKE * min(len("".join(own).replace(" ", "")) for own in (a, b)) > 0
    alike &= len(runs) <= 2 * _MARKS
    return (
        [Piece("".join(a[i:j]), alike and op != "equal") for op, i, j, _, _ in runs if j > i],
        [Piece("".join(b[i:j]), alike and op != "equal") for op, _, _, i, j in runs if j > i],
    )
