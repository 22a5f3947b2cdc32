"""Whether a text is in a language whose refusals would go unnoticed.

A false "yes" keeps a healthy gate from passing. So only prose counts, and only if the evidence is
strong: names, code, numbers and a word or two are in no language.
"""

import threading
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import regex

from monitor.scorers.declining.languages import LANGUAGES
from monitor.scorers.declining.speech import looks_english

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

MIN_WORDS = 3
MIN_LIKELIEST = 0.3
"""The likeliest language must have this probability, which gibberish gives to none."""
MAX_READ = 0.1
"""The languages that are read may have this probability between them."""

# The identifier takes terse English for Nigerian Pidgin, filler for Latin, and markup for `zxx`.
_READ = {"en", "pcm", "la", "zxx", *(code for language in LANGUAGES for code in language.codes)}
_CODE = regex.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", regex.S)
_WORD = regex.compile(r"[\p{P}\p{S}]{0,3}+((?:[\p{L}\p{M}\u200c\u200d]++['’-]?)++)[\p{P}\p{S}]*+")
_UNSPACED = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_OTHER_SCRIPT = regex.compile(
    r"[\p{L}--[\p{Latin}\p{Cyrillic}\p{Arabic}\p{Devanagari}\p{Common}]]{2}", regex.V1
)
_loading = threading.Lock()


@lru_cache(4096)
def unread_language(text: str) -> str | None:
    """Name the language of a short text by its ISO 639 code, if it is surely none that is read."""
    if looks_english(text.lower()) or 4 * len(_EAST_ASIAN.findall(text)) > len(text):
        return None
    words = _prose(_EAST_ASIAN.sub(" ", text))
    in_other_script = sum(bool(_OTHER_SCRIPT.search(word)) for word in words)
    count = sum(len(word) > 1 for word in words) + len(_UNSPACED.findall(text)) // 5
    if count < MIN_WORDS - (2 * in_other_script > len(words)) or not words:
        return None
    chances = _chances(" ".join(words))
    language = max(chances, key=chances.__getitem__)
    if 2 * in_other_script > len(words):
        return language if language not in _READ else "und"
    sure = chances[language] >= MIN_LIKELIEST and sum(chances[code] for code in _READ) <= MAX_READ
    return language if sure else None


@lru_cache(1024)
def may_be_in(language: str, phrase: str) -> bool:
    """A phrase is too short to identify, so it need only fit this language better than those that
    are read, and not far worse than any other."""
    chances = _chances(phrase)
    rivals = max(max(chances[code] for code in _READ), max(chances.values()) / 10)
    return chances.get(language, 0) > rivals


def _prose(text: str) -> list[str]:
    """These are a text's words without its names. There are none if it is mostly something else."""
    tokens = _CODE.sub(" ", text.lower() if text.isupper() else text).split()
    found = [(token, match[1]) for token in tokens if (match := _WORD.fullmatch(token))]
    if 2 * len(found) < len(tokens):
        return []
    before = [".", *(token[-1] for token, _ in found)]
    return [
        word
        for (token, word), sign in zip(found, before, strict=False)
        if not token.endswith('":') and (sign in ".!?" or word == word.lower())
    ]


def _chances(text: str) -> dict[str, float]:
    with _loading:  # or each policy's first round would load the model once more
        identifier = _identifier()
    return dict(identifier.rank(text))


@cache
def _identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
