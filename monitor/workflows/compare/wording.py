"""A comparison in words, for a terminal, for Markdown and for a page alike. None is escaped."""

import math
from collections.abc import Sequence

from monitor.betting.verdicts import VerdictRule
from monitor.domain.examples import extracted_for, last_turn, reply_excerpts
from monitor.domain.messages import SIDES, Reply
from monitor.domain.numbers import figure
from monitor.domain.text import both_ends, one_line
from monitor.workflows.compare.figures import GroupFigures
from monitor.workflows.compare.findings import ComparisonFindings
from monitor.workflows.compare.flips import Flip

GROUP_COLUMNS = ("items", "reference", "candidate", "difference", "interval", "fell", "rose")
_MOVES = {"any": ("change", "changed"), "up": ("rise", "rose"), "down": ("fall", "fell")}
_AT_0 = {
    "any": "there can be no pass",
    "up": "only a proven fall would pass",
    "down": "only a proven rise would pass",
}
_METHODS = {
    "tango": "Tango's interval, made exact",
    "betting": "a betting interval",
    "student": "a rough t interval",
}


def headline(found: ComparisonFindings) -> str:
    epsilon, (move, moved) = f"{found.epsilon:g}", _MOVES[found.direction]
    if found.basis == "blind":
        return "Every score of both runs is 0, so this metric could not have shown a fall."
    if found.basis == "group":
        return _group_headline(found)
    if found.verdict == "shift":
        claim = _shift(found, found.difference, found.interval)
        return claim[0].upper() + claim[1:]
    if found.verdict == "pass":
        if not found.epsilon:
            return f"The mean score did not {move}."
        return f"Any {move} of the mean score is less than epsilon ({epsilon})."
    return f"These runs do not tell whether the mean score {moved}{_beyond(found)}."


def _shift(found: ComparisonFindings, difference: float, interval: tuple[float, float]) -> str:
    """Return what a shift proves, which without a range is nothing about the mean."""
    way, least = ("fell", -interval[1]) if difference < 0 else ("rose", interval[0])
    if not found.range:
        return f"of the items whose score changed, most {way}{_beyond(found)}."
    beyond = f", which is more than epsilon ({found.epsilon:g})" if found.epsilon else ""
    return f"the mean score {way} by at least {_short(least)}{beyond}."


def _beyond(found: ComparisonFindings) -> str:
    return f" by more than epsilon ({found.epsilon:g})" if found.epsilon else ""


def _group_headline(found: ComparisonFindings) -> str:
    shifted = found.verdict == "shift"
    first, *others = (
        group
        for group in ranked(found)
        if (group.verdict == "shift" if shifted else group.in_doubt)
    )
    items = f"{first.items:,} item{'s' * (first.items > 1)}"
    unknown = first.failed + first.unmatched
    if first.mean_reference is None or first.mean_candidate is None or first.difference is None:
        claim = "no item has a score in both runs."
    elif shifted:
        claim = _shift(found, first.difference, first.interval)
    elif unknown and _moved(found, first) <= found.epsilon:
        claim = f"{unknown:,} of {items} failed or went missing, which could hide a large change."
    else:
        means = f"from {figure(first.mean_reference)} to {figure(first.mean_candidate)}"
        way = "fell" if first.difference < 0 else "rose"
        claim = f"the mean score {way} {means}, but on {items} that is no proof of a shift."
    fate = "shifted" if shifted else f"{'are' if others[1:] else 'is'} in doubt"
    more = f" {len(others):,} more {fate}." if others else ""
    return f"In the {first.kind} {one_line(first.name, 80)}, {claim}{more}"


