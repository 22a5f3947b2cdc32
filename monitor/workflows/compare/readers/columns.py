"""This module finds the columns of a plain file that hold the id, the score and the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from monitor.datasets.export import ESCAPED, SUBSET
from monitor.datasets.replies import PROMPT_FIELDS
from monitor.domain.errors import InputError
from monitor.domain.messages import SIDES
from monitor.files.layout import Layout, Row, fold
from monitor.workflows.compare.readers import evalplus
from monitor.workflows.compare.readers.base import ReadRequest, listed
from monitor.workflows.compare.readers.cells import TAG_COLUMNS

Rows = Callable[[Layout], Iterator[Row]]
USUAL = {
    "id": (
        *("id", "item_id", "doc_id", "sample_id", "question_id", "example_id", "instance_id"),
        *("task_id", "custom_id", "prompt_id", "qid", "item"),
    ),
    "score": (
        *("score", "correct", "is_correct", "passed", "pass", "success"),
        *("acc", "accuracy", "exact_match", "reward"),
        *evalplus.METRICS,
    ),
    "reply": ("reply", "response", "output", "completion", "prediction"),
    "prompt": ("prompt", "question", "input"),
    "expected": ("expected", "target", "gold", "ground_truth"),
    "tags": TAG_COLUMNS,
    "task": ("task", "task_name"),
    "model": ("model", "model_name", "provider"),
    "error": ("error",),
}
ALL_FIELDS = tuple(
    dict.fromkeys(
        [*USUAL, *PROMPT_FIELDS, "finish", "tool_calls", "repeat", ESCAPED, SUBSET, "drawn_from"]
    )
)
_HEAD_ROWS = 200


@dataclass(frozen=True)
class Columns:
    """`Columns` holds what a file's first rows showed of its columns.

    Attributes:
        value: The column of the scores, or of the replies if those are to be scored.
        others: Further columns that look like scores.
        by_model: Whether the side's choice is a value of the column `model`, and not a column.
    """

    layout: Layout
    value: str
    others: list[str]
    has_id: bool
    has_texts: bool
    by_model: bool


def find_columns(name: str, rows: Rows, request: ReadRequest, preferred: str | None) -> Columns:
    """Return the columns to read. `preferred` is the one that the reference's scores are in."""
    role, choice = "reply" if request.replies else "score", request.choice
    named = *request.columns.items(), ("id", request.id), ("score", request.metric)
    given = {key: column for key, column in named if column}
    usual = [given[role]] if role in given else [preferred, *USUAL[role], request.side]
    usual += ["messages"] * (role == "reply" and role not in given)  # These are an episode.
    values = [column for column in (choice, *usual) if column]
    ids = [given["id"]] if "id" in given else [*USUAL["id"], *USUAL["prompt"], *USUAL["task"]]
    head = _Head(rows, request.encoding, values, ids, list(given.values()))
    if not head.names:
        raise InputError(f"{name}: holds no items; add rows")

    guessed = {key: head.first(USUAL[key], filled=key in ("id", "prompt")) for key in USUAL}
    columns = {key: column for key, column in guessed.items() if column} | given
    value, by_model = head.first(values), bool(choice) and not head.first([choice or ""])
    absent = [name for name in given.values() if not head.first([name]) and name != given.get(role)]
    if by_model and "model" not in columns:
        absent.append(choice or "")
    if absent or not value:
        wanted = next(iter(absent), given.get(role))
        which = repr(wanted) if wanted else f"with a usual name for a {role}"
        flag = "--column reply=NAME" if request.replies else "--metric"
        fix = f"name one with {flag}, or one for each side with --reference and --candidate"
        raise InputError(
            f"{name}: has no column {which} (it has {listed(head.names)}); "
            + ("correct the name" if wanted else fix)
        )

    ignored = [key for key, column in request.columns.items() if not column]
    if fold(value) == columns.get("error", "error"):
        ignored.append("error")
    columns = {key: name for key, name in columns.items() if key not in ignored} | {role: value}
    if "id" not in columns and "prompt" in columns:
        columns["id"] = columns["prompt"]
    elif "id" not in columns and "task" in columns and head.first(["messages"]):
        columns["id"] = columns.pop("task")  # An agent's benchmark calls its items tasks.
        ignored.append("task")
    if value in (request.side, choice):
        columns = {key: f"{value}_{key}" for key in ("finish", "tool_calls")} | columns
    required = [role]
    if value in SIDES and all(head.first([side]) for side in SIDES):
        # A closing total that has no label shows only in both columns together.
        columns["other"], required = SIDES[value == SIDES[0]], [role, "other"]
    id = fold(columns.get("id", "id")).partition(".")[0]
    layout = Layout(
        [key for key in (*ALL_FIELDS, "other") if key in columns or key not in ignored],
        [[field] for field in required],
        columns,
        request.encoding,
        translate=lambda row: dict.fromkeys(required if id in map(fold, row) else ()),
    )
    others = [column for column in USUAL["score"] if head.first([column]) and column != fold(value)]
    has_texts = bool(head.first(["messages"]) or columns.keys() & {"prompt", "reply"})
    return Columns(layout, value, others, "id" in columns, has_texts, by_model)


class _Head:
    """A `_Head` knows which of the relevant columns a file's first rows have. A JSON row may lack a
    key, so it reads on until it has seen each column that the user `named`."""

    def __init__(
        self, rows: Rows, encoding: str | None, values: list[str], ids: list[str], named: list[str]
    ) -> None:
        every = chain(values, ids, named, SIDES, ["messages"], *USUAL.values())
        fields = list(dict.fromkeys(map(fold, every)))
        values, ids = list(map(fold, values)), list(map(fold, ids))
        self._named = set(map(fold, named))
        self.names: list[str] = []
        self._present: set[str] = set()
        self._filled: set[str] = set()
        try:  # A line that names both a score and an id is surely the header, and not a title.
            self._read(rows(Layout(fields, [values, ids], {}, encoding)))
        except InputError:
            try:
                self._read(rows(Layout(fields, [[*values, *ids, *SIDES]], {}, encoding)))
            except InputError as error:
                problem = str(error).replace("the column option", "--id and --metric")
                raise InputError(problem) from None

    def first(self, columns: Sequence[str], *, filled: bool = False) -> str | None:
        """Return the first of these columns that is there. With `filled`, it must have a value."""
        there = self._filled if filled else self._present
        return next((column for column in columns if fold(column) in there), None)

    def _read(self, rows: Iterator[Row]) -> None:
        for number, row in enumerate(rows, 1):
            self.names = self.names or list(filter(None, row.names or (*row.values, *row.others)))
            self._present.update(row.values)
            self._filled.update(key for key, cell in row.values.items() if cell not in (None, ""))
            if number >= _HEAD_ROWS and (row.names or self._named <= self._present):
                break
