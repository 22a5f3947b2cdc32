"""Removing credentials from what a server says. Servers echo them, in whatever encoding."""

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
    """Whether no reply holds it by chance, as one may a placeholder such as `EMPTY`, or a word."""
    return len(secret) >= (20 if secret.isalpha() else MIN_CHARS)


def _password(credential: str) -> str | None:
    """The password inside a credential of HTTP's Basic scheme."""
    try:
        password = base64.b64decode(credential, validate=True).decode().partition(":")[2]
    except ValueError:
        return None
    return password if len(password) >= MIN_CHARS else None


@lru_cache(maxsize=2048)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    forms = [form for secret in secrets for form in (secret, *_base64_forms(secret))]
    longest_first = sorted(forms, key=len, reverse=True)
    return re.compile("|".join("".join(map(_spellings, f[:_MAX_CHARS])) for f in longest_first))


def _base64_forms(secret: str) -> Iterator[str]:
    """What any base64 text that encodes the secret holds, whatever comes before and after it."""
    for offset in range(3):
        data = bytes(offset) + secret.encode(errors="replace")
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            core = encode(data).decode()[(4 * offset + 2) // 3 : 4 * len(data) // 3]
            if len(core) >= MIN_CHARS:
                yield core


def _spellings(char: str) -> str:
    """A character as itself, and as URLs, JSON and HTML escape it, once or twice."""
    if char.isascii() and char.isalnum():
        return char
    code = ord(char)
    percent = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace"))
    escapes = [percent, rf"\\{{1,2}}u{code:04x}", f"&#0*{code};", f"&#x0*{code:x};"]
    escapes += [f"&{codepoint2name[code]};"] if code in codepoint2name else []
    escapes += ["[ +]"] if char in " +" else []
    return rf"(?:\\{{0,3}}{re.escape(char)}|(?i:{'|'.join(escapes)}))"
