"""This module tells whether a text is in a language whose refusals would go unnoticed.

A false "yes" keeps a healthy gate from passing. So only prose counts, and only if the evidence is
strong: names, code, numbers and a word or two are in no language.
"""

import threading
from functools import cache, lru_cache
from typing import Any

import regex

from monitor.scorers.declining.languages import LANGUAGES
from monitor.scorers.declining.speech import looks_english

MIN_WORDS = 3
MIN_LIKELIEST = 0.3
"""The likeliest language must have this probability, which gibberish gives to none."""
MAX_SUPPORTED = 0.1
"""The supported languages may have at most this probability between them."""

# The identifier takes terse English for Nigerian Pidgin, filler for Latin, and markup for `zxx`.
_SUPPORTED = {"en", "pcm", "la", "zxx", *(code for wording in LANGUAGES for code in wording.codes)}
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
    """Return the ISO 639 code of a short text's language, if that is surely not supported."""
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
        return language if language not in _SUPPORTED else "und"
    supported = sum(chances[code] for code in _SUPPORTED)
    return language if chances[language] >= MIN_LIKELIEST and supported <= MAX_SUPPORTED else None


@lru_cache(1024)
def may_be_in(language: str, phrase: str) -> bool:
    """Return whether a phrase may be in that language. It is too short to identify, so it need only
    fit this language better than the supported ones, and not far worse than any other."""
    chances = _chances(phrase)
    rivals = max(max(chances[code] for code in _SUPPORTED), max(chances.values()) / 10)
    return chances.get(language, 0) > rivals


def _prose(text: str) -> list[str]:
    """Return a text's words without its names, or no words if the text is mostly not prose."""
    tokens = _CODE.sub(" ", text.lower() if text.isupper() else text).split()
    words = [(token, match[1]) for token in tokens if (match := _WORD.fullmatch(token))]
    if 2 * len(words) < len(tokens):
        return []
    before = [".", *(token[-1] for token, _ in words)]
    return [
        word
        for (token, word), sign in zip(words, before, strict=False)
        if not token.endswith('":') and (sign in ".!?" or word == word.lower())
    ]


def _chances(text: str) -> dict[str, float]:
    with _loading:  # Otherwise each policy's first round would load the model once more.
        identifier = _identifier()
    return dict(identifier.rank(text))


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
