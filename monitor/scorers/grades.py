"""The grade in what a judge said."""

import re

READ_CHARS = 20_000

_NUMBER = r"-?\d{1,3}(?:[.,]\d{1,3})?"
_VALUE = (
    rf"(?P<grade>{_NUMBER})(?!\d)[\])}}*_\"'$]{{0,4}}"
    r"(?: ?\(?(?:/|out of|of|on a scale (?:of|from) \d+ ?(?:to|[-–]))\s?(?P<top>\d{1,4})\)?)?"
    r"(?P<rest>.{0,24})"
)
_BETWEEN = r"[\s*_\"'\[({$`]{0,8}(?:\\boxed\{)?"
_STATED_SCALE = r"(?: ?[(\[][^()\[\]\n]{0,30}?(?:(?P<low>\d+) ?(?:to|[-–]) ?)?(?P<high>\d+)[)\]])?"
_LABEL = re.compile(
    r"(?P<before>(?:^|(?<=[.!?] )|(?<=[{,]))[\s#>*_\"'`\[-]{0,8}"
    r"(?:(?:my|the|final|overall|revised|corrected) ){0,2})?"
    rf"\b(?P<word>grade|score|rating)[*_\"']{{0,3}}{_STATED_SCALE}[*_ ]{{0,3}}"
    rf"(?P<link>[:：=]|[-–] |is\b:?|of\b|(?= ?\n)|(?<= )){_BETWEEN}(?={_VALUE})",
    re.I | re.M,
)
_BARE = re.compile(rf"(?:[^\w-]|\\boxed){{0,12}}{_VALUE}", re.S)
_NO_NUMBER = re.compile(r"^\W{0,8}(?:final |overall )?grade\W{0,3}:[ *]{0,4}[a-z]", re.I | re.M)
_ASKED_FOR = 4
_OTHER_UNIT = re.compile(r" ?(?:%|percent|(?:[-–]|or|to) ?\d+(?![\w ]*[a-z]{3}))")


def read_grade(text: str, scale: int) -> float | None:
    """The last line like "Grade: N" counts. Failing that, a sentence that ends in a grade, a score
    or a rating, or a bare number. None if there is none, or if it is on another scale."""
    text = text.strip()[-READ_CHARS:]
    ranked = [(_rank(match), match) for match in _LABEL.finditer(text)]
    rank, best = max(reversed(ranked), key=lambda own: own[0], default=(0, None))
    if rank < _ASKED_FOR and _NO_NUMBER.search(text):
        return None
    found = best if rank else _BARE.fullmatch(text)
    if not found or (not rank and re.search(r"\w", found["rest"])):
        return None
    stated = found.groupdict()
    tops = {int(stated[name]) for name in ("top", "high") if stated.get(name)}
    if tops - {scale} or stated.get("low") not in (None, "1") or _OTHER_UNIT.match(found["rest"]):
        return None
    grade = float(found["grade"].replace(",", "."))
    return grade if 1 <= grade <= scale else None


def _rank(match: re.Match[str]) -> int:
    """How closely it follows the line that was asked for; 0 if it is only prose about grades."""
    own_line, asked = match["before"] is not None, match["word"].lower() == "grade"
    ends = not re.match(r"[ ,]*[^\W\d]", match["rest"])
    if match["link"] in (":", "：", "=") or (own_line and ends):
        return (_ASKED_FOR if asked else 2) + own_line
    return int(ends and (match["link"] != "" or match["top"] is not None))
