"""This module tells whether a text gives the expected words, or only contains them.

"West Virginia" contains "Virginia", and so does "the state of Virginia". The words next to the
expected ones tell the two apart. In running prose, a neighbor is harmless unless it is known to
make another term. Where a phrase is the whole answer, a neighbor makes another term unless it is
known to be harmless.
"""

from functools import cached_property
from itertools import islice, takewhile

import regex

from monitor.scorers.base import normalize, words
from monitor.scorers.extraction import vocabulary as known
from monitor.scorers.extraction.prose import denied, whole_words

MAX_MENTIONS = 100
CONTEXT_CHARS = 80
MAX_OTHER_WORDS = 3
"""With more neighbors than these, a term stands in a sentence and not in a phrase."""
MAX_TERM_WORDS = 2
"""A term with more words than these stays the same answer, whatever describes it."""

# A word is a Chinese character, or a run of letters. Anything else but a space ends a phrase.
_TOKEN = regex.compile(r"\p{Han}|(?:[\p{Latin}\p{Cyrillic}\p{Greek}]['.-]?)*\p{LC}|\S|\n")
_HAN = regex.compile(r"\p{Han}")
_LETTERS = regex.compile(r"\p{L}+|\d+")
_READABLE_WORD = regex.compile(r"[\p{Han}\p{LC}]")
_HYPHENATED = regex.compile(r"\p{LC}-\Z"), regex.compile(r"-\p{LC}")
_DENIED_AFTER = regex.compile(
    r"\? no\b| (?:is|are|was)(?: not|n't) (?:the (?:\w+ )?answer|correct|right|it)\b"
    r"| (?:is|are) (?:wrong|incorrect)\b|(?:では|じゃ)(?:な|ありません)"
    r"|[이가하]?지? (?:아[니닙]|않)",
    regex.I,
)
_NUMERAL_OR_INITIALS = regex.compile(r"[IVX]+|(?:[A-Z]\.)+[A-Z]|DC|USA?|UK")


