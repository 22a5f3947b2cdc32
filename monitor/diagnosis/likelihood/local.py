"""This module computes a text's probabilities from local weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monitor.config.endpoint import TransformersSpec
from monitor.diagnosis.likelihood.base import TextLikelihood
from monitor.domain.errors import InputError
from monitor.domain.messages import digest
from monitor.models import hub

BATCH_TOKENS = {"cpu": 768, "cuda": 4096}
VOCABULARY_BLOCK = 1024
GENERATION_BATCH = 64


class LocalModel:
    """A `LocalModel` reads a text as a server would: after the tokenizer's start token, if any."""

    is_local = True

    def __init__(self, name: str, spec: TransformersSpec) -> None:
        self.name = name
        self.loaded = hub.load("AutoModelForCausalLM", spec.model, spec.revision, spec.device)
        model = self.loaded.model
        if not _is_causal(self.loaded):
            raise InputError(f"{name}: does not read left to right; name a causal language model")
        self._read = _choose_scoring(self.loaded)
        version = _version(spec.model) or getattr(model.config, "_commit_hash", None)
        self.identity = digest([spec.model, spec.revision, version, str(model.dtype)])

    def score(self, texts: Sequence[str]) -> Iterator[tuple[int, TextLikelihood]]:
        with self.loaded.lock:
            encoded = self.loaded.tokenizer(
                list(texts), return_offsets_mapping=True, return_special_tokens_mask=True
            )
        for index, logprobs in self.score_tokens(encoded["input_ids"]):
            ordinary = ~np.array(encoded["special_tokens_mask"][index], dtype=bool)
            ends = np.array([end for _, end in encoded["offset_mapping"][index]], dtype=np.int32)
            ends = np.maximum.accumulate(ends[ordinary])
            ends[-1:] = len(texts[index])
            yield index, TextLikelihood(ends, logprobs[ordinary])

    def score_tokens(self, rows: Sequence[Sequence[int]]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each row's index and log-probabilities: NaN at the start and past the context."""
        model, context = self.loaded.model, self.loaded.context
        room = BATCH_TOKENS[model.device.type]
        order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
        while order:
            width = max(min(len(rows[order[0]]), context), 1)
            batch, order = order[: max(room // width, 1)], order[max(room // width, 1) :]
            ids = torch.zeros(len(batch), width, dtype=torch.long)
            for place, index in enumerate(batch):
                ids[place, : len(rows[index])] = torch.tensor(rows[index][:width])
            # Padding on the right needs no mask, since no token sees what follows it.
            with self.loaded.lock, torch.inference_mode():
                scores = self._read(model, ids.to(model.device)).cpu().numpy()
            for index, known in zip(batch, scores, strict=True):
                logprobs = np.full(len(rows[index]), np.nan, dtype=np.float32)
                logprobs[1:width] = known[: len(logprobs[1:width])]
                yield index, logprobs

    def generate(self, prompts: Sequence[str], max_tokens: int, seed: int) -> list[str]:
        model, tokenizer = self.loaded.model, self.loaded.tokenizer
        # Without `top_k`, transformers would draw from the likeliest 50 alone.
        most, pad = min(max_tokens, self.loaded.context // 2), tokenizer.pad_token_id
        settings = {"do_sample": True, "top_k": 0, "max_new_tokens": most, "pad_token_id": pad}
        texts = []
        with self.loaded.lock, torch.random.fork_rng():
            torch.manual_seed(seed)
            for start in range(0, len(prompts), GENERATION_BATCH):
                rows = tokenizer(list(prompts[start : start + GENERATION_BATCH]))["input_ids"]
                rows = [row[-(self.loaded.context // 2) :] for row in rows]
                inputs = tokenizer.pad(
                    {"input_ids": rows}, padding_side="left", return_tensors="pt"
                )
                output = model.generate(**inputs.to(model.device), **settings)
                new = output[:, inputs["input_ids"].shape[1] :]
                texts += tokenizer.batch_decode(new, skip_special_tokens=True)
        return texts


def _version(name: str) -> list[tuple[str, int, int]] | None:
    """Return the sizes and times of a folder's files, since weights are often overwritten."""
    if not Path(name).is_dir():
        return None
    files = sorted(path for path in Path(name).iterdir() if path.is_file())
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]


def _is_causal(loaded: hub.Loaded) -> bool:
    """Return whether a model reads left to right. BERT loads as causal, but sees both ways."""
    ids = torch.tensor([[1, 2], [1, 3]], device=loaded.model.device)
    with loaded.lock, torch.inference_mode():
        first = loaded.model(ids).logits[:, 0].float().log_softmax(dim=1)
    return bool((first[0] - first[1]).abs().mean() < 0.01)


def _score_at_once(model: Any, ids: torch.Tensor) -> torch.Tensor:
    logits = model(ids, use_cache=False).logits[:, :-1].float()
    return logits.gather(2, ids[:, 1:, None])[..., 0] - logits.logsumexp(dim=2)


def _score_in_blocks(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """Score a block of the vocabulary at a time. That fits the CPU's cache, and is much faster."""
    hidden = model.base_model(ids, use_cache=False).last_hidden_state[:, :-1].contiguous()
    weight = model.get_output_embeddings().weight
    totals = [(hidden @ block.T).logsumexp(dim=2) for block in weight.split(VOCABULARY_BLOCK)]
    return (hidden * weight[ids[:, 1:]]).sum(dim=2) - torch.stack(totals).logsumexp(dim=0)


def _choose_scoring(loaded: hub.Loaded) -> Callable[[Any, torch.Tensor], torch.Tensor]:
    """Return the faster scoring if it agrees, as it does unless the model alters its logits."""
    model, ids = loaded.model, torch.arange(5)[None]
    with loaded.lock, torch.inference_mode(), suppress(AttributeError, TypeError, RuntimeError):
        on_cpu = model.device.type == "cpu"
        if on_cpu and _score_at_once(model, ids).allclose(_score_in_blocks(model, ids), 0, 2e-4):
            return _score_in_blocks
    return _score_at_once
