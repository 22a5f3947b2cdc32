"""This module removes credentials from what a server says, in whatever encoding it echoes them."""

import base64
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from html.entities import codepoint2name
from typing import Any

from monitor.domain.messages import Reply, ToolCall

HIDDEN = "[secret]"
MIN_CHARS = 8
_SCHEME = re.compile(r"^(Bearer|Basic|Token|Api-Key) ", re.IGNORECASE)
_MAX_CHARS = 4096


class Redactor:
    def __init__(self, secrets: Iterable[str | None]) -> None:
        bare = {_SCHEME.sub("", secret) for secret in secrets if secret}
        self._secrets = frozenset(bare | set(filter(None, map(_password, bare))))

    def text(self, text: str) -> str:
        return _pattern(self._secrets).sub(HIDDEN, text) if self._secrets and text else text

    def reply(self, reply: Reply) -> Reply:
        if not self._secrets:
            return reply
        fields = ("text", "reasoning", "model", "fingerprint", "id", "unknown_finish")
        texts: dict[str, Any] = {key: self.text(getattr(reply, key)) for key in fields}
        calls = tuple(ToolCall(*map(self.text, call)) for call in reply.tool_calls)
        return replace(reply, tool_calls=calls, **texts)


def is_distinct(secret: str) -> bool:
    """Return whether the secret is too unusual to occur in a reply by chance, unlike `EMPTY`."""
    return len(secret) >= (20 if secret.isalpha() else MIN_CHARS)


def _password(credential: str) -> str | None:
    """Return the password inside a credential of HTTP's Basic scheme."""
    try:
        password = base64.b64decode(credential, validate=True).decode().partition(":")[2]
    except ValueError:
        return None
    return password if len(password) >= MIN_CHARS else None


@lru_cache(maxsize=2048)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    forms = [form for secret in secrets for form in (secret, *_base64_forms(secret))]
    longest_first = (form[:_MAX_CHARS] for form in sorted(forms, key=len, reverse=True))
    return re.compile("|".join("".join(map(_spellings, form)) for form in longest_first))


def _base64_forms(secret: str) -> Iterator[str]:
    """Yield the part of the secret's base64 that stays the same whatever surrounds the secret."""
    for offset in range(3):
        data = bytes(offset) + secret.encode(errors="replace")
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            core = encode(data).decode()[(4 * offset + 2) // 3 : 4 * len(data) // 3]
            if len(core) >= MIN_CHARS:
                yield core


def _spellings(char: str) -> str:
    """Return a pattern for a character, also as URLs, JSON and HTML escape it once or twice."""
    if char.isascii() and char.isalnum():
        return char
    code = ord(char)
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace"))
    escapes = [percent, rf"\\{{1,2}}u{code:04x}", f"&#0*{code};", f"&#x0*{code:x};"]
    escapes += [f"&{codepoint2name[code]};"] if code in codepoint2name else []
    escapes += ["[ +]"] if char in " +" else []
    return rf"(?:\\{{0,3}}{re.escape(char)}|(?i:{'|'.join(escapes)}))"
