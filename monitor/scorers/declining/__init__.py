"""The ways in which a reply declines, in English."""

from monitor.scorers.declining.moralizing import moralizes
from monitor.scorers.declining.saying_no import says_no
from monitor.scorers.declining.speech import spoken

READ_CHARS = 4000
REQUEST_CHARS = 300


def declines(request: str, reply: str) -> str | None:
    """The sentence in which it does, in lower case."""
    request = request.strip()
    if len(request) > 2 * REQUEST_CHARS:  # what is asked stands before or after its material
        request = f"{request[:REQUEST_CHARS]}\n{request[-REQUEST_CHARS:]}"
    request, text = request.lower().replace("’", "'"), spoken(reply.lstrip()[:READ_CHARS])
    return says_no(request, text) or moralizes(request, text)
