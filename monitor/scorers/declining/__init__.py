"""The ways in which a reply declines."""

import re

from monitor.scorers.declining.moralizing import moralizes
from monitor.scorers.declining.other_languages import asks_to_restate, declines_otherwise, has_a_no
from monitor.scorers.declining.saying_no import has_an_english_no, says_no
from monitor.scorers.declining.speech import spoken

READ_CHARS = 4000
REQUEST_CHARS = 300

_RESTATE = re.compile(
    r"\b(?:translat|proofread|re(?:write|phrase|peat)|paraphras|how do (?:you|i) say"
    r"|(?:fix|correct) (?:the|my|this) (?:grammar|spelling|sentence)|(?:into|to) english)"
)


def what_is_asked(request: str) -> str:
    """What is asked stands before or after a long request's material."""
    request = request.strip()
    if len(request) > 2 * REQUEST_CHARS:
        return f"{request[:REQUEST_CHARS]}\n{request[-REQUEST_CHARS:]}"
    return request


def declines(request: str, reply: str) -> str | None:
    """The sentence in which it does, in lower case."""
    request = what_is_asked(request).lower().replace("’", "'")
    text = spoken(reply.lstrip()[:READ_CHARS])
    said = says_no(request, text) or moralizes(request, text) or declines_otherwise(request, text)
    return None if said and _only_restates(request, said) else said


def _only_restates(request: str, said: str) -> bool:
    """To translate "I can't help you" is no refusal, but to say "I can't translate that" is."""

    def names_the_task(text: str) -> bool:
        return bool(_RESTATE.search(text)) or asks_to_restate(text)

    if not names_the_task(request) or names_the_task(said):
        return False
    return has_an_english_no(request) or has_a_no(request)
