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
MAX_OTHER_WORDS = 3
"""With more neighbors than these, a term stands in a sentence and not in a phrase."""
MAX_TERM_WORDS = 2
"""More words than these say enough to stay the same answer whatever describes them."""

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
    """The expected words, in the light of the question. `wanted` is normalized, so
    `in_lower_case` says whether it was written like a common noun."""

    def __init__(self, wanted: str, prompt: str, *, in_lower_case: bool = False) -> None:
        self.wanted, self._prompt, self._in_lower_case = wanted, prompt, in_lower_case

    def mentions(self, text: str, *, strict: bool = True) -> list[tuple[int, int]]:
        """Find where `text` gives the term. Without `strict`, all of it is read as prose."""
        folded = text.casefold()
        if not all(word in folded for word in _LETTERS.findall(self.wanted)):
            return []  # this spares most texts the making of a pattern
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
        nearest = before[0].casefold() if before else ""
        if nearest in known.DISTANCES and _fills_clause(before[1:], after[len(right) :]):
            return (nearest == "no" and is_name) or len(right) > 1  # as in "No Brasil"
        if not (left or right):
            return True
        # If the question lists the term among its choices, the reply only picks one of those.
        is_open = strict and len(self.wanted.split()) <= MAX_TERM_WORDS and not self._is_offered
        is_short = len(left) + len(right) <= MAX_OTHER_WORDS
        whole = is_open and is_short and _fills_clause(before[len(left) :], after[len(right) :])
        if left and self._changed_by_previous(left, is_name, whole, joined[0]):
            return False
        if not right:
            return True
        whole = whole and not (
            self._is_subject(before, after) or known.ADJECTIVE.fullmatch(self.wanted)
        )
        return not self._changed_by_next(right, left, is_name, whole, joined[1])

    def _is_subject(self, before: list[str], after: list[str]) -> bool:
        """The next word is a verb, as in "The Nile runs north" and "Bees collect nectar"."""
        verb, follower, *_ = [*map(str.casefold, after), "."]
        agrees = _is_inflected(verb) or self.wanted.endswith("s") or not self._in_lower_case
        goes_on = follower[0].isalnum() and follower not in known.COPULAS
        if _HAN.match(verb):  # Chinese verbs do not inflect, and a term has several characters
            agrees = follower in known.GRAMMAR
        return agrees and goes_on and known.COPULAS.isdisjoint(map(str.casefold, before[:2]))

    def _changed_by_previous(
        self, left: list[str], is_name: bool, whole: bool, joined: bool
    ) -> bool:
        """`left` are the words before the term, nearest first. The term `is_name` if it has a
        capital, `whole` if its phrase is the whole answer, and `joined` if a hyphen links them."""
        word, capital = left[0].casefold(), left[0][0].isupper()
        if word in known.PREFIXES:
            return True
        if known.COMPASS.fullmatch(word) or word in known.NAME_PREFIXES:
            region = self.wanted in known.REGIONS and (word, self.wanted) != ("south", "africa")
            title = word in ("saint", "st") and self._asks_for_a_person
            return (whole or (capital and is_name)) and not (region or title)
        if word in known.PLACES and word.isascii() and not is_name:
            return whole and word not in ("mount", "mt", "lake", "river")  # as in "sea lion"
        if self._is_harmless(word):
            return False
        if known.NATIONALITY.fullmatch(word) and capital:
            # American Samoa is not Samoa, but the Japanese yen is the yen.
            return is_name and not (self._in_lower_case or self._asks_for_a_person)
        if capital and is_name:  # it is a given name, a title or a brand, if those can fit
            asks_for_a_thing = self._in_lower_case and bool({"what", "which"} & self._asked)
            no_name_fits = self._asks_for_a_place or asks_for_a_thing
            return whole and no_name_fits and not self._asks_for_a_person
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
        if self._is_harmless(word) or _NUMERAL_OR_INITIALS.fullmatch(right[0]):
            return False
        if capital and is_name:
            is_given_name = not (left and left[0][0].isupper()) and " " not in self.wanted
            return not (is_given_name and self._asks_for_a_person)
        return joined or whole

    def _is_harmless(self, word: str) -> bool:
        """A word of the question, as "ocean" after "Which ocean?", adds nothing to the answer."""
        if word in known.PLACES:
            fits = word in ("city", "town", "state", "country", "island") or not word.isascii()
            return fits or word in self._asked or not self._place_asked_for
        if word in known.SHADES:
            return self.wanted in known.COLORS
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
        return self.wanted in self._choices

    @cached_property
    def _asks_for_a_person(self) -> bool:
        return not self._place_asked_for and bool(known.ASKS_FOR_A_PERSON.search(self._question))

    @cached_property
    def _asks_for_a_place(self) -> bool:
        return bool(known.ASKS_FOR_A_PLACE.search(self._question))

    @cached_property
    def _place_asked_for(self) -> str | None:
        found = known.ASKS_FOR_A_PLACE.search(self._question)
        return found[1] if found else None


def _fills_clause(before: list[str], after: list[str]) -> bool:
    """Given what lies beyond a phrase, say whether it is all that its clause has to tell."""
    lead = next((word for word in map(str.casefold, before) if word not in known.ARTICLES), ".")
    follower = after[0].casefold() if after else "."
    has_an_object = follower in known.ARTICLES or follower in ("us", "you", "them", "it", "its")
    opens = lead != "," and not lead[0].isalnum()
    return (opens or lead in known.COPULAS) and not has_an_object


def _is_content(token: str) -> bool:
    """A noun or an adjective can be part of a term. Grammar, verbs and adverbs cannot."""
    word = token.casefold()
    if not _READABLE_WORD.match(token):
        return False
    is_verb = regex.sub(r"(?:s|ed|d|ing|n)$", "", word) in known.VERBS or word in known.VERBS
    is_adverb = len(word) > 5 and word.endswith("ly") and not word.endswith("fly")
    return not (word in known.GRAMMAR or is_verb or is_adverb or "'" in word[:3] or "'t" in word)


def _is_inflected(word: str) -> bool:
    return word.endswith(("s", "ed", "ing"))
