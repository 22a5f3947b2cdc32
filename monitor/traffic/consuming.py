"""This module works out how the end of a round changes the queue."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from monitor.domain.messages import Pair
from monitor.domain.returning_users import UserTurn
from monitor.domain.traffic import QueueChange, Selection, Unused, total_key


def consume(
    selection: Selection, reached: int | None, bet_on: Sequence[Pair]
) -> tuple[QueueChange, Counter[str]]:
    """Return the change to the queue, and additions to the totals. A round that ended early has
    `reached` only that many of its pairs, and its other rows stay queued. Pairs start in order, so
    which ones it reached does not depend on their replies."""
    taken = {row for rows in selection.rows[:reached] for row in rows}
    eligible = [*taken, *(selection.passed if reached is None else ())]
    tested = set(map(_identity, bet_on))
    both = zip(selection.pairs, selection.rows, strict=False)
    used = {row for pair, rows in both if _identity(pair) in tested for row in rows}
    gone = [*eligible, *selection.surplus]
    counts = Counter(total_key(row.side, "used" if row in used else "left_over") for row in gone)
    late = selection.late.intersection(gone)
    counts.update(total_key(row.side, "late") for row in late if not row.again)
    units: dict[str, int] = {}
    for marks in (selection.marks.get(row, {}) for row in eligible):
        units |= {key: max(count, units.get(key, 0)) for key, count in marks.items()}
    turns = defaultdict[str, list[UserTurn]](list)
    for row in sorted(eligible, key=lambda row: (row.at, row)):
        for behavior, turn in selection.turns.get(row, ()):
            turns[behavior].append(turn)
    # A canary's unused row without a time may not be sent again, or it would be paired with later
    # rows of the other side.
    needs_time = any(pair.candidate_prompt for pair in bet_on)
    unused = {
        row: selection.counted.get(row) or row.again or Unused()
        for row in gone
        if row not in used and (row.dated or not needs_time)
    }
    change = QueueChange(
        gone, unused, units, selection.period, turns=dict(turns), session=selection.session
    )
    if reached is None:
        change = replace(
            change,
            stream=selection.stream,
            closed=selection.closed,
            share=selection.share,
            more=selection.more,
        )
    return change, counts


def _identity(pair: Pair) -> tuple[object, ...]:
    return pair.at, *(prompt.id for prompt in pair.prompts)
