"""This module refuses rows of a plain file that share an id, but are not repeats of one item."""

import re
from collections import defaultdict
from collections.abc import Sequence

from monitor.domain.text import one_line
from monitor.files.layout import Row, fold
from monitor.workflows.compare.readers.base import listed
from monitor.workflows.compare.readers.cells import id_of

_REPEAT = re.compile(r"(^|_)(seed|run|trial|epoch|rep|attempt|sample|try|iter|roll|time|prompt$)")
_NUMBER = re.compile(r"[-+\d.,e%]*")
_MIN_ITEMS = 5


def check(items: Sequence[Sequence[Row]]) -> None:
    """Raise if the rows of any item are not repeats. Rewordings of a prompt keep their target."""
    for first, *rest in items:
        for row in rest:
            prompts, targets = (
                {id_of(repeat.values.get(name)) for repeat in (first, row)} - {""}
                for name in ("prompt", "expected")
            )
            if len(prompts) > 1 and len(targets) != 1:
                raise row.error(
                    f"has the id of {first.place}, but another prompt; name the column that tells "
                    "them apart with --id or --column task=NAME, or if they are repeats of one "
                    "item, pass --column prompt="
                )
    if len(items) >= _MIN_ITEMS and not any("repeat" in row.values for row in items[0]):
        _check_columns(items)


def _check_columns(items: Sequence[Sequence[Row]]) -> None:
    """Refuse a column with the same few words for every id: it names a run, a task or a metric."""
    seen: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)
    for rows in items:
        for key in items[0][0].others:
            name = fold(rows[0].column_of(key))
            seen[name].add(tuple(sorted(id_of(row.others.get(key)) for row in rows)))
    for name, sets in seen.items():
        words = max(sets, key=len)
        apart = all(len(set(cells)) == len(cells) and set(cells) <= set(words) for cells in sets)
        if apart and not (_REPEAT.search(name) or any(map(_NUMBER.fullmatch, words))):
            name = one_line(name, 40)
            raise items[0][0].error(
                f"rows with one id differ in {name!r} ({listed(words, 4)}); if those are runs or "
                f"metrics, pass --column model={name} and choose with --reference and --candidate; "
                f"if they are tasks, --column task={name}; if repeats, --column repeat={name}"
            )
