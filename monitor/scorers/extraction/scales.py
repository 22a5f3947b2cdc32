"""This module reads what multiplies a number: "million", the "k" of "18k", or a percent sign."""

import re
from decimal import Decimal
from math import prod
from typing import NamedTuple

PERCENT = Decimal("0.01")

_WORDS = {
    PERCENT: "%|％|percent|per cent",
    Decimal(12): "dozens?",
    Decimal(100): "hundred|百(?!分)",
    Decimal(10**3): "thousands?|mil|grand(?! ?[a-z])|тыс[а-я]*|천|千(?![克米瓦卡焦帕赫升伏字])",
    Decimal(10**4): "[万萬만]",
    Decimal(10**5): "lakhs?",
    Decimal(10**6): "millions?|millionen|millones|millón|milhões|milhão|milion[ei]|mio|mln|(?-i:mn)"
    "|млн|миллион[а-я]*",
    Decimal(10**7): "crores?",
    Decimal(10**8): "[亿億억]",
    Decimal(10**9): "billions?|milliard(?:s|en?)?|miliard[oi]|mrd|bn|млрд|миллиард[а-я]*",
    Decimal(10**12): "trillions?|tn",
}
_PATTERNS = {
    factor: re.compile(rf"(?:(?<![a-z])|(?![a-z]))(?:{words})(?:(?<![a-z])|(?!-?[a-z]))", re.I)
    for factor, words in _WORDS.items()
}
_WORD = re.compile(rf" {{0,3}}({'|'.join(word.pattern for word in _PATTERNS.values())})", re.I)
_LETTER = re.compile(r"( ?)(MM|[kKmMbBT])(?![A-Za-zΩΩ\d^_])")
_LETTERS = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_CLOSES_MATHS = re.compile(r"[^$\n]{0,12}\$(?!\d)")
_CURRENCY_AFTER = re.compile(r" ?[€£]| (?:dollars|euros|pounds|USD|EUR|GBP)\b")
_TOPICS_OF_UNITS = {
    "K": re.compile(r"kelvin|temperature|[kc]arat|boil|melt|freez|\d ?°", re.I),
    "M": re.compile(r"\bmol(?:e?s?|ar\w*)\b|concentration|\bpH\b|dilut", re.I),
    "B": re.compile(r"bytes?\b", re.I),
}


class Multiplier(NamedTuple):
    factor: Decimal = Decimal(1)
    text: str = ""  # This is the scale as it is written, with any space before it.
    doubtful: bool = False  # The letter may as well be a unit, as in "5m" and "300 K".

    def may_be_left_out(self, prompt: str) -> bool:
        """Return whether the bare number will do. It will for a percentage, for a letter that may
        be a unit, and for a scale that the question uses, as "How many millions?" does."""
        if self.doubtful or self.factor == PERCENT:
            return True
        word, topic = _PATTERNS.get(self.factor), _TOPICS_OF_UNITS.get(self.text)
        in_letters = re.findall(r"(?:\bin |\()[$€£]?([kKMB])\b", prompt)
        return bool(
            (word and word.search(prompt))
            or (topic and topic.search(prompt))
            or any(_LETTERS[letter.lower()] == self.factor for letter in in_letters)
        )


def scale_at(text: str, start: int, *, money: bool) -> Multiplier:
    """Read the scale of the number that ends at `start`. After money, a letter is never a unit."""
    if first := _WORD.match(text, start):
        second = _WORD.match(text, first.end())  # "Hundred thousand" has two words.
        words = [first, second] if second else [first]
        factor = prod((_factor(word[1]) for word in words), start=Decimal(1))
        return Multiplier(factor, text[start : words[-1].end()])
    if not (match := _LETTER.match(text, start)):
        return Multiplier()
    space, letter = match.groups()
    money = money and not _CLOSES_MATHS.match(text, match.end())
    money = money or bool(_CURRENCY_AFTER.match(text, match.end()))
    if not money and (letter in ("b", "MM") or (space and letter == "m")):
        return Multiplier()
    certain = money or letter == "k" or (letter in "KMB" and not space)
    return Multiplier(Decimal(_LETTERS[letter[0].lower()]), match[0], doubtful=not certain)


def _factor(word: str) -> Decimal:
    return next(factor for factor, pattern in _PATTERNS.items() if pattern.fullmatch(word))
