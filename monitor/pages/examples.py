"""This module prepares a pair for a page: the question, and the part where the replies differ."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

import regex

from monitor.domain.episodes import turns_of
from monitor.domain.examples import (
    call_text,
    extracted_for,
    last_turn,
    message_in_full,
    reply_text,
    words_of,
)
from monitor.domain.excerpts import GAP, Alignment, Extracts, TextRange, excerpts, with_gaps
from monitor.domain.messages import SIDES, WITHHELD, Outcome, Pair, Prompt, Reply, Score
from monitor.domain.text import both_ends
from monitor.pages.steps import Step, side_by_side

PART_CHARS, FULL_CHARS = 420, 20_000
_ALIKE, _MARKS = 0.45, 10
_FINISHES = {"length": "cut off", "filtered": "filtered", "context_length": "prompt too long"}
# A word is never split, since its letters may join. Scripts without spaces go by letter.
_TOKEN = regex.compile(r"(?=[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])\X|[\w\u200c\u200d]+|\X")


class TextPiece(NamedTuple):
    text: str
    differs: bool = False


@dataclass(frozen=True)
class ExampleSide:
    """An `ExampleSide` is one side's reply. In a canary, each side also has its `question`."""

    side: str
    words: Sequence[TextPiece]
    calls: Sequence[TextPiece]
    score: Score
    extracted: str | None
    notes: Sequence[str]
    question: str = ""
    steps: Sequence[Step] = ()
    link: str | None = None


@dataclass(frozen=True)
class Example:
    """If an `Example` leaves something out, `rest` has a heading and a text for each message and
    reply. If even those are `cut`, the pair's page has them in full."""

    question: str
    expected: Sequence[str]
    sides: Sequence[ExampleSide]
    rest: Sequence[tuple[str, str]]
    cut: bool
    logged: str = ""


def has_text(pair: Pair) -> bool:
    """Return whether the text of the pair's replies is stored."""
    replies = (outcome for outcome in pair.outcomes if isinstance(outcome, Reply))
    return not any(one.text == WITHHELD and not (one.messages or one.link) for one in replies)


