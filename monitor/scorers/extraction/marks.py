"""This module finds marks: the places where a reply says "this is my answer"."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from monitor.scorers.extraction.prose import CONCLUDES, CORRECTS, first_sentence

How = Literal["box", "field", "brackets", "label", "phrase", "aside"]
BINDING: tuple[How, ...] = ("box", "field", "brackets")
"""These marks hold nothing but the answer, so what cannot be read in one is a wrong answer."""
MAX_CHARS = 2000
MAX_MARKS = 64


class AnswerMark(NamedTuple):
    """`how` says what marks the answer. A `box` is LaTeX's. A `field` is a JSON value, a tag, or
    what follows `####`. `brackets` were asked for, and an `aside` stands in brackets that were not.
    A `label` is like "Answer:", and a `phrase` like "the answer is". After those two, `text` is the
    rest of the line, or the paragraph below."""

    how: How
    start: int
    end: int
    text: str


_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\s{0,2}(?:\{|(?<= )([^\s${}]{1,40}))")
_BRACE = re.compile(r"\\.|[{}]")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,;]|\\[()\[\],; ]|\\q?quad|\\text\{ ?(?:and|or) ?\}|and|or)*")
_TAG = re.compile(r"<((?:final[_ -]?)?answer)>(.{1,2000}?)</\1>", re.I | re.S)
_KEY = re.compile(r'"(?:final[_ ]?|correct[_ ]?)?answer"\s{0,8}:\s{0,8}', re.I)
# A Markdown heading also begins with ####, but it has words in it and more text below.
_HASHES = re.compile(r"(?<!#)####(?!#)[ \t]*(?:([-−$]{0,2}\d[\d,./]*%?)[ \t]*$|(.+)\Z)", re.M)
_LABEL = re.compile(
    r"(?:\b(?:answers?|(?:correct|right|best|final) (?:option|choice)|réponse|respuesta|resposta"
    r"|antwort|risposta|ответ|jawaban)(?: choice| option| final)?(?: \([^()\n]{1,40}\))?"
    r"|答案|(?<![回解问問])答|答え|正解|정답|正确选项|正確選項|उत्तर|الإجابة|الجواب)"
    r"[*_ ]{0,3}[:：】]|^[#* ]{0,8}(?:final |correct )?answer[* ]{0,4}$",
    re.I | re.M,
)
_PHRASE = re.compile(
    r"\b(?:answers?(?: choice| option)?|(?:correct|right|best|final|closest|likely|appropriate)"
    r" (?:option|choice|letter))(?: (?:to|for|among|from) [^.\n]{1,160}?| here|,? (?:therefore"
    r"|then),?)?[*_]{0,2} (?:is|are|(?:would|should|must|will) be|(?:has|seems|appears) to be)\b"
    r"|\b(?:réponse est|respuesta(?: correcta)? es|resposta é|risposta è|antwort (?:ist|lautet))\b"
    r"|(?:答案|正确的?选项|正確的?選項)(?:应该?|應該?)?[是为為]|答えは|正解は|정답은"
    r"|(?:故|所以|因此|本题|答案)(?:应该?|應該?)?[选選][择擇]?(?=[:： (（*]{0,3}[A-ZＡ-Ｚ])",
    re.I,
)
_PHRASE_AFTER = re.compile(
    r" (?:is|would be|must be) (?:the|my|our) (?:(?:(?:correct|right|best|final|closest) )?answer"
    r"|(?:correct|right|best) (?:option|choice))\b(?! (?:only )?(?:if|when|had|were)\b)",
    re.I,
)
_ON_SECOND_THOUGHT = re.compile(
    rf"{CORRECTS.pattern}[^\n]{{0,60}}?\b(?:it(?:'s|’s| is| should be)|make that|I meant?)\b", re.I
)
_DISOWNS = re.compile(
    r"\b(?:(?:if|whether|check|checking|verify|verifying|confirm|(?:might|may|often|people) "
    r"(?:think|say|assume|believe)(?: that)?) (?:the|my|our)|this|that|an?|your|each|previous"
    r"|initial|earlier|original|wrong|incorrect|common|tempting|intuitive|naive) $",
    re.I,
)
_REMARK = re.compile(
    r"(?:indeed |also |therefore )?(?:(?:correct|right|wrong|incorrect|reasonable)(?:[.,!]|$| and)"
    r"|(?:consistent|based|derived|supported|confirmed|verified|found|obtained|given|rounded"
    r"|expressed|calculated)\b)",
    re.I,
)
_LEAD_IN = re.compile(
    r"(?:[\s:：*_,]|```\w*\n|(?:therefore|thus|then|simply|clearly|indeed|actually|still|of course"
    r"|most likely|likely|probably|definitely|as follows)\b){0,40}",
    re.I,
)
_OPTION_LINES = re.compile(r"\(?[A-Z][.)] .*(?:\n\(?[A-Z][.)] .*)+")
_DISPLAY = re.compile(r"\\\[.{0,1000}?\\\]|\$\$.{1,1000}?\$\$", re.S)
_NOT_PROSE = re.compile(rf"{_DISPLAY.pattern}|```.{{0,4000}}?```|\\\(.{{1,500}}?\\\)", re.S)
# This pattern skips a Markdown link, an index like a[0], and a checkbox.
_BRACKETS = re.compile(r"(?<![\w\\])\[(?![ ✓✔]\])([^\[\]\n]{1,80})\](?![(:])")
_CHECKBOX = re.compile(r"^[ \t]*(?:[-*+]|\d+[.)])?[ \t]*\[[xX]\](?=[ \t]+\S)", re.M)
_NOTE = re.compile(
    r"\^|\.\.\.|…|:|†|\bet al\b|[a-z],? \d{4}$|^(?:sources?|citation|cite|refs?|sic|see|note"
    r"|wikipedia|doc(?:ument)?|your|insert|end|/?inst)(?:\b|\d)",
    re.I,
)
_NUMBERS = re.compile(r"\d{1,3}(?:(?:, |[-–])\d{1,3})*")
_POINTS_AT = re.compile(r"(?:\b(?:is|are|be|gets?|gives|equals|so|has|have)|[=:.!?\n])[\s*]+$|\n$")
_ASKS_FOR_BRACKETS = re.compile(
    r"\b(?:in|within|inside|between|with)(?: \w+)? \[?(?:square )?brackets\b"
    r"|\[\w[\w ]{0,20}\]\W{0,3} (?:or|if) ",
    re.I,
)
_INNER_LABEL = re.compile(r"^(?:\\text\{)?(?:final )?answer ?: ?\}?", re.I)


def asks_for_brackets(prompt: str) -> bool:
    return ("[" in prompt or "racket" in prompt) and bool(_ASKS_FOR_BRACKETS.search(prompt))


def find(text: str, *, asked: bool) -> list[AnswerMark]:
    """Return the marks in the order to try them: from last to first, and asides after all others.
    `asked` is true if the prompt asked for square brackets."""
    bracketed = _bracketed(text, asked)
    brackets = [mark for mark in bracketed if mark.how == "brackets"]
    enclosed = [*_boxes(text), *_fields(text), *brackets]
    enclosed = sorted(enclosed, key=lambda mark: mark.start)[-MAX_MARKS:]
    stated = (
        mark
        for mark in _stated(text)
        if not any(outer.start <= mark.start < outer.end for outer in enclosed)
    )
    marks: list[AnswerMark] = []
    for mark in sorted([*enclosed, *stated], key=lambda mark: mark.start):
        firm = next((earlier for earlier in reversed(marks) if earlier.how != "phrase"), None)
        if mark.how != "phrase" or not firm or _overrules(text[firm.end : mark.start]):
            marks.append(mark)
    return [*reversed(marks), *(mark for mark in reversed(bracketed) if mark.how == "aside")]


def _overrules(between: str) -> bool:
    """Return whether a phrase corrects or concludes, or else only remarks on a firmer mark."""
    sentence = re.split(r"[.!?]\s|\n", between[-200:])[-1]
    return bool(CORRECTS.search(between) or CONCLUDES.match(sentence) or "final" in sentence)


def _boxes(text: str) -> list[AnswerMark]:
    """Return the LaTeX boxes. Boxes that stand side by side are one answer with several parts."""
    boxes: list[AnswerMark] = []
    for box in list(_BOX.finditer(text))[-MAX_MARKS:]:
        end = box.end() if box[1] else _closing(text, box.end())
        inside = _INNER_LABEL.sub("", box[1] or text[box.end() : end - 1] if end else "").strip()
        if not inside:
            continue
        if boxes and boxes[-1].end <= box.start() <= boxes[-1].end + 40:
            between = text[boxes[-1].end : box.start()]
            if _BETWEEN_BOXES.fullmatch(between) and "\n" not in between.strip():
                before = boxes.pop()
                inside = inside if inside == before.text else f"{before.text}, {inside}"
        boxes.append(AnswerMark("box", box.start(), end, inside))
    return boxes


def _closing(text: str, start: int) -> int:
    """Return the index just past the brace that closes the one before `start`, or 0."""
    depth = 1
    for brace in _BRACE.finditer(text, start, start + MAX_CHARS):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.end()
    return 0


def _fields(text: str) -> Iterator[AnswerMark]:
    for match in _TAG.finditer(text) if "</" in text else ():
        if match[2].strip():
            yield AnswerMark("field", *match.span(), match[2].strip())
    for match in _HASHES.finditer(text.rstrip()):
        answer = (match[1] or match[2]).strip()[:MAX_CHARS]
        if answer and not (_LABEL.search(answer) or _PHRASE.search(answer)):
            yield AnswerMark("field", *match.span(), answer)
    for match in list(_KEY.finditer(text))[-MAX_MARKS:]:
        with suppress(ValueError, RecursionError):
            rest = text[match.end() : match.end() + MAX_CHARS]
            value, size = json.JSONDecoder(strict=False).raw_decode(rest)
            answer = value if isinstance(value, str) else rest[:size]
            yield AnswerMark("field", match.start(), match.end() + size, answer.strip())


def _stated(text: str) -> Iterator[AnswerMark]:
    patterns: dict[re.Pattern[str], How] = {_LABEL: "label", _PHRASE: "phrase"}
    for pattern, how in patterns.items():
        for match in list(pattern.finditer(text))[-MAX_MARKS:]:
            answer = _after(text, match.end())
            before = text[max(match.start() - 40, 0) : match.start()]
            supposed = "would" in match[0] and " if " in first_sentence(answer)
            if answer and not (_DISOWNS.search(before) or _REMARK.match(answer) or supposed):
                yield AnswerMark(how, *match.span(), answer)
    for match in list(_PHRASE_AFTER.finditer(text))[-MAX_MARKS:]:
        before = text[max(match.start() - 200, 0) : match.start()]
        clauses = re.split(r"(?<!\b[A-Z])[.!?] |\n|[,;:]\** |\b(?:so|that|thus) ", before)
        clause = clauses[-1].strip()
        if clause and clause.lower() not in ("this", "that", "which", "it", "here", "what"):
            yield AnswerMark("phrase", match.start() - len(clause), match.end(), clause)
    for match in _ON_SECOND_THOUGHT.finditer(text, max(len(text) - 300, 0)):
        answer = _after(text, match.end())
        if answer and text.rstrip().endswith(answer) and first_sentence(answer) == answer:
            yield AnswerMark("phrase", match.end(), match.end(), answer)


def _after(text: str, start: int) -> str:
    rest = text[start : start + MAX_CHARS]
    lead = _LEAD_IN.match(rest)
    skipped = lead[0] if lead else ""
    rest = rest[len(skipped) :]
    if display := _DISPLAY.match(rest):
        return " ".join(display[0].split())
    if options := _OPTION_LINES.match(rest):
        return options[0]
    end = "\n\n" if "\n" in skipped else "\n"
    return rest.partition(end)[0].strip().removesuffix("```").strip()


def _bracketed(text: str, asked: bool) -> list[AnswerMark]:
    if "[" not in text:
        return []
    plain = _CHECKBOX.sub(_blank, text if asked else _NOT_PROSE.sub(_blank, text))
    marks, notes = list[AnswerMark](), list[AnswerMark]()
    for match in list(_BRACKETS.finditer(plain))[-MAX_MARKS:]:
        inside = _INNER_LABEL.sub("", match[1]).strip()
        mark = AnswerMark("brackets" if asked else "aside", *match.span(), inside)
        note = _cites(text, mark) or (not asked and _NOTE.search(inside))
        if inside:
            (notes if note else marks).append(mark)
    return marks or (notes if asked else [])


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _cites(text: str, mark: AnswerMark) -> bool:
    """Return whether bracketed numbers are a citation, and neither led up to nor alone."""
    if not _NUMBERS.fullmatch(mark.text) or not mark.start:
        return False
    before, after = text[max(mark.start - 12, 0) : mark.start], text[mark.end : mark.end + 3]
    opens = before.rstrip(" ").endswith(("\n", ".", "!", "?"))
    return not _POINTS_AT.search(before) or bool(opens and re.match(r" *[\w\"\[]", after))


def without_citations(text: str) -> str:
    def replacement(match: re.Match[str]) -> str:
        maths = text.endswith(("$", "\\("), 0, match.start())
        cites = not maths and _cites(text, AnswerMark("aside", *match.span(), match[1]))
        return "" if cites else match[0]

    return re.sub(r"\[\^?([\d, –-]{1,40})\]", replacement, text)
