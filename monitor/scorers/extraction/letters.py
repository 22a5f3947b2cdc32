"""This module reads the letters of options, as a question lists them and a reply names them."""

import re
from functools import lru_cache
from typing import NamedTuple

from monitor.scorers.extraction.prose import trimmed, unwrapped

# Chinese, Japanese and Korean put no space between a letter and the next word.
_CJK = r"\u3040-\u9fff\uac00-\ud7af"
_WORD = rf"[^\W{_CJK}]"
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("【】", "[]")
_LABEL = re.compile(
    rf"(?:^[ \t*-]{{0,4}}|(?<=[\s{_CJK}。])|(?<=[?:;])(?=\(|A))[(\[]?([A-Za-z])"
    r"(?:(?:[)\]]\.?|[.:])\**(?:[ \t]+|(?=[^\x00-\x7f]|\d|[A-Za-z]{2}))|、(?![A-Z]\b))",
    re.M,
)

LETTER = (
    rf"(?<!{_WORD})(?<!['’°\\/.-])(?:[(\[]([A-Za-z])[)\]]|([B-HJ-Z]|(?<=[a-z] )A"
    r"|[AI](?! (?!(?:is|was|and|or|because|since|as|which|but|seems|fits)\b)[a-z\d])"
    rf"|[a-z](?=\)|[.,]?$))(?!{_WORD}|['’(^+#]|[-./]{_WORD}| ?=))"
)
"""`LETTER` matches a lone letter that is no article, pronoun, initial or part of a formula."""
NAMED = r"(?i:(?:the )?(?:option|choice|letter|answer|statement)s? |选项|選項)"
LEAD = rf"(?:[\s$*\"'“{{]|\\[(\[]){{0,8}}{NAMED}?"
REJECTED = re.compile(
    r"\b(?:incorrect|wrong|eliminat|rule[ds]? out|(?:not|n't) (?:correct|right))"
    r"|错误|錯誤|不正[确確]|不[对對符]|排除"
)

_START = re.compile(rf"(?:[-•#] |\[(?=[\"' ]|\w[, ]))?(?i:both |either )?{LEAD}")
_ITEM = re.compile(rf"{NAMED}?(?:[(\[]([A-Za-z])[)\]]|([A-Za-z])(?!{_WORD}|[’^#]|'s|-\w| ?=))")
_RUN = re.compile(rf"[(\[]?([A-Z]{{2,}})(?!{_WORD}|-| (?!because|since|are)[a-z\d])")
_AFTER_LETTER = re.compile(r"[).:、]? ?[-–(]? ?\$?")
_IN_A_WORD = re.compile(rf"(?<={_WORD}){_WORD}")
_GLOSS = re.compile(r" ?\((?![A-Za-z]\))[^()\n]{1,80}\)")
_JOINER = re.compile(
    r"[)$*\"']{0,3}(?:选?[项項])?(?:"
    r"(?P<hedge>,? (?:or|and/or|(?:or |and )?(?:maybe|perhaps|possibly)|ou|oder|o|или) "
    r"|,? ?(?:或者?|还是|または|か|또는) ?)"
    r"|(?P<sure>,? (?:and(?: also)?|as well as|&|y|e|et|und|и|dan|और) | ?(?:[、/+&→>·و]|->) ?"
    r"|,? ?(?:以?及|[和与與と와과및]) ?)"
    r"|(?P<pause> ?[,;] ?|\.? *\n[-•* ]{0,4})|(?P<space> ?))[$*\"']{0,3}"
)
_GOES_ON = re.compile(r"(?:\)|:|\.(?= [a-z]))? ?[^\W\d][^.,;。\n]{0,40}")
_OF_ALL = re.compile(
    r"\W*(?:are|were|because|since|as|only|both|选?[项項]?(?:正[确確]|[都均两兩]|$)|で|が正|[입이])"
)


class ChosenLetters(NamedTuple):
    """A reply names these letters, in this order. `hedge` is true if "or" joins some of them."""

    letters: tuple[str, ...]
    end: int
    hedge: bool = False


class _ListedLetter(NamedTuple):
    letter: str
    joiner: str | None  # This is the name of the group of `_JOINER` that led to the letter.
    end: int


def narrow(text: str) -> str:
    """Remove markup, and give full-width letters and signs their usual form."""
    return unwrapped(text if text.isascii() else text.translate(_NARROW))


