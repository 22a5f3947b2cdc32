"""This module puts an incident into the sentences that alerts, pages, reports and `status` use."""

from collections.abc import Sequence

from monitor.domain.groups import LATER
from monitor.domain.incidents import Estimate, Incident, Moved
from monitor.domain.numbers import percent
from monitor.domain.text import one_line
from monitor.domain.times import duration, minute

VERBS = {"up": "went up", "down": "went down", "changed": "changed"}
_OPENINGS = {
    "worse": "The shift of incident {} got worse: ",
    "back": "The shift of incident {} is back: ",
    "remains": "Part of the shift of incident {} remains: ",
}
_LISTED = 4


def places(tests: Sequence[str | None]) -> str:
    """Name some of a behavior's tests, as in "later turns and the groups a and b"."""
    groups = [one_line(name, 60) for name in tests if name is not None and name != LATER]
    if len(groups) > _LISTED:
        groups[_LISTED - 1 :] = [f"{len(groups) - _LISTED + 1} more"]
    named = ["all prompts together"] * (None in tests) + ["later turns"] * (LATER in tests)
    if groups:
        named.append(f"the group{'s' * (len(groups) > 1)} {_and(groups)}")
    return _and(named)


def _and(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def where(group: str | None, lies_in: Sequence[str] = ()) -> str:
    """Return the words that place a change, for the end of a sentence."""
    if group is not None:
        return f" in {places([group])}"
    return f", mostly in {places(lies_in)}" if lies_in else ""


def level(estimate: Estimate, value: float) -> str:
    """Format a value of an estimate with all of its digits, since it is rounded already."""
    return f"{100 * value:z.10g}%" if estimate.share else f"{value:z,.10g}"


def _unit(estimate: Estimate) -> str:
    return " points" if estimate.share else f" {estimate.unit}".rstrip()


def levels(estimate: Estimate) -> tuple[str, str]:
    """Return the reference's level, and the candidate's with the unit."""
    new = level(estimate, estimate.candidate) + ("" if estimate.share else _unit(estimate))
    return level(estimate, estimate.reference), new


def size(estimate: Estimate) -> str:
    """Return the change and its interval in words."""
    scale = 100 if estimate.share else 1
    change, low, high = (f"{scale * value:+,.10g}" if value else "0" for value in estimate[2:5])
    return f"{change}{_unit(estimate)} (95% interval {low} to {high})"


def amount(estimate: Estimate, of_reference: bool) -> str:
    """Say how large the change is. An estimate always sets the candidate against the reference."""
    return f"{'The candidate now differs by' if of_reference else 'The change is'} {size(estimate)}"


def what_changed(
    behavior: str,
    place: str,
    moved: Moved,
    estimate: Estimate | None,
    distance: float,
    *,
    of_reference: bool = False,
) -> str:
    """Return one plain sentence. `place` is from `where`."""
    subject = f"The reference's {behavior}" if of_reference else behavior
    text = f"{subject} {VERBS[moved]}"
    if estimate and moved != "changed":
        old, new = levels(estimate)
        if of_reference:
            verb = "fell" if moved == "up" else "rose"
            return f"{subject} {verb} to {old}{place}, and the candidate's stays at {new}."
        return f"{text} from {old} to {new}{place}."
    differ = f": at least {percent(distance)} of replies differ" if distance else ""
    return f"{text}{place}{differ}{', with no clear move of the mean' if estimate else ''}."


def what(incident: Incident) -> str:
    name, moved, estimate = incident.behavior, incident.moved, incident.estimate
    place = where(incident.group, incident.lies_in)
    distance, of_reference = incident.distance_lower * (not incident.of_mean), incident.of_reference
    text = what_changed(name, place, moved, estimate, distance, of_reference=of_reference)
    if incident.of_tools and incident.tools:
        text = f"{name} changed{place}. {incident.tools[0]}."
    return _OPENINGS.get(incident.kind, "").format(incident.follows) + text


def meaning(incident: Incident) -> str:
    """Say what an incident on one stream of traffic may be due to."""
    if not incident.lag:
        return ""
    days = {7 * 86400.0: "this time last week", 86400.0: "this time yesterday"}
    then = days.get(incident.lag, f"{duration(incident.lag)} ago")
    if incident.tallies is None:
        return f"The model changed since {then}, for the requests are the same as then."
    return f"Your traffic or your model changed since {then}. {incident.mix or ''}".strip()


def when(incident: Incident) -> str:
    if incident.from_start:
        return f"It was there when testing began, at {minute(incident.began_at)}."
    return f"It began about {minute(incident.began_at)}."


def version(incident: Incident) -> str:
    """Say whether a reported version changed near the onset, or nothing if none was reported."""
    if change := incident.version:
        return (
            f"The version that the {change.side} reports changed near the onset, at "
            f"{minute(change.at)}: {change.old} became {change.new}."
        )
    known = incident.versions_known and not incident.from_start
    return "No reported version changed near the onset." if known else ""


def now(incident: Incident) -> str:
    """Say what has happened since the alert, if anything."""
    if incident.ended_at:
        return ""
    covered, others = places(incident.covers), ""
    if incident.recovered_at or incident.calm_since:
        others = f"No recovery is shown yet in {covered}." if covered else ""
    elif covered:
        others = f"It also shows in {covered}."
    if why := incident.untestable:
        others += f" It can no longer be tested, since {why}, and so waits for a person."
    return f"{_course(incident)} {others.strip()}".strip()


def _course(incident: Incident) -> str:
    if incident.recovered_at:
        place = f" in {places([incident.group])}" * bool(incident.covers)
        return f"It is within tolerance again{place} since {minute(incident.recovered_at)}."
    if incident.calm_since:
        return f"Replies look as they did before, since about {minute(incident.calm_since)}."
    back = (
        f"It stopped, and came back about {minute(incident.back_at)}." if incident.back_at else ""
    )
    if not (lately := incident.lately):
        return back
    old, new = levels(lately)
    if incident.of_reference:
        return f"{back} Lately the reference is at {old}, against {new} for the candidate.".strip()
    against = "" if incident.history else f", against {old} for the reference"
    return f"{back} Lately it is at {new}{against}.".strip()


def summary(incident: Incident) -> str:
    estimate = incident.estimate if incident.moved != "changed" else None
    how_much = f"{amount(estimate, incident.of_reference)}." if estimate else ""
    parts = (
        what(incident),
        how_much,
        meaning(incident),
        when(incident),
        version(incident),
        now(incident),
    )
    return " ".join(filter(None, parts))
