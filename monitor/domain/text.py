"""This module makes text from outside safe to show."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DIRECTION = re.compile("[\u202a-\u202c\u2066-\u2069]")
_LINE_END = re.compile("\r*\n|\r")
_WHITE = str.maketrans({" ": "␣", "\n": "↵", "\t": "⇥", "\xa0": "⍽"})


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 and tokenizers cannot."""
    return text if str.isascii(text) else _SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Spell out the characters that could steer a terminal or reorder a line."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def readable(text: str) -> str:
    """Return text for a separate block on a page. Right-to-left text keeps the marks that it needs,
    since they end with the block. Marks that reverse letters are spelled out."""
    lines = _LINE_END.sub("\n", well_formed(text))
    return _CONTROL.sub(
        lambda match: match[0] if _DIRECTION.match(match[0]) else printable(match[0]), lines
    )


def visible(text: str) -> str:
    """Return printable text in which white space is spelled out too."""
    return printable(text.translate(_WHITE))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 200) -> str:
    """Return printable text on one line, without direction marks, which would affect the rest."""
    if len(text) <= limit and text.isprintable() and " " not in text:  # Ids need no work.
        return text
    return shorten(printable(" ".join(_DIRECTION.sub("", text[: limit * 20]).split())), limit)


def both_ends(text: str, limit: int) -> str:
    """Cut in the middle, since a question or a final answer often comes last."""
    head = limit // 3
    return text if len(text) <= limit else f"{text[:head]} … {text[head + 3 - limit :]}"
