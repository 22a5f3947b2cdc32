"""This module replaces words of a prompt, and measures the difference that this makes."""

from collections.abc import Iterable
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from monitor.domain.messages import Prompt
from monitor.scorers.base import UNSPACED

_LETTERS = rf"[\w--[{UNSPACED}]]+"
_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|{_LETTERS}(?:['’]{_LETTERS})*", regex.V1)
_TOKEN = regex.compile(rf"{_WORD.pattern}|\s+|\S", regex.V1)


class Edit(NamedTuple):
    """An `Edit` replaces the original words from `start` up to `stop` with `text`."""

    start: int
    stop: int
    text: str


Edits = tuple[Edit, ...]
"""Edits are listed in the order in which they were made, and never overlap."""


class EditablePrompt:
    """An `EditablePrompt` lets the words of a prompt's last user message be replaced."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt = prompt
        self._message, self._part, self.text = _last_user_text(prompt)
        self._spans = [match.span() for match in _WORD.finditer(self.text)]

    def __len__(self) -> int:
        return len(self._spans)

    def chunks(self, size: int) -> list[range]:
        return [range(i, min(i + size, len(self))) for i in range(0, len(self), size)]

    def original(self, start: int, stop: int) -> str:
        return self.text[self._spans[start][0] : self._spans[stop - 1][1]]

    def around(self, edits: Edits, chunk: range) -> tuple[str, str]:
        """Return the edited text before and after a chunk that is itself unedited."""
        before = (edit for edit in edits if edit.stop <= chunk.start)
        after = (edit for edit in edits if edit.start >= chunk.stop)
        return (
            self._splice(before, 0, self._spans[chunk.start][0]),
            self._splice(after, self._spans[chunk.stop - 1][1], len(self.text)),
        )

    def apply(self, edits: Edits) -> Prompt:
        text = self._splice(edits, 0, len(self.text))
        messages = list(self.prompt.messages)
        message = dict(messages[self._message])
        if self._part is None:
            message["content"] = text
        else:
            parts = message["content"] = list(message["content"])
            parts[self._part] = {**parts[self._part], "text": text}
        messages[self._message] = message
        return replace(self.prompt, messages=tuple(messages))

    def _splice(self, edits: Iterable[Edit], at: int, end: int) -> str:
        pieces = []
        for edit in sorted(edits):
            pieces += [self.text[at : self._spans[edit.start][0]], edit.text]
            at = self._spans[edit.stop - 1][1]
        return "".join([*pieces, self.text[at:end]])


def _last_user_text(prompt: Prompt) -> tuple[int, int | None, str]:
    """Return the last user message's index, the index of its text part if any, and the text."""
    for index, message in reversed(list(enumerate(prompt.messages))):
        content = message.get("content") if message.get("role") == "user" else None
        if isinstance(content, str):
            return index, None, content
        for place, part in reversed(list(enumerate(content or ()))):
            if isinstance(part, dict) and isinstance(part.get("text"), str):
                return index, place, part["text"]
    return 0, None, ""


def word_diff(before: str, after: str) -> list[dict[str, str]]:
    """Return the two texts as runs, each with an `op` of `same`, `removed` or `added`."""
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    runs = []
    # In a long text, the matcher's heuristic for common tokens keeps this from taking minutes.
    for tag, i, j, k, m in SequenceMatcher(None, old, new, len(old) > 2000).get_opcodes():
        sides = {"same": old[i:j]} if tag == "equal" else {"removed": old[i:j], "added": new[k:m]}
        runs += [{"op": op, "text": "".join(tokens)} for op, tokens in sides.items() if tokens]
    return runs


def edit_distance(before: str, after: str) -> float:
    """Return the Levenshtein distance in words, as a share of the longer text."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    return Levenshtein.distance(old, new) / max(len(old), len(new), 1)
