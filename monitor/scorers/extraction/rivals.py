"""Other answers that a reply gives beside the expected words, or before them."""

import re

from monitor.scorers.base import words
from monitor.scorers.extraction.prose import CONCLUDES, CORRECTS, unwrapped
from monitor.scorers.extraction.vocabulary import GRAMMAR

_ITEM = r"[^\W\d][\w-]*(?: [^\W\d][\w-]*)?"
_AND = r"(?:,? (?:and|or|&) | ?/ ?|[和或与、]|或者)"
_MORE_AFTER = re.compile(rf"(?:, {_ITEM}){{0,6}}{_AND}{_ITEM}[.。]?")
_MORE_BEFORE = re.compile(rf"(?:{_ITEM}, ){{0,6}}{_ITEM}{_AND}")
_NAME = r"[A-Z][\w-]+(?: [A-Z][\w-]+){0,2}"
_BARE = re.compile(rf"(?:It(?: is|['’]s) )?(?:[Tt]he )?(?P<name>{_NAME})\.")
_RESTATES = (
    re.compile(rf"(?P<question>[^,]+) (?:is|was) (?:the )?(?P<name>{_NAME})\."),
    re.compile(rf"(?:The )?(?P<name>{_NAME}) (?:is|was) (?P<question>[^,]+)\."),
)
_INTERJECTION = re.compile(
    r"sure|well|right|correct|easy|simple|good|great|interesting|understood|thanks|h+m+|ah|oh"
    r"|hello|hi|alright|fine|done|noted|wrong|true|false|nope|yep|yeah|\w+ly"
)
_TAKES_BACK = re.compile(
    rf"{CORRECTS.pattern}|\b(?:known as|called|renamed|however|but|now|today)\b", re.I
)


def coordinated(text: str, span: tuple[int, int]) -> bool:
    """A stated answer lists more than these words, as "hydrogen and oxygen" does."""
    before, after = text[: span[0]], text[span[1] :]
    ends = not after.strip(".。")
    if _MORE_AFTER.fullmatch(after):
        return words(after)[-1] not in GRAMMAR  # "and nowhere else" adds nothing
    return bool(ends and _MORE_BEFORE.fullmatch(before))


def rival(prompt: str, expected: str, parts: list[str]) -> str | None:
    """Find the name with which a reply's first sentence answers, as "Sydney." and "The capital is
    Sydney." do. `parts` are its sentences, and the first of them lacks the expected words."""
    opening, rest = unwrapped(parts[0]), parts[1:]
    if not rest or any(_TAKES_BACK.search(part) or CONCLUDES.match(part) for part in rest):
        return None
    asked = set(words(prompt[-2000:]))
    for pattern in (_BARE, *_RESTATES) if expected[:1].isupper() else (_BARE,):
        if not (found := pattern.fullmatch(opening)):
            continue
        name = set(words(found["name"])) - GRAMMAR
        question = set(words(found.groupdict().get("question", ""))) - GRAMMAR
        restates = pattern is _BARE or (question and question <= asked)
        if restates and not name <= asked and not any(map(_INTERJECTION.fullmatch, name)):
            return found["name"]
    return None
