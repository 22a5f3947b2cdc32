"""An incident in words. Alerts, pages, reports and `status` all use these sentences."""

from monitor.domain.incidents import Estimate, Incident, Moved
from monitor.domain.numbers import percent
from monitor.domain.text import one_line
from monitor.domain.times import minute

VERBS = {"up": "went up", "down": "went down", "changed": "changed"}


def level(estimate: Estimate, value: float) -> str:
    """An estimate is rounded already, so all of its digits are shown."""
    return f"{100 * value:z.10g}%" if estimate.share else f"{value:z,.10g}"


def _unit(estimate: Estimate) -> str:
    return " points" if estimate.share else f" {estimate.unit}".rstrip()


def levels(estimate: Estimate) -> tuple[str, str]:
    """The reference's, and the candidate's with the unit."""
    new = level(estimate, estimate.candidate) + ("" if estimate.share else _unit(estimate))
    return level(estimate, estimate.reference), new


def size(estimate: Estimate) -> str:
    """The change and its interval."""
    scale = 100 if estimate.share else 1
    change, low, high = (f"{scale * own:+,.10g}" if own else "0" for own in estimate[2:5])
    return f"{change}{_unit(estimate)} (95% interval {low} to {high})"


def what_changed(
    behavior: str, group: str | None, moved: Moved, estimate: Estimate | None, distance: float
) -> str:
    """One plain sentence."""
    text = f"{behavior} {VERBS[moved]}"
    where = "" if group is None else f" in the group {one_line(group, 60)}"
    if estimate and moved != "changed":
        old, new = levels(estimate)
        return f"{text} from {old} to {new}{where}."
    differ = f": at least {percent(distance)} of replies differ" if distance else ""
    return f"{text}{where}{differ}{', with no clear move of the mean' if estimate else ''}."


def what(incident: Incident) -> str:
    own = incident
    if own.of_reference and own.estimate and own.moved != "changed":
        (new, usual), verb = levels(own.estimate), "fell" if own.moved == "up" else "rose"
        where = "" if own.group is None else f" in the group {one_line(own.group, 60)}"
        other = f"and the candidate's stays at {usual}"
        return f"The reference's {own.behavior} {verb} to {new}{where}, {other}."
    return what_changed(own.behavior, own.group, own.moved, own.estimate, own.distance_lower)


def when(incident: Incident) -> str:
    if incident.from_start:
        return f"It was there when testing began, at {minute(incident.began_at)}."
    return f"It began about {minute(incident.began_at)}."


def version(incident: Incident) -> str:
    """Empty if the servers said nothing of their versions."""
    if own := incident.version:
        return (
            f"The version that the {own.side} reports changed near the onset, at "
            f"{minute(own.at)}: {own.old} became {own.new}."
        )
    known = incident.versions_known and not incident.from_start
    return "No reported version changed near the onset." if known else ""


def now(incident: Incident) -> str:
    """What has happened since the alert, if anything."""
    if incident.ended_at:
        return ""
    if incident.recovered_at:
        return f"It is within tolerance again since {minute(incident.recovered_at)}."
    if incident.calm_since:
        return f"Replies look as they did before, since about {minute(incident.calm_since)}."
    back = (
        f"It stopped, and came back about {minute(incident.back_at)}." if incident.back_at else ""
    )
    if not (own := incident.lately):
        return back
    old, new = levels(own)
    against = "" if incident.history else f", against {old} for the reference"
    return f"{back} Lately it is at {new}{against}.".strip()


def summary(incident: Incident) -> str:
    estimate = incident.estimate
    amount = f"The change is {size(estimate)}." if estimate and incident.moved != "changed" else ""
    return " ".join(
        filter(None, [what(incident), amount, when(incident), version(incident), now(incident)])
    )
