"""How well a reply agrees with the one that its prompt got in a log."""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import pairwise
from typing import Any, ClassVar, Self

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
Path = tuple[str, ...]


class SameCall(YesNo):
    """1 if the reply makes the logged reply's tool calls, in any order, or like it makes none."""

    ignore: Texts = ()
    calls_only: bool = False

    def applies_to(self, prompt: Prompt) -> bool:
        words = prompt.logged is not None and not prompt.logged.tool_calls
        return self.has_tags(prompt) and not (self.calls_only and words)

    def problem_with(self, prompt: Prompt) -> str | None:
        return None if prompt.logged else _NO_LOG

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        assert prompt.logged
        made, logged = (Counter(map(self._key, own.tool_calls)) for own in (reply, prompt.logged))
        return made == logged

    def _key(self, call: ToolCall) -> Hashable:
        """Arguments that are no JSON are equal only letter for letter."""
        names = {*self.ignore, *(own.removeprefix(f"{call.name}.") for own in self.ignore)}
        ignored = {path for name in names for path in ((name,), tuple(name.split(".")))}
        try:
            value = json.loads(call.arguments.strip() or "{}", parse_float=Decimal)
            return call.name, _frozen({} if value is None else value, (), ignored)
        except (ValueError, ArithmeticError, RecursionError):
            return call.name, "broken", call.arguments


def _frozen(value: Any, path: Path, ignored: set[Path]) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0, but it is not true."""
    if isinstance(value, dict):
        kept = (key for key in value if (*path, key) not in ignored)
        return frozenset((key, _frozen(value[key], (*path, key), ignored)) for key in kept)
    if isinstance(value, list):
        return "list", *(_frozen(item, path, ignored) for item in value)
    return ("word", str(value)) if isinstance(value, bool | float) else value


class Similarity(Scorer):
    """How close the text is to the logged one, from 0 to 1: by its words and their order, or with
    `model` by its meaning. A prompt without a logged reply may have `expected` instead."""

    usual_epsilon: ClassVar[float] = 0.1

    model: ModelName | None = None
    revision: str | None = None
    device: Device = "auto"
    batch_size: Count = Field(64, ge=1, le=1024)
    max_windows: Count = Field(32, ge=1, le=1024)
    _embedding: Embedding | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        for key in () if self.model else self.model_fields_set - {"tags", "model"}:
            raise KeyProblem("is about an embedding; add `model`, or remove it", key)
        return self

    def problem_with(self, prompt: Prompt) -> str | None:
        return None if prompt.logged or prompt.expected else _NO_LOG

    def load(self) -> None:
        if self.model and not self._embedding:
            self._embedding = Embedding(**self.model_dump())
        if self._embedding:
            self._embedding.load()

    def score_one(self, prompt: Prompt, reply: Reply) -> float:
        plain = _without_reading(prompt, reply)
        return max(_overlap(reply.text, own) for own in _wanted(prompt)) if plain is None else plain

    async def score_async(self, samples: Sequence[Sample], helper: Endpoint | None) -> Scores:
        if self.model:
            return await in_thread(lambda: self.score(samples))
        return await super().score_async(samples, helper)

    def score(self, samples: Sequence[Sample]) -> Scores:
        if not self.model:
            return super().score(samples)
        self.load()
        assert self._embedding
        texts = list(dict.fromkeys(t for p, reply in samples for t in (reply.text, *_wanted(p))))
        found = self._embedding.score([Sample(Prompt(()), Reply(text)) for text in texts])
        vectors = dict(zip(texts, found, strict=True))

        def cosine(prompt: Prompt, reply: Reply) -> float:
            if (plain := _without_reading(prompt, reply)) is not None:
                return plain
            return max(0.0, *(vectors[reply.text] @ vectors[own] for own in _wanted(prompt)))

        return np.minimum([cosine(*sample) for sample in samples], 1.0)


def _wanted(prompt: Prompt) -> Sequence[str]:
    return (prompt.logged.text,) if prompt.logged else prompt.expected


def _without_reading(prompt: Prompt, reply: Reply) -> float | None:
    """Where the log has only calls, some models say a few words beside theirs, and others none."""
    text, wanted = normalize(reply.text), list(map(normalize, _wanted(prompt)))
    if text in wanted:
        return 1.0
    if not any(wanted):
        return float(bool(reply.tool_calls and prompt.logged and prompt.logged.tool_calls))
    return None if text else 0.0


def _overlap(text: str, other: str) -> float:
    """The mean of the Dice coefficients of their words and of their pairs of words."""
    x, y = (_TOKEN.findall(normalize(_in_order(own)[:READ_CHARS])) for own in (text, other))
    if not (x and y):
        return 0.0
    return (_dice(x, y) + _dice(*(list(pairwise(["", *own, ""])) for own in (x, y)))) / 2


def _in_order(text: str) -> str:
    """The order of a JSON object's keys means nothing, and nor does the spelling of its letters."""
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            return json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)
    return text


def _dice(x: Sequence[Hashable], y: Sequence[Hashable]) -> float:
    return 2 * (Counter(x) & Counter(y)).total() / (len(x) + len(y))
