"""This module reads numbers as replies write them: in digits, in LaTeX, or in words."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from monitor.scorers.extraction.prose import unwrapped
from monitor.scorers.extraction.scales import Multiplier, scale_at

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_CURRENCY = r"(?:(?:US)?[$€£¥₹₩]|\b(?:USD|EUR|GBP))"
_NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)}}])(?:-|negative )(?:{_CURRENCY} ?)?|{_CURRENCY} ?-?)?"
    rf"(?:(?:(?P<whole>\d+) ?)?\\frac\{{(?P<above>-?(?:{_DIGITS}))\}}"
    rf"\{{(?P<below>-?(?:{_DIGITS}))\}}"
    r"|(?P<mixed>\d+) (?P<top>\d{1,2})/(?P<bottom>\d{1,3})(?![\d/])"
    rf"|(?P<digits>{_DIGITS})(?:/(?P<divisor>{_DIGITS})|[eE](?P<power>[-+]?\d{{1,3}})(?!\d)"
    r"| ?(?:\\times|\\cdot|[×x*]) ?10\^[{(]?(?P<tens>[-+]?\d{1,3})[})]?)?)"
)
_MONEY = re.compile(_CURRENCY)
_CLAUSE_ENDS = re.compile(r"[.,;]?(?:\s*$|(?<=[.,;]) )")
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
_ONE_OF_A_SCALE = re.compile(r"\b(half )?a (?=(?:dozen|thousand|[mb]illion|trillion)\b)", re.I)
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
    """A numeral is one number in a text. `face` is its value as written, without its `scale`."""

    face: Decimal
    scale: Multiplier
    text: str
    start: int
    end: int

    @property
    def value(self) -> Decimal:
        return self.face * self.scale.factor

    def equals(self, other: "Numeral", tolerance: Decimal, prompt: str) -> bool:
        """Compare with the scales, unless only one has a scale and the prompt makes it optional."""
        same_face = abs(self.face - other.face) <= tolerance
        if self.scale.factor == other.scale.factor:
            return same_face
        scales = [numeral.scale for numeral in (self, other) if numeral.scale.text]
        return abs(self.value - other.value) <= tolerance or (
            same_face and len(scales) == 1 and scales[0].may_be_left_out(prompt)
        )


def plain(text: str) -> str:
    """Give each sign one spelling, and remove LaTeX's spacing."""
    text = unwrapped(re.sub(r"(?=\\(?:text|mbox))", " ", text))
    for pattern, spelling in _SPELLINGS:
        text = pattern.sub(spelling, text)
    text = re.sub("[⁰¹²³⁴-⁹⁻]+", lambda match: f"^{{{match[0].translate(_SUPERSCRIPTS)}}}", text)
    return re.sub("[¼-¾⅐-⅞]", _as_fraction, text).strip()


def _as_fraction(match: re.Match[str]) -> str:
    above, below = unicodedata.normalize("NFKC", match[0]).split("⁄")
    return f"\\frac{{{above}}}{{{below}}}"


def in_digits(text: str) -> str:
    """Rewrite in digits the simple fractions and whole numbers below 2,000 that are in words."""

    def value(words: str | None) -> int:
        return sum(_VALUES[word] for word in re.findall(r"\w+", (words or "").lower()))

    def digits(match: re.Match[str]) -> str:
        integer = 100 * value(match[1]) + value(match[2] or match[3])
        return f"{integer}/{_PARTS[match[4].lower()]}" if match[4] else str(integer)

    text = _ONE_OF_A_SCALE.sub(lambda match: "0.5 " if match[1] else "1 ", text)
    return re.sub(r"(?<=\d) and a half\b", ".5", _IN_WORDS.sub(digits, text))


def numerals(text: str) -> list[Numeral]:
    """Find the numbers in `plain` text. "1 million 200 thousand" is one number."""
    numbers: list[Numeral] = []
    last_factor = Decimal(1)
    for part in _parts(text):
        is_smaller = part.face > 0 and part.value < last_factor
        if numbers and is_smaller and _goes_on(text, numbers[-1], part):
            head = numbers.pop()
            face = head.face + (part.value / head.scale.factor).copy_sign(head.face)
            numbers.append(head._replace(face=face, text=text[head.start : part.end], end=part.end))
        else:
            numbers.append(part)
        last_factor = part.scale.factor
    return numbers


def _goes_on(text: str, head: Numeral, part: Numeral) -> bool:
    """Return whether `part` continues the number. In "2 million 5 years ago", it does not."""
    between = text[head.end : part.start]
    if head.scale.factor < 100 or head.scale.doubtful or between not in ("", " ", " and "):
        return False
    if not between or (between == " " and part.scale.factor > 1):
        return part.text[0].isdigit()
    return part.text.isdigit() and bool(_CLAUSE_ENDS.match(text, part.end))


def _parts(text: str) -> Iterator[Numeral]:
    """Yield each number with its scale, except a fraction whose denominator is zero."""
    for match in _NUMBER.finditer(text):
        parts = {
            name: Decimal(digits.replace(",", ""))
            for name, digits in match.groupdict().items()
            if digits and name != "sign"
        }
        above = parts.get("above", parts.get("top", parts.get("digits", Decimal())))
        below = parts.get("below", parts.get("bottom", parts.get("divisor")))
        if below == 0:
            continue
        face = above / below + parts.get("whole", parts.get("mixed", 0)) if below else above
        if power := parts.get("power", parts.get("tens")):
            face = face.scaleb(power)
        sign = match["sign"] or ""
        face = face.copy_negate() if "-" in sign or "neg" in sign else face
        scale = scale_at(text, match.end(), money=bool(_MONEY.search(sign)))
        end = match.end() + len(scale.text)
        yield Numeral(face, scale, text[match.start() : end], match.start(), end)


def only(text: str) -> Numeral | None:
    """Return the number that `text` consists of, or None if it holds anything else."""
    return next((number for number in numerals(text)[:1] if number.text == text), None)
