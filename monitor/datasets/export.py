"""This module writes pairs that `PairFile` reads back, and a spreadsheet opens as plain text."""

import csv
import json
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any, TextIO

from monitor.domain.episodes import never_ended
from monitor.domain.groups import EVERY_PROMPT
from monitor.domain.messages import (
    NO_REFERENCE,
    SETTINGS,
    SIDES,
    UNFINISHED,
    Failure,
    Pair,
    Prompt,
    Reply,
)
from monitor.domain.text import printable
from monitor.domain.times import timestamp

ESCAPED = "escaped"
"""This column marks a row in which a leading apostrophe is an escape, and no part of the text."""
TIE = "tie"
"""This finish stands on both sides of a pair that failed alike."""
SUBSET = "subset"
"""This column is 1 in a row that was drawn from only a part of the prompts that its file is about.
Such rows were chosen for looking bad, or are in a canary's other pairs too, so `PairFile` leaves
them out."""
UNPAIRED = "none"
"""This finish stands for the reference of a reply that was tested against a history."""
LOGGED = "logged_reply"
CANDIDATE_FIELDS = ("id", "prompt", "messages", "tools", "tags")
"""In a canary, these columns are there again for the candidate, as `candidate_id` and so on."""
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def pair_row(pair: Pair, behavior: str | None = None) -> dict[str, Any]:
    """Return a pair's row, which holds its replies, or with `behavior` its scores."""
    prompt = pair.prompt
    row = _prompt_columns(prompt)
    if prompt.logged:
        row[LOGGED] = prompt.logged.text
        row[f"{LOGGED}_tool_calls"] = prompt.logged.tool_calls or None
    tie = pair.tie or bool(behavior and pair.turned_down and pair.scores[behavior] == (None, None))
    for index, (side, outcome) in enumerate(zip(SIDES, pair.outcomes, strict=True)):
        score = pair.scores[behavior][index] if behavior else None
        if outcome == NO_REFERENCE:
            text, finish, calls, model = "", UNPAIRED, None, None
        elif score is None and (behavior or isinstance(outcome, Failure)):
            text, finish, calls, model = "", TIE if tie else "lost", None, None
        elif isinstance(outcome, Failure):  # The score is about the failure itself.
            text, finish, calls, model = "", "", None, None
        else:
            text, finish, calls = outcome.text, outcome.finish, outcome.tool_calls or None
            model = outcome.model
        row[side] = score if behavior else text
        row |= {f"{side}_finish": finish, f"{side}_tool_calls": calls, f"{side}_model": model}
    return row | {name: getattr(prompt, name) for name in SETTINGS}


def _prompt_columns(prompt: Prompt) -> dict[str, Any]:
    simple = list(prompt.messages) == [{"role": "user", "content": prompt.text}]
    return {
        "id": prompt.id,
        "prompt": prompt.text,
        "messages": None if simple else prompt.messages,
        "expected": prompt.expected[0] if len(prompt.expected) == 1 else prompt.expected or None,
        "tools": prompt.tools or None,
        "tags": ", ".join(prompt.tags),
    }


def posted_columns(pair: Pair) -> dict[str, Any]:
    """Return the extra columns of traffic: each side's scores, and a canary's second prompt."""
    second = _prompt_columns(pair.candidate_prompt) if pair.candidate_prompt else {}
    row = {f"candidate_{name}": second[name] for name in CANDIDATE_FIELDS if second}
    if other := pair.candidate_prompt:  # The pair has a tag only if both of its rows do.
        shared = ", ".join(tag for tag in pair.prompt.tags if tag in other.tags)
        row |= {"tags": shared, "reference_tags": ", ".join(pair.prompt.tags)}
    for side, outcome in zip(SIDES, pair.outcomes, strict=True):
        row[f"{side}_scores"] = outcome.provided if isinstance(outcome, Reply) else None
    return row


def episode_columns(pair: Pair) -> dict[str, Any]:
    """Return each side's episode, with the scores that came with it."""
    row: dict[str, Any] = {}
    for side, one in zip(SIDES, pair.outcomes, strict=True):
        messages, scores = (one.messages, one.provided) if isinstance(one, Reply) else ((), None)
        row[f"{side}_episode"] = UNFINISHED if never_ended(one) else messages or None
        row[f"{side}_scores"] = scores
    return row


def stored_row(position: int, at: float, pair: Pair, behavior: str | None = None) -> dict[str, Any]:
    return {"position": position, "time": timestamp(at), **pair_row(pair, behavior)}


def only_attempted(pair: Pair, of_failures: Set[str]) -> bool:
    """Return whether this pair was scored only by behaviors that count failed requests."""
    return bool(pair.scores) and pair.scores.keys() <= of_failures


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def open_for_pairs(path: Path, *, as_csv: bool) -> TextIO:
    # Excel needs the byte-order mark to take a CSV file for UTF-8.
    return path.open("w", encoding="utf-8-sig" if as_csv else "utf-8", newline="")


def origin(pair: Pair, behavior: str | None, group: str | None) -> dict[str, Any]:
    """Return the columns that say which prompts a pair was drawn from. `SUBSET` is set unless the
    pair counts for the file's `behavior` and `group`, or without those was drawn from all prompts.
    """
    fits = pair.counts_for(behavior, group) if behavior else pair.drawn_from in (None, EVERY_PROMPT)
    return {"drawn_from": pair.drawn_from, SUBSET: None if fits else 1}


def write_json_lines(rows: Iterable[Mapping[str, Any]], file: TextIO) -> int:
    count = 0
    for count, row in enumerate(rows, 1):  # noqa: B007 - the last count is the result
        present = {key: value for key, value in row.items() if value is not None or key in SIDES}
        file.write(json.dumps(present) + "\n")
    return count


def write_csv(rows: Iterable[Mapping[str, Any]], file: TextIO, *, header: bool = True) -> int:
    # Quoting all text also holds where a spreadsheet takes semicolons for the delimiter.
    writer, count = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC), 0
    for count, row in enumerate(rows, 1):
        if count == 1 and header:
            writer.writerow([*row, ESCAPED])
        values = list(row.values())
        if file.isatty():
            values = [printable(value) if isinstance(value, str) else value for value in values]
        writer.writerow([*map(_cell, values), 1])
    return count


def _cell(value: Any) -> Any:
    if isinstance(value, tuple | list | dict):
        value = json.dumps(value)
    risky = isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("'", "\t", "\r", "\n"))
    )
    return f"'{value}" if risky else value
