"""These scorers show signs of a broken model or server."""

import math
from functools import cache

import regex
from pydantic import Field, field_validator

from monitor.config.fields import Count, Texts
from monitor.domain.messages import Prompt, Reply
from monitor.scorers.base import MAX_LEARN, Scorer, YesNo, words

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
    r"|<\|[a-z_]{2,20}>|<[a-z_]{2,20}\|>"
)


class Empty(YesNo):
    """The score is 1 if the reply has neither text nor a tool call."""

    usual_epsilon = 0.01
    flags_faults = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return not (reply.text.strip() or reply.tool_calls)


class Truncated(YesNo):
    """The score is 1 if the token limit or the context window cut the reply off."""

    flags_faults = True
    reads_text = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        if reply.posted and reply.unknown_finish:
            return math.nan
        return reply.finish in ("length", "context_length")


class Repetition(Scorer):
    """The score is the share of the reply's runs of four words that repeat an earlier run."""

    flags_faults = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        # A loop may also be of punctuation, or one endless word.
        pieces = [word[i : i + 20] for word in words(reply.text) for i in range(0, len(word), 20)]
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
    """The score is 1 for letters of a script that is not Latin, the prompt's or `expected`'s."""

    usual_epsilon = 0.005
    flags_faults = True

    allow: Texts = ()

    @field_validator("allow")
    @classmethod
    def _check_scripts(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name not in _SCRIPT:
                raise ValueError(f"{name!r} is unknown; use one of: {', '.join(_SCRIPT)}")
        return names

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        if reply.text.isascii():
            return 0.0
        given = " ".join([prompt.text, *prompt.expected])
        allowed = {*self.allow, *(name for name, letter in _SCRIPT.items() if letter.search(given))}
        if allowed & {"Hiragana", "Katakana"}:
            allowed |= _JAPANESE
        return bool(_foreign_letter(frozenset(allowed)).search(reply.text))


class TemplateLeak(YesNo):
    """The score is 1 if the reply shows a chat template's token that the prompt does not."""

    usual_epsilon = 0.005
    flags_faults = True

    tokens: Texts = ()

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        listed = [token for token in self.tokens if token in reply.text]
        return any(token not in prompt.text for token in [*_TEMPLATE.findall(reply.text), *listed])


class PromptTokens(Scorer):
    """The score is the server's count of the prompt's tokens, which moves with its template."""

    reads_text = False

    learn: Count | None = Field(None, ge=2, le=MAX_LEARN)

    def learns(self) -> int:
        return self.learn or 0

    def yes_no(self) -> bool:
        return bool(self.learn)

    def gist(self, prompt: Prompt, reply: Reply) -> str | None:
        return None if reply.prompt_tokens is None else f"{reply.prompt_tokens} prompt tokens"

    def score_one(self, prompt: Prompt, reply: Reply) -> float | None:
        return reply.prompt_tokens


class CompletionTokens(Scorer):
    """The score is the server's count of the tokens generated, reasoning included."""

    usual_epsilon = 0.1
    reads_text = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float | None:
        return reply.completion_tokens


class ReasoningTokens(Scorer):
    """The score is the server's count of reasoning tokens, or else a quarter of the characters."""

    usual_epsilon = 0.1
    reads_text = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float | None:
        if reply.posted:  # Senders seldom pass the reasoning's text on.
            return reply.reasoning_tokens
        return reply.reasoning_tokens or math.ceil(len(reply.reasoning or "") / 4)


class Latency(Scorer):
    """The score is the seconds that the reply took. The requests of a round share the server's
    load, so a round gives only one observation."""

    usual_epsilon = 0.1
    per_round = True
    needs_epsilon = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float | None:
        return reply.latency


class FirstToken(Latency):
    """The score is the seconds until any text, reasoning or tool call came. A reply that comes in
    one piece has its first token at its end, so a proxy that stops streaming shows here."""

    needs_stream = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float | None:
        return reply.first_token


class TokensPerSecond(Latency):
    """The score is the speed at which the tokens after the first came. A proxy that holds events
    back and then sends them quickly looks fast."""

    needs_stream = True

    def score_one(self, prompt: Prompt, reply: Reply) -> float | None:
        return reply.tokens_per_second


class Failed(Scorer):
    """The score is 1 if a first attempt was lost. Failures come in bursts, so a round is one
    observation: each side's share of them."""

    usual_epsilon = 0.02
    per_round = True
    of_attempts = True
    reads_text = False

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        return bool(reply.retried_losses)
