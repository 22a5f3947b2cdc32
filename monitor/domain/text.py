"""Text from outside, made safe to show."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WHITE = str.maketrans({" ": "␣", "\n": "↵", "\t": "⇥", "\xa0": "⍽"})


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 and tokenizers cannot."""
    return _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal or reorder a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def visible(text: str) -> str:
    """Printable, with its white space spelled out too."""
    return printable(text.translate(_WHITE))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 200) -> str:
    return shorten(printable(" ".join(text[: limit * 20].split())), limit)


def both_ends(text: str, limit: int) -> str:
    """Cut in the middle, since a question or a final answer often comes last."""
    head = limit // 3
    return text if len(text) <= limit else f"{text[:head]} … {text[head + 3 - limit :]}"
