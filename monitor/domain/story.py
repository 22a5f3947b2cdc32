"""An incident in words. Alerts, pages, reports and `status` all use these sentences."""

from monitor.domain.incidents import Estimate, Incident, Moved
from monitor.domain.numbers import percent
from monitor.domain.text import one_line
from monitor.domain.times import minute

_VERBS = {"up": "went up", "down": "went down", "changed": "changed"}


def level(estimate: Estimate, value: float) -> str:
    """An estimate is rounded already, so all of its digits are shown."""
    return f"{100 * value:z.10g}%" if estimate.share else f"{value:z,.10g}"


def size(estimate: Estimate) -> str:
    """The change and its interval."""
    scale, unit = (100, " points") if estimate.share else (1, "")
    change, low, high = (f"{scale * own:+,.10g}" if own else "0" for own in estimate[2:5])
    return f"{change}{unit} (95% interval {low} to {high})"


def what_changed(
    behavior: str, group: str | None, moved: Moved, estimate: Estimate | None, distance: float
) -> str:
    """One plain sentence."""
    text = f"{behavior} {_VERBS[moved]}"
    where = "" if group is None else f" in the group {one_line(group, 60)}"
    if estimate and moved != "changed":
        old, new = level(estimate, estimate.reference), level(estimate, estimate.candidate)
        return f"{text} from {old} to {new}{where}."
    differ = f": at least {percent(distance)} of replies differ" if distance else ""
    return f"{text}{where}{differ}{', with no clear move of the mean' if estimate else ''}."


def what(incident: Incident) -> str:
    own = incident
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


def summary(incident: Incident) -> str:
    estimate = incident.estimate
    amount = f"The change is {size(estimate)}." if estimate and incident.moved != "changed" else ""
    return " ".join(filter(None, [what(incident), amount, when(incident), version(incident)]))
