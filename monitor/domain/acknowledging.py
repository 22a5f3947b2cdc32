"""Commands, routes and pages share these rules for acknowledging alerts and accepting a model."""

from typing import Literal

from monitor.domain import sentences
from monitor.domain.errors import InputError
from monitor.domain.incidents import Incident, by_urgency
from monitor.domain.status import PolicyStatus


class SeveralFiring(InputError):
    """This error lists the firing `incidents`, so that a person can say which they have seen."""

    def __init__(self, policy: str, incidents: list[Incident]) -> None:
        self.incidents = sorted(incidents, key=by_urgency)
        lines = (
            f"\n  {incident.number}. {sentences.what(incident)}" for incident in self.incidents
        )
        problem = f"{policy} has {len(incidents)} alerts firing, so none was resolved:"
        super().__init__(problem + "".join(lines))


def chosen_incidents(status: PolicyStatus, which: int | Literal["all"] | None) -> list[Incident]:
    """Return the firing incidents that an acknowledgment is for."""
    firing = [incident for incident in status.incidents if incident.state == "firing"]
    if which is None and len(firing) > 1:
        raise SeveralFiring(status.name, firing)
    if not isinstance(which, int):
        return firing
    if which not in (numbers := sorted(incident.number for incident in status.incidents)):
        known = f"use {' or '.join(map(str, numbers))}" if numbers else "it has none"
        raise InputError(f"{status.name} has no open incident {which}; {known}")
    return [incident for incident in firing if incident.number == which]


def restart_warnings(status: PolicyStatus, reference: str) -> list[str]:
    """Return sentences on what is discarded by accepting the model and restarting the test."""
    notes = [
        f"Replies still differ: {sentences.what(incident)}"
        for incident in status.incidents
        if not (incident.calm_since or incident.recovered_at) or incident.covers
    ]
    if reference == "history":
        names = ", ".join(behavior.name for behavior in status.epoch.behaviors)
        notes.append(
            f"It discards all that is known of how the model behaved: the history of {names}."
        )
    elif reference == "past":
        notes.append(f"It discards the {status.banked or 0:,} replies from the model's past.")
    else:
        queued = status.traffic.total("queued") if status.traffic else 0
        rows = f" and {queued:,} queued rows" * bool(queued)
        notes.append(f"It discards the evidence of {status.epoch.pairs:,} pairs{rows}.")
        if not (status.traffic and status.traffic.lag):
            return [
                *notes,
                "If the two sides still differ, the shift is found again and pages again.",
            ]
    return [*notes, "The model as it is now becomes the standard, even if it is broken."]
