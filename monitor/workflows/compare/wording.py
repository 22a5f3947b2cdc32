"""This module words a comparison for a terminal, Markdown and a page alike. It escapes nothing."""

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


def headline(result: ComparisonFindings) -> str:
    epsilon, (move, moved) = f"{result.epsilon:g}", _MOVES[result.direction]
    if result.basis == "blind":
        return "Every score of both runs is 0, so this metric could not have shown a fall."
    if result.basis == "group":
        return _group_headline(result)
    if result.verdict == "shift":
        claim = _shift(result, result.difference, result.interval)
        return claim[0].upper() + claim[1:]
    if result.verdict == "pass":
        if not result.epsilon:
            return f"The mean score did not {move}."
        return f"Any {move} of the mean score is less than epsilon ({epsilon})."
    return f"These runs do not tell whether the mean score {moved}{_beyond(result)}."


def _shift(result: ComparisonFindings, difference: float, interval: tuple[float, float]) -> str:
    """Say what a shift proves. If the scores have no known range, that is nothing about the
    mean."""
    way, least = ("fell", -interval[1]) if difference < 0 else ("rose", interval[0])
    if not result.range:
        return f"of the items whose score changed, most {way}{_beyond(result)}."
    beyond = f", which is more than epsilon ({result.epsilon:g})" if result.epsilon else ""
    return f"the mean score {way} by at least {_short(least)}{beyond}."


def _beyond(result: ComparisonFindings) -> str:
    return f" by more than epsilon ({result.epsilon:g})" if result.epsilon else ""


def _group_headline(result: ComparisonFindings) -> str:
    shifted = result.verdict == "shift"
    shifts = [group for group in ranked(result) if group.verdict == "shift"]
    first, *others = shifts if shifted else [group for group in ranked(result) if group.in_doubt]
    items = f"{first.items:,} item{'s' * (first.items > 1)}"
    unknown = first.failed + first.unmatched
    if first.mean_reference is None or first.mean_candidate is None or first.difference is None:
        claim = "no item has a score in both runs."
    elif shifted:
        claim = _shift(result, first.difference, first.interval)
    elif unknown and _moved(result, first) <= result.epsilon:
        claim = f"{unknown:,} of {items} failed or went missing, which could hide a large change."
    else:
        means = f"from {figure(first.mean_reference)} to {figure(first.mean_candidate)}"
        way = "fell" if first.difference < 0 else "rose"
        claim = f"the mean score {way} {means}, but on {items} that is no proof of a shift."
    fate = "shifted" if shifted else f"{'are' if others[1:] else 'is'} in doubt"
    more = f" {len(others):,} more {fate}." if others else ""
    return f"In the {first.kind} {one_line(first.name, 80)}, {claim}{more}"


def facts(result: ComparisonFindings) -> list[tuple[str, str]]:
    level = f"{100 * (1 - result.alpha):.10g}%"
    return [
        ("Reference", f"{figure(result.mean_reference)}, from {one_line(result.names[0])}"),
        ("Candidate", f"{figure(result.mean_candidate)}, from {one_line(result.names[1])}"),
        ("Metric", result.metric),
        ("Difference", signed(result.difference)),
        ("Interval", f"{span(result.interval)} ({level}, {_METHODS[result.method]})"),
        ("Items", f"{result.items:,}, of which {result.worse:,} fell and {result.better:,} rose"),
    ]


