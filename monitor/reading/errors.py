"""This module classifies a server's error as a reply, a dropped request or a lost one.

A dropped request leaves its pair out of the test, and a filter's block or a context-length error is
scored as a reply. Both need a clear sign in the status or in the error's text. Whatever is not
recognized is lost and counted at its worst, which is safe whatever it meant.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product

from monitor.domain.messages import Failure, Outcome, Reply, ToolCall
from monitor.domain.text import well_formed

BUSY_SECONDS = 3.0
"""A server that takes more seconds than this to say that it is busy may have been generating."""
BUSY = {429: "rate_limited", 503: "unavailable", 529: "unavailable"}
MAX_ERROR_CHARS = 8000

_DROPPED_STATUSES = {401: "auth", 402: "billing", 404: "not_found", 407: "auth"}
_TIMEOUT_STATUSES = (408, 504, 524)
# An error describes itself under these keys. Other keys may repeat the request.
_NESTS = ("error", "errors", "innererror", "inner_error", "detail", "details", "metadata", "raw")
_CODES = ("code", "type", "status", "reason", "error_type", "error_code", "__type")
_MESSAGES = ("message", "msg", *_NESTS)


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns).replace(" ", "[ _-]?"), re.IGNORECASE)


_FILTER_CODE = any_of(
    "content (filter|policy|blocked|moderation)",
    "responsible ai policy",
    "data inspection failed",
    "(moderation|safety|guardrail) (block|violation|intervened)",
    "prohibited content",
    "sensitive (content|words?) detected",
    "(bio|cyber|misalignment) policy",
)
# OpenAI blocks a prompt with this code. OpenRouter gives it to a request of the wrong shape too.
_INVALID_PROMPT = re.compile(r"^invalid_prompt$(?!.*invalid [\w ]* request)", re.I | re.M | re.S)
_BLOCKED = r"\b(block|filtered|flagged|reject|refus|trigger|violat)"
_RULES = (
    r"(content (filter|management policy|policy)|moderation|safety|guardrail|usage (polic|guide))"
)
_FILTER_WORDS = any_of(
    rf"{_BLOCKED}[^.]{{0,80}}{_RULES}|{_RULES}[^.]{{0,40}}{_BLOCKED}",
    r"\b(prompt|input|output|request|content|response|message)\b[^.]{0,40}\bflagged\b",
    "(inappropriate|unsafe|sensitive|prohibited) content",
    "content exists risk|敏感内容",
)
_CONTEXT = any_of(
    "context (length|size|window|limit) (has been |is |was )?(exceeded|overflow|too)",
    r"\b(exceed|larger than|longer than|greater than|beyond).{0,60}"
    "(context|max(imum)? model len|max(imum)? (number of|sequence|prompt) (tokens|length))",
    "maximum (context|prompt|model) (length|size|window)|context length is only",
    "(prompt|input) (is )?too long",
    r"`inputs` (tokens|must have).{0,50}(must be <=|tokens)",
)
BROKEN_CALL = any_of(
    "tool use failed",
    "malformed (function|tool) (call|use)",
    r"(failed to|could not|cannot|unable to|error) pars(e|ing)\b.{0,20}(tool|function) call",
)
_NO_CREDIT = any_of(
    "insufficient (quota|credit|balance|funds)",
    "credit balance is too low",
    "billing (hard limit|not active|error|disabled)",
    "(out of|no more) credits|credit(s are| balance) (depleted|exhausted)",
    # A limit on thinking or on tokens is no bill, since the reply decides whether it is reached.
    r"(reached|exceeded) (your|its) (\w+ ){0,3}(usage limit|spend(ing)? (limit|cap))(?!s? per\b)",
    "(spend(ing)?|key) limit (exceeded|reached)",
    "(?m:^(budget (has been )?exceeded|exceeded budget))",
    r"\barrearage\b",
)
_BAD_KEY = any_of(
    "(invalid|incorrect|missing|expired) (x )?(api|subscription|access|security) (key|token)",
    "(api|subscription|access|security) (key|token)[^.]{0,40}(invalid|not valid|expired|missing)",
    "authentication (error|failed)",
)
# A 403 is also what a firewall says of a prompt or a reply that it dislikes.
_NO_ACCESS = any_of(
    r"\b(api )?keys?\b|credential|authenticat|authoriz|permission|\baccount\b",
    "(no|not have|denied) access|access denied exception|unsupported country",
)
_ABOUT_CONTENT = any_of(r"\b(content|prompt|input|output|safety|sensitive|harmful|violat)")
_NO_MODEL = any_of("(model|deployment) not found", "(invalid|unknown) model(?! (output|response))")


def classify(status: int, text: str, seconds: float, sent: Iterable[str]) -> Outcome:
    """Return the outcome of an error that took `seconds`. Only its status, codes and message count,
    and never what it quotes of the texts that were `sent`. The caller adds a failure's `detail`."""
    error = _Error(text, sent)
    failure = partial(Failure, status=status)
    if _FILTER_CODE.search(error.codes) or _INVALID_PROMPT.search(error.words):
        return Reply("", "filtered")
    if status in _DROPPED_STATUSES or 300 <= status < 400:
        return failure("dropped", _DROPPED_STATUSES.get(status, "not_found"))
    if status < 500 and _NO_CREDIT.search(error.words):
        return failure("dropped", "billing")
    if status in BUSY:
        return failure("dropped" if seconds <= BUSY_SECONDS else "lost", BUSY[status])
    if status in _TIMEOUT_STATUSES:
        return failure("lost", "timeout")
    if BROKEN_CALL.search(error.words):
        return Reply("", tool_calls=(ToolCall("", well_formed(error.generation)),))
    if _FILTER_WORDS.search(error.words):
        return Reply("", "filtered")
    barred = _NO_ACCESS.search(error.words) and not _ABOUT_CONTENT.search(error.words)
    if (status == 403 and barred) or (status < 500 and _BAD_KEY.search(error.words)):
        return failure("dropped", "auth")
    if _CONTEXT.search(error.words):
        return Reply("", "context_length")
    if status < 500 and _NO_MODEL.search(error.words):
        return failure("dropped", "not_found")
    return failure("lost", "rejected" if status < 500 else "server_error")


