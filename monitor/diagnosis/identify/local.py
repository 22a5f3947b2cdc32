"""This module samples alleles from a local model, at a fraction of the cost of whole replies.

A gene is evaluated once for all of its samples, samples that agree so far share one row of the
batch, and a sample ends as soon as its allele is settled. The alleles' distribution is unchanged.
"""

import inspect
from collections import Counter
from typing import Any

from monitor.config.endpoint import Generation, TransformersSpec
from monitor.domain.errors import InputError, WorkError
from monitor.domain.messages import Outcome, Prompt, Reply
from monitor.domain.reasoning import tidy
from monitor.endpoints.local import LocalEndpoint, end_tokens
from monitor.models import hub

ALLELE_LENGTH = 4


def allele(text: str) -> str:
    return text.lstrip()[:ALLELE_LENGTH]


def settled(text: str) -> bool:
    """Return whether more tokens would leave the allele as it is. U+FFFD may be half a letter."""
    return len(text.rstrip("\ufffd").lstrip()) >= ALLELE_LENGTH


class AlleleEndpoint(LocalEndpoint):
    """An `AlleleEndpoint` samples at temperature 1, and ends each reply after its allele."""

    concurrency = 256

    def __init__(self, spec: TransformersSpec, max_tokens: int) -> None:
        super().__init__(spec.model_copy(update={"concurrency": self.concurrency}), Generation())
        self._max_tokens = max_tokens

    async def prepare(self) -> None:
        await super().prepare()
        if self._loaded is None:
            raise WorkError(self._problem)
        if self._spec.mode == "chat" and not self._loaded.tokenizer.chat_template:
            raise InputError(
                f"{self._spec.model} has no chat template, so it cannot be compared with chat "
                "endpoints; remove it, or use `mode: completions` throughout"
            )

    def _generate(self, loaded: hub.Loaded, prompts: list[Prompt]) -> list[Outcome]:
        import torch

        counts = Counter(prompt.text for prompt in prompts)
        with loaded.lock, torch.inference_mode():
            genes = [self._encode(loaded.tokenizer, Prompt.of(gene)) for gene in counts]
            rows = draw(loaded.model, loaded.tokenizer, genes, [*counts.values()], self._max_tokens)
        drawn = dict(zip(counts, map(iter, rows), strict=True))
        return [tidy(Reply(next(drawn[prompt.text]), "length")) for prompt in prompts]


def draw(
    model: Any, tokenizer: Any, genes: list[list[int]], counts: list[int], max_tokens: int
) -> list[list[str]]:
    """Return `counts[i]` independent continuations of each gene `i`, in random order."""
    import torch

    ends = end_tokens(model, tokenizer)
    padded = tokenizer.pad({"input_ids": genes}, padding_side="left", return_tensors="pt")
    inputs, mask = padded["input_ids"].to(model.device), padded["attention_mask"].to(model.device)
    # A row of the batch has its gene, its tokens so far, and how many samples share them.
    rows: list[tuple[int, list[int], int]] = [
        (gene, [], count) for gene, count in enumerate(counts)
    ]
    texts: list[list[str]] = [[] for _ in genes]
    # Transformers renamed this argument within version 5.
    key = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    cache = None
    while True:
        output = model(
            input_ids=inputs,
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, -inputs.shape[1] :],
            use_cache=True,
            logits_to_keep=1,
            **{key: cache},
        )
        chances = output.logits[:, -1].float().softmax(dim=1)
        drawn = chances.multinomial(max(row[2] for row in rows), replacement=True).tolist()
        parents, children = [], []
        for parent, (gene, tokens, count) in enumerate(rows):
            for token, share in Counter(drawn[parent][:count]).items():
                longer = tokens if token in ends else [*tokens, token]
                text = tokenizer.decode(longer)
                if token in ends or len(longer) == max_tokens or settled(text):
                    texts[gene] += [text] * share
                else:
                    parents.append(parent)
                    children.append((gene, longer, share))
        if not children:
            return [[row[i] for i in torch.randperm(len(row)).tolist()] for row in texts]
        rows, cache = children, getattr(output, key)
        index = torch.tensor(parents, device=model.device)
        cache.reorder_cache(index)
        mask = torch.nn.functional.pad(mask[index], (0, 1), value=1)
        inputs = torch.tensor([tokens[-1:] for _, tokens, _ in rows], device=model.device)
