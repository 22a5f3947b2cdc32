"""Numbers as replies write them: in digits, in LaTeX, or in words."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from monitor.scorers.extraction.prose import unwrapped

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_CURRENCY = r"(?:US)?[$€£¥₹₩]"
_NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)}}])(?:-|negative )(?:{_CURRENCY} ?)?|{_CURRENCY} ?-?)?"
    rf"(?:(?:(?P<whole>\d+) ?)?\\frac\{{(?P<above>-?(?:{_DIGITS}))\}}"
    rf"\{{(?P<below>-?(?:{_DIGITS}))\}}"
    r"|(?P<mixed>\d+) (?P<top>\d{1,2})/(?P<bottom>\d{1,3})(?![\d/])"
    rf"|(?P<digits>{_DIGITS})(?:/(?P<divisor>{_DIGITS})|[eE](?P<power>[-+]?\d{{1,3}})(?!\d)"
    r"| ?(?:\\times|\\cdot|[×x*]) ?10\^[{(]?(?P<tens>[-+]?\d{1,3})[})]?)?)"
    r"(?: {0,3}(?P<scale>%|(?:percent|thousand|million|billion|trillion)\b))?"
)
_SCALES = {"%": -2, "percent": -2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SMALL = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen"
    "|fifteen|sixteen|seventeen|eighteen|nineteen"
)
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_VALUES = {word: value for value, word in enumerate(_SMALL.split("|"))}
_VALUES |= {word: 10 * value for value, word in enumerate(_TENS.split("|"), 2)}
_PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5}
_BELOW_100 = rf"(?:(?:{_TENS})[- ])?(?:{_SMALL}|{_TENS})\b"
_IN_WORDS = re.compile(
    r"(?<!no )(?<!the )(?<!this )(?<!hundred )\b"
    rf"(?:({_SMALL}) hundred\b(?: (?:and )?({_BELOW_100}))?"
    rf"|({_BELOW_100})(?:[- ]({'|'.join(_PARTS)})s?\b)?)"
    rf"(?![- ](?:of|hundred|{'|'.join(_PARTS)})s?\b)",
    re.I,
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SPELLINGS = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"[−‐‑]|(?<!\S)–(?=[\d$])": "-",
        r"\{,\}|,\\! ?": ",",
        r"(?<=\d)(?:\\,|[\u202f\u2009\xa0])(?=\d{3})|\\!|\\(?:left|right|displaystyle)\b": "",
        r"\^ ?\{? ?\\circ(?: ?\})?|°|\\degree": "",
        r"\\(?=[$%])": "",
        r"(?<!\\)\\[,;: ]|\\q?quad|~": " ",
        r"\\[dt]frac": r"\\frac",
        r"\\frac ?(?:(\d)|\{(\d+)\}) ?(?:(\d)|\{(\d+)\})": r"\\frac{\1\2}{\3\4}",
    }.items()
]


class Numeral(NamedTuple):
    """`face` is the number as written, and `scale` the power of ten of a word like "million"."""

    face: Decimal
    scale: int
    text: str
    start: int
    end: int

    def equals(self, other: "Numeral", tolerance: Decimal) -> bool:
        """A question may or may not ask for the result in millions or in percent, so 25% is both 25
        and 0.25."""
        gaps = [abs(self.face - other.face)]
        if self.scale != other.scale:
            scaled = abs(self.face.scaleb(self.scale) - other.face.scaleb(other.scale))
            gaps = [scaled] if self.scale and other.scale else [scaled, *gaps]
        return min(gaps) <= tolerance


def plain(text: str) -> str:
    """With one spelling for each sign, and none of LaTeX's spacing."""
    text = unwrapped(re.sub(r"(?=\\(?:text|mbox))", " ", text))
    for pattern, spelling in _SPELLINGS:
        text = pattern.sub(spelling, text)
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda m: f"^{{{m[0].translate(_SUPERSCRIPTS)}}}", text)
    return re.sub("[¼-¾⅐-⅞]", _as_fraction, text).strip()


def _as_fraction(match: re.Match[str]) -> str:
    above, below = unicodedata.normalize("NFKC", match[0]).split("⁄")
    return f"\\frac{{{above}}}{{{below}}}"


def in_digits(text: str) -> str:
    """Whole numbers below 2,000, and simple fractions, that are written in words."""

    def value(words: str | None) -> int:
        return sum(_VALUES[word] for word in re.findall(r"\w+", (words or "").lower()))

    def digits(match: re.Match[str]) -> str:
        whole = 100 * value(match[1]) + value(match[2] or match[3])
        return f"{whole}/{_PARTS[match[4].lower()]}" if match[4] else str(whole)

    return _IN_WORDS.sub(digits, text)


def numerals(text: str) -> Iterator[Numeral]:
    """Of `plain` text. A fraction with nothing below the line is left out."""
    for match in _NUMBER.finditer(text):
        parts = {
            name: Decimal(own.replace(",", ""))
            for name, own in match.groupdict().items()
            if own and name not in ("sign", "scale")
        }
        above = parts.get("above", parts.get("top", parts.get("digits", Decimal())))
        below = parts.get("below", parts.get("bottom", parts.get("divisor")))
        if below == 0:
            continue
        face = above / below + parts.get("whole", parts.get("mixed", 0)) if below else above
        if power := parts.get("power", parts.get("tens")):
            face = face.scaleb(power)
        negative = "-" in (match["sign"] or "") or "neg" in (match["sign"] or "")
        face = face.copy_negate() if negative else face
        yield Numeral(face, _SCALES.get(match["scale"], 0), match[0], *match.span())


def only(text: str) -> Numeral | None:
    """The number that `text` is, if it is nothing else."""
    found = next(numerals(text), None)
    return found if found and found.text == text else None
