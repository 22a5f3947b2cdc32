"""Drawing token sequences from local weights, with the exact probability of each draw."""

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
"""For each sequence that is wanted."""
_BATCH = 128
_MEMORIES = {"cache", "past_key_values"}  # one thing, by the version of transformers

Band = tuple[float, float]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Draws:
    """`log_q` is (draw, temperature): the log-probability of the draw under each temperature."""

    tokens: NDArray[np.int64]
    log_q: Floats

    def log_chance(self, mix: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.logaddexp.reduce(self.log_q + np.log(mix), axis=1)


class Proposal:
    """Sequences of `length` tokens out of `allowed`, after the tokens of `context`.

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
        """Each draw is at one temperature, picked with the odds in `mix`.

        A repeat needs no scoring, so for a band `count` is of different sequences, within a limit.
        """
        rows: list[tuple[Any, Any]] = []
        seen: set[object] = set()
        while len(seen) < count and len(rows) < MAX_DRAWS * count:
            size, own = min(_BATCH, max(count - len(seen), len(rows) // 16)), [*seed, len(rows)]
            key, before = [self._key, size, mix.tolist(), band, own], len(seen)
            if (found := self._cache.get(self._model, key)) is None:
                found = vars(self._batch(size, mix, band, np.random.default_rng(own)))
                self._cache.put(self._model, key, found)
            for row in zip(found["tokens"], found["log_q"], strict=True):
                if len(seen) < count:
                    seen.add(row[0].tobytes() if band else len(rows))
                    rows.append(row)
            progress(len(seen) - before)
        return Draws(*map(np.array, zip(*rows, strict=True)))

    def _batch(self, size: int, mix: Floats, band: Band | None, rng: np.random.Generator) -> Draws:
        model, device = self._model.loaded.model, self._allowed.device
        temperatures = torch.tensor(rng.choice(TEMPERATURES, size, p=mix), device=device).float()
        spins = torch.tensor(rng.random((self._length, size, 1)), device=device)
        log_q = torch.zeros(size, len(TEMPERATURES), dtype=torch.float64, device=device)
        spent = torch.zeros(size, 1, device=device)
        ids = torch.tensor([self._context] * size, device=device)
        memory: dict[str, Any] = {}
        with self._model.loaded.lock, torch.inference_mode():
            for step, spin in enumerate(spins, 1):
                output = model(ids[:, -1:] if memory else ids, use_cache=True, **memory)
                logprobs = output.logits[:, -1].float().log_softmax(dim=1)[:, self._allowed]
                if band and step == self._length:
                    z = (spent - logprobs) / self._length
                    odds = (z >= band[0]) & (z <= band[1])
                    odds |= ~odds.any(dim=1, keepdim=True)  # a miss: any token will do
                    chosen = _pick(odds, spin)
                    log_q -= odds.sum(dim=1, keepdim=True).log()
                else:
                    chosen = _pick((logprobs / temperatures[:, None]).softmax(dim=1), spin)
                    own = logprobs.gather(1, chosen)
                    for column in np.flatnonzero(mix):
                        scale = 1 / TEMPERATURES[column]
                        log_q[:, column] += own[:, 0] * scale - (logprobs * scale).logsumexp(dim=1)
                    spent -= own
                ids = torch.cat([ids, self._allowed[chosen]], dim=1)
                memory = {name: output[name] for name in output.keys() & _MEMORIES}
        return Draws(ids[:, len(self._context) :].cpu().numpy(), log_q.cpu().numpy())


def _pick(odds: torch.Tensor, spin: torch.Tensor) -> torch.Tensor:
    """Much faster than `multinomial`, which draws a number for every token."""
    total = odds.cumsum(dim=1, dtype=torch.float64)
    return torch.searchsorted(total, spin * total[:, -1:], right=True).clamp(max=odds.shape[1] - 1)


def best_mix(pilot: Draws, inside: NDArray[np.bool_]) -> Floats:
    """The odds of the temperatures that would make the weights most even, judged from a pilot
    drawn with even odds. Each keeps a little, in case the pilot missed a part of the band."""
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
