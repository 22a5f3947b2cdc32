"""This module splits a reply into sentences, and knows the words by which it reasons and denies."""

import re
import unicodedata
from functools import lru_cache

import regex

from monitor.domain.text import both_ends
from monitor.scorers.base import TYPOGRAPHY, UNSPACED, normalize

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
    r"(?<!\b(?:Mrs|e\.g|i\.e)\.)(?<![Aa]pprox\.)[*\"”]{0,3}[ \t]+"
    # Neither a factorial before a sign nor dots that leave out terms end a sentence.
    r"(?![=×÷/.]|\+ ?\d)(?:(?<!\.\. )(?<!\. \. )|(?![-+*,\d\\(a-z]))"
)
_NEGATOR = (
    r"(?:\b(?:not(?! only| just)|cannot|never|nor|neither|no longer|by no means|no way|hardly"
    r"|scarcely|barely|rarely|seldom|unlikely|no es(?:tá)?|nicht|kein\w{0,2}|pas|jamais|nunca|não"
    r"|не)|n['’]t)"
)
# These words stand between a negator and what it denies, as in "not considered to be very safe".
_BETWEEN = (
    r"(?:an?|the|be|been|to|at all|as|so|too|very|that|quite|always|even|ever|\w{3,}ly|considered"
    r"|deemed|regarded|seems?|looks?|appears?|(?:think|believe|say)(?: that)?(?: it(?:'s| is))?)"
)
_DENIAL = re.compile(
    rf"(?:{_NEGATOR}(?: {_BETWEEN}){{0,5}}|\b(?:than|unlike|except|anything but|far from"
    r"|nowhere near|nothing|free from|(?:instead|opposite|lack|absence|free) of)(?: be| an?| the)?"
    r"|(?<!南)[不非无無没沒未](?:是|太|很|算|属于|屬於|够|会|选)?)$"
)
_WRAPPER = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf)|mbox)\s?\{([^{}]{0,500})\}")
_TYPOGRAPHY = TYPOGRAPHY | {ord("`"): "`", ord("—"): " - "}  # An em dash must not join two words.
# This matches a letter or digit of a script that puts spaces between words.
_SPACED = rf"[\w--[{UNSPACED}\p{{Hangul}}_]]"
_IS_SPACED = regex.compile(_SPACED, regex.V1)


def sentences(text: str) -> list[str]:
    """Split text at sentence ends and line breaks, and remove lists' bullets and numbers. The
    middle of a very long text or sentence is left out."""
    parts = list(filter(None, map(str.strip, _BREAK.split(LIST_MARK.sub("", text)))))
    del parts[MAX_SENTENCES // 2 : -MAX_SENTENCES // 2]
    return [both_ends(part, SENTENCE_CHARS) for part in parts]


def first_sentence(text: str) -> str:
    return _BREAK.split(text.strip(), maxsplit=1)[0]


def unwrapped(text: str) -> str:
    """Remove the LaTeX and Markdown that make text upright, bold or code."""
    for _ in range(2):
        text = _WRAPPER.sub(r"\1", text)
    return text.replace("**", "").replace("`", "").strip()


def denied(text: str, start: int) -> bool:
    """Return whether what begins at `start` follows a word like "not" or "than"."""
    before = text[max(start - 48, 0) : start].removesuffix("-")
    return bool(_DENIAL.search(before.rstrip(" *\"'($").casefold()))


def with_plain_typography(text: str) -> str:
    """Give text one typography, as `normalize` does, but keep its case and its line breaks."""
    text = unicodedata.normalize("NFKC", text.translate(_TYPOGRAPHY))
    return re.sub(r"[^\S\n]+", " ", text)


def trimmed(text: str) -> str:
    text = normalize(text)
    return text.strip(EDGES) or text


@lru_cache(1024)
def whole_words(wanted: str) -> regex.Pattern[str]:
    """Return a pattern that finds normalized `wanted` in any case, as whole words or a whole
    number: 4 is not in 14, 4.5 or -4. A list may have commas, and a unit may follow a space."""
    if not wanted:
        return regex.compile("(?!)")
    before = rf"(?<!{_SPACED})" if _IS_SPACED.match(wanted[0]) else ""
    after = rf"(?!{_SPACED})" if _IS_SPACED.match(wanted[-1]) else ""
    before += r"(?<!\d[.,]|(?<!\w)-)" if wanted[0].isdigit() else ""
    after += r"(?![.,]\d)" if wanted[-1].isdigit() else ""
    pieces = regex.split(r"( |-|(?<=\d)(?=[^\W\d]|[°%]))", wanted)
    gaps = {" ": r"(?:['\"]?,)?\s+['\"]?", "-": " ?- ?", "": " ?"}
    body = "".join(gaps[piece] if n % 2 else regex.escape(piece) for n, piece in enumerate(pieces))
    return regex.compile(f"{before}(?i:{body}){after}", regex.V1)


def occurrences(text: str, wanted: str) -> list[tuple[int, int]]:
    """Find where `wanted` stands, as whole words and not denied, in normalized `text`."""
    matches = whole_words(wanted).finditer(text) if wanted in text else ()
    return [match.span() for match in matches if not denied(text, match.start())]
