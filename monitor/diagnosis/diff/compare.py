"""This module runs one comparison of two models, and turns it into JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.diagnosis.diff.counts import BandSample, bin_edges, mean_rate, within
from monitor.diagnosis.diff.proposal import EVEN, PLAIN, Band, Floats, best_mix
from monitor.diagnosis.diff.spaces import Inputs, Space
from monitor.diagnosis.likelihood.base import LanguageModel, Progress
from monitor.diagnosis.likelihood.cache import Cache
from monitor.domain.errors import WorkError

MIN_EFFECTIVE = 20
MIN_SHARED = 5
IDENTICAL = 1e-3
COPY_KL = 0.1
"""A near copy is within this KL divergence k, in nats a token. The mean square of D is then at most
`k² + 2k / length`."""
EXAMPLES = 8


@dataclass(frozen=True)
class ModelComparison:
    names: Sequence[str]
    length: int
    samples: int
    unit: str
    prefix: str
    band: Band
    divergences: Sequence[tuple[float | None, list[float] | None]]
    band_samples: Sequence[BandSample]
    scored: int

    @property
    def refusal(self) -> str | None:
        """Return why the counts allow no conclusion, or None if they allow one."""
        if not all(sample.texts for sample in self.band_samples):
            return "no input of one model's band was drawn; raise --samples, or move --band"
        sizes = (sample.effective for sample in self.band_samples if not sample.exhausted)
        fewest = min(sizes, default=np.inf)
        if fewest < MIN_EFFECTIVE:
            return (
                f"the draws give {fewest:.0f} effective samples, and {MIN_EFFECTIVE} are needed; "
                "raise --samples"
            )
        if any(
            sample.shared.sum() < (1 if sample.exhausted else MIN_SHARED)
            for sample in self.band_samples
        ):
            return (
                "hardly any input lies in both bands, so the counts have no common scale; "
                "lower --length, or raise --samples"
            )
        return None

    def to_json(self) -> dict[str, Any]:
        edges = bin_edges(np.concatenate([sample.gaps for sample in self.band_samples]))
        result: dict[str, Any] = {"models": list(self.names)}
        for suffix, sample, (kl, interval) in zip(
            ("ab", "ba"), self.band_samples, self.divergences, strict=True
        ):
            histogram = sample.histogram(edges)
            result |= {f"kl_{suffix}": kl, f"kl_{suffix}_interval": interval}
            result |= {
                f"histogram_{suffix}": histogram.pop("bins"),
                f"inputs_{suffix[0]}": histogram,
            }
        result |= {
            "kl_unit": f"nats per {self.unit}",
            "examples": self._examples(),
            "copy": self._copy(),
            "refusal": self.refusal,
            "length": self.length,
            "samples": self.samples,
            "scored": self.scored,
            "band": list(self.band),
            "prefix": self.prefix,
        }
        return {"summary": _summary(result), **result}

    def _copy(self) -> dict[str, Any]:
        limit = float(np.sqrt(COPY_KL**2 + 2 * COPY_KL / self.length))
        drawn = (sample for sample in self.band_samples if sample.texts)
        squares = [np.average(sample.gaps**2, weights=sample.weights) for sample in drawn]
        spread = float(np.sqrt(np.mean(squares))) if squares else None
        verdict = None
        if spread is not None and not self.refusal:
            near = "near copy" if spread <= limit else "different"
            verdict = "identical" if spread < IDENTICAL else near
        return {"verdict": verdict, "spread": spread, "limit": limit}

    def _examples(self) -> list[dict[str, Any]]:
        """Return, from each model's band, the inputs that the other model finds least likely."""
        examples = []
        for side, sample in enumerate(self.band_samples):
            lead = sample.gaps * (2 * side - 1)
            for row in np.argsort(-lead, kind="stable")[:EXAMPLES]:
                if lead[row] >= IDENTICAL:
                    z_a, z_b = sample.z[row].tolist()
                    scores = {"z_a": z_a, "z_b": z_b, "d": z_a - z_b}
                    examples.append(
                        {"text": sample.texts[row], "favors": self.names[side], **scores}
                    )
        return examples


def compare(
    models: Sequence[LanguageModel],
    cache: Cache,
    space: Space,
    length: int,
    samples: int,
    band: Band | None = None,
    seed: int = 0,
    progress: Progress = lambda done: None,
) -> ModelComparison:
    """Compare two models on `samples` inputs from each. `progress` counts to four times that."""
    eighth = max(samples // 8, 2)
    scored: set[object] = set()

    def draw(
        side: int, count: int, stage: int, mix: Floats = PLAIN, aim: Band | None = None
    ) -> tuple[Inputs, Any]:
        draws = None
        if proposal := space.proposals[side]:
            draws = proposal.draw(count, mix, aim, [seed, stage], progress)
            rows: Sequence[Any] = draws.tokens.tolist()
        else:
            prompts = [space.prefix] * count
            rows = cache.generate(models[side], prompts, length, 3 * seed + stage, progress)
        inputs = space.score(side, rows, progress)
        scored.update(inputs.keys)
        return inputs, draws

    plain = [draw(side, eighth, 0)[0] for side in (0, 1)]
    band = band or _default_band([inputs.z[:, side] for side, inputs in enumerate(plain)])
    in_band = []
    for side in (0, 1):
        if space.proposals[side]:
            inputs, pilot = draw(side, eighth, 1, EVEN, band)
            mix = best_mix(pilot, within(inputs.z[:, side], band))
            inputs, draws = draw(side, samples - 2 * eighth, 2, mix, band)
            log_chance = draws.log_chance(mix)
        else:
            inputs, _ = draw(side, samples - eighth, 2)
            log_chance, plain[side] = -inputs.loss[:, side], inputs
        in_band.append(BandSample.of(inputs, log_chance, side, band))
    divergences = [mean_rate(*space.divergences(side, plain[side])) for side in (0, 1)]
    names = [model.name for model in models]
    return ModelComparison(
        names, length, samples, space.unit, space.prefix, band, divergences, in_band, len(scored)
    )


def _default_band(z_by_model: Sequence[Floats]) -> Band:
    """Return a band up to the median z of what the less sure model writes. It starts at half of
    that, which cuts off repetition."""
    known = [z[np.isfinite(z)] for z in z_by_model]
    if not all(map(len, known)):
        raise WorkError("a model wrote no input of the full length; raise --samples, or set --band")
    top = round(max(float(np.median(z)) for z in known) + 0.005, 2)
    return top / 2, top


def _summary(result: dict[str, Any]) -> str:
    if result["refusal"]:
        return f"No conclusion: {result['refusal']}."
    copy = result["copy"]
    if copy["verdict"] == "identical":
        return "The two models are identical on every input drawn."
    opening = "One may be a copy of the other" if copy["verdict"] == "near copy" else "They differ"
    return (
        f"{opening}: on a typical input they are {copy['spread']:.2f} nats a token apart, "
        f"and a near copy stays within {copy['limit']:.2f}."
    )
