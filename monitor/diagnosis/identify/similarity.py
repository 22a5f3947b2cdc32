"""This module measures the similarity of profiles, and names the model nearest the candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from monitor.diagnosis.identify.profiles import Profile
from monitor.domain.errors import WorkError

MIN_SIMILARITY = 0.8
"""This threshold was fixed before it was benchmarked. On two families of small models, similarity
was 0.76 to 0.87 within a family, and 0.42 to 0.65 between them."""
RESAMPLES = 1000
_FLOOR = 1e-3  # This keeps the distance finite between models that share no allele.

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class SimilarityMatrix:
    """Similarities are indexed as `matrix[model, model]` and `resampled[resample, model, model]`.
    They are not clipped, so noise can lift one a little above 1."""

    names: Sequence[str]
    genes: int
    matrix: Numbers
    resampled: Numbers


class IdentityVerdict(TypedDict):
    nearest: str | None
    similarities: dict[str, float]
    intervals: dict[str, list[float]]
    support: float
    min_similarity: float


def compare(profiles: dict[str, Profile], genes: Sequence[str]) -> SimilarityMatrix:
    """Return the similarities over the genes that every model answered at least twice."""
    rows = ([profile.counts[gene] for profile in profiles.values()] for gene in genes)
    tables = [_table(row) for row in rows if all(sum(counts.values()) > 1 for counts in row)]
    if len(tables) < max(2, len(genes) / 2):
        raise WorkError(
            f"only {len(tables)} of {len(genes)} genes got two replies from every model; "
            "check the endpoints, or raise --samples"
        )
    products = np.array([_products(table) for table in tables])
    # A model that never repeated itself counts as having done so once, not as a division by zero.
    sizes = np.max([table.sum(axis=1) for table in tables], axis=0)
    least = 2 / (sizes * (sizes - 1))
    count = len(tables)
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return SimilarityMatrix(
        list(profiles),
        count,
        _cosines(products.sum(axis=0), least),
        _cosines(np.tensordot(weights, products, axes=1), least),
    )


def _table(row: Sequence[dict[str, int]]) -> Numbers:
    alleles = sorted(set().union(*row))
    return np.array([[counts.get(allele, 0) for allele in alleles] for counts in row], dtype=float)


def _products(table: Numbers) -> Numbers:
    """Return unbiased estimates of sum(P1 * P2) from one gene's counts, `table[model, allele]`."""
    sizes = table.sum(axis=1)
    products = table @ table.T / np.outer(sizes, sizes)
    np.fill_diagonal(products, (table * (table - 1)).sum(axis=1) / (sizes * (sizes - 1)))
    return products


def _cosines(sums: Numbers, least: Numbers) -> Numbers:
    norms = np.sqrt(np.maximum(np.diagonal(sums, axis1=-2, axis2=-1), least))
    cosines = sums / (norms[..., :, None] * norms[..., None, :])
    return np.where(np.eye(len(least), dtype=bool), 1.0, cosines)


def distances(similarities: Numbers) -> Numbers:
    return np.abs(np.log(similarities.clip(_FLOOR, 1)))


def verdict(comparison: SimilarityMatrix, threshold: float = MIN_SIMILARITY) -> IdentityVerdict:
    """Judge the first model, the candidate. Known models are listed from the most similar down."""
    names, row = comparison.names[1:], comparison.matrix[0, 1:]
    resampled = comparison.resampled[:, 0, 1:]
    order = np.argsort(-row, kind="stable")
    best = order[0]
    intervals = np.quantile(resampled, [0.025, 0.975], axis=0).T.clip(max=1)
    named = row[best] >= threshold
    top = resampled.max(axis=1)
    agree = (top >= threshold) & (resampled[:, best] == top) if named else top < threshold
    return {
        "nearest": names[best] if named else None,
        "similarities": {names[i]: min(float(row[i]), 1.0) for i in order},
        "intervals": {names[i]: intervals[i].tolist() for i in order},
        "support": float(agree.mean()),
        "min_similarity": threshold,
    }


def summary(result: IdentityVerdict) -> str:
    name, similarity = next(iter(result["similarities"].items()))
    low, high = result["intervals"][name]
    figure = f"similarity {similarity:.2f} (95% interval {low:.2f} to {high:.2f})"
    if result["nearest"] is None:
        text = f"None of these. The closest is {name}, with {figure}"
        text += f"; naming it takes {result['min_similarity']:g}."
    else:
        text = f"Nearest: {name}, with {figure}."
        if high < 0.99:
            text += " It is close but not the same: a relative, or a changed copy."
    if result["support"] < 0.95:
        text += f" Only {result['support']:.0%} of resamples agree; more genes may settle it."
    return text
