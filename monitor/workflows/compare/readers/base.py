"""What every reader of a run gives: a record for each result, and its texts when asked."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from monitor.domain.errors import InputError
from monitor.domain.messages import Outcome, Prompt, Side
from monitor.domain.text import one_line

_LISTED = 12


@dataclass(frozen=True)
class ReadRequest:
    """What to read of one side.

    Attributes:
        choice: Which run to take, where a file or a folder holds several.
        replies: A scorer will score the replies, so the run's own scores are not read.
    """

    side: Side
    choice: str | None = None
    metric: str | None = None
    id: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    decimal: str | None = None
    replies: bool = False


class Record(NamedTuple):
    """One result for one item.

    Attributes:
        position: It rises from record to record, and is the same in every pass.
        task: Empty if the run does not say.
        score: NaN if the item failed, and None if the run ended before it.
        question: Hashes of the prompt and of the target, as `answer` is; 0 if there is none.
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
    """`reply` is None if the run holds none. `extracted` is the part that the tool scored."""

    place: str
    prompt: Prompt
    reply: Outcome | None
    extracted: str | None = None


class Offer(NamedTuple):
    """A metric that a task has. It can also be asked for by its `aliases`."""

    name: str
    aliases: tuple[str, ...] = ()
    is_number: bool = True


class Reader:
    """One side's run. Some of what it knows is complete only once its records were read.

    Attributes:
        title: Its `name`, with what was chosen there.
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
        self._followed: Mapping[str, str] = {}

    def records(self, wanted: Collection[int] | None = None) -> Iterator[Record]:
        """A reader may save itself the work on positions that are not `wanted`."""
        raise NotImplementedError

    def texts(self, record: Record) -> ItemTexts:
        raise NotImplementedError

    def check_repeats(self, items: Sequence[Sequence[int]]) -> None:
        """Raises if an item's records are no repeats. It is given the positions of some items'."""

    @property
    def identity(self) -> object:
        """Equal for two readers of the very same results."""
        return self.title

    def follow(self, reference: "Reader") -> None:
        """Read the metrics that the reference's reader took, in whatever order they stand here."""
        if reference.tool == self.tool:
            self._followed = reference.metrics

    def choose(self, task: str, offers: Sequence[Offer], place: str) -> Offer | None:
        """The metric that was asked for, or else the first. None if this task lacks it."""
        followed = self._followed.get(task)
        if followed is None and len(self._followed) == 1 and (not task or "" in self._followed):
            (followed,) = self._followed.values()
        if wanted := followed or self.request.metric:
            fitting = [own for own in offers if own.name == wanted]
            fitting += [own for own in offers if wanted in own.aliases]
        else:
            fitting = list(offers)
        names = listed([own.name for own in offers if own.is_number])
        if followed and not fitting:
            raise InputError(
                f"{place}: lacks the reference's metric {one_line(followed)!r} (it has {names}); "
                "pass a --metric that both runs have"
            )
        found = next((own for own in fitting if own.is_number), None)
        if fitting and not found:
            raise InputError(
                f"{place}: {one_line(fitting[0].name)!r} is not one number for each item, as a "
                "metric of a whole corpus is not; score the replies with --scorer, or pass "
                f"another --metric (those that are numbers: {names})"
            )
        self.others |= {own.name: None for own in offers if own.is_number and own is not found}
        if found:
            self.metrics[task] = found.name
        else:
            self.skipped.add(task)
        return found

    def chose(self, run: str) -> None:
        self.title = f"{self.title} ({one_line(run, 80)})"

    def note(self, sentence: str) -> None:
        self.notes[sentence] = None


def listed(names: Collection[str], most: int = _LISTED) -> str:
    shown = [one_line(name, 60) for name, _ in zip(names, range(most), strict=False)]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return (("; " if "," in "".join(shown) else ", ").join(shown) or "none") + more


def pick(place: str, runs: Sequence[Sequence[str]], request: ReadRequest) -> list[int]:
    """The indexes of the runs that fit the request's choice. Each run has one or more names, of
    which the first is shown. A whole name goes before a number, and that before part of a name."""
    if (choice := request.choice) is None:
        return list(range(len(runs)))
    found = (
        [index for index, names in enumerate(runs) if choice in names]
        or [index for index in range(len(runs)) if choice == str(index + 1)]
        or [index for index, names in enumerate(runs) if choice in names[0]]
    )
    if not found:
        raise choices(place, f"has no run {choice!r}", runs, request)
    return found


def choices(
    place: str, problem: str, runs: Sequence[Sequence[str]], request: ReadRequest
) -> InputError:
    lines = [f"  {number}: {one_line(names[0], 160)}" for number, names in enumerate(runs[:40], 1)]
    fix = f"choose with --{request.side} and a number, a name, or a part of one:"
    if request.choice and not problem.startswith("has no"):
        problem += f" that fit {one_line(request.choice, 40)!r}"
    return InputError("\n".join([f"{place}: {problem}; {fix}", *lines]))