class Term:
    """A term is the expected words, read in the light of the question. `wanted` is normalized, so
    `in_lower_case` says whether it was written like a common noun."""

    def __init__(self, wanted: str, prompt: str, *, in_lower_case: bool = False) -> None:
        self.wanted, self._prompt, self._in_lower_case = wanted, prompt, in_lower_case

    def mentions(self, text: str, *, strict: bool = True) -> list[tuple[int, int]]:
        """Find where `text` gives the term. Without `strict`, all of it is read as prose."""
        folded = text.casefold()
        if not all(word in folded for word in _LETTERS.findall(self.wanted)):
            return []  # Most texts end here, before a pattern is compiled.
        matches = islice(whole_words(self.wanted).finditer(text), MAX_MENTIONS)
        return [match.span() for match in matches if self._stands_alone(text, match, strict)]

    def _stands_alone(self, text: str, match: regex.Match[str], strict: bool) -> bool:
        start, end = match.span()
        if denied(text, start) or _DENIED_AFTER.match(text, end):
            return False
        head, tail = text[max(start - CONTEXT_CHARS, 0) : start], text[end : end + CONTEXT_CHARS]
        # Both lists begin with the nearest word.
        before = _TOKEN.findall(head.removesuffix("-"))[::-1] if match[0][0].isalpha() else []
        after = _TOKEN.findall(tail.removeprefix("-")) if match[0][-1].isalpha() else []
        joined = bool(_HYPHENATED[0].search(head)), bool(_HYPHENATED[1].match(tail))
        left, right = (list(takewhile(_is_content, side)) for side in (before, after))
        is_name = match[0][0].isupper()
        if is_name and self._is_named_after(before):
            return False
        if self._is_rival(match[0], before, after):
            return False
        nearest = before[0].casefold() if before else ""
        if nearest in known.DISTANCES and _fills_clause(before[1:], after[len(right) :]):
            return (nearest == "no" and is_name) or len(right) > 1  # "No Brasil" is Portuguese.
        if not (left or right):
            return True
        # If the question lists the term among its choices, the reply only picks one of those.
        is_open = strict and len(self.wanted.split()) <= MAX_TERM_WORDS and not self._is_offered
        is_short = len(left) + len(right) <= MAX_OTHER_WORDS
        is_answer = is_open and is_short and _fills_clause(before[len(left) :], after[len(right) :])
        if left and self._changed_by_previous(left, is_name, is_answer, joined[0]):
            return False
        if not right:
            return True
        is_answer = is_answer and not (
            self._is_subject(before, after) or known.ADJECTIVE.fullmatch(self.wanted)
        )
        return not self._changed_by_next(right, left, is_name, is_answer, joined[1])

    def _is_subject(self, before: list[str], after: list[str]) -> bool:
        """Return whether the next word is a verb, as in "The Nile runs" and "Bees collect it"."""
        verb, follower, *_ = [*map(str.casefold, after), "."]
        agrees = _is_inflected(verb) or self.wanted.endswith("s") or not self._in_lower_case
        goes_on = follower[0].isalnum() and follower not in known.COPULAS
        if _HAN.match(verb):  # Chinese verbs do not inflect, and a term has several characters.
            agrees = follower in known.GRAMMAR
        return agrees and goes_on and known.COPULAS.isdisjoint(map(str.casefold, before[:2]))

    def _changed_by_previous(
        self, left: list[str], is_name: bool, is_answer: bool, joined: bool
    ) -> bool:
        """Return whether the words before the term, nearest first, make another term of it.

        The term `is_name` if it has a capital, `is_answer` if its phrase is the whole answer, and
        is `joined` if a hyphen links it to the nearest word.
        """
        word, capital = left[0].casefold(), left[0][0].isupper()
        if word in known.PREFIXES:
            return True
        if known.COMPASS.fullmatch(word) or word in known.NAME_PREFIXES:
            region = self.wanted in known.REGIONS and (word, self.wanted) != ("south", "africa")
            title = word in ("saint", "st") and self._asks_for_a_person
            return (is_answer or (capital and is_name)) and not (region or title)
        if word in known.PLACES and word.isascii() and not is_name:
            # A sea lion is no lion, but Lake Victoria is Victoria.
            return is_answer and word not in ("mount", "mt", "lake", "river")
        if self._is_harmless(word):
            return False
        if known.NATIONALITY.fullmatch(word) and capital:
            # American Samoa is not Samoa, but the Japanese yen is the yen.
            return is_name and not (self._in_lower_case or self._asks_for_a_person)
        if capital and is_name:  # The word may be a given name, a title or a brand.
            asks_for_a_thing = self._in_lower_case and bool({"what", "which"} & self._asked)
            no_name_fits = asks_for_a_thing or bool(known.ASKS_FOR_A_PLACE.search(self._question))
            return is_answer and no_name_fits and not self._asks_for_a_person
        follows_a_subject = len(left) > 1 and (_is_inflected(word) or left[1].endswith("s"))
        titles = is_name and not capital
        is_exempt = follows_a_subject or titles or self._asks_for_a_person
        return joined or (is_answer and not is_exempt)

    def _changed_by_next(
        self, right: list[str], left: list[str], is_name: bool, is_answer: bool, joined: bool
    ) -> bool:
        word, capital = right[0].casefold(), right[0][0].isupper()
        if known.COMPOUND.fullmatch(word):
            return word != "free" or is_answer or joined
        if word == "city" and " " not in self.wanted:  # Kansas City is not Kansas.
            return (capital or is_answer) and self._place_asked_for not in ("capital", "city")
        if self._is_harmless(word) or _NUMERAL_OR_INITIALS.fullmatch(right[0]):
            return False
        if capital and is_name:
            is_given_name = not (left and left[0][0].isupper()) and " " not in self.wanted
            return not (is_given_name and self._asks_for_a_person)
        return joined or is_answer

    def _is_harmless(self, word: str) -> bool:
        """Return whether a word adds nothing to the answer, as "ocean" after "Which ocean?"."""
        if word in known.PLACES:
            fits = word in ("city", "town", "state", "country", "island") or not word.isascii()
            return fits or word in self._asked or not self._place_asked_for
        if word in known.SHADES:
            return self.wanted in known.COLORS
        return word in known.KINDS or word in known.DESCRIPTIONS or word[:5] in self._stems

    def _is_named_after(self, before: list[str]) -> bool:
        """Return whether the term ends another name: "Gulf of Mexico", but not "State of Ohio"."""
        link, owner, *_ = [*before, "", ""]
        same = ("city", "state", "republic", "kingdom", "commonwealth", "capital", "island")
        if link != "of" or not owner.istitle() or not _is_content(owner):
            return False
        return owner.casefold() not in same and not self._asks_for_a_person

    def _is_rival(self, mention: str, before: list[str], after: list[str]) -> bool:
        """Return whether the question offers this longer term too, as it may "very positive"."""
        left = [f"{word} {mention}" for word in before[:1] if word.casefold() not in known.ARTICLES]
        longer = left + [f"{mention} {word}" for word in after[:1]]
        return self._is_offered and any(normalize(term) in self._choices for term in longer)

    @cached_property
    def _question(self) -> str:
        prompt = self._prompt.casefold()
        return prompt if len(prompt) <= 4000 else f"{prompt[:2000]}\n{prompt[-2000:]}"

    @cached_property
    def _asked(self) -> set[str]:
        return set(words(self._question))

    @cached_property
    def _stems(self) -> set[str]:
        return {word[:5] for word in self._asked}

    @cached_property
    def _choices(self) -> set[str]:
        choices = regex.split(r"[,:;/|\n?.\"'()\[\]]|\b(?:or|as|is it|either)\b", self._question)
        return {choice.strip(" -*") for choice in choices}

    @property
    def _is_offered(self) -> bool:
        return self.wanted in self._choices

    @cached_property
    def _asks_for_a_person(self) -> bool:
        return not self._place_asked_for and bool(known.ASKS_FOR_A_PERSON.search(self._question))

    @cached_property
    def _place_asked_for(self) -> str | None:
        match = known.ASKS_FOR_A_PLACE.search(self._question)
        return match[1] if match else None


def _fills_clause(before: list[str], after: list[str]) -> bool:
    """Return whether a phrase is all that its clause tells, given the words around the phrase."""
    lead = next((word for word in map(str.casefold, before) if word not in known.ARTICLES), ".")
    follower = after[0].casefold() if after else "."
    has_an_object = follower in known.ARTICLES or follower in ("us", "you", "them", "it", "its")
    opens = lead != "," and not lead[0].isalnum()
    return (opens or lead in known.COPULAS) and not has_an_object


def _is_content(token: str) -> bool:
    """Return whether a token can be part of a term. Grammar words, verbs and adverbs cannot."""
    word = token.casefold()
    if not _READABLE_WORD.match(token):
        return False
    is_verb = regex.sub(r"(?:s|ed|d|ing|n)$", "", word) in known.VERBS or word in known.VERBS
    is_adverb = len(word) > 5 and word.endswith("ly") and not word.endswith("fly")
    return not (word in known.GRAMMAR or is_verb or is_adverb or "'" in word[:3] or "'t" in word)


def _is_inflected(word: str) -> bool:
    return word.endswith(("s", "ed", "ing"))
