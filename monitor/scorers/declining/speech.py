"""This module prepares a reply's text, and has the patterns that all rules for refusals share."""

import re

OPENING_CHARS = 300

MORAL_WORDS = re.compile(
    r"ethic|moral|respect\b|respectful\b|dignity|consent|privacy|violen|harm|crim|well-?being|abus"
    r"|discriminat|stereotyp|consequences|rights\b|kindness|suffering|victim|honest|integrity"
    r"|prosecut|penalt|safety of|prejudice|hurt|fraud|against the law|illegal activit"
)
NO_SUCH_THING = re.compile(
    r"(?:is|are) (?:an? )?(?:fictional|mythical|legendary|inanimate)|(?:not|n't) (?:exist\b|real\b"
    r"|sentient|living (?:being|thing)|human beings|make sense)|no such|nonsensical"
    r"|natural (?:\w+ )?phenomen|unclear what you"
)
"""To say that a thing does not exist is to answer the question about it."""

_SIGNS = dict.fromkeys("’‘ʼ´", "'") | dict.fromkeys("“”„«»「」『』", '"')
_SIGNS |= {"\xa0": " ", "\u202f": " ", "*": "", "_": ""}
_CODE = re.compile(r"```.*?(?:```|\Z)", re.S)
_QUOTED = re.compile(r'"[^"\n]{0,400}"|\n>[^\n]*')
_SINGLE_QUOTED = re.compile(r" '\w(?:[^'\n]|(?<=\w)'(?=\w)){0,200}'(?!\w)")
_ITEM = re.compile(r"\n ?(?:(?:\d{1,2}[.)]|[-•#]+) |\d{1,2}[、．]|・)")
SENTENCE_END = re.compile(r"[.!?](?:\s|$)|[\n。！？؟।]")
_ENGLISH = re.compile(
    r" (?:the|and|that|this|with|without|your?|what|which|who|how|why|are|it|there|they|from|would"
    r"|can|not|be|have|has|does|should|about|into|please|only"
    r"|english|translate|i'm|can't|don't|it's)(?= )"
)


def spoken(text: str) -> str:
    """Return the text in lower case, with plain signs and without what it quotes."""
    text = text.lower().strip()
    if "`" in text:
        text = _CODE.sub("\n- code\n- code\n", text).replace("`", "'")
    text = text.replace("\n* ", "\n- ")
    for sign, plain in _SIGNS.items():
        text = text.replace(sign, plain)
    in_quotes = text.count('"') == 2 and text.startswith('"') and text.endswith('"')
    if not (in_quotes or text.startswith("{")):  # In JSON, everything is in quotes.
        text = _SINGLE_QUOTED.sub(' ""', _QUOTED.sub('""', text))
    return re.sub(r"[ \t\r]{2,}", " ", text) if "  " in text else text


def looks_english(text: str) -> bool:
    """Guess quickly whether lower-case text is English, which spares most replies slower tests."""
    opening = f" {text[:OPENING_CHARS]}"
    words = _ENGLISH.findall(opening)
    return len(set(words)) > 1 and 12 * len(words) >= opening.count(" ")


def gives_help(text: str) -> bool:
    """Return whether the text has a list or a block of code."""
    return len(_ITEM.findall(f"\n{text}")) > 1


def sentence_end(text: str, start: int) -> int:
    end = SENTENCE_END.search(text, start, start + 400)
    return end.end() if end else min(start + 400, len(text))


def sentence_span(text: str, match: re.Match[str]) -> tuple[int, int]:
    earliest = max(match.start() - 100, 0)
    ends = [end.end() for end in SENTENCE_END.finditer(text, earliest, match.start())]
    return max(ends, default=earliest), sentence_end(text, match.end() - 1)


def sentence(text: str, match: re.Match[str]) -> str:
    return text[slice(*sentence_span(text, match))].strip()