def advice(result: ComparisonFindings) -> list[str]:
    """Return what to do about an `undecided`, or about scores that have no range."""
    if not result.range:
        return [
            "The scores have no known range, so nothing is proven about their mean, and there can "
            "be no pass. Give the lowest and the highest possible score with --range."
        ]
    if result.verdict != "undecided":
        return []
    if result.basis == "blind":
        return ["Check the metric or the scorer. If 0 is the good score, pass --direction up."]
    if result.basis == "group":
        return ["The run as a whole is within epsilon. To settle it, run more such items afresh."]
    sentences = [] if result.epsilon else [f"With epsilon 0 {_AT_0[result.direction]}."]
    rule = VerdictRule(result.epsilon, result.direction, result.alpha)
    if rule.verdict(*result.interval) == "shift":
        sentences.append(
            "The interval lies beyond epsilon, but too narrowly for a shift, since the whole run "
            "and its tasks and tags share alpha."
        )
    if result.epsilon_cleared is not None:
        wider = _above(result.epsilon_cleared)
        if float(wider) < result.range[1] - result.range[0]:
            sentences.append(f"These runs would pass with an --epsilon of {wider}.")
    needed = "With a difference like this one, no number of items is likely to decide."
    if result.items_needed is not None:
        complete = ", none failed or missing," if result.failed or result.missing else ""
        needed = (
            f"A fresh run would need about {result.items_needed:,} items{complete} to decide four "
            "times in five, if its items differ as these did."
        )
    caution = "Adding items until it decides voids the bound; `shiftwatch gate` is for that."
    return [line for line in (" ".join(sentences), needed, caution) if line]


def groups_title(result: ComparisonFindings) -> str:
    return "By " + " and ".join(dict.fromkeys(group.kind for group in result.groups))


def groups_legend(result: ComparisonFindings, shown: int) -> str:
    hidden = len(result.groups) - shown
    return (
        "These intervals are widened to hold all at once. A shift in one is a shift of the run, "
        "and one that is in doubt keeps the run from passing."
        if result.range
        else "These intervals are rough. A shift in a task or a tag is a shift of the run."
    ) + f" The other {hidden:,} are in the JSON and the report." * (hidden > 0)


def ranked(result: ComparisonFindings) -> list[GroupFigures]:
    """Return the shifts, then those in doubt, then the rest, each by how far they moved."""

    def rank(group: GroupFigures) -> tuple[bool, bool, float]:
        return group.verdict != "shift", not group.in_doubt, -_moved(result, group)

    return sorted(result.groups, key=rank)


def _moved(result: ComparisonFindings, group: GroupFigures) -> float:
    """Return how far the group's mean moved in a guarded direction."""
    difference = group.difference or 0.0
    return {"any": abs(difference), "up": difference, "down": -difference}[result.direction]


def group_table(result: ComparisonFindings, most: int) -> tuple[list[str], list[list[str]]]:
    """Return the columns and the rows of the table of groups."""
    mixed = len({group.kind for group in result.groups}) > 1
    rows = [
        [
            one_line(f"{group.kind} {group.name}" if mixed else group.name, 80),
            "in doubt" if group.in_doubt else group.verdict,
            f"{group.items:,}",
            "none" if group.mean_reference is None else figure(group.mean_reference),
            "none" if group.mean_candidate is None else figure(group.mean_candidate),
            "none" if group.difference is None else signed(group.difference),
            span(group.interval),
            f"{group.worse:,}",
            f"{group.better:,}",
        ]
        for group in ranked(result)[:most]
    ]
    return ["group" if mixed else result.groups[0].kind, "outcome", *GROUP_COLUMNS], rows


def ways(result: ComparisonFindings) -> list[tuple[str, int, list[Flip]]]:
    """Return `fell` and `rose` with their counts and flips, the guarded or prevailing way first."""
    fell = "fell", result.worse, [flip for flip in result.flips if flip.candidate < flip.reference]
    rose = "rose", result.better, [flip for flip in result.flips if flip.candidate > flip.reference]
    rising = result.direction == "up" or (result.direction == "any" and result.difference > 0)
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
            extracted = extracted_for(reply, "")
            note = f" [extracted: {one_line(extracted, 60)}]" if extracted else ""
            lines.append((side, one_line(excerpt, limit) + note))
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
    """Return the next number above `value` that has two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value or 1e-9)) - 1)
    return f"{(math.floor(value / unit + 1e-9) + 1) * unit:.6g}"
