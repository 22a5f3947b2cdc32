"""This module defines the inputs that two models are compared on: token sequences, or texts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from monitor.diagnosis.diff.proposal import Floats, Proposal
from monitor.diagnosis.likelihood.base import LanguageModel, Progress
from monitor.diagnosis.likelihood.cache import Cache
from monitor.diagnosis.likelihood.local import LocalModel
from monitor.domain.errors import InputError
from monitor.domain.messages import digest

DEFAULT_PREFIX = "The"
_BLOCK = 128


@dataclass(frozen=True)
class Inputs:
    """`Inputs` holds one model's draws, as both models score them.

    `loss[draw, model]` is the negative log-likelihood, or NaN if it is not known. `z` is the same
    per token, or NaN for a draw that is no input of the model that drew it.
    """

    keys: Sequence[Hashable]
    texts: Sequence[str]
    z: Floats
    loss: Floats


class TokenSpace:
    """Two local models that share a tokenizer are compared on sequences of its tokens."""

    unit = "token"

    def __init__(
        self,
        models: Sequence[LocalModel],
        cache: Cache,
        length: int,
        prefix: str | None,
        words: Sequence[str],
    ) -> None:
        self._models, self._cache, self._length = models, cache, length
        self._tokenizer = tokenizer = models[0].loaded.tokenizer
        # An instruct model often redefines its start token; both must get the same.
        start = min((token for token in map(_start, models) if token is not None), default=None)
        self.prefix = prefix or (DEFAULT_PREFIX if start is None else "")
        self._context = tokenizer(self.prefix)["input_ids"] if self.prefix else [start or 0]
        self._allowed = _restricted(models[0], words) if words else list(range(_size(models)))
        _check_fit(models, len(self._context) + length)
        self.proposals = [
            Proposal(model, cache, self._context, self._allowed, length) for model in models
        ]

    def score(self, side: int, drawn: Sequence[Any], progress: Progress) -> Inputs:
        """Score the token ids that one side drew, under both models."""
        keys = [tuple(row) for row in drawn]
        distinct = list(dict.fromkeys(keys))
        loss: dict[tuple[int, ...], Floats] = {}
        for start in range(0, len(distinct), _BLOCK):
            block = distinct[start : start + _BLOCK]
            both = np.stack([self._loss(model, block) for model in self._models], axis=1)
            loss |= dict(zip(block, both, strict=True))
            progress(len(block))
        table = np.array([loss[key] for key in keys])
        texts = [self._tokenizer.decode(list(key)) for key in keys]
        return Inputs(keys, texts, table / self._length, table)

    def _loss(self, model: LocalModel, block: Sequence[tuple[int, ...]]) -> Floats:
        key = ["loss", self._context, block]
        if (cached := self._cache.get(model, key)) is None:
            cached = {"loss": np.zeros(len(block))}
            for index, logprobs in model.score_tokens([[*self._context, *row] for row in block]):
                cached["loss"][index] = -logprobs[len(self._context) :].sum(dtype=float)
            self._cache.put(model, key, cached)
        return cached["loss"]

    def divergences(self, side: int, inputs: Inputs) -> tuple[Floats, Floats]:
        """Return each plain draw's KL from this side to the other, and its number of tokens. KL is
        exact at each position, since it sums over all the tokens that could have come there."""
        drawer, other = self._models[side], self._models[1 - side]
        allowed = digest(self._allowed)
        step, parts = max(_BLOCK // (len(self._context) + self._length), 1), []
        for start in range(0, len(inputs.keys), step):
            block: Any = inputs.keys[start : start + step]
            key = ["kl", other.identity, self._context, allowed, block]
            if (cached := self._cache.get(drawer, key)) is None:
                p, q = (self._next_tokens(model, block) for model in (drawer, other))
                terms = (p.exp() * (p - q.to(p.device))).nan_to_num(0.0)
                cached = {"kl": terms.sum(dim=(1, 2)).clamp(min=0).double().cpu().numpy()}
                self._cache.put(drawer, key, cached)
            parts.append(cached["kl"])
        return np.concatenate(parts), np.full(len(inputs.keys), float(self._length))

    def _next_tokens(self, model: LocalModel, block: Sequence[tuple[int, ...]]) -> torch.Tensor:
        network = model.loaded.model
        ids = torch.tensor([[*self._context, *row[:-1]] for row in block], device=network.device)
        with model.loaded.lock, torch.inference_mode():
            logits = network(ids, use_cache=False).logits[:, -self._length :]
            return logits[..., torch.tensor(self._allowed)].float().log_softmax(dim=2)


class TextSpace:
    """Any other two models are compared on texts. A model's inputs are the texts that its tokenizer
    cuts into `length` tokens. A server has no proposal, and is sampled plainly."""

    unit = "byte"

    def __init__(
        self, models: Sequence[LanguageModel], cache: Cache, length: int, prefix: str | None
    ) -> None:
        self._models, self._cache, self._length = models, cache, length
        self.prefix = prefix or DEFAULT_PREFIX
        self.proposals = [
            self._proposal(model) if isinstance(model, LocalModel) else None for model in models
        ]

    def _proposal(self, model: LocalModel) -> Proposal:
        tokenizer = model.loaded.tokenizer
        allowed = sorted(set(range(_size([model]))) - set(tokenizer.all_special_ids))
        context = tokenizer(self.prefix)["input_ids"]
        _check_fit([model], len(context) + self._length)
        return Proposal(model, self._cache, context, allowed, self._length)

    def score(self, side: int, drawn: Sequence[Any], progress: Progress) -> Inputs:
        """Score the token ids that one side drew, or a server's texts, under both models."""
        spelled = [self._spell(self._models[side], row) for row in drawn]
        texts = [text for text, _ in spelled]
        loss, counts = np.full((2, len(texts), 2), np.nan)
        for column, model in enumerate(self._models):
            prefixed = [self.prefix + text for text in texts]
            for row, scored in enumerate(self._cache.score(model, prefixed)):
                after = scored.ends > len(self.prefix)
                # A token that joins the prefix to the text belongs to neither.
                if after.any() and len(self.prefix) in scored.ends and "\ufffd" not in texts[row]:
                    loss[row, column] = -scored.logprobs[after].sum(dtype=float)
                    counts[row, column] = after.sum()
        progress(len(texts))
        is_input = np.array([usual for _, usual in spelled]) & (counts[:, side] == self._length)
        is_input &= np.isfinite(loss).all(axis=1)
        z = np.where(is_input[:, None], loss / counts, np.nan)
        return Inputs(texts, texts, z, loss)

    def _spell(self, model: LanguageModel, row: Any) -> tuple[str, bool]:
        """Return a draw's text, and whether the tokenizer would cut that text into the same tokens.
        No other way to spell a text counts, so that each text counts once."""
        if not isinstance(model, LocalModel):
            return row, True
        tokenizer = model.loaded.tokenizer
        ids = [*tokenizer(self.prefix, add_special_tokens=False)["input_ids"], *row]
        text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        usual = tokenizer(text, add_special_tokens=False)["input_ids"] == ids
        return text[len(self.prefix) :], usual and text.startswith(self.prefix)

    def divergences(self, side: int, inputs: Inputs) -> tuple[Floats, Floats]:
        """Return each plain draw's estimate of KL from this side to the other, and its bytes."""
        gaps = inputs.loss[:, 1 - side] - inputs.loss[:, side]
        sizes = np.array([len(text.encode()) for text in inputs.texts], dtype=float)
        return gaps[np.isfinite(gaps)], sizes[np.isfinite(gaps)]