def facts(own: ComparisonFindings) -> list[tuple[str, str]]:
    level = f"{100 * (1 - own.alpha):.10g}%"
    return [
        ("Reference", f"{figure(own.mean_reference)}, from {one_line(own.names[0])}"),
        ("Candidate", f"{figure(own.mean_candidate)}, from {one_line(own.names[1])}"),
        ("Metric", own.metric),
        ("Difference", signed(own.difference)),
        ("Interval", f"{span(own.interval)} ({level}, {_METHODS[own.method]})"),
        ("Items", f"{own.items:,}, of which {own.worse:,} fell and {own.better:,} rose"),
    ]


def advice(found: ComparisonFindings) -> list[str]:
    """Return what to do about an `undecided`, or about scores that have no range."""
    if not found.range:
        return [
            "The scores have no known range, so nothing is proven about their mean, and there can "
            "be no pass. Give the lowest and the highest possible score with --range."
        ]
    if found.verdict != "undecided":
        return []
    if found.basis == "blind":
        return ["Check the metric or the scorer. If 0 is the good score, pass --direction up."]
    if found.basis == "group":
        return ["The run as a whole is within epsilon. To settle it, run more such items afresh."]
    sentences = [] if found.epsilon else [f"With epsilon 0 {_AT_0[found.direction]}."]
    if VerdictRule(found.epsilon, found.direction, found.alpha).verdict(*found.interval) == "shift":
        sentences.append(
            "The interval lies beyond epsilon, but too narrowly for a shift, since the whole run "
            "and its tasks and tags share alpha."
        )
    if found.epsilon_cleared is not None:
        wider = _above(found.epsilon_cleared)
        if float(wider) < found.range[1] - found.range[0]:
            sentences.append(f"These runs would clear an --epsilon of {wider}.")
    needed = "With a difference like this one, no number of items is likely to decide."
    if found.items_needed is not None:
        whole = ", none failed or missing," if found.failed or found.missing else ""
        needed = (
            f"A fresh run would need about {found.items_needed:,} items{whole} to decide four "
            "times in five, if its items differ as these did."
        )
    looking = "Adding items until it decides voids the bound; `shiftwatch gate` is for that."
    return [line for line in (" ".join(sentences), needed, looking) if line]


def groups_title(own: ComparisonFindings) -> str:
    return "By " + " and ".join(dict.fromkeys(group.kind for group in own.groups))


def groups_legend(found: ComparisonFindings, shown: int) -> str:
    hidden = len(found.groups) - shown
    return (
        "These intervals are widened to hold all at once. A shift in one is a shift of the run, "
        "and one that is in doubt keeps the run from passing."
        if found.range
        else "These intervals are rough. A shift in a task or a tag is a shift of the run."
    ) + f" The other {hidden:,} are in the JSON and the report." * (hidden > 0)


def ranked(found: ComparisonFindings) -> list[GroupFigures]:
    """Return the shifts, then those in doubt, then the rest, each by how far they moved."""

    def rank(group: GroupFigures) -> tuple[bool, bool, float]:
        return group.verdict != "shift", not group.in_doubt, -_moved(found, group)

    return sorted(found.groups, key=rank)


def _moved(found: ComparisonFindings, group: GroupFigures) -> float:
    """Return how far the group's mean moved in a guarded direction."""
    difference = group.difference or 0.0
    return {"any": abs(difference), "up": difference, "down": -difference}[found.direction]


def group_table(own: ComparisonFindings, most: int) -> tuple[list[str], list[list[str]]]:
    """Its columns and its rows."""
    mixed = len({group.kind for group in own.groups}) > 1
    rows = [
        [
            one_line(f"{group.kind} {group.name}" if mixed else group.name, 80),
            "in doubt" if group.in_doubt else group.verdict,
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


def ways(own: ComparisonFindings) -> list[tuple[str, int, list[Flip]]]:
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
    shown = reply_excerpts(replies[0] or Reply(""), replies[1] or Reply(""), limit)
    for side, reply, excerpt in zip(SIDES, replies, shown, strict=True):
        if reply:
            found, text = extracted_for(reply, ""), one_line(excerpt, limit)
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
