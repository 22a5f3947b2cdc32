"""`diff` compares two models over all short inputs, or reads the ratings of an earlier run."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monitor.config.endpoint import Device
from monitor.diagnosis.diff import ratings
from monitor.diagnosis.likelihood.base import ProgressBar
from monitor.diagnosis.likelihood.sources import find_sources, open_models
from monitor.diagnosis.sampling import CallBudget
from monitor.domain.errors import InputError
from monitor.pages.html import render


def diff(
    sources: list[str],
    length: int,
    samples: int,
    band: tuple[float, float] | None,
    prefix: str | None,
    tokens: Sequence[str],
    *,
    export_ratings: Path | None,
    budget: int,
    device: Device,
    seed: int,
    cache_folder: Path | None,
    progress: ProgressBar,
) -> dict[str, Any]:
    located, calls = find_sources(sources, device), CallBudget(budget)
    with (
        open_models(located, calls, cache_folder) as (models, cache),
        progress("inputs", 4 * samples) as advance,
    ):
        # These import torch, which an error in the sources must not wait for.
        from monitor.diagnosis.diff.compare import compare
        from monitor.diagnosis.diff.spaces import open_space

        space = open_space(models, cache, length, prefix, tokens)
        comparison = compare(models, cache, space, length, samples, band, seed, advance)
        result = comparison.to_json() | {"sources": sources, "calls": calls.calls, "ratings": None}
        if export_ratings:
            result["key"] = str(ratings.export(export_ratings, comparison, result, seed))
    return result


def read_ratings(sources: list[str], sheet: Path, encoding: str | None) -> dict[str, Any]:
    """Return the result of the run that exported the sheet, with the verdict of its ratings."""
    result = ratings.read_back(sheet, encoding)
    if result["sources"] != sources:
        raise InputError(f"{sheet}: is about {' and '.join(result['sources'])}; name those")
    return result


def to_html(result: dict[str, Any]) -> str:
    from monitor.pages import plots

    plot = base64.b64encode(plots.svg(lambda: plots.histograms_figure(result))).decode()
    return render("diff.html", diff=result, plot=f"data:image/svg+xml;base64,{plot}")
