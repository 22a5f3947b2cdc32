"""This module sets several runs against one reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.domain.errors import InputError
from monitor.domain.numbers import figure
from monitor.pages.candidates import Bound, CandidateRow, CandidateTable, JointResult, in_order
from monitor.workflows.compare import wording
from monitor.workflows.compare.result import EXAMPLES, Comparison, example_of_flip

_SCALAR = {"history": None, "vector": False, "unit": "pairs"}


@dataclass(frozen=True, repr=False)
class Comparisons(JointResult):
    """`compare` returns `Comparisons` for several `candidates`. It is true only if all `passed`."""

    alpha: float
    candidates: Mapping[str, Comparison]

    def to_json(self) -> dict[str, Any]:
        candidates = {name: one.to_json() for name, one in self.candidates.items()}
        return {"verdict": self.verdict, "alpha": self.alpha, "candidates": candidates}

    def table(self) -> CandidateTable:
        widest = max(self.candidates.values(), key=lambda one: one.items)
        notes = [
            f"The scores are those of {widest.metric}, and the tolerance is {widest.epsilon:g}.",
            f"The chance of any false shift is at most {100 * self.alpha:g}%, as is that of any "
            "false pass. For a candidate's tasks and tags, compare it alone.",
        ]
        rows = in_order(_row(*named) for named in self.candidates.items())
        return CandidateTable("compare", rows, {"mean": figure(widest.mean_reference)}, notes)

    def to_html(self) -> str:
        return self.table().to_html()

    def __repr__(self) -> str:
        return f"<compare: {self.verdict}. {self.table().headline}>"


def _row(name: str, result: Comparison) -> CandidateRow:
    cells = {
        "mean": figure(result.mean_candidate),
        "difference": wording.signed(result.difference),
        "interval": (span := wording.span(result.interval)),
        **{key: f"{getattr(result, key):,}" for key in ("items", "worse", "better", "failed")},
    }
    least = None if result.direction == "up" else -result.epsilon
    most = None if result.direction == "down" else result.epsilon
    flips = (flip for _, _, listed in wording.ways(result)[:1] for flip in listed[:EXAMPLES])
    return CandidateRow(
        name,
        result.verdict,
        " ".join([wording.headline(result), *wording.advice(result), *result.notes]),
        cells,
        {result.metric: Bound(*result.interval, least, most, span)},
        result.difference * (1 if result.direction == "up" else -1),  # The best comes first.
        [(example, _SCALAR) for flip in flips if (example := example_of_flip(flip))],
    )


def named_by_path(paths: Sequence[Path]) -> dict[str, Path]:
    """Name each run by its file, or else by as much of its path as tells the runs apart."""
    longest = max(len(path.parts) for path in paths)
    stems = [
        path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem for path in paths
    ]
    tails = (["/".join(path.parts[-count:]) for path in paths] for count in range(1, longest + 1))
    for names in (stems, *tails):
        if len(set(names)) == len(paths) == len({path.resolve() for path in paths}):
            return dict(zip(names, paths, strict=True))
    raise InputError("a candidate's run is given twice; give each once")
