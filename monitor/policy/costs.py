"""What a day of a policy costs, from a few replies."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from monitor.config.endpoint import LiveSpec, RemoteSpec
from monitor.domain.messages import Prompt

STRATA = 8
_ERRORS = 2.0


class Stratum(NamedTuple):
    """A prompt that stands for that `share` of all, whose mean length is `length`."""

    prompt: Prompt
    share: float
    length: float


class Range(NamedTuple):
    low: float
    mean: float
    high: float

    def times(self, factor: float) -> "Range":
        return Range(*(factor * own for own in self))


def length_of(prompt: Prompt) -> int:
    return len(prompt.text) + (len(json.dumps(prompt.tools)) if prompt.tools else 0)


def strata(prompts: Sequence[Prompt]) -> list[Stratum]:
    """A few long prompts can hold most of the tokens, so strata go by both number and length."""
    ordered = sorted(prompts, key=lambda prompt: (length_of(prompt), prompt.key))
    ordered *= math.ceil(STRATA / len(ordered))
    lengths = np.array([length_of(prompt) + 1 for prompt in ordered])
    mass = np.cumsum(lengths / lengths.sum() + 1 / len(lengths))
    cuts = np.searchsorted(mass, 2 * np.arange(1, STRATA) / STRATA, side="right")
    parts = (own for own in np.split(np.arange(len(ordered)), cuts) if len(own))
    return [
        Stratum(ordered[own[len(own) // 2]], len(own) / len(ordered), lengths[own].mean() - 1)
        for own in parts
    ]


def tokens_per_call(answered: Sequence[tuple[Stratum, int, int]]) -> tuple[Range, Range]:
    """Prompt and completion tokens, from each stratum's. The first follow a prompt's length, and
    so are moved along a fitted line to the stratum's mean length."""
    shares = np.array([own.share for own, _, _ in answered])
    lengths = np.array([length_of(own.prompt) for own, _, _ in answered], float)
    read, written = np.array([tokens for _, *tokens in answered], float).T
    slope = max(np.polyfit(lengths, read, 1)[0], 0.0) if np.ptp(lengths) else 0.0
    moved = read + slope * ([own.length for own, _, _ in answered] - lengths)
    return _range(moved, read - slope * lengths, shares), _range(written, written, shares)


def _range(values: np.ndarray, noise: np.ndarray, shares: np.ndarray) -> Range:
    shares = shares / shares.sum()
    mean, spread = float(shares @ values), math.sqrt(shares @ (noise - shares @ noise) ** 2)
    margin = _ERRORS * spread * math.sqrt(shares @ shares * len(shares) / max(len(shares) - 1, 1))
    return Range(max(mean - margin, float(values.min())), mean, mean + margin)


def token_prices(spec: LiveSpec, reported: str | None = None) -> dict[str, float]:
    """What a `prompt` and a `completion` token cost, in dollars. Empty if that is not known."""
    none, some = Range(0, 0, 0), Range(1000, 1000, 1000)
    found = {"prompt": (some, none), "completion": (none, some)}
    priced = {kind: dollars_per_call(spec, reported, *tokens) for kind, tokens in found.items()}
    return {kind: own[0].mean / some.mean for kind, own in priced.items() if own}


def dollars_per_call(
    spec: LiveSpec, reported: str | None, read: Range, written: Range
) -> tuple[Range, str] | None:
    """With the source of the price. `reported` is the model's name according to the server."""
    if price := spec.price:
        own = (
            (x * price.input + y * price.output) / 1e6 for x, y in zip(read, written, strict=True)
        )
        return Range(*own), "the endpoint's `price`"
    if not isinstance(spec, RemoteSpec):
        return None
    tokens = tuple((round(x), round(y)) for x, y in zip(read, written, strict=True))
    return _listed(spec.url, (getattr(spec, "model", None), reported), tokens)


@lru_cache(256)
def _listed(
    address: str, models: tuple[str | None, ...], tokens: tuple[tuple[int, int], ...]
) -> tuple[Range, str] | None:
    from genai_prices import Usage, calc_price  # its list comes with the package

    usages = [Usage(input_tokens=x, output_tokens=y) for x, y in tokens]
    for url in (address, None):  # a gateway has an address of its own
        for model in filter(None, models):
            with suppress(LookupError):
                found = [calc_price(usage, model, provider_api_url=url) for usage in usages]
                source = f"{found[0].provider.name}'s list price for {found[0].model.id}"
                return Range(*(float(own.total_price) for own in found)), source
    return None
