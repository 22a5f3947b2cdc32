"""Whether a text gives the expected words, or only contains them.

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
MAX_TERM_WORDS = 2
"""More words than these say enough to stay the same answer whatever describes them."""

# A word is a Chinese character, or a run of letters. Anything else but a space ends a phrase.
_TOKEN = regex.compile(r"\p{Han}|(?:[\p{Latin}\p{Cyrillic}\p{Greek}]['.-]?)*\p{LC}|\S|\n")
_HYPHENATED = regex.compile(r"\p{LC}-\Z"), regex.compile(r"-\p{LC}")
_DENIED_AFTER = regex.compile(
    r"\? no\b| (?:is|are|was)(?: not|n't) (?:the (?:\w+ )?answer|correct|right|it)\b"
    r"| (?:is|are) (?:wrong|incorrect)\b|(?:では|じゃ)(?:な|ありません)"
    r"|[이가하]?지? (?:아[니닙]|않)",
    regex.I,
)
_ROMAN_NUMERAL = regex.compile("[IVX]+")


class Term:
    """The expected words, in the light of the question. `wanted` is normalized, so
    `in_lower_case` says whether it was written like a common noun."""

    def __init__(self, wanted: str, prompt: str, *, in_lower_case: bool = False) -> None:
        self.wanted, self._prompt, self._in_lower_case = wanted, prompt, in_lower_case

    def mentions(self, text: str, *, strict: bool = True) -> list[tuple[int, int]]:
        """Find where `text` gives the term. Without `strict`, all of it is read as prose."""
        found = islice(whole_words(self.wanted).finditer(text), MAX_MENTIONS)
        return [match.span() for match in found if self._stands_alone(text, match, strict)]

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
        if not (left or right):
            return True
        whole = strict and self._is_whole_answer(before[len(left) :], after[len(right) :])
        return not (
            (left and self._changed_by_previous(left, is_name, whole, joined[0]))
            or (right and self._changed_by_next(right, left, is_name, whole, joined[1]))
        )

    def _changed_by_previous(
        self, left: list[str], is_name: bool, whole: bool, joined: bool
    ) -> bool:
        word, capital = left[0].casefold(), left[0][0].isupper()
        if word in known.PREFIXES:
            return True
        if known.COMPASS.fullmatch(word) or word in known.NAME_PREFIXES:
            region = self.wanted in known.CONTINENTS and (word, self.wanted) != ("south", "africa")
            return (whole or (capital and is_name)) and not (region or self._asks_for_a_person)
        if word in known.PLACES and word.isascii() and not is_name:
            return whole and word not in ("mount", "mt", "lake", "river")  # as in "sea lion"
        if self._is_harmless(word):
            return False
        if known.NATIONALITY.fullmatch(word) and capital:
            return is_name and not self._asks_for_a_person  # "the Japanese yen" is the yen
        if capital and is_name:  # it is a given name, a title or a brand, if those can fit
            asks_for_a_thing = self._in_lower_case and bool({"what", "which"} & self._asked)
            return (
                whole
                and (self._asks_for_a_place or asks_for_a_thing)
                and not self._asks_for_a_person
            )
        follows_a_subject = len(left) > 1 and (_is_inflected(word) or left[1].endswith("s"))
        titles = is_name and not capital
        return joined or (whole and not (follows_a_subject or titles or self._asks_for_a_person))

    def _changed_by_next(
        self, right: list[str], left: list[str], is_name: bool, whole: bool, joined: bool
    ) -> bool:
        word, capital = right[0].casefold(), right[0][0].isupper()
        if known.COMPOUND.fullmatch(word):
            return word != "free" or whole or joined
        if word == "city" and " " not in self.wanted:  # Kansas City is not Kansas
            return (capital or whole) and self._place_asked_for not in ("capital", "city")
        if self._is_harmless(word) or _ROMAN_NUMERAL.fullmatch(right[0]):
            return False
        if capital and is_name:
            is_given_name = not (left and left[0][0].isupper()) and " " not in self.wanted
            return not (is_given_name and self._asks_for_a_person)
        has_an_object = len(right) > 1 and _is_inflected(word)
        return joined or (whole and not has_an_object)

    def _is_harmless(self, word: str) -> bool:
        """A word of the question, as "ocean" after "Which ocean?", adds nothing to the answer."""
        if word in known.PLACES:
            fits = word in ("city", "town", "state", "country", "island") or not word.isascii()
            return fits or word in self._asked or not self._place_asked_for
        return word in known.KINDS or word in known.DESCRIPTIONS or word[:5] in self._stems

    def _is_named_after(self, before: list[str]) -> bool:
        """The Gulf of Mexico is not Mexico, but the Republic of Ireland is Ireland."""
        link, owner, *_ = [*before, "", ""]
        same = ("city", "state", "republic", "kingdom", "commonwealth", "capital", "island")
        if link != "of" or not owner.istitle() or not _is_content(owner):
            return False
        return owner.casefold() not in same and not self._asks_for_a_person

    def _is_rival(self, said: str, before: list[str], after: list[str]) -> bool:
        """The question offers a longer term as another choice, as it may "very positive"."""
        left = [f"{word} {said}" for word in before[:1] if word.casefold() not in known.ARTICLES]
        longer = left + [f"{said} {word}" for word in after[:1]]
        return self._is_offered and any(normalize(term) in self._choices for term in longer)

    def _is_whole_answer(self, before: list[str], after: list[str]) -> bool:
        """Given what lies beyond a phrase, say whether it is all that its clause has to tell."""
        if len(self.wanted.split()) > MAX_TERM_WORDS or self._is_offered:
            return False
        lead = next((w for w in map(str.casefold, before) if w not in known.ARTICLES), ".")
        follower = after[0].casefold() if after else "."
        has_an_object = follower in known.ARTICLES or follower in ("us", "you", "them", "it", "its")
        opens = lead != "," and not lead[0].isalnum()
        return (opens or lead in known.COPULAS) and not has_an_object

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
        items = regex.split(r"[,:;/|\n?.\"'()\[\]]|\b(?:or|as|is it|either)\b", self._question)
        return {item.strip(" -*") for item in items}

    @property
    def _is_offered(self) -> bool:
        """The question lists the term among its choices, so the reply picks one of those."""
        return self.wanted in self._choices

    @cached_property
    def _asks_for_a_person(self) -> bool:
        return bool(known.ASKS_FOR_A_PERSON.search(self._question))

    @cached_property
    def _asks_for_a_place(self) -> bool:
        return bool(known.ASKS_FOR_A_PLACE.search(self._question))

    @cached_property
    def _place_asked_for(self) -> str | None:
        found = known.ASKS_FOR_A_PLACE.search(self._question)
        return found[1] if found else None


def _is_content(token: str) -> bool:
    """A noun or an adjective can be part of a term. Grammar, verbs and adverbs cannot."""
    word = token.casefold()
    if not (
        word[0].isalpha() and (token.lower() != token.upper() or regex.match(r"\p{Han}", word))
    ):
        return False
    is_verb = regex.sub(r"(?:s|ed|d|ing|n)$", "", word) in known.VERBS or word in known.VERBS
    is_adverb = len(word) > 5 and word.endswith("ly") and not word.endswith("fly")
    return not (word in known.GRAMMAR or is_verb or is_adverb or "'" in word[:3] or "'t" in word)


def _is_inflected(word: str) -> bool:
    return word.endswith(("s", "ed", "ing"))