Space = TokenSpace | TextSpace


def open_space(
    models: Sequence[LanguageModel],
    cache: Cache,
    length: int,
    prefix: str | None = None,
    words: Sequence[str] = (),
) -> Space:
    """Return the space that suits two models. `words`, each one token, restrict it to them."""
    local = [model for model in models if isinstance(model, LocalModel)]
    vocabularies = [model.loaded.tokenizer.get_vocab() for model in local]
    if len(local) == 2 and vocabularies[0] == vocabularies[1]:
        return TokenSpace(local, cache, length, prefix, words)
    if words:
        raise InputError("--token needs two local models with one tokenizer; remove it")
    return TextSpace(models, cache, length, prefix)


def _start(model: LocalModel) -> int | None:
    tokenizer = model.loaded.tokenizer
    return tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id


def _size(models: Sequence[LocalModel]) -> int:
    """Return how many token ids all the models know. Weights and tokenizer may differ in size."""
    rows = (model.loaded.model.get_input_embeddings().num_embeddings for model in models)
    return int(min(len(models[0].loaded.tokenizer), *rows))


def _restricted(model: LocalModel, words: Sequence[str]) -> list[int]:
    encoded = model.loaded.tokenizer(list(words), add_special_tokens=False)["input_ids"]
    for word, ids in zip(words, encoded, strict=True):
        if len(ids) != 1:
            raise InputError(f"--token {word!r}: is {len(ids)} tokens to {model.name}; give one")
    return sorted({ids[0] for ids in encoded})


def _check_fit(models: Sequence[LocalModel], tokens: int) -> None:
    for model in models:
        if tokens > model.loaded.context:
            raise InputError(
                f"{model.name} reads {model.loaded.context} tokens, and the inputs would have "
                f"{tokens}; lower --length, or shorten --prefix"
            )
