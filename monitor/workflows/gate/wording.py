"""This module puts a gate's verdict into words and tables, for Markdown and for its report."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from monitor.alerts.wording import example_lines
from monitor.domain import sentences
from monitor.domain.episodes import ToolUse
from monitor.domain.groups import label
from monitor.domain.incidents import Estimate
from monitor.domain.numbers import figure
from monitor.domain.text import one_line
from monitor.pages import markdown as md
from monitor.workflows.gate.findings import BehaviorVerdict, GateFindings, Spent

MAX_SHOWN_SHIFTS = 4
"""More shifts with examples would not fit in a pull-request comment."""
_OPENINGS = {"pass": "Passed.", "shift": "Failed.", "undecided": "Undecided, which is no pass."}
_FAILURES = {"lost": "lost (counted at their worst)", "dropped": "dropped (left out of the test)"}


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


def markdown(findings: GateFindings) -> str:
    parts = [
        [f"## shiftwatch gate for {md.text(findings.policy)}: {findings.verdict}"],
        [f"**{_OPENINGS[findings.verdict]}** {md.text(headline(findings))}"],
        [md.text(compared(findings))],
        md.table(*behaviors(findings)),
    ]
    if remarks := notes(findings):
        parts.append([f"- {md.text(note)}" for note in remarks])
    for number, shift in enumerate(findings.shifts):
        parts += [[f"### {md.text(_title(shift))}"], [md.text(_size(shift))]]
        for index, example in enumerate(shift["examples"] * (number < MAX_SHOWN_SHIFTS), 1):
            lines = (f"{key + ':':<11}{text}" for key, text in example_lines(example, 200))
            parts += [[f"Example {index}{_scores(shift, example)}:"], md.block(lines)]
    parts += [["### Spent"], [md.text(cost(findings))], md.table(*spending(findings))]
    if (lost := losses(findings)).rows:
        parts += [["### Failed requests"], md.table(*lost)]
    meanings = [
        f"- {md.text(f'{name}: {text}.')}" for name, text in findings.scorers.items() if text
    ]
    parts += [["### How to read it"], [md.text(legend(findings))], meanings]
    return md.document(parts)


def without_verdict(policy: str, problem: str) -> str:
    heading = f"## shiftwatch gate for {md.text(policy)}: no data"
    return f"{heading}\n\n**There is no verdict, which is no pass:** {md.text(problem)}"


def compared(findings: GateFindings) -> str:
    prompts = f"{findings.prompts:,} prompt{'s' * (findings.prompts > 1)}"
    return (
        f"The candidate, {findings.models['candidate']}, was compared with the reference, "
        f"{findings.models['reference']}, on draws from {prompts}."
    )


def headline(findings: GateFindings) -> str:
    drawn = f" of the {findings.drawn:,} drawn" if findings.drawn > findings.pairs else ""
    return f"After {findings.pairs:,} pairs{drawn}, {findings.reason}."


def behaviors(findings: GateFindings) -> Table:
    """Return the table of behaviors, with those that fired first."""
    order = sorted(findings.behaviors.values(), key=lambda result: result.outcome != "shift")
    shifts = [shift["incident"] for shift in findings.shifts]
    places = {(shift["behavior"], group) for shift in shifts for group in shift["lies_in"]}
    rows = [row for behavior in order for row in _rows(behavior, places)]
    return Table(["behavior", "outcome", "reference", "candidate", "distance", "epsilon"], rows)


def _rows(behavior: BehaviorVerdict, places: Container[tuple[str, str]]) -> Iterator[list[str]]:
    """Yield a behavior's rows. A group that has fired gets a row, since the overall test may be
    within tolerance. So does each of the `places` in which the overall test's shift lies."""
    status, means = behavior.status, (behavior.mean_reference, behavior.mean_candidate)
    if status.group is not None and (group := status.leader):
        name, limit = (
            label(behavior.name, one_line(group.name, 40)),
            f"{status.in_units(status.group_epsilon or 0):g}",
        )
        outcome = f"SHIFT after {group.standing.detected_at:,} of its pairs"
        yield [name, outcome, *_levels(behavior, group.means[1:]), f"at least {limit}", limit]
    levels = _levels(behavior, means)
    yield [behavior.name, _outcome(behavior), *levels, bound(behavior), _tolerance(behavior)]
    for group in status.groups:
        if (behavior.name, group.name) in places and group.name != status.group:
            name = label(behavior.name, one_line(group.name, 40))
            yield [name, "has most of the shift", *_levels(behavior, group.means[1:]), "", ""]


