"""Noticing a gateway that answers from its cache."""

from collections.abc import Iterable
from hashlib import blake2b

from monitor.domain.messages import Failure, Outcome, Prompt, Reply

MEMORY = 4096
_HASH = 8
REPLAYED = Failure("dropped", "cached", "a reply with this id came before; turn the cache off")


class CacheGuard:
    """A reply that comes again, with the same id, is not fresh evidence.

    Some servers give every reply one id. An id that turns up for two prompts, or with two texts,
    shows that, and ends the check.
    """

    def __init__(self) -> None:
        # Each id's hash and then its content's, newest last: a fleet keeps thousands of these.
        self._seen = bytearray()
        self._ids_differ = True

    def sees(self, replies: Iterable[Reply]) -> bool:
        """Whether it would notice if these came again."""
        return self._ids_differ and all(reply.id for reply in replies)

    def check(self, prompt: Prompt, outcome: Outcome) -> Outcome:
        if not (isinstance(outcome, Reply) and outcome.id and self._ids_differ):
            return outcome
        key = _hash(outcome.id)
        entry = key + _hash((prompt.text, prompt.tools, outcome.text))
        if (place := self._seen.find(key)) >= 0:
            self._ids_differ = self._seen.startswith(entry, place)
            del self._seen[place : place + len(entry)]
        self._seen += entry
        del self._seen[: -MEMORY * len(entry)]
        return REPLAYED if place >= 0 and self._ids_differ else outcome


def _hash(value: object) -> bytes:
    return blake2b(ascii(value).encode(), digest_size=_HASH).digest()
