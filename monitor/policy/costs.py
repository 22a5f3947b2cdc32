"""This module estimates the tokens and dollars of a policy's calls from a few replies."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from statistics import fmean
from typing import NamedTuple

import numpy as np

from monitor.config.endpoint import LiveSpec, RemoteSpec
from monitor.domain.messages import Prompt

STRATA = 8
_STANDARD_ERRORS = 2.0


class Stratum(NamedTuple):
    """One prompt stands for a `share` of all prompts, whose mean length is `length`."""

    prompt: Prompt
    share: float
    length: float


class Range(NamedTuple):
    low: float
    mean: float
    high: float

    def times(self, factor: float) -> "Range":
        return Range(*(factor * value for value in self))


_TEMPLATE_TOKENS, _REPLY_TOKENS = 8, 256


def length_of(prompt: Prompt) -> int:
    return len(prompt.text) + (len(json.dumps(prompt.tools)) if prompt.tools else 0)


def strata(prompts: Sequence[Prompt]) -> list[Stratum]:
    """Return a few prompts that stand for all. A few long prompts can hold most of the tokens, so
    the strata are even in a mix of number and length."""
    ordered = sorted(prompts, key=lambda prompt: (length_of(prompt), prompt.key))
    ordered *= math.ceil(STRATA / len(ordered))
    lengths = np.array([length_of(prompt) + 1 for prompt in ordered])
    mass = np.cumsum(lengths / lengths.sum() + 1 / len(lengths))
    cuts = np.searchsorted(mass, 2 * np.arange(1, STRATA) / STRATA, side="right")
    parts = (part for part in np.split(np.arange(len(ordered)), cuts) if len(part))
    return [
        Stratum(ordered[part[len(part) // 2]], len(part) / len(ordered), lengths[part].mean() - 1)
        for part in parts
    ]


def tokens_per_call(answered: Sequence[tuple[Stratum, int, int]]) -> tuple[Range, Range]:
    """Return the ranges of prompt and completion tokens, from those of each stratum. Prompt tokens
    follow a prompt's length, and so are moved along a fitted line to the stratum's mean length."""
    shares = np.array([stratum.share for stratum, _, _ in answered])
    lengths = np.array([length_of(stratum.prompt) for stratum, _, _ in answered], float)
    read, written = np.array([tokens for _, *tokens in answered], float).T
    slope = max(np.polyfit(lengths, read, 1)[0], 0.0) if np.ptp(lengths) else 0.0
    moved = read + slope * ([stratum.length for stratum, _, _ in answered] - lengths)
    return _range(moved, read - slope * lengths, shares), _range(written, written, shares)


def _range(values: np.ndarray, noise: np.ndarray, shares: np.ndarray) -> Range:
    shares = shares / shares.sum()
    mean, spread = float(shares @ values), math.sqrt(shares @ (noise - shares @ noise) ** 2)
    error_factor = math.sqrt(shares @ shares * len(shares) / max(len(shares) - 1, 1))
    margin = _STANDARD_ERRORS * spread * error_factor
    return Range(max(mean - margin, float(values.min())), mean, mean + margin)


def token_prices(spec: LiveSpec, reported: str | None = None) -> dict[str, float]:
    """Return the dollars for a `prompt` token and a `completion` token, or nothing if unknown."""
    none, some = Range(0, 0, 0), Range(1000, 1000, 1000)
    usages = {"prompt": (some, none), "completion": (none, some)}
    priced = {kind: dollars_per_call(spec, reported, *tokens) for kind, tokens in usages.items()}
    return {kind: price[0].mean / some.mean for kind, price in priced.items() if price}


def dollars_per_call(
    spec: LiveSpec, reported: str | None, read: Range, written: Range
) -> tuple[Range, str] | None:
    """Return a call's price and its source. `reported` is the server's name for the model."""
    if price := spec.price:
        both = zip(read, written, strict=True)
        dollars = ((x * price.input + y * price.output) / 1e6 for x, y in both)
        return Range(*dollars), "the endpoint's `price`"
    if not isinstance(spec, RemoteSpec):
        return None
    tokens = tuple((round(x), round(y)) for x, y in zip(read, written, strict=True))
    return _list_price(spec.url, (getattr(spec, "model", None), reported), tokens)


@lru_cache(256)
def _list_price(
    address: str, models: tuple[str | None, ...], tokens: tuple[tuple[int, int], ...]
) -> tuple[Range, str] | None:
    from genai_prices import Usage, calc_price  # The price list comes with the package.

    usages = [Usage(input_tokens=x, output_tokens=y) for x, y in tokens]
    for url in (address, None):  # A gateway's address names no provider.
        for model in filter(None, models):
            with suppress(LookupError):
                prices = [calc_price(usage, model, provider_api_url=url) for usage in usages]
                source = f"{prices[0].provider.name}'s list price for {prices[0].model.id}"
                return Range(*(float(price.total_price) for price in prices)), source
    return None


def guessed_dollars(spec: LiveSpec, prompts: Sequence[Prompt], max_tokens: int | None) -> float:
    """Guess what one call costs, before any is made. Without a price, that is 0."""
    if not (prices := token_prices(spec)):
        return 0.0
    read = fmean([*map(length_of, prompts[:1000])] or [2000]) / 4 + _TEMPLATE_TOKENS
    written = min(max_tokens or _REPLY_TOKENS, _REPLY_TOKENS)
    return read * prices["prompt"] + written * prices["completion"]
