"""This module has a BatchTopK sparse autoencoder (Bussmann, Leask and Nanda, arXiv 2412.06410)."""

import torch
from torch.nn.functional import normalize

MAX_LATENTS = 3000
ITEMS_PER_LATENT = 50
BATCH = 256
EPOCHS = 5
RATE = 1e-3
REVIVE_EVERY = 100
_CHUNK = 4096


def latents_for(items: int) -> int:
    return min(max(items // ITEMS_PER_LATENT, 16), MAX_LATENTS)


class Autoencoder:
    """An `Autoencoder` keeps `k` activations per row on average over a batch, not in every row.

    The paper's 3,000 latents with k = 50 suit millions of words. Both scale down with the corpus,
    and the learning rate is raised to fit the fewer steps.
    """

    def __init__(self, vectors: torch.Tensor, seed: int) -> None:
        self._random = torch.Generator().manual_seed(seed)
        latents = latents_for(len(vectors))
        self.k = max(latents // 60, 3)
        self._center = vectors.mean(dim=0)
        self._spread = vectors.std(dim=0).clamp(min=1e-6)
        start = self._directions(vectors[self._draw(len(vectors), latents)] - self._center)
        self._decoder = start.clone().requires_grad_()
        self._encoder = (start / self.k).requires_grad_()
        self._bias = start.new_zeros(latents, requires_grad=True)
        self._threshold = 0.0
        self._train(vectors)

    def most_active(self, vectors: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each latent's `count` highest activations, and the rows that have them."""
        values, rows = [], []
        with torch.no_grad():
            for start in range(0, len(vectors), _CHUNK):
                active = self._activate(vectors[start : start + _CHUNK] - self._center).T
                top = (active * (active >= self._threshold)).topk(min(count, active.shape[1]))
                values.append(top.values)
                rows.append(top.indices + start)
        top = torch.cat(values, dim=1).topk(min(count, len(vectors)))
        return top.values, torch.cat(rows, dim=1).gather(1, top.indices)

    def _draw(self, size: int, count: int) -> torch.Tensor:
        return torch.randint(size, (count,), generator=self._random)

    def _directions(self, centered: torch.Tensor) -> torch.Tensor:
        """Return latents' first directions. Unscaled, all would point along the probabilities."""
        return normalize(centered / self._spread)

    def _activate(self, centered: torch.Tensor) -> torch.Tensor:
        return torch.addmm(self._bias, centered, self._encoder.T).relu()

    def _train(self, vectors: torch.Tensor) -> None:
        weights = [self._encoder, self._decoder, self._bias]
        optimizer = torch.optim.AdamW(weights, lr=RATE, weight_decay=0.0, fused=True)
        steps = max(EPOCHS * len(vectors) // BATCH, 3 * REVIVE_EVERY)
        used = torch.zeros_like(self._bias, dtype=torch.bool)
        for step in range(1, steps + 1):
            batch = vectors[self._draw(len(vectors), BATCH)] - self._center
            active = self._activate(batch)
            least = active.detach().flatten().topk(self.k * BATCH, sorted=False).values.min()
            sparse = active * (active >= least)
            errors = (sparse @ self._decoder - batch).square().sum(dim=1)
            optimizer.zero_grad()
            errors.mean().backward()
            optimizer.step()
            with torch.no_grad():
                self._decoder.copy_(normalize(self._decoder))
                self._threshold += 0.05 * (float(least) - self._threshold)
                used |= (sparse > 0).any(dim=0)
                if step % REVIVE_EVERY == 0 and step <= steps - REVIVE_EVERY:
                    self._revive(~used, batch, errors)
                    used.zero_()

    def _revive(self, dead: torch.Tensor, batch: torch.Tensor, errors: torch.Tensor) -> None:
        """Point the latents that nothing uses at rows that are rebuilt badly."""
        if dead.any():
            odds = errors.square().cpu() + 1e-12
            picked = torch.multinomial(odds, int(dead.sum()), True, generator=self._random)
            self._decoder[dead] = self._directions(batch[picked])
            self._encoder[dead] = self._decoder[dead] * self._encoder[~dead].norm(dim=1).mean()
            self._bias[dead] = 0.0
