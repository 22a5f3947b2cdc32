"""This module holds `compare`, which reads both runs, joins them, and gives the verdict."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from monitor.betting.verdicts import VerdictRule
from monitor.config.candidates import MAX_CANDIDATES
from monitor.config.fields import expand_home
from monitor.domain.errors import InputError
from monitor.domain.evidence import Direction
from monitor.domain.messages import SIDES, Prompt, Reply
from monitor.files.layout import Layout
from monitor.files.source import FileSource
from monitor.workflows.compare.joining import join
from monitor.workflows.compare.readers.base import Reader, ReadRequest, listed
from monitor.workflows.compare.readers.columns import ALL_FIELDS
from monitor.workflows.compare.readers.detect import open_path, open_values
from monitor.workflows.compare.run import Run, collect_run
from monitor.workflows.compare.score_range import parse_range, range_of
from monitor.workflows.compare.several import Comparisons
from monitor.workflows.compare.verdict import conclude

if TYPE_CHECKING:
    from monitor.scorers.base import Scorer

Results: TypeAlias = str | os.PathLike[str] | Mapping[Any, Any] | Iterable[Any]


def compare(
    reference: Results,
    candidate: Results | None = None,
    *,
    candidates: Mapping[str, Results | None] | None = None,
    metric: str | None = None,
    id: str | None = None,
    epsilon: float = 0.0,
    direction: Direction = "any",
    alpha: float = 0.05,
    range: tuple[float, float] | str | None = None,
    intersect: bool = False,
    scorer: "str | Scorer | Callable[[Prompt, Reply], float] | None" = None,
    options: Mapping[str, Any] | None = None,
    select: tuple[str | None, str | None] = (None, None),
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Any:
    """Compare two finished runs on the same items. See docs/guides/compare-two-evaluations.md.

    A run is a path, a mapping of id to score, a sequence of scores whose positions are their ids,
    or a sequence of rows. Without `candidate`, the first is a path that holds both.

    The bound on wrong verdicts holds for one look. If items are added until there is a verdict,
    five looks, each with twice the items, give about 17% false shifts.

    It returns a `Comparison`, or for `candidates`, `Comparisons`.

    Args:
        candidates: Several runs by name, which share alpha. None is the run of that name within
            the reference's file.
        epsilon: The tolerated difference of the means, in the scores' units.
        range: The lowest and the highest possible score.
        intersect: Whether to leave out the items that the candidate lacks.
        scorer: What scores the replies afresh: a name with `options`, a `Scorer`, or a function.
        select: For each side, which run to take where its file holds several.

    >>> compare([1] * 162 + [0] * 2, [0] * 14 + [1] * 150)
    <compare: shift; -0.0732 (-0.127 to -0.0278) over 164 items>
    """
    keys = dict(locals())
    rule = VerdictRule(epsilon, direction, alpha)
    if candidates is not None:
        return _compare_several(**keys)
    stated = None if range is None else parse_range(range)
    columns = dict(columns or {})
    Layout([*ALL_FIELDS, *SIDES], [], columns, encoding)  # This refuses an unknown field.
    if decimal not in (None, ".", ","):
        raise InputError("--decimal must be . or ,")
    if options and not isinstance(scorer, str):
        raise InputError("--option belongs to a scorer's name; add --scorer")
    if metric and scorer is not None:
        raise InputError(
            "--metric and --scorer both say what to compare; keep one, and name the column of the "
            "replies with --column reply=NAME"
        )
    choices = [
        _named_once(f"--{side}", choice, side, columns.pop(side, None))
        for side, choice in zip(SIDES, select, strict=True)
    ]
    id = _named_once("--id", id, "id", columns.pop("id", None))
    metric = _named_once("--metric", metric, "score", columns.pop("score", None))
    requests = [
        ReadRequest(side, choice, metric, id, columns, encoding, decimal, scorer is not None)
        for side, choice in zip(SIDES, choices, strict=True)
    ]
    first, second = _open(reference, candidate, requests)
    read: Callable[[Reader], Run] = collect_run
    name, of_faults = None, False
    if scorer is not None:
        from monitor.workflows.compare.rescoring import Rescorer

        rescorer = Rescorer(scorer, options or {})
        read, name, stated = rescorer.read, rescorer.name, stated or rescorer.range
        of_faults = rescorer.of_faults
    reference_run = read(first)
    second.use_metrics_of(first)
    runs = reference_run, read(second)
    if candidate is None and first.identity == second.identity:
        raise InputError(
            f"{first.name}: gives both sides one run; name the candidate's too, or choose two "
            "in this one with --reference and --candidate"
        )
    joined = join(*runs, intersect=intersect)
    scale, metric = range_of(runs, stated), name or _metric(first, second)
    return conclude(joined, scale, rule, metric, intersect=intersect, of_faults=of_faults)


def _compare_several(
    reference: Results,
    candidate: Results | None,
    candidates: Any,
    alpha: float,
    select: tuple[str | None, str | None],
    **keys: Any,
) -> Comparisons:
    if candidate is not None:
        raise InputError("`candidate` is beside `candidates`; move it there, under a name")
    if not (isinstance(candidates, Mapping) and 0 < len(candidates) <= MAX_CANDIDATES):
        raise InputError(f"the candidates must be 1 to {MAX_CANDIDATES} runs, each under its name")
    reference = list(reference) if isinstance(reference, Iterator) else reference
    keys["alpha"] = alpha / len(candidates)
    results = {
        str(name): compare(
            reference, run, select=(select[0], name if run is None else select[1]), **keys
        )
        for name, run in candidates.items()
    }
    return Comparisons(alpha, results)


def _named_once(flag: str, by_flag: str | None, field: str, by_column: str | None) -> str | None:
    if by_flag and by_column and by_flag != by_column:
        raise InputError(
            f"the {field} is named more than once, by {flag} and by --column {field}=; keep one"
        )
    return by_flag or by_column


def _open(
    reference: Results, candidate: Results | None, requests: list[ReadRequest]
) -> list[Reader]:
    """Return each side's reader. Two sides in one file share a source, since it may be a pipe."""
    if candidate is None:
        if not isinstance(reference, str | os.PathLike):
            raise InputError("the candidate is missing; only a file or a folder can hold both runs")
        candidate = reference
    sides = [
        expand_home(os.fspath(side)) if isinstance(side, str | os.PathLike) else side
        for side in (reference, candidate)
    ]
    lists: list[Any] = [
        side for side in sides if isinstance(side, Sized) and not hasattr(side, "items")
    ]
    if len(set(map(len, lists))) > 1 and not any(isinstance(row, Mapping) for row in chain(*lists)):
        raise InputError(
            "the runs differ in length, so positions cannot be their ids; pass mappings of id to "
            "score, or None for a missing score"
        )
    sources = {os.path.realpath(side): FileSource(side) for side in sides if isinstance(side, Path)}
    shared = len(sources) == 1 and all(isinstance(side, Path) for side in sides)
    return [
        open_path(sources[os.path.realpath(side)], request, shared=shared)
        if isinstance(side, Path)
        else open_values(side, request)
        for side, request in zip(sides, requests, strict=True)
    ]


def _metric(*readers: Reader) -> str:
    """Return the metric's name, or "score" if the runs differ in it, as two columns do."""
    reference, candidate = (sorted(set(reader.metrics.values())) for reader in readers)
    return listed(reference, 4) if set(reference) & set(candidate) else "score"