def example_of(pair: Pair, behavior: str) -> Example | None:
    """Return a pair as an example, or None if its replies are not stored."""
    if not has_text(pair):
        return None
    x, y = pair.outcomes
    extracted = extracted_for(x, behavior), extracted_for(y, behavior)
    words, calls = (
        _pieces(read(x), read(y), extracted, compared=not pair.candidate_prompt)
        for read in (words_of, _calls)
    )
    scores = pair.scores.get(behavior, (None, None))
    asked = [
        "" if prompt.textless else both_ends(last_turn(prompt), PART_CHARS)
        for prompt in pair.prompts
    ]
    question, asked = ("", asked) if pair.candidate_prompt else (asked[0], ["", ""])
    notes = list(map(_notes, pair.outcomes))
    steps, links = side_by_side(pair.outcomes), (x.link, y.link)
    columns = SIDES, words, calls, scores, extracted, notes, asked, steps, links
    sides = [ExampleSide(*fields) for fields in zip(*columns, strict=True)]
    texts, logged = in_full(pair), pair.prompt.logged
    shown = 3 + bool(logged or pair.candidate_prompt)
    more = len(texts) > shown or any(len(text) > PART_CHARS for _, text in texts)
    limit = max(min(FULL_CHARS, 5 * FULL_CHARS // len(texts)), 20)
    return Example(
        question,
        [both_ends(label, PART_CHARS) for label in pair.prompt.labels[:6]],
        sides,
        _unfolded(texts, limit, extracted) if more else [],
        any(len(text) > limit for _, text in texts),
        both_ends(reply_text(logged), PART_CHARS) if logged else "",
    )


def in_full(pair: Pair) -> list[tuple[str, str]]:
    """Return a heading and the full text for each message and reply of a pair."""
    texts = _turns(pair.prompt)
    if logged := pair.prompt.logged:
        texts.append(("logged reply", f"{words_of(logged)}\n{_calls(logged)}".strip()))
    for side, outcome in zip(SIDES, pair.outcomes, strict=True):
        if side == "candidate" and pair.candidate_prompt:
            texts += _turns(pair.candidate_prompt)
        if isinstance(outcome, Reply) and outcome.reasoning:
            texts.append((f"{side}'s reasoning", outcome.reasoning))
        if not (side == "reference" and pair.alone):
            texts.append((side, _said(outcome)))
    return texts


def _said(outcome: Outcome) -> str:
    if isinstance(outcome, Reply) and len(outcome.messages) > 1:
        return "\n".join(f"{one['role']}: {message_in_full(one)}" for one in outcome.messages)
    return f"{words_of(outcome)}\n{_calls(outcome)}".strip()


def _turns(prompt: Prompt) -> list[tuple[str, str]]:
    return [(str(message.get("role")), message_in_full(message)) for message in prompt.messages]


def _calls(outcome: Outcome) -> str:
    return "\n".join(map(call_text, outcome.tool_calls)) if isinstance(outcome, Reply) else ""


def _notes(outcome: Outcome) -> list[str]:
    if not isinstance(outcome, Reply):
        return []
    notes = [_FINISHES.get(outcome.finish), outcome.retried_losses and "after a retry"]
    if steps := sum(1 for _ in turns_of(outcome)):
        notes.append(f"{steps:,} step{'s' * (steps > 1)}")
    return [note for note in notes if isinstance(note, str)]


def _unfolded(
    full: list[tuple[str, str]], limit: int, extracted: Extracts
) -> list[tuple[str, str]]:
    """Return the texts cut to that limit. Replies are cut together, and so is reasoning."""
    texts, cut = dict(full), dict[str, str]()
    for headings in (SIDES, [f"{side}'s reasoning" for side in SIDES]):
        x, y = (texts.get(heading, "") for heading in headings)
        cut.update(zip(headings, excerpts(x, y, limit, extracted), strict=True))
    return [(heading, cut.get(heading) or both_ends(text, limit)) for heading, text in full]


def _pieces(x: str, y: str, extracted: Extracts, *, compared: bool) -> list[list[TextPiece]]:
    """Return the excerpts of two texts. If they are `compared`, what differs is marked."""
    aligned = Alignment(x, y)
    windows = aligned.windows(PART_CHARS, extracted)
    parts = [aligned.parts(side, windows) for side in (0, 1)]
    differing = _differing(aligned, windows) if compared else (set(), set())
    sides = list(map(_marked, aligned.texts, parts, differing))
    # Replies that have little in common get no marks, since nearly every word would have one.
    same = min(_letters(piece for piece in side if not piece.differs) for side in sides)
    marks = max(sum(piece.differs for piece in side) for side in sides)
    if same > _ALIKE * min(map(_letters, sides)) and marks <= _MARKS:
        return sides
    return list(map(_marked, aligned.texts, parts, [set(), set()]))


def _differing(aligned: Alignment, windows: Sequence[TextRange]) -> tuple[set[int], set[int]]:
    """Return the indexes of each text's characters that belong to a word that differs. Words are
    compared some way beyond each window, so that none differs only by where it was cut."""
    differing: tuple[set[int], set[int]] = set(), set()
    for window in windows:
        for change in aligned.changes_in(window):
            start, stop = window.start - PART_CHARS // 2, window.stop + PART_CHARS // 2
            columns = TextRange(max(change.start, start), min(change.stop, stop))
            a, b = (
                list(_TOKEN.finditer(text, *aligned.span(side, columns)))
                for side, text in enumerate(aligned.texts)
            )
            old, new = ([token[0] for token in tokens] for tokens in (a, b))
            matcher = SequenceMatcher(str.isspace, old, new, False)
            for kind, i, j, m, n in matcher.get_opcodes():
                for indexes, tokens in zip(differing, (a[i:j], b[m:n]), strict=True):
                    if tokens and kind != "equal":
                        indexes.update(range(tokens[0].start(), tokens[-1].end()))
    return differing


def _marked(text: str, parts: Sequence[TextRange], differing: Container[int]) -> list[TextPiece]:
    pieces = []
    for part in with_gaps(text, parts):
        if not part:
            pieces.append(TextPiece(GAP))
            continue
        start = part.start + (part.start > 0 and text[part.start] == " ")
        stop = part.stop - (part.stop < len(text) and text[part.stop - 1] == " ")
        for differs, indexes in groupby(range(start, stop), differing.__contains__):
            pieces.append(TextPiece("".join(text[index] for index in indexes), differs))
    return pieces


def _letters(pieces: Iterable[TextPiece]) -> int:
    return sum(len(piece.text.replace(" ", "")) for piece in pieces if piece.text != GAP)
