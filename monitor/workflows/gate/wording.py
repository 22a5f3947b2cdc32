"""A gate's verdict in words and tables: as Markdown, and for the top of its report."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from monitor.alerts.wording import example_lines
from monitor.domain import story
from monitor.domain.groups import label
from monitor.domain.incidents import Estimate
from monitor.domain.numbers import figure
from monitor.domain.text import one_line
from monitor.pages import markdown as md
from monitor.workflows.gate.findings import BehaviorVerdict, GateFindings, Spent

MAX_SHOWN_SHIFTS = 4
"""More would not fit in a pull-request comment."""
_PLAINLY = {"pass": "Passed.", "shift": "Failed.", "undecided": "Undecided, which is no pass."}


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


def markdown(found: GateFindings) -> str:
    parts = [
        [f"## shiftwatch gate for {md.text(found.policy)}: {found.verdict}"],
        [f"**{_PLAINLY[found.verdict]}** {md.text(headline(found))}"],
        [md.text(compared(found))],
        md.table(*behaviors(found)),
    ]
    if said := notes(found):
        parts.append([f"- {md.text(note)}" for note in said])
    for number, shift in enumerate(found.shifts):
        parts += [[f"### {md.text(_title(shift))}"], [md.text(_size(shift))]]
        for index, example in enumerate(shift["examples"] * (number < MAX_SHOWN_SHIFTS), 1):
            lines = (f"{key + ':':<11}{own}" for key, own in example_lines(example, 200))
            parts += [[f"Example {index}{_scores(shift, example)}:"], md.block(lines)]
    parts += [["### Spent"], [md.text(cost(found))], md.table(*spending(found))]
    if (lost := losses(found)).rows:
        parts += [["### Failed requests"], md.table(*lost)]
    meanings = [f"- {md.text(f'{name}: {said}.')}" for name, said in found.scorers.items() if said]
    parts += [["### How to read it"], [md.text(legend(found))], meanings]
    return md.document(parts)


def without_verdict(policy: str, problem: str) -> str:
    heading = f"## shiftwatch gate for {md.text(policy)}: no data"
    return f"{heading}\n\n**There is no verdict, which is no pass:** {md.text(problem)}"


def compared(found: GateFindings) -> str:
    prompts = f"{found.prompts:,} prompt{'s' * (found.prompts > 1)}"
    return (
        f"The candidate, {found.models['candidate']}, was compared with the reference, "
        f"{found.models['reference']}, on draws from {prompts}."
    )


def headline(found: GateFindings) -> str:
    drawn = f" of the {found.drawn:,} drawn" if found.drawn > found.pairs else ""
    return f"After {found.pairs:,} pairs{drawn}, {found.reason}."


def behaviors(found: GateFindings) -> Table:
    """Those that fired come first."""
    order = sorted(found.behaviors.values(), key=lambda own: own.outcome != "shift")
    incidents = [shift["incident"] for shift in found.shifts]
    places = {(i["behavior"], group) for i in incidents for group in i["lies_in"]}
    rows = [row for behavior in order for row in _rows(behavior, places)]
    return Table(["behavior", "outcome", "reference", "candidate", "distance", "epsilon"], rows)


def _rows(own: BehaviorVerdict, places: Container[tuple[str, str]]) -> Iterator[list[str]]:
    """If a group has fired, it has a row of its own, since the whole may be within tolerance. So
    has each of the `places` in which a shift of the whole lies."""
    status, means = own.status, (own.mean_reference, own.mean_candidate)
    if status.group is not None and (group := status.leader):
        name, limit = label(own.name, one_line(group.name, 40)), f"{status.group_epsilon:g}"
        outcome = f"SHIFT after {group.standing.detected_at:,} of its pairs"
        yield [name, outcome, *_levels(own, group.means[1:]), f"at least {limit}", limit]
    yield [own.name, _outcome(own), *_levels(own, means), _bound(own), _tolerance(own)]
    for group in status.groups:
        if (own.name, group.name) in places and group.name != status.group:
            name = label(own.name, one_line(group.name, 40))
            yield [name, "has most of the shift", *_levels(own, group.means[1:]), "", ""]


def legend(found: GateFindings) -> str:
    return (
        "A pair is both sides' replies to one prompt, and the table has their mean scores. The "
        "distance is the share of replies that moved the guarded way, and epsilon is the most that "
        "is tolerated. A behavior is cleared once its distance is shown to be below that. Each "
        f"bound is wrong with a chance of at most {100 * found.alpha:g}%."
    )


def _outcome(behavior: BehaviorVerdict) -> str:
    own = behavior.status
    if behavior.outcome == "shift":
        whole = f"SHIFT after {own.evidence.detected_at:,} {own.unit}"
        return whole if own.standing_of(None).shifted else "not shown to have shifted as a whole"
    waiting = f"undecided after {own.evidence.pairs:,} {own.unit}"
    return own.note or (waiting if own.clearable else "no shift seen, but cannot be cleared")


def _levels(own: BehaviorVerdict, means: Iterable[float | None]) -> Iterator[str]:
    for value in means:
        yield "" if value is None else f"{value:.1%}" if own.share else figure(value)


def _bound(own: BehaviorVerdict) -> str:
    low, high = own.distance_lower, own.distance_upper
    if high is None:
        return f"at least {low:g}" if low else ""
    return f"{low:g} to {high:g}" if low else f"below {high:g}"


def _tolerance(behavior: BehaviorVerdict) -> str:
    own = behavior.status
    way = "" if own.direction == "any" else f" {own.direction}"
    return own.tolerance_note + way + (f"; {own.group_epsilon:g} in a group" if own.groups else "")


def _title(shift: Mapping[str, Any]) -> str:
    name, place = shift["incident"]["behavior"], story.where(None, shift["incident"]["lies_in"])
    return f"{label(name, shift['group'])} {story.VERBS[shift['moved']]}{place}"


def _size(shift: Mapping[str, Any]) -> str:
    if not (estimate := shift["incident"]["estimate"]) or shift["moved"] == "changed":
        return f"At least {shift['distance_lower']:.0%} of replies differ."
    return (
        "A gate stops when the pairs look worst. Allowing for that, the change is "
        f"{story.size(Estimate(**estimate))}."
    )


def _scores(shift: Mapping[str, Any], example: Mapping[str, Any]) -> str:
    x, y = example["reference_score"], example["candidate_score"]
    if shift["vector"] or shift["unit"] == "rounds":
        return ""
    return f", where the reference scored {figure(x)} and the candidate {figure(y)}"


def notes(found: GateFindings) -> list[str]:
    said = [f"{n:,} replies got no score for {name}." for name, n in found.unscored.items()]
    if found.ties:
        said.append(f"{found.ties:,} pairs were ties: both sides rejected their prompts alike.")
    if found.follow_up_pairs:
        said.append(f"{found.follow_up_pairs:,} pairs were follow-ups.")
    doubts = filter(None, [found.follow_ups_off, *found.warnings])
    return said + [f"Note that {doubt}." for doubt in doubts]


def cost(found: GateFindings) -> str:
    about = "about " * any(own.estimated for own in found.spent.values())
    amount = f"{found.calls:,} calls and {about}{found.tokens:,} tokens"
    if found.dollars is not None:
        return f"{amount}, for {about}{_dollars(found.dollars)}."
    return f"{amount}. For dollars, give each endpoint a price."


def spending(found: GateFindings) -> Table:
    def row(side: str, own: Spent) -> list[str]:
        counts = (f"{n:,}" for n in (own.calls, own.prompt_tokens, own.completion_tokens))
        return [side, *counts, "unknown" if own.dollars is None else f"${own.dollars:,.4f}"]

    columns = ["side", "calls", "prompt tokens", "completion tokens", "dollars"]
    return Table(columns, [row(*own) for own in found.spent.items()])


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def losses(found: GateFindings) -> Table:
    rows = [
        [side, reason, kind, f"{count:,} of {found.requests.get(side, 0):,}"]
        for side, kinds in found.failures.items()
        for kind, reasons in kinds.items()
        for reason, count in reasons.items()
    ]
    return Table(["side", "failed with", "counted as", "requests"], rows)