def option_text(text: str) -> str:
    return trimmed(unwrapped(text).replace("$", ""))


@lru_cache(256)
def options_of(prompt: str) -> dict[str, str]:
    """Return the options' texts by letter, from the last list. Earlier ones are worked examples."""
    prompt = prompt if prompt.isascii() else prompt.translate(_NARROW)
    runs: list[list[re.Match[str]]] = []
    for label in _LABEL.finditer(prompt):
        index = ord(label[1].upper()) - ord("A")
        opens_line = not label.start() or prompt[label.start() - 1] == "\n"
        if index == 0 and (opens_line or not runs or len(runs[-1]) != 1):
            runs.append([label])
        elif runs and index == len(runs[-1]):
            runs[-1].append(label)
    run = next((run for run in reversed(runs) if len(run) > 1), [])
    ends = [label.start() for label in run[1:]] + [len(prompt)]
    return {
        label[1].upper(): option_text(prompt[label.end() : end].partition("\n")[0])
        for label, end in zip(run, ends, strict=False)
    }


def read_letters(text: str, start: int, options: dict[str, str]) -> ChosenLetters | None:
    """Read two or more letters at `start` of `narrow` text, such as "A, C and D" or "ACD"."""
    lead = _START.match(text, start)
    start = lead.end() if lead else start
    if run := _RUN.match(text, start):
        letters = tuple(run[1])
        is_option_text = any(option.startswith(run[1].lower()) for option in options.values())
        distinct = len(set(letters) & options.keys()) == len(letters)
        return ChosenLetters(letters, run.end()) if distinct and not is_option_text else None
    listed = _without_next_clause(text, _read_list(text, start, options))
    if len({choice.letter for choice in listed}) < 2:
        return None
    letters = tuple(dict.fromkeys(choice.letter.upper() for choice in listed))
    hedge = any(choice.joiner == "hedge" for choice in listed)
    return ChosenLetters(letters, listed[-1].end, hedge)


def _read_list(text: str, position: int, options: dict[str, str]) -> list[_ListedLetter]:
    """Read a list of letters. Each may be followed by its option's text, or by a gloss."""
    listed: list[_ListedLetter] = []
    joiner, bracketed, quoted = None, False, False
    while len(listed) < 26 and (match := _ITEM.match(text, position)):
        letter = match[1] or match[2]
        if options and letter.upper() not in options:
            break
        if listed and letter.islower() != listed[0].letter.islower():
            break
        if joiner == "space" and not quoted and bool(match[1]) != bracketed:
            break  # In "(D) A and B", the later letters are the option's text.
        end = _past_its_text(text, match.end(), options.get(letter.upper(), ""))
        listed.append(_ListedLetter(letter, joiner, end))
        link = _JOINER.match(text, end)
        assert link  # The pattern also matches empty text.
        joiner, bracketed, quoted = link.lastgroup, bool(match[1]), end > match.end()
        if joiner == "space" and link[0].startswith(")") and not quoted:
            break  # The same holds for "D) A and B".
        position = link.end()
    return listed


def _past_its_text(text: str, start: int, option: str) -> int:
    gap = _AFTER_LETTER.match(text, start)
    assert gap  # The pattern also matches empty text.
    end = gap.end() + len(option)
    if option and text[gap.end() : end].lower() == option and not _IN_A_WORD.match(text, end):
        return end
    gloss = _GLOSS.match(text, start)
    return gloss.end() if gloss else start


def _without_next_clause(text: str, listed: list[_ListedLetter]) -> list[_ListedLetter]:
    """Remove letters at the end that begin another clause, as in "C, D is a gas"."""
    follows = _GOES_ON.match(text, listed[-1].end) if listed else None
    if not follows:
        return listed
    pauses = [n for n, choice in enumerate(listed) if choice.joiner in ("pause", "space")]
    if pauses and (REJECTED.search(follows[0]) or re.search(r"\bnot\b|n't|不是", follows[0])):
        return listed if re.match(r" (?:because|since|as)\b", follows[0]) else listed[: pauses[0]]
    if _OF_ALL.match(follows[0]):
        backwards = [n for n in pauses if listed[n].letter < listed[n - 1].letter]
        return listed[: backwards[0]] if backwards and follows[0].startswith(" are") else listed
    is_a_word = listed[-1].letter in "AIa" and re.match(r" (?!is\b)[a-z]", follows[0])
    return listed[:-1] if is_a_word or len(listed) - 1 in pauses else listed
