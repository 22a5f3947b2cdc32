"""This module defines what every reader gives: a record for each result, and texts on demand."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from monitor.domain.errors import InputError
from monitor.domain.messages import Outcome, Prompt, Side
from monitor.domain.text import one_line
from monitor.workflows.compare.readers.cells import ScoreReader


@dataclass(frozen=True)
class ReadRequest:
    """A `ReadRequest` says what to read of one side.

    Attributes:
        choice: Which run to take, where a file or a folder holds several.
        replies: Whether a scorer will score the replies, so that the run's scores are not read.
    """

    side: Side
    choice: str | None = None
    metric: str | None = None
    id: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    decimal: str | None = None
    replies: bool = False

    @property
    def value_column(self) -> str:
        """Return the column that a bare score or a bare reply is put in."""
        return self.columns.get("reply", "reply") if self.replies else self.metric or "score"


class Record(NamedTuple):
    """A `Record` is one result for one item.

    Attributes:
        position: A number that rises from record to record, and is the same in every pass.
        task: The item's task, or empty if the run does not say.
        score: The score, NaN if the item failed, or None if the run ended before it.
        question: A hash of the prompt, as `answer` is of the target, or 0 if there is none.
        raw: What `Reader.texts` needs.
    """

    position: int
    task: str
    id: str
    score: float | None
    tags: tuple[str, ...]
    question: int
    answer: int
    raw: Any


class ItemTexts(NamedTuple):
    """An item's `reply` is None if the run holds none. `extracted` is the part that was scored."""

    place: str
    prompt: Prompt
    reply: Outcome | None
    extracted: str | None = None


class Metric(NamedTuple):
    """A `Metric` is a metric that a task has. It can also be asked for by its `aliases`."""

    name: str
    aliases: tuple[str, ...] = ()
    is_number: bool = True


class Reader:
    """A `Reader` reads one side's run. Its attributes are complete once its records were read.

    Attributes:
        title: Its `name`, with the run that was chosen there.
        metrics: By task, the metric that was read. `others` are those that were not.
        skipped: The tasks that lack the metric that was asked for.
        unbounded: If the scores are known to have no upper limit, a sentence on what they are.
    """

    tool: ClassVar[str]

    def __init__(self, name: str, request: ReadRequest) -> None:
        self.name, self.title, self.request = name, name, request
        self.skipped: set[str] = set()
        self.metrics: dict[str, str] = {}
        self.others: dict[str, None] = {}
        self.notes: dict[str, None] = {}
        self.has_texts = True
        self.unbounded: str | None = None
        self._preferred: Mapping[str, str] = {}
        self._scores = ScoreReader()

    def records(self, wanted: Collection[int] | None = None) -> Iterator[Record]:
        """Yield the records. A reader may skip those whose positions are not `wanted`."""
        raise NotImplementedError

    def texts(self, record: Record) -> ItemTexts:
        raise NotImplementedError

    def check_repeats(self, items: Sequence[Sequence[int]]) -> None:
        """Raise if the records at each of these lists of positions are not repeats of one item."""

    @property
    def identity(self) -> object:
        """Return a value that is equal for two readers of the very same results."""
        return self.title

    def use_metrics_of(self, reference: "Reader") -> None:
        """Read the metrics that the reference's reader took, in whatever order they stand here."""
        if reference.tool == self.tool:
            self._preferred = reference.metrics

    def choose_metric(self, task: str, options: Sequence[Metric], place: str) -> Metric | None:
        """Return the metric that was asked for, or else the first, or None if the task lacks it."""
        followed = self._preferred.get(task)
        if followed is None and len(self._preferred) == 1 and (not task or "" in self._preferred):
            (followed,) = self._preferred.values()
        if wanted := followed or self.request.metric:
            fitting = [option for option in options if option.name == wanted]
            fitting += [option for option in options if wanted in option.aliases]
        else:
            fitting = list(options)
        names = listed([option.name for option in options if option.is_number])
        if followed and not fitting:
            raise InputError(
                f"{place}: lacks the reference's metric {one_line(followed)!r} (it has {names}); "
                "pass a --metric that both runs have"
            )
        chosen = next((option for option in fitting if option.is_number), None)
        if fitting and not chosen:
            raise InputError(
                f"{place}: {one_line(fitting[0].name)!r} is not one number for each item, as a "
                "metric of a whole corpus is not; score the replies with --scorer, or pass "
                f"another --metric (those that are numbers: {names})"
            )
        unused = (option for option in options if option.is_number and option is not chosen)
        self.others |= dict.fromkeys(option.name for option in unused)
        if chosen:
            self.metrics[task] = chosen.name
        else:
            self.skipped.add(task)
        return chosen

    def pick_runs(self, runs: Sequence[Sequence[str]]) -> list[int]:
        """Return the indexes of the runs that fit the side's choice. Each run has several names, of
        which the first is shown. A full name beats a number, and that beats part of a name."""
        if (choice := self.request.choice) is None:
            return list(range(len(runs)))
        indexes = (
            [index for index, names in enumerate(runs) if choice in names]
            or [index for index in range(len(runs)) if choice == str(index + 1)]
            or [index for index, names in enumerate(runs) if choice in names[0]]
        )
        if not indexes:
            raise self.choice_error(f"has no run {choice!r}", runs)
        return indexes

    def choice_error(self, problem: str, runs: Sequence[Sequence[str]]) -> InputError:
        lines = [f"  {n}: {one_line(names[0], 160)}" for n, names in enumerate(runs[:40], 1)]
        fix = f"choose with --{self.request.side} and a number, a name, or a part of one:"
        if self.request.choice and not problem.startswith("has no"):
            problem += f" that fit {one_line(self.request.choice, 40)!r}"
        return InputError("\n".join([f"{self.name}: {problem}; {fix}", *lines]))

    def add_to_title(self, run: str) -> None:
        self.title = f"{self.title} ({one_line(run, 80)})"

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None


def listed(names: Collection[str], most: int = 12) -> str:
    shown = [one_line(name, 60) for name, _ in zip(names, range(most), strict=False)]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (("; " if "," in "".join(shown) else ", ").join(shown) or "none") + more
