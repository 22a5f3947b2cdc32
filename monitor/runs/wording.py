"""A comparison in words, for a terminal, for Markdown and for a page alike. None is escaped."""

import math
from collections.abc import Sequence

from monitor.domain.examples import last_turn, reply_excerpt
from monitor.domain.numbers import figure
from monitor.domain.probes import SIDES, Reply
from monitor.domain.text import both_ends, one_line
from monitor.runs.figures import Group
from monitor.runs.findings import Findings
from monitor.runs.flips import Flip

GROUP_COLUMNS = ("items", "reference", "candidate", "difference", "interval", "fell", "rose")
_MOVES = {"any": ("change", "changed"), "up": ("rise", "rose"), "down": ("fall", "fell")}
_AT_0 = {
    "any": "there can be no pass",
    "up": "only a proven fall would pass",
    "down": "only a proven rise would pass",
}
_METHODS = {
    "tango": "Tango's score interval",
    "betting": "a betting interval",
    "student": "a t interval",
}


def headline(own: Findings) -> str:
    epsilon, (low, high) = f"{own.epsilon:g}", own.interval
    if own.verdict == "shift":
        way, least = ("fell", -high) if high < 0 else ("rose", low)
        beyond = f", which is more than epsilon ({epsilon})" if own.epsilon else ""
        return f"The mean score {way} by at least {_short(least)}{beyond}."
    move, moved = _MOVES[own.direction]
    if own.verdict == "pass":
        if not own.epsilon:
            return f"The mean score did not {move}."
        return f"Any {move} of the mean score is less than epsilon ({epsilon})."
    beyond = f" by more than epsilon ({epsilon})" if own.epsilon else ""
    return f"These runs do not tell whether the mean score {moved}{beyond}."


def facts(own: Findings) -> list[tuple[str, str]]:
    level = f"{100 * (1 - own.alpha):.10g}%"
    return [
        ("Reference", f"{figure(own.mean_reference)}, from {one_line(own.names[0])}"),
        ("Candidate", f"{figure(own.mean_candidate)}, from {one_line(own.names[1])}"),
        ("Metric", own.metric),
        ("Difference", signed(own.difference)),
        ("Interval", f"{span(own.interval)} ({level}, {_METHODS[own.method]})"),
        ("Items", f"{own.items:,}, of which {own.worse:,} fell and {own.better:,} rose"),
    ]


def advice(own: Findings) -> list[str]:
    """What to do about an `undecided`."""
    if own.verdict != "undecided":
        return []
    lines: list[str] = []
    if own.range and own.epsilon_cleared is not None:
        wider = _above(own.epsilon_cleared)
        sentences = [] if own.epsilon else [f"With epsilon 0 {_AT_0[own.direction]}."]
        if float(wider) < own.range[1] - own.range[0]:
            sentences.append(f"This interval would clear an --epsilon of {wider}.")
        lines += filter(None, [" ".join(sentences)])
    if not own.range:
        lines.append("There can be no pass until --range gives the possible scores.")
    if own.items_needed is None and own.range:
        lines.append("With a difference like this one, no number of items is likely to decide.")
    elif own.items_needed is not None:
        whole = ", none failed or missing," if own.failed or own.missing else ""
        lines.append(
            f"A fresh run would need about {own.items_needed:,} items{whole} to decide four times "
            "in five, if its items differ as these did."
        )
    return [*lines, "Adding items until it decides voids the bound; `shiftwatch gate` is for that."]


def groups_title(own: Findings) -> str:
    return "By " + " and ".join(dict.fromkeys(group.kind for group in own.groups))


def groups_legend(own: Findings, shown: int) -> str:
    hidden = len(own.groups) - shown
    return (
        f"These {len(own.groups):,} intervals are widened to hold all at once. They do not set the "
        "verdict." + f" The other {hidden:,} are in the JSON and the report." * (hidden > 0)
    )


def ranked(own: Findings) -> list[Group]:
    """Shifts first, and then by how far they moved in a guarded direction."""

    def rank(group: Group) -> tuple[bool, float]:
        moved = group.difference or 0.0
        return group.verdict != "shift", {"any": -abs(moved), "up": -moved, "down": moved}[
            own.direction
        ]

    return sorted(own.groups, key=rank)


def group_table(own: Findings, most: int) -> tuple[list[str], list[list[str]]]:
    """Its columns and its rows."""
    mixed = len({group.kind for group in own.groups}) > 1
    rows = [
        [
            one_line(f"{group.kind} {group.name}" if mixed else group.name, 80),
            group.verdict,
            f"{group.items:,}",
            *(
                "none" if mean is None else figure(mean)
                for mean in (group.mean_reference, group.mean_candidate)
            ),
            "none" if group.difference is None else signed(group.difference),
            span(group.interval),
            f"{group.worse:,}",
            f"{group.better:,}",
        ]
        for group in ranked(own)[:most]
    ]
    return ["group" if mixed else own.groups[0].kind, "outcome", *GROUP_COLUMNS], rows


def ways(own: Findings) -> list[tuple[str, int, list[Flip]]]:
    """`fell` and `rose`, each with its count and its flips. The way that is guarded or that
    prevails comes first."""
    fell = "fell", own.worse, [flip for flip in own.flips if flip.candidate < flip.reference]
    rose = "rose", own.better, [flip for flip in own.flips if flip.candidate > flip.reference]
    rising = own.direction == "up" or (own.direction == "any" and own.difference > 0)
    return [way for way in ((rose, fell) if rising else (fell, rose)) if way[1]]


def flips_title(way: str, count: int, shown: int) -> str:
    some = f"{shown:,} of the " if shown < count else "The "
    return f"{some}{count:,} items that {way}" if count > 1 else f"The item that {way}"


def flip_name(flip: Flip) -> str:
    return one_line(f"{flip.task} {flip.id}" if flip.task else f"item {flip.id}", 140)


def flip_lines(flip: Flip, limit: int) -> list[str]:
    lines = []
    if flip.prompt:
        if (question := " ".join(last_turn(flip.prompt).split())) != flip.id:
            lines.append(("prompt", both_ends(question, limit)))
        lines.append(("expected", " | ".join(flip.prompt.expected)))
    replies = flip.reference_reply, flip.candidate_reply
    for side, reply, other in zip(SIDES, replies, replies[::-1], strict=True):
        if reply:
            found = dict(reply.extracted).get("") if isinstance(reply, Reply) else None
            text = one_line(reply_excerpt(reply, other or Reply(""), limit), limit)
            lines.append((side, text + (f" [extracted: {one_line(found, 60)}]" if found else "")))
    return [
        f"{flip_name(flip)}: {figure(flip.reference)} → {figure(flip.candidate)}",
        *(f"  {key + ':':<11}{one_line(text, limit + 80)}" for key, text in lines if text),
    ]


def signed(value: float) -> str:
    return "+" * (value > 0) + _short(value)


def span(ends: Sequence[float]) -> str:
    return " to ".join(map(signed, ends))


def _short(value: float) -> str:
    return figure(value) if abs(value) >= 100 else f"{value:z.3g}"


def _above(value: float) -> str:
    """The next number of two digits."""
    unit = 10.0 ** (math.floor(math.log10(value or 1e-9)) - 1)
    return f"{(math.floor(value / unit + 1e-9) + 1) * unit:.6g}"
