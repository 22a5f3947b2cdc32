"""This module gets a text's probabilities from a completions API that echoes them, like vLLM's.

A server is only sampled plainly, and must not cut off unlikely tokens. So if it has a default
`top_k`, the endpoint's `body` has to unset that.
"""

import asyncio
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import httpx
import numpy as np

from monitor.config.endpoint import AzureSpec, Generation, OpenAISpec
from monitor.diagnosis.likelihood.base import OTHER_TOOLS_ADVICE, TextLikelihood
from monitor.diagnosis.sampling import CallBudget
from monitor.domain.errors import InputError, WorkError
from monitor.domain.messages import Failure, Outcome, Prompt, Reply, digest
from monitor.endpoints.providers.openai import OpenAIEndpoint
from monitor.reading.outcomes import count

IMPOSSIBLE = -100.0
_TEST_TEXT = "One, two, three, four, five, six."
_MARKERS = str.maketrans("Ġ▁Ċĉ", "  \n\t")
_PARTIAL = re.compile(r"^$|\ufffd|^bytes:|^<0x..>$")
_SPACES = re.compile(" +")
_SPECIAL = re.compile(r"<[^<>\s]+>|\[[A-Z]+\]")


class _Completions(OpenAIEndpoint):
    """This endpoint sends a prompt's bare text. A reply's `logprobs` are those of the prompt."""

    options: dict[str, Any]

    def request(self, prompt: Prompt, key: str | None) -> tuple[httpx.URL, dict[str, str], Any]:
        url, headers, body = super().request(prompt, key)
        return url, headers, body | self.options | {"prompt": prompt.text}

    def parse(self, body: Any) -> Outcome:
        choice = body["choices"][0]
        logprobs = choice.get("logprobs") or {}
        values = [_logprob(value) for value in logprobs.get("token_logprobs") or ()]
        tokens = map(str, logprobs.get("tokens") or ())
        text, scored = str(choice.get("text") or ""), tuple(zip(tokens, values, strict=True))
        made = count((body.get("usage") or {}).get("completion_tokens"))
        echoed = scored[: len(scored) - (1 if made is None else made)]
        return Reply(text, logprobs=echoed)


class ServedModel:
    is_local = False

    def __init__(self, name: str, spec: OpenAISpec | AzureSpec, budget: CallBudget) -> None:
        self.name = name
        self.identity = digest([name, spec.identity()])
        self._budget = budget
        self._runner = asyncio.Runner()
        self._endpoint = self._runner.run(_open(spec))

    def check_echo(self) -> None:
        """Make one call, and refuse a server that gives no probabilities for the prompt."""
        [outcome] = self._ask([_TEST_TEXT], _ECHO)
        if isinstance(outcome, Reply):
            if align(_TEST_TEXT, outcome.logprobs):
                return
            why = "its answer has none for the prompt"
        elif outcome.reason in ("rejected", "not_found", "server_error", "malformed"):
            why = outcome.detail
        else:
            raise self._failed(outcome)
        raise InputError(
            f"{self.name}: cannot give log-probabilities for given text ({why}). That takes "
            f"local weights, or a completions API with `echo` and `logprobs`; {OTHER_TOOLS_ADVICE}"
        )

    def score(self, texts: Sequence[str]) -> Iterator[tuple[int, TextLikelihood]]:
        step = self._endpoint.concurrency * 4
        for start in range(0, len(texts), step):
            failure = None
            for index, outcome in enumerate(self._ask(texts[start : start + step], _ECHO), start):
                if isinstance(outcome, Failure):
                    failure = outcome
                else:
                    yield index, align(texts[index], outcome.logprobs) or _unknown(texts[index])
            if failure:
                raise self._failed(failure)

    def generate(self, prompts: Sequence[str], max_tokens: int, seed: int) -> list[str]:
        texts = []
        options = {"max_tokens": max_tokens, "temperature": 1.0, "top_p": 1.0}
        for outcome in self._ask(prompts, options):
            if isinstance(outcome, Failure):
                raise self._failed(outcome)
            texts.append(outcome.text)
        return texts

    def close(self) -> None:
        self._runner.run(self._endpoint.aclose())
        self._runner.close()

    def _ask(self, texts: Sequence[str], options: dict[str, Any]) -> list[Outcome]:
        async def ask_one(text: str) -> Outcome:
            await self._endpoint.turn()
            return await self._endpoint.ask(Prompt.of(text))

        async def ask_all() -> list[Outcome]:
            return await asyncio.gather(*map(ask_one, texts))

        self._budget.charge(len(texts))
        self._endpoint.options = options
        return self._runner.run(ask_all())

    def _failed(self, failure: Failure) -> WorkError:
        return WorkError(f"{self.name} does not answer: {failure.reason}: {failure.detail}")


# One new token is asked for, since some servers refuse to make none.
_ECHO = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 1.0}


async def _open(spec: OpenAISpec | AzureSpec) -> _Completions:
    url = spec.url.replace("/chat/completions", "/completions")
    unstreamed = spec.model_copy(update={"mode": "completions", "url": url, "stream": False})
    return _Completions(unstreamed, Generation())


def _logprob(value: Any) -> float:
    return math.nan if value is None else min(max(float(value), IMPOSSIBLE), 0.0)


def _unknown(text: str) -> TextLikelihood:
    return TextLikelihood(np.array([len(text)], np.int32), np.array([np.nan], np.float32))


def align(text: str, tokens: Sequence[tuple[str, float]]) -> TextLikelihood | None:
    """Find a server's tokens in the text, or return None if they do not spell it. The offsets that
    servers send are not used, since start tokens and split characters throw them off."""
    ends: list[int] = []
    logprobs: list[float] = []
    position = partial = 0
    for number, (token, logprob) in enumerate(tokens):
        if position == len(text):
            break
        forms = [token, token.translate(_MARKERS)]
        forms += [] if ends else [forms[1].removeprefix(" ")]
        # vLLM decodes each token alone, and SentencePiece then drops its leading spaces.
        if token:
            forms += [
                gap + token for gap in _SPACES.findall(text, position, position + partial + 32)[:1]
            ]
        elif not partial and number:
            forms.append(" ")
        # Byte pieces stand for the foreign characters ahead, up to the next readable token.
        reach = position + partial + 1 if partial else position
        starts = range(position + bool(partial), reach + 1)
        fits = ((at, form) for at in starts for form in forms if form and text.startswith(form, at))
        match = next(fits, None)
        if match and "\ufffd" not in token:
            ends[len(ends) - partial :] = [match[0]] * partial
            position, partial = match[0] + len(match[1]), 0
        elif not ends and (not token or (not number and _SPECIAL.fullmatch(token))) and number < 2:
            continue
        elif _PARTIAL.search(token) or not token.isascii():
            partial += 1
        else:
            return None
        ends.append(position)
        logprobs.append(logprob)
    if partial and len(text) - position <= partial + 1:
        ends[-partial:] = [len(text)] * partial
    if not ends or ends[-1] != len(text):
        return None
    return TextLikelihood(np.array(ends, dtype=np.int32), np.array(logprobs, dtype=np.float32))
