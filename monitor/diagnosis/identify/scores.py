"""This module predicts the candidate's benchmark score from its distances to known models."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from monitor.diagnosis.identify.similarity import Numbers, SimilarityMatrix, distances
from monitor.domain.errors import InputError, suggest
from monitor.domain.text import one_line
from monitor.files.numbers import NumberReader
from monitor.files.rows import Layout, read_rows

MAX_COMPONENTS = 15
_RIDGE = 0.05
_FIELDS = ("model", "family", "score")


@dataclass(frozen=True)
class ScoreTable:
    """A `ScoreTable` has known models' scores, from 0 to `scale`, which is 1 or 100."""

    column: str
    scores: dict[str, float]
    families: dict[str, str]
    scale: float


class Prediction(TypedDict):
    benchmark: str
    score: float
    error: float
    baseline_error: float
    held_out: dict[str, dict[str, str | float]]
    summary: str


def read_scores(path: Path, known: Collection[str], column: str = "score") -> ScoreTable:
    """Read a file of scores. An empty score is skipped, since few tables have them all."""
    rows = list(read_rows(path, Layout(_FIELDS, [[name] for name in _FIELDS], {"score": column})))
    numbers = NumberReader(None, lambda: (row.values.get("score") for row in rows))
    scores, families = {}, {}
    for row in rows:
        model, family, cell = (
            "" if row.values.get(name) is None else str(row.values[name]).strip()
            for name in _FIELDS
        )
        if not cell:
            continue
        if model not in known:
            raise row.error(f"{one_line(model)!r} is not a known model; {suggest(model, known)}")
        if model in scores:
            raise row.error(f"{model!r} has a second row; keep one")
        if not family:
            raise row.error("the family is empty; give related models the same family name")
        try:
            score = numbers.read(row, column, row.values["score"])
        except InputError:  # Its advice would name flags of other commands.
            score = -1.0
        if not 0 <= score <= 100:
            raise row.error(
                f"{column} is {one_line(cell, 40)!r}; write a score from 0 to 1 or from 0 to 100, "
                "like 0.42, with one decimal mark throughout"
            )
        scores[model], families[model] = score, family.casefold()
    labels = list(families.values())
    if len(labels) - max(map(labels.count, labels), default=0) < 2:
        raise InputError(
            f"{path}: leaving out any one family must leave two models with scores; add models"
        )
    return ScoreTable(column, scores, families, 100.0 if max(scores.values()) > 1 else 1.0)


def predict_score(comparison: SimilarityMatrix, table: ScoreTable) -> Prediction:
    """Predict the candidate's score, with the mean absolute error when each family is left out of
    both rows and columns. `baseline_error` is that of guessing the other families' mean."""
    matrix = distances(comparison.matrix)
    models = np.array([comparison.names.index(name) for name in table.scores])
    scores = np.array(list(table.scores.values()))
    families = np.array(list(table.families.values()))

    def predict(train: Any, targets: Any) -> Numbers:
        rows = matrix[:, models[train]]
        return table.scale * _fit(rows[models[train]], scores[train] / table.scale, rows[targets])

    held_out, guessed = np.empty(len(models)), np.empty(len(models))
    for family in np.unique(families):
        out = families == family
        held_out[out], guessed[out] = predict(~out, models[out]), scores[~out].mean()
    predicted = float(predict(slice(None), [0])[0])
    error, baseline = (float(np.abs(guess - scores).mean()) for guess in (held_out, guessed))
    summary = (
        f"Predicted {table.column}: {predicted:.3g}. With one family at a time left out, "
        f"the mean error is {error:.2g}, against {baseline:.2g} for the mean score."
    )
    advice = "" if error < baseline else " The prediction is no better than guessing."
    return {
        "benchmark": table.column,
        "score": predicted,
        "error": error,
        "baseline_error": baseline,
        "held_out": {
            name: {"family": table.families[name], "score": score, "predicted": float(guess)}
            for (name, score), guess in zip(table.scores.items(), held_out, strict=True)
        },
        "summary": summary + advice,
    }


def _fit(rows: Numbers, scores: Numbers, targets: Numbers) -> Numbers:
    """Predict the targets by ICA and a linear layer with a sigmoid, fitted to the rows."""
    from scipy.optimize import least_squares
    from scipy.special import expit
    from sklearn.decomposition import FastICA

    rank = int(np.linalg.matrix_rank(rows - rows.mean(axis=0), tol=1e-6))
    if not (components := min(MAX_COMPONENTS, len(rows) // 2, rank)):
        return np.full(len(targets), scores.mean())
    ica = FastICA(components, whiten="unit-variance", random_state=0)
    with warnings.catch_warnings():
        # An unconverged rotation spans the same space, which is all that a linear layer sees.
        warnings.simplefilter("ignore")
        sources = ica.fit_transform(rows)

    def residuals(weights: Numbers) -> Numbers:
        return np.r_[expit(sources @ weights[1:] + weights[0]) - scores, _RIDGE * weights[1:]]

    weights = least_squares(residuals, np.zeros(components + 1)).x
    return expit(ica.transform(targets) @ weights[1:] + weights[0])
