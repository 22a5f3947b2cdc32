"""This module sets several candidates in one table, for gates, `compare` and the daemon alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from monitor.domain.status import Verdict
from monitor.pages import markdown
from monitor.pages.examples import Example
from monitor.pages.html import render

_ORDER = ("pass", "undecided", "shift")
_WORDS = {"pass": "passed", "undecided": "undecided", "shift": "shifted"}


class Bound(NamedTuple):
    """A change lies from `low` to `high`, and is tolerated from `least` to `most`. None is open."""

    low: float
    high: float | None
    least: float | None
    most: float | None
    words: str


@dataclass(frozen=True)
class CandidateRow:
    """A row has its `cells` by column, and its `bounds` by behavior. Among rows with one verdict,
    the lowest `price` comes first. Each of the `examples` has the behavior that it shows."""

    name: str
    verdict: Verdict
    reason: str
    cells: Mapping[str, str]
    bounds: Mapping[str, Bound]
    price: float | None = None
    examples: Sequence[tuple[Example, Any]] = ()
    link: str | None = None


def joint_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_ORDER.index)


def in_order(rows: Iterable[CandidateRow]) -> list[CandidateRow]:
    """Return those that have passed first, with the cheapest on top."""
    return sorted(rows, key=lambda row: (_ORDER.index(row.verdict), row.price is None, row.price))


@dataclass(frozen=True)
class CandidateTable:
    """`reference` has that side's cells, and `notes` are sentences for below the table."""

    title: str
    rows: Sequence[CandidateRow]
    reference: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def verdict(self) -> Verdict:
        return joint_verdict(row.verdict for row in self.rows)

    @property
    def headline(self) -> str:
        names = {word: [row.name for row in self.rows if row.verdict == word] for word in _ORDER}
        parts = (
            f"{_WORDS[word]}: {', '.join(listed)}." for word, listed in names.items() if listed
        )
        return " ".join(part[0].upper() + part[1:] for part in parts)

    @property
    def columns(self) -> list[str]:
        return ["candidate", "verdict", *self.rows[0].cells]

    @property
    def lines(self) -> list[list[str]]:
        lines = [[row.name, row.verdict, *row.cells.values()] for row in self.rows]
        reference = [self.reference.get(column, "") for column in self.columns[2:]]
        return lines + [["(reference)", "", *reference]] * bool(self.reference)

    def to_markdown(self) -> str:
        reasons = (markdown.text(f"{row.name}: {row.reason}") for row in self.rows)
        return markdown.document(
            [
                [f"## shiftwatch {markdown.text(self.title)}: {self.verdict}"],
                [f"**{markdown.text(self.headline)}**"],
                markdown.table(self.columns, self.lines),
                [f"- {reason}" for reason in reasons],
                [markdown.text(" ".join(self.notes))],
            ]
        )

    def to_html(self) -> str:
        return render("candidates.html", table=self, root=None)

    def plots(self) -> dict[str, list[tuple[CandidateRow, Bound, str]]]:
        """Return each behavior's bounds on an axis from 0 to 100, with their words."""
        plots = {}
        for name in dict.fromkeys(name for row in self.rows for name in row.bounds):
            bounds = [(row, row.bounds[name]) for row in self.rows if name in row.bounds]
            ends = [0.0, *(end for _, bound in bounds for end in bound[:4] if end is not None)]
            start, width = 1.15 * min(ends), 1.15 * (max(ends) - min(ends)) or 1.0
            plots[name] = [(row, _placed(one, start, width), one.words) for row, one in bounds]
        return plots


class JointResult(ABC):
    """This is what a gate or `compare` returns for several `candidates`, each of which has a
    verdict. It is true only if all of them have `passed`."""

    candidates: Mapping[str, Any]

    @abstractmethod
    def table(self) -> CandidateTable: ...

    @property
    def verdict(self) -> Verdict:
        return joint_verdict(one.verdict for one in self.candidates.values())

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def to_markdown(self) -> str:
        return self.table().to_markdown()

    _repr_markdown_ = __str__ = to_markdown

    def __bool__(self) -> bool:
        return self.passed


def _placed(bound: Bound, start: float, width: float) -> Bound:
    low, high, least, most = (
        edge if end is None else 100 * (end - start) / width
        for end, edge in zip(bound[:4], (0.0, 100.0, 0.0, 100.0), strict=True)
    )
    return Bound(low, high, least, most, bound.words)


def service_cells(
    failed: int, requests: int, latency: float | None, price: float | None
) -> dict[str, str]:
    """Return the cells on how reliably, quickly and cheaply a candidate answers."""
    return {
        "failures": f"{failed:,} of {requests:,}",
        "median latency": "" if latency is None else f"{latency:.3g} s",
        "1,000 requests": price_cell(price),
    }


def price_cell(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    return f"${dollars:,.2f}" if dollars >= 0.1 else f"${dollars:.2g}"
