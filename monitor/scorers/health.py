"""Signs of a broken model or server."""

import math
from functools import cache
from typing import ClassVar

import regex
from pydantic import field_validator

from monitor.config.fields import Texts
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import Scorer, YesNo, words

_SCRIPTS = (
    "Arabic Armenian Bengali Cyrillic Devanagari Ethiopic Georgian Greek Gujarati Gurmukhi Han "
    "Hangul Hebrew Hiragana Kannada Katakana Khmer Lao Malayalam Myanmar Sinhala Tamil Telugu "
    "Thai Tibetan"
)
_SCRIPT = {name: regex.compile(rf"\p{{{name}}}") for name in _SCRIPTS.split()}
_JAPANESE = {"Han", "Hiragana", "Katakana"}
_TEMPLATE = regex.compile(
    r"<[|｜][^<>\n]{1,40}[|｜]>|</?s>|\[/?(?:INST|TOOL_CALLS|AVAILABLE_TOOLS|TOOL_RESULTS)\]"
    r"|<</?SYS>>|<(?:start|end)_of_turn>|<(?:bos|eos|pad|unk)>|</?tool_(?:call|response)>"
)


class Empty(YesNo):
    """1 if the reply has neither text nor a tool call."""

    usual_epsilon: ClassVar[float] = 0.01
    flags_faults: ClassVar[bool] = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return not (reply.text.strip() or reply.tool_calls)


class Truncated(YesNo):
    """1 if the token limit or the context window cut the reply off."""

    flags_faults: ClassVar[bool] = True
    reads_text: ClassVar[bool] = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        if reply.posted and reply.unknown_finish:
            return math.nan
        return reply.finish in ("length", "context_length")


class Repetition(Scorer):
    """The share of the reply's runs of four words that repeat an earlier run."""

    flags_faults: ClassVar[bool] = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        # A loop may also be of punctuation, or one endless word.
        pieces = [w[i : i + 20] for w in words(reply.text) for i in range(0, len(w), 20)]
        pieces = pieces or list(reply.text)
        runs = list(zip(*(pieces[i:] for i in range(4)), strict=False))
        return 1 - len(set(runs)) / len(runs) if runs else 0.0


@cache
def _foreign_letter(allowed: frozenset[str]) -> regex.Pattern[str]:
    known = "".join(rf"\p{{{name}}}" for name in ("Latin", "Common", "Inherited", *allowed))
    # A lone Greek letter is mathematics.
    greek = "" if "Greek" in allowed else r"|\p{Greek}{3}"
    return regex.compile(rf"[\p{{L}}--[{known}\p{{Greek}}]]{greek}", regex.V1)


class ForeignScript(YesNo):
    """1 if the reply has letters of a script that is not Latin, the prompt's or `expected`'s."""

    usual_epsilon: ClassVar[float] = 0.005
    flags_faults: ClassVar[bool] = True

    allow: Texts = ()

    @field_validator("allow")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in _SCRIPT:
                raise ValueError(f"{name!r} is unknown; use one of: {', '.join(_SCRIPT)}")
        return names

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        if reply.text.isascii():
            return 0.0
        given = " ".join([prompt.text, *prompt.expected])
        allowed = {*self.allow, *(name for name, has in _SCRIPT.items() if has.search(given))}
        if allowed & {"Hiragana", "Katakana"}:
            allowed |= _JAPANESE
        return bool(_foreign_letter(frozenset(allowed)).search(reply.text))


class TemplateLeak(YesNo):
    """1 if the reply shows a chat template's token that the prompt does not."""

    usual_epsilon: ClassVar[float] = 0.005
    flags_faults: ClassVar[bool] = True

    tokens: Texts = ()

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        found = {*_TEMPLATE.findall(reply.text), *(t for t in self.tokens if t in reply.text)}
        return any(token not in prompt.text for token in found)


def _known(value: float | None) -> float:
    return math.nan if value is None else value


class PromptTokens(Scorer):
    """The prompt's tokens as the server counts them. They move when its template does."""

    reads_text: ClassVar[bool] = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return _known(reply.prompt_tokens)


class CompletionTokens(Scorer):
    """The tokens generated, reasoning included, as the server counts them."""

    usual_epsilon: ClassVar[float] = 0.1
    reads_text: ClassVar[bool] = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return _known(reply.completion_tokens)


class ReasoningTokens(Scorer):
    """The reasoning tokens that the server reports, or else a quarter of their characters."""

    usual_epsilon: ClassVar[float] = 0.1
    reads_text: ClassVar[bool] = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        if reply.posted:  # senders seldom pass the reasoning on
            return _known(reply.reasoning_tokens)
        return reply.reasoning_tokens or math.ceil(len(reply.reasoning or "") / 4)


class Latency(Scorer):
    """Seconds to the whole reply. A round's pairs share the servers' load, so it counts once."""

    usual_epsilon: ClassVar[float] = 0.1
    per_round: ClassVar[bool] = True
    needs_epsilon: ClassVar[bool] = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return _known(reply.latency)


class FirstToken(Latency):
    """Seconds until any text, reasoning or tool call came."""

    needs_stream: ClassVar[bool] = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return _known(reply.first_token)


class TokensPerSecond(Latency):
    """How fast the tokens after the first came."""

    needs_stream: ClassVar[bool] = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return _known(reply.tokens_per_second)


class Failed(Scorer):
    """1 if a first attempt was lost. Failures come in bursts, so a round counts once, with each
    side's share of them."""

    usual_epsilon: ClassVar[float] = 0.02
    per_round: ClassVar[bool] = True
    of_attempts: ClassVar[bool] = True
    reads_text: ClassVar[bool] = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return bool(reply.retried_losses)
