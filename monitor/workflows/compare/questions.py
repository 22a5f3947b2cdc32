"""This module checks that equal ids stand for the same question in both runs."""

import heapq
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from monitor.betting.state import Array
from monitor.domain.errors import InputError
from monitor.domain.text import one_line
from monitor.workflows.compare.run import SEPARATOR, Run
from monitor.workflows.compare.similarity import questions_in

SAMPLE = 200
"""The prompts of this many reworded items are read again, and compared word by word."""
_MAX_UNLIKE_SHARE = 0.1
"""Among many reworded prompts, this share may be too short or too plain to be recognized."""
_SHOWN, _CHARS, _LEAD = 2, 140, 30


class _Prompts(NamedTuple):
    """An item has its key, and its prompt in each run. A prompt that is not known is empty."""

    key: str
    reference: str
    candidate: str


def check_questions(reference: Run, candidate: Run, x: Array, y: Array) -> int:
    """Raise if joined items are different questions, and return how many are only reworded.

    `x` and `y` are the items' numbers in either run. A changed prompt counts as a rewording if its
    expected answer is unchanged. If the answers are unknown, all equal, or from different tools,
    the prompts are compared word by word.
    """
    if reference.reader.request.columns.get("prompt") == "":
        return 0
    x_hashes, y_hashes = reference.codes[x, 2:], candidate.codes[y, 2:]
    known = (x_hashes != 0) & (y_hashes != 0)
    suspects, reworded = known[:, 0], 0
    if reference.reader.tool == candidate.reader.tool:  # Different tools hash different things.
        other_prompt, other_target = (known & (x_hashes != y_hashes)).T
        if len(wrong := np.flatnonzero(other_prompt & other_target)):
            shown = _read(reference, candidate, x, y, _sample(reference, x, wrong, _SHOWN))
            raise _error(reference, candidate, f"{len(wrong):,} of {len(x):,} equal ids", shown)
        targets_tell = len(np.unique(x_hashes[known[:, 1], 1])) > 1
        suspects, reworded = other_prompt & ~(known[:, 1] & targets_tell), int(other_prompt.sum())
    if suspects.any():
        _check_texts(reference, candidate, x, y, suspects)
    return reworded


def _check_texts(reference: Run, candidate: Run, x: Array, y: Array, suspects: Array) -> None:
    checked = _sample(reference, x, np.flatnonzero(suspects), SAMPLE)
    # Other items' prompts help to tell the template.
    others = _sample(reference, x, np.flatnonzero(~suspects), SAMPLE - len(checked))
    asked = _read(reference, candidate, x, y, [*checked, *others])
    x_questions = questions_in([prompts.reference for prompts in asked])
    y_questions = questions_in([prompts.candidate for prompts in asked])
    unlike = [asked[n] for n in range(len(checked)) if not x_questions[n].is_like(y_questions[n])]
    if len(unlike) > _MAX_UNLIKE_SHARE * len(checked):
        ids = f"{len(unlike):,} of the {len(checked):,} equal ids whose prompts were compared"
        raise _error(reference, candidate, ids, unlike)


def _sample(reference: Run, x: Array, among: Array, count: int) -> list[int]:
    """Return some of these places in `x`, chosen by their keys and not by the order of the rows."""
    keys = list(reference.keys)
    return heapq.nsmallest(count, among.tolist(), lambda n: zlib.crc32(keys[x[n]].encode()))


def _read(reference: Run, candidate: Run, x: Array, y: Array, places: list[int]) -> list[_Prompts]:
    keys = list(reference.keys)
    prompts = _prompts(reference, x[places]), _prompts(candidate, y[places])
    return list(map(_Prompts, (keys[item] for item in x[places]), *prompts))


def _prompts(run: Run, items: Array) -> list[str]:
    rows = np.flatnonzero(np.isin(run.items, items))
    rows = rows[np.unique(run.items[rows], return_index=True)[1]]
    prompts = {int(run.items[row]): texts.prompt.text for row, texts in run.texts(rows)}
    return [prompts.get(item, "") for item in items.tolist()]


def _error(reference: Run, candidate: Run, ids: str, examples: Sequence[_Prompts]) -> InputError:
    column = {"lm-eval": "doc_hash", "Inspect AI": "input"}.get(reference.reader.tool, "COLUMN")
    lines = [
        f"{reference.reader.name} and {candidate.reader.name} are runs of different tasks, or of a "
        f"data set that has changed: {ids} are different questions; compare two runs of the same "
        f"items, or join them by question with --id {column}. If they are only translated or "
        "rewritten, pass --column prompt="
    ]
    for key, *prompts in examples[:_SHOWN]:
        lines.append(f"  id {one_line(key.replace(SEPARATOR, ' '), 80)!r}")
        start = max(Prefix.similarity(prompts[0], prompts[1]) - _LEAD, 0)
        for side, prompt in zip(("reference", "candidate"), prompts, strict=True):
            lines.append(f"    {side}: {'…' * bool(start)}{one_line(prompt[start:], _CHARS)}")
    return InputError("\n".join(lines))
