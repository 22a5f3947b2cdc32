"""These scorers measure how well a reply agrees with the one that its prompt got in a log."""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Any, Self

import numpy as np
import regex
from pydantic import Field, PrivateAttr, model_validator

from monitor.config.endpoint import Device
from monitor.config.fields import Count, KeyProblem, ModelName, Texts
from monitor.domain.messages import Endpoint, Prompt, Reply, ToolCall
from monitor.domain.threads import in_thread
from monitor.scorers.base import UNSPACED, Sample, Scorer, Scores, YesNo, normalize
from monitor.scorers.neural import Embedding

READ_CHARS = 50_000
_NO_LOG = "has no logged reply; set `logged: true` under `prompts`, or choose another scorer"
_TOKEN = regex.compile(
    rf"[{UNSPACED}]\p{{M}}*|(?:(?<!\w)-(?=\d))?[\w--[{UNSPACED}]]+|[\p{{S}}--`]", regex.V1
)
KeyPath = tuple[str, ...]


class SameCall(YesNo):
    """The score is 1 if the reply makes the logged tool calls, in any order, or both make none."""

    ignore: Texts = ()
    calls_only: bool = False

    def applies_to(self, prompt: Prompt) -> bool:
        has_no_calls = prompt.logged is not None and not prompt.logged.tool_calls
        return self.has_tags(prompt) and not (self.calls_only and has_no_calls)

    def problem_with(self, prompt: Prompt) -> str | None:
        return None if prompt.logged else _NO_LOG

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        assert prompt.logged
        made = Counter(map(self._key, reply.tool_calls))
        return made == Counter(map(self._key, prompt.logged.tool_calls))

    def _key(self, call: ToolCall) -> Hashable:
        """Return a key that equal calls share. Arguments that are not JSON must match exactly."""
        names = {*self.ignore, *(name.removeprefix(f"{call.name}.") for name in self.ignore)}
        ignored = {path for name in names for path in ((name,), tuple(name.split(".")))}
        try:
            value = json.loads(call.arguments.strip() or "{}", parse_float=Decimal)
            return call.name, _frozen({} if value is None else value, (), ignored)
        except (ValueError, ArithmeticError, RecursionError):
            return call.name, "broken", call.arguments


def _frozen(value: Any, path: KeyPath, ignored: set[KeyPath]) -> Hashable:
    """Make a JSON value hashable, without its ignored keys. 1 then equals 1.0, but not true."""
    if isinstance(value, dict):
        keys = (key for key in value if (*path, key) not in ignored)
        return frozenset((key, _frozen(value[key], (*path, key), ignored)) for key in keys)
    if isinstance(value, list):
        return "list", *(_frozen(element, path, ignored) for element in value)
    return ("word", str(value)) if isinstance(value, bool | float) else value


class Similarity(Scorer):
    """The score is how close the text is to the logged one, or else to `expected`, from 0 to 1. It
    goes by words and their order, or with `model` by meaning."""

    usual_epsilon = 0.1

    model: ModelName | None = None
    revision: str | None = None
    device: Device = "auto"
    batch_size: Count = Field(64, ge=1, le=1024)
    max_windows: Count = Field(32, ge=1, le=1024)
    _embedding: Embedding | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _check_embedding_options(self) -> Self:
        if not self.model and (keys := self.model_fields_set - {"tags", "model"}):
            raise KeyProblem("is about an embedding; add `model`, or remove it", next(iter(keys)))
        return self

    def problem_with(self, prompt: Prompt) -> str | None:
        return None if prompt.logged or prompt.expected else _NO_LOG

    def load(self) -> None:
        if self.model and not self._embedding:
            self._embedding = Embedding(**self.model_dump())
        if self._embedding:
            self._embedding.load()

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        if (score := _obvious_score(prompt, reply)) is not None:
            return score
        return max(_overlap(reply.text, target) for target in _targets(prompt))

    async def score_async(self, samples: Sequence[Sample], helper: Endpoint | None) -> Scores:
        if self.model:
            return await in_thread(lambda: self.score(samples))
        return await super().score_async(samples, helper)

    def score(self, samples: Sequence[Sample]) -> Scores:
        if not self.model:
            return super().score(samples)
        self.load()
        assert self._embedding
        compared = (text for prompt, reply in samples for text in (reply.text, *_targets(prompt)))
        texts = list(dict.fromkeys(compared))
        embeddings = self._embedding.score([Sample(Prompt(()), Reply(text)) for text in texts])
        vectors = dict(zip(texts, embeddings, strict=True))

        def cosine(prompt: Prompt, reply: Reply) -> float:
            if (score := _obvious_score(prompt, reply)) is not None:
                return score
            return max(0.0, *(vectors[reply.text] @ vectors[text] for text in _targets(prompt)))

        return np.minimum([cosine(*sample) for sample in samples], 1.0)


def _targets(prompt: Prompt) -> Sequence[str]:
    return (prompt.logged.text,) if prompt.logged else prompt.expected


def _obvious_score(prompt: Prompt, reply: Reply) -> float | None:
    """Return the score if the texts are equal or one is empty, and otherwise None."""
    text, targets = normalize(reply.text), list(map(normalize, _targets(prompt)))
    if text in targets:
        return 1.0
    if not any(targets):  # Some models say a few words beside their calls, and others none.
        return float(bool(reply.tool_calls and prompt.logged and prompt.logged.tool_calls))
    return None if text else 0.0


def _overlap(*texts: str) -> float:
    """Return the mean of the Dice coefficients of two texts' words and of their word pairs."""
    x, y = (_TOKEN.findall(normalize(_canonical(text)[:READ_CHARS])) for text in texts)
    if not (x and y):
        return 0.0
    return (_dice(x, y) + _dice(*(list(pairwise(["", *words, ""])) for words in (x, y)))) / 2


def _canonical(text: str) -> str:
    """If the text is JSON, sort its keys and undo its escapes, since neither has any meaning."""
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            return json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)
    return text


def _dice(x: Sequence[Hashable], y: Sequence[Hashable]) -> float:
    return 2 * (Counter(x) & Counter(y)).total() / (len(x) + len(y))
