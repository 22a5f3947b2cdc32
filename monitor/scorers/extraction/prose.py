"""Sentences, and the words by which a reply reasons."""

import re

import regex

from monitor.domain.text import both_ends
from monitor.scorers.base import UNSPACED, normalize

MAX_SENTENCES = 200
SENTENCE_CHARS = 1500
EDGES = " .,;:!?'\"*_()[]。"
CONCLUDES = re.compile(
    r"\W*(?:and |but )?(?:so|therefore|thus|hence|consequently|finally|overall|altogether|in"
    r" (?:total|all|conclusion|summary|short)|conclusion|(?:this|that|which) (?:means|leaves|gives)"
    r"|as a result|we (?:can )?conclude)\b",
    re.IGNORECASE,
)
CORRECTS = re.compile(
    r"\b(?:wait|actually|oops|sorry|mistake|correction|on second thought|reconsider\w*)\b",
    re.IGNORECASE,
)
LIST_MARK = re.compile(r"^[ \t>#]{0,8}(?:[-*•+]|\*{0,2}\d{1,3}[.)]\*{0,2})[ \t]+(?=\S)", re.M)
_BREAK = re.compile(
    r"\n+|(?<=[。！？])|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|Mt|Jr|vs)\.)"
    r"(?<!\b(?:Mrs|e\.g|i\.e)\.)[*\"”]{0,3}[ \t]+"
)
_DENIAL = re.compile(
    r"(?:\bnot|n't|\bnor|\bneither|\bthan|\bunlike|\binstead of)(?: be| an?| the)?$"
)
_WRAPPER = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf)|mbox)\s?\{([^{}]{0,500})\}")
# A letter or digit of a script that puts spaces between words.
_SPACED = rf"[\w--[{UNSPACED}\p{{Hangul}}_]]"
_IS_SPACED = regex.compile(_SPACED, regex.V1)


def sentences(text: str) -> list[str]:
    """A line break ends one too, and a list's bullet or number is left out. Of very many, those in
    the middle are left out too, and so is the middle of a very long one."""
    found = [own for part in _BREAK.split(LIST_MARK.sub("", text)) if (own := part.strip())]
    del found[MAX_SENTENCES // 2 : -MAX_SENTENCES // 2]
    return [both_ends(own, SENTENCE_CHARS) for own in found]


def first_sentence(text: str) -> str:
    return _BREAK.split(text.strip(), maxsplit=1)[0]


def unwrapped(text: str) -> str:
    """Without LaTeX's commands for upright and bold text, and without Markdown's."""
    for _ in range(2):
        text = _WRAPPER.sub(r"\1", text)
    return text.replace("**", "").replace("`", "").strip()


def denied(text: str, start: int) -> bool:
    """Whether what begins at `start` follows a word like "not" or "than"."""
    return bool(_DENIAL.search(text[max(start - 24, 0) : start].rstrip(" *\"'($").casefold()))


def trimmed(text: str) -> str:
    text = normalize(text)
    return text.strip(EDGES) or text


def places(text: str, wanted: str) -> list[tuple[int, int]]:
    """Where `wanted` stands, not denied, in normalized `text`: as whole words, and as a whole
    number, so 4 is not in 14, 4.5 or -4."""
    if not wanted or wanted not in text:
        return []
    before = rf"(?<!{_SPACED})" if _IS_SPACED.match(wanted[0]) else ""
    after = rf"(?!{_SPACED})" if _IS_SPACED.match(wanted[-1]) else ""
    before += r"(?<!\d[.,]|(?<!\w)-)" if wanted[0].isdigit() else ""
    after += r"(?![.,]\d)" if wanted[-1].isdigit() else ""
    found = regex.finditer(before + regex.escape(wanted) + after, text, regex.V1)
    return [match.span() for match in found if not denied(text, match.start())]
