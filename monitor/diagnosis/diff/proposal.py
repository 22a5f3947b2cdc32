"""This module draws token sequences from local weights, with the exact chance of each draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from monitor.diagnosis.likelihood.base import Progress
from monitor.diagnosis.likelihood.cache import Cache
from monitor.diagnosis.likelihood.local import LocalModel
from monitor.domain.messages import digest

TEMPERATURES = (0.6, 0.8, 1.0, 1.4, 2.5, 8.0)
PLAIN = np.array([temperature == 1.0 for temperature in TEMPERATURES], dtype=float)
EVEN = np.full(len(TEMPERATURES), 1 / len(TEMPERATURES))
MAX_DRAWS = 4
"""At most this many draws are made for each distinct sequence that is wanted."""
_BATCH = 128
_CACHE_NAMES = {"cache", "past_key_values"}  # Versions of transformers differ in this name.

Band = tuple[float, float]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Draws:
    """`log_q[draw, temperature]` is the log-probability of a draw at that temperature."""

    tokens: NDArray[np.int64]
    log_q: Floats

    def log_chance(self, mix: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.logaddexp.reduce(self.log_q + np.log(mix), axis=1)


class Proposal:
    """A `Proposal` draws sequences of `length` tokens out of `allowed`, to follow `context`.

    A band holds vastly more sequences near its upper edge than below it. So a draw for a band
    takes its last token evenly from those that land it inside, which makes most draws count.
    """

    def __init__(
        self,
        model: LocalModel,
        cache: Cache,
        context: Sequence[int],
        allowed: Sequence[int],
        length: int,
    ) -> None:
        self._model, self._cache, self._length = model, cache, length
        self._context = list(context)
        self._allowed = torch.tensor(allowed, device=model.loaded.model.device)
        self._key = ["draw", self._context, digest(list(allowed)), length, TEMPERATURES]

    def draw(
        self, count: int, mix: Floats, band: Band | None, seed: Sequence[int], progress: Progress
    ) -> Draws:
        """Draw `count` sequences, each at one temperature that is picked with the odds in `mix`.
        With a band, only distinct sequences count, since a repeat costs no scoring."""
        rows: list[tuple[Any, Any]] = []
        seen: set[object] = set()
        while len(seen) < count and len(rows) < MAX_DRAWS * count:
            size = min(_BATCH, max(count - len(seen), len(rows) // 16))
            batch_seed = [*seed, len(rows)]
            key, before = [self._key, size, mix.tolist(), band, batch_seed], len(seen)
            if (batch := self._cache.get(self._model, key)) is None:
                batch = vars(self._batch(size, mix, band, np.random.default_rng(batch_seed)))
                self._cache.put(self._model, key, batch)
            for row in zip(batch["tokens"], batch["log_q"], strict=True):
                if len(seen) < count:
                    seen.add(row[0].tobytes() if band else len(rows))
                    rows.append(row)
            progress(len(seen) - before)
        return Draws(*map(np.array, zip(*rows, strict=True)))

    def _batch(self, size: int, mix: Floats, band: Band | None, rng: np.random.Generator) -> Draws:
        model, device = self._model.loaded.model, self._allowed.device
        temperatures = torch.tensor(rng.choice(TEMPERATURES, size, p=mix), device=device).float()
        uniforms = torch.tensor(rng.random((self._length, size, 1)), device=device)
        log_q = torch.zeros(size, len(TEMPERATURES), dtype=torch.float64, device=device)
        loss = torch.zeros(size, 1, device=device)
        ids = torch.tensor([self._context] * size, device=device)
        past: dict[str, Any] = {}
        with self._model.loaded.lock, torch.inference_mode():
            for step, uniform in enumerate(uniforms, 1):
                output = model(ids[:, -1:] if past else ids, use_cache=True, **past)
                logprobs = output.logits[:, -1].float().log_softmax(dim=1)[:, self._allowed]
                if band and step == self._length:
                    z = (loss - logprobs) / self._length
                    odds = (z >= band[0]) & (z <= band[1])
                    odds |= ~odds.any(dim=1, keepdim=True)  # If none lands inside, any will do.
                    chosen = _pick(odds, uniform)
                    log_q -= odds.sum(dim=1, keepdim=True).log()
                else:
                    chosen = _pick((logprobs / temperatures[:, None]).softmax(dim=1), uniform)
                    picked = logprobs.gather(1, chosen)
                    for column in np.flatnonzero(mix):
                        scale = 1 / TEMPERATURES[column]
                        log_total = (logprobs * scale).logsumexp(dim=1)
                        log_q[:, column] += picked[:, 0] * scale - log_total
                    loss -= picked
                ids = torch.cat([ids, self._allowed[chosen]], dim=1)
                past = {name: output[name] for name in output.keys() & _CACHE_NAMES}
        return Draws(ids[:, len(self._context) :].cpu().numpy(), log_q.cpu().numpy())


def _pick(odds: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
    """Pick a token for each row. `multinomial` is far slower: it draws a number for each token."""
    total = odds.cumsum(dim=1, dtype=torch.float64)
    chosen = torch.searchsorted(total, uniform * total[:, -1:], right=True)
    return chosen.clamp(max=odds.shape[1] - 1)


def best_mix(pilot: Draws, inside: NDArray[np.bool_]) -> Floats:
    """Return the odds of the temperatures that would make the weights most even, judged from a
    pilot drawn with even odds. Each keeps some odds, in case the pilot missed part of the band."""
    if not inside.any():
        return EVEN
    chance = pilot.log_chance(EVEN)[inside]
    relative = np.exp(pilot.log_q[inside] - chance[:, None])
    squares, mix = np.exp(2 * (chance.min() - chance)), EVEN
    for _ in range(50):
        gain = (squares / (relative @ mix) ** 2) @ relative
        mix = mix * np.sqrt(gain / (mix @ gain))
        mix = 0.98 * mix / mix.sum() + 0.02 * EVEN
    return mix
