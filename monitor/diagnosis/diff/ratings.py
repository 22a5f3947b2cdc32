"""This module exports inputs for people to rate, and says which model their ratings favor."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from monitor.datasets.export import open_for_pairs, write_csv, write_json_lines
from monitor.domain.errors import InputError
from monitor.domain.messages import digest
from monitor.domain.text import one_line
from monitor.files.numbers import NumberReader
from monitor.files.output import atomic_file, write_atomically
from monitor.files.rows import Layout, Row, read_rows

if TYPE_CHECKING:
    from monitor.diagnosis.diff.compare import ModelComparison

PER_SIDE = 50
MIN_RATED = 10
_WORDS = {"yes": "1", "y": "1", "good": "1", "no": "0", "n": "0", "bad": "0"}
_ID = re.compile(r"(r[0-9a-f]{8})-\d+")


def export(path: Path, comparison: "ModelComparison", result: Mapping[str, Any], seed: int) -> Path:
    """Write a shuffled sheet that does not say which model favors what, and a key beside it."""
    rng, picked = np.random.default_rng(seed), []
    for side, sample in enumerate(comparison.band_samples):
        favored = np.flatnonzero(sample.gaps * (2 * side - 1) > 0)
        # Picking in proportion to weight gives every input of the band the same chance.
        with np.errstate(divide="ignore"):
            priority = np.log(sample.weights[favored]) + rng.gumbel(size=len(favored))
        picked += [(side, sample.texts[row]) for row in favored[np.argsort(-priority)[:PER_SIDE]]]
    if not picked:
        raise InputError(f"{path}: the models disagree on no input, so there is nothing to rate")
    picked = [picked[index] for index in rng.permutation(len(picked))]
    run = f"r{digest([result, picked])[:8]}"
    ids = [f"{run}-{number}" for number in range(1, len(picked) + 1)]
    key = _key_path(path, run)
    sides = {name: side for name, (side, _) in zip(ids, picked, strict=True)}
    write_atomically(key, json.dumps({"sides": sides, "result": result}))
    rows = [
        {"id": name, "text": comparison.prefix + text, "rating": ""}
        for name, (_, text) in zip(ids, picked, strict=True)
    ]
    as_lines = path.suffix.lower() == ".jsonl"
    with (
        atomic_file(path, replace=False) as draft,
        open_for_pairs(draft, as_csv=not as_lines) as file,
    ):
        (write_json_lines if as_lines else write_csv)(rows, file)
    return key


def read_back(path: Path, encoding: str | None = None) -> dict[str, Any]:
    """Return the exported result, with `ratings` from the filled-in sheet. No model is needed."""
    rows = list(read_rows(path, Layout(["id", "rating"], [["id"]], encoding=encoding)))
    if not rows:
        raise InputError(f"{path}: has no rows; rate the sheet that --export-ratings wrote")
    sides, result = _read_key(path, rows[0])
    rated: tuple[list[float], list[float]] = [], []
    for side, rating in _ratings(rows, sides):
        rated[side].append(rating)
    return result | {"ratings": _verdict(rated, result["models"])}


def _key_path(sheet: Path, run: str) -> Path:
    return sheet.with_name(f"diff-{run}.key.json")


def _read_key(sheet: Path, first: Row) -> tuple[dict[str, int], dict[str, Any]]:
    if not (match := _ID.fullmatch(str(first.values["id"]).strip())):
        raise first.error(
            "has an id that --export-ratings did not write; leave the ids as they are"
        )
    path = _key_path(sheet, match[1])
    try:
        key = json.loads(path.read_text(encoding="utf-8"))
        return dict(key["sides"]), dict(key["result"])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; keep the key beside the sheet") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"{path}: is damaged; restore it, or export again") from None


def _ratings(rows: Sequence[Row], sides: Mapping[str, int]) -> Iterator[tuple[int, float]]:
    numbers, seen = NumberReader(None, lambda: (row.values.get("rating") for row in rows)), set()
    for row in rows:
        name, value = str(row.values["id"]).strip(), row.values.get("rating")
        if name not in sides or name in seen:
            raise row.error(f"the id {one_line(name, 40)!r} is unknown or repeated; remove the row")
        seen.add(name)
        if text := "" if value is None else str(value).strip().lower():
            try:
                rating = numbers.read(row, "rating", _WORDS.get(text, text))
            except InputError:
                rating = np.nan
            if not 0 <= rating <= 1:
                raise row.error(
                    f"the rating is {one_line(text, 40)!r}; write yes, no or a number from 0 to 1"
                )
            yield sides[name], rating


def _verdict(rated: Sequence[Sequence[float]], names: Sequence[str]) -> dict[str, Any]:
    """Say which model is better: the one whose favored inputs rate higher (Mann-Whitney, 5%)."""
    means = [float(np.mean(ratings)) if ratings else None for ratings in rated]
    result = {"rated": list(map(len, rated)), "means": means, "better": None, "p_value": None}
    if min(map(len, rated)) < MIN_RATED:
        counts = " and ".join(str(len(ratings)) for ratings in rated)
        return result | {"summary": f"No verdict: rate {MIN_RATED} on each side, not {counts}."}
    test = stats.mannwhitneyu(*rated)
    p_value = float(np.nan_to_num(test.pvalue, nan=1.0))
    lead = int(test.statistic < len(rated[0]) * len(rated[1]) / 2)
    figures = (
        f"inputs that {names[lead]} favors are rated {means[lead]:.2f}, and those that "
        f"{names[1 - lead]} favors {means[1 - lead]:.2f} (p = {p_value:.2g})"
    )
    better = None if p_value > 0.05 else names[lead]
    opening = "No verdict" if better is None else f"{better} is better"
    return result | {"better": better, "p_value": p_value, "summary": f"{opening}: {figures}."}