def status_within(error: object) -> int:
    """Return the status that an error stands for, when it came in the body of an HTTP 200."""
    fields = error if isinstance(error, dict) else {}
    codes = (str(fields.get(key)) for key in ("code", "status", "status_code"))
    return next((int(code) for code in codes if re.fullmatch(r"[45][0-9]{2}", code)), 500)


class _Error:
    """An error's `words` are its `codes` and its messages, without any quoted prompt."""

    def __init__(self, text: str, sent: Iterable[str]) -> None:
        fields = list(_fields("error", text, 0))
        self.generation = "".join(value for key, value in fields if key == "failed_generation")
        self.codes = "\n".join(value[:200] for key, value in fields[:100] if key in _CODES)
        messages = "\n".join(value for key, value in fields if key in _MESSAGES)[:MAX_ERROR_CHARS]
        self.words = f"{self.codes}\n{_blank_quotations(messages, sent)}"


def _fields(key: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    """Yield an error's texts by key. Gateways wrap the upstream error, often as a JSON string."""
    if isinstance(value, str):
        try:
            value = json.loads(value) if key in _MESSAGES and value.lstrip()[:1] in "{[" else value
        except (ValueError, RecursionError):
            value = "" if not depth else value  # Broken JSON may hide a quoted prompt.
    if isinstance(value, str):
        yield key, value
    elif key in _MESSAGES and depth < 8:
        if isinstance(value, dict):
            for name, inner in value.items():
                yield from _fields(name.lower(), inner, depth + 1)
        elif isinstance(value, list):
            for inner in value[:20]:
                yield from _fields(key, inner, depth + 1)


def _blank_quotations(message: str, sent: Iterable[str]) -> str:
    """Blank out each run of three words that the message shares with the request, or all of a
    shorter request. That removes a quotation even if it was escaped or cut short."""
    matches = list(re.finditer(r"\w+", message))
    words, characters = [match[0] for match in matches], list(message)
    runs: set[tuple[str, ...]] = set()
    for text in sent:
        sent_words = re.findall(r"\w+", text)
        shifted = (sent_words[start:] for start in range(min(len(sent_words), 3)))
        runs.update(zip(*shifted, strict=False))
    for size, start in product((1, 2, 3), range(len(words))):
        if len(run := tuple(words[start : start + size])) == size and run in runs:
            first, last = matches[start].start(), matches[start + size - 1].end()
            characters[first:last] = "." * (last - first)
    return "".join(characters)