def legend(findings: GateFindings) -> str:
    return (
        "A pair is both sides' replies to one prompt, and the table has their mean scores. The "
        "distance is a bound on the share of replies that moved in the watched direction, or for a "
        "tolerance in the mean, on the change in that. A "
        "behavior is within tolerance once its distance is shown to be below epsilon. "
        f"Each bound is wrong with a chance of at most {100 * findings.alpha:g}%."
    )


def _outcome(behavior: BehaviorVerdict) -> str:
    status = behavior.status
    if behavior.outcome == "shift":
        shift = f"SHIFT after {status.evidence.detected_at:,} {status.unit}"
        return shift if status.standing_of(None).shifted else "not shown to have shifted overall"
    if status.clearable:
        return status.note or f"undecided after {status.evidence.pairs:,} {status.unit}"
    return status.note or "no shift seen, but cannot be shown to be within tolerance"


def _levels(behavior: BehaviorVerdict, means: Iterable[float | None]) -> Iterator[str]:
    return (level(behavior, mean) for mean in means)


def level(behavior: BehaviorVerdict, mean: float | None) -> str:
    return "" if mean is None else f"{mean:.1%}" if behavior.share else figure(mean)


def bound(behavior: BehaviorVerdict) -> str:
    low, high = behavior.distance_lower, behavior.distance_upper
    if high is None:
        return f"at least {low:g}" if low else ""
    return f"{low:g} to {high:g}" if low else f"below {high:g}"


def _tolerance(behavior: BehaviorVerdict) -> str:
    status = behavior.status
    way = "" if status.direction == "any" else f" {status.direction}"
    in_group = (
        f"; {status.in_units(status.group_epsilon or 0):g} in a group" if status.groups else ""
    )
    return status.tolerance_note + way + in_group


def _title(shift: Mapping[str, Any]) -> str:
    name, place = shift["incident"]["behavior"], sentences.where(None, shift["incident"]["lies_in"])
    return f"{label(name, shift['group'])} {sentences.VERBS[shift['moved']]}{place}"


def _size(shift: Mapping[str, Any]) -> str:
    if shift["scorer"] == "tool_mix" and (tools := shift["incident"].get("tools")):
        return f"{ToolUse(**tools[0])}."
    if shift.get("of") and not shift["incident"]["estimate"]:
        return f"The mean has moved by at least {shift['distance_lower']:g}."
    if not (estimate := shift["incident"]["estimate"]) or shift["moved"] == "changed":
        return f"At least {shift['distance_lower']:.0%} of replies differ."
    return f"Corrected for stopping early, the change is {sentences.size(Estimate(**estimate))}."


def _scores(shift: Mapping[str, Any], example: Mapping[str, Any]) -> str:
    x, y = example["reference_score"], example["candidate_score"]
    if shift["vector"] or shift["unit"] == "rounds":
        return ""
    return f", where the reference scored {figure(x)} and the candidate {figure(y)}"


def notes(findings: GateFindings) -> list[str]:
    lines = [f"{n:,} replies got no score for {name}." for name, n in findings.unscored.items()]
    if findings.ties:
        lines.append(f"{findings.ties:,} pairs were ties: both sides rejected their prompts alike.")
    if findings.follow_up_pairs:
        lines.append(f"{findings.follow_up_pairs:,} pairs were follow-ups.")
    warnings = filter(None, [findings.follow_ups_off, *findings.warnings])
    return lines + [f"Note that {warning}." for warning in warnings]


def cost(findings: GateFindings) -> str:
    about = "about " * any(side.estimated for side in findings.spent.values())
    amount = f"{findings.calls:,} calls and {about}{findings.tokens:,} tokens"
    if findings.dollars is not None:
        return f"{amount}, for {about}{_dollars(findings.dollars)}."
    return f"{amount}. For dollars, give each endpoint a price."


def spending(findings: GateFindings) -> Table:
    def row(side: str, spent: Spent) -> list[str]:
        counts = (f"{n:,}" for n in (spent.calls, spent.prompt_tokens, spent.completion_tokens))
        return [side, *counts, "unknown" if spent.dollars is None else f"${spent.dollars:,.4f}"]

    columns = ["side", "calls", "prompt tokens", "completion tokens", "dollars"]
    return Table(columns, [row(side, spent) for side, spent in findings.spent.items()])


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.4f}"


def losses(findings: GateFindings) -> Table:
    rows = [
        [side, reason, _FAILURES[kind], f"{count:,} of {findings.requests.get(side, 0):,}"]
        for side, kinds in findings.failures.items()
        for kind, reasons in kinds.items()
        for reason, count in reasons.items()
    ]
    return Table(["side", "failed with", "treated as", "requests"], rows)
