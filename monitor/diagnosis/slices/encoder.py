"""This module embeds stretches of text in their context."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from monitor.models import hub

DEFAULT = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH = 16
_MAX_TOKENS = 512


class Encoder:
    def __init__(self, name: str = DEFAULT, device: str = "auto") -> None:
        self._loaded = hub.load("AutoModel", name, None, device)
        self.device: torch.device = self._loaded.model.device

    def embed(self, texts: Sequence[str], spans: Sequence[NDArray[np.int32]]) -> torch.Tensor:
        """Return a row for each (start, end) span of each text, in order."""
        order = np.argsort([len(text) for text in texts], kind="stable").tolist()
        pooled: dict[int, torch.Tensor] = {}
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            with self._loaded.lock, torch.no_grad():
                inputs = self._loaded.tokenizer(
                    [texts[index] for index in batch],
                    padding=True,
                    truncation=True,
                    max_length=min(self._loaded.context, _MAX_TOKENS),
                    return_offsets_mapping=True,
                    return_tensors="pt",
                ).to(self.device)
                offsets = inputs.pop("offset_mapping")
                hidden = self._loaded.model(**inputs).last_hidden_state.float()
            for row, index in enumerate(batch):
                text_spans = torch.as_tensor(spans[index], device=self.device)
                pooled[index] = _pool(hidden[row], offsets[row], text_spans)
        return torch.cat([pooled[index] for index in range(len(texts))])


def _pool(hidden: torch.Tensor, offsets: torch.Tensor, spans: torch.Tensor) -> torch.Tensor:
    """Return the mean over each span's tokens. Many encoders have no token for white space. Such a
    span gets the negated mean of its neighbors, so that it resembles only other white space."""
    real = offsets[:, 1] > offsets[:, 0]
    hidden, offsets = hidden[real], offsets[real]
    inside = (offsets[:, 0] < spans[:, 1:]) & (offsets[:, 1] > spans[:, :1])
    beside = (offsets[:, 0] <= spans[:, 1:] + 1) & (offsets[:, 1] >= spans[:, :1])
    weights = torch.where(inside.any(dim=1, keepdim=True), inside.float(), -beside.float())
    return weights @ hidden / weights.abs().sum(dim=1, keepdim=True).clamp(min=1)
