"""What a round's end does to the queue. It reads no store and no clock."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from monitor.domain.messages import Pair
from monitor.domain.returning import UserTurn
from monitor.domain.traffic import QueueChange, Selection, Unused, total_key


def consume(
    cut: Selection, reached: int | None, bet_on: Sequence[Pair]
) -> tuple[QueueChange, Counter[str]]:
    """The change, and additions to the totals. A round that ended early has `reached` only that
    many of its pairs, and the rest of its blocks stay. Pairs start in order, so which those are
    does not depend on their replies."""
    taken = {row for rows in cut.rows[:reached] for row in rows}
    eligible = [*taken, *(cut.passed if reached is None else ())]
    tested = set(map(_identity, bet_on))
    both = zip(cut.pairs, cut.rows, strict=False)
    used = {row for pair, rows in both if _identity(pair) in tested for row in rows}
    gone = [*eligible, *cut.surplus]
    counts = Counter(total_key(row.side, "used" if row in used else "left_over") for row in gone)
    counts.update(
        total_key(row.side, "late") for row in cut.late.intersection(gone) if not row.again
    )
    units: dict[str, int] = {}
    for marks in (cut.marks.get(row, {}) for row in eligible):
        units |= {key: max(count, units.get(key, 0)) for key, count in marks.items()}
    turns = defaultdict[str, list[UserTurn]](list)
    for row in sorted(eligible, key=lambda ticket: (ticket.at, ticket)):
        for behavior, turn in cut.turns.get(row, ()):
            turns[behavior].append(turn)
    # Without its time, a canary's surplus would be set against the other side's later rows.
    needs_time = any(pair.candidate_prompt for pair in bet_on)
    unused = {
        row: cut.counted.get(row) or row.again or Unused()
        for row in gone
        if row not in used and (row.dated or not needs_time)
    }
    change = QueueChange(gone, unused, units, cut.period, turns=dict(turns), session=cut.session)
    if reached is None:
        change = replace(
            change, stream=cut.stream, closed=cut.closed, share=cut.share, more=cut.more
        )
    return change, counts


def _identity(pair: Pair) -> tuple[object, ...]:
    return pair.at, *(prompt.id for prompt in pair.prompts)
