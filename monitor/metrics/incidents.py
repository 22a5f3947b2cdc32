"""The figures of open incidents, for Prometheus's own alerts and for Grafana."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from monitor.domain.links import Links
from monitor.domain.messages import SIDES
from monitor.domain.status import PolicyStatus

# Name: help, and the labels after `policy` and `behavior`.
_FAMILIES = {
    "info": (
        "What an open incident is about.",
        ("incident", "group", "moved", "unit", "side", "since", "url"),
    ),
    "mean": ("A side's estimated mean score since the onset.", ("side",)),
    "change": ("The estimated change of the mean, and its 95% interval.", ("bound",)),
    "onset_timestamp_seconds": ("When the change began, by estimate.", ()),
}


def series(policies: Sequence[PolicyStatus], links: Links) -> Iterator[Metric]:
    """Only one of a behavior's incidents has figures: one that is still broken before one that
    looks repaired, and then the newest that is firing, so that a new alert finds its own."""
    labels = ["policy", "behavior", "incident", "group", "severity", "url"]
    text = "1 while an open incident's alert fires, and 0 once it is acknowledged."
    firing = GaugeMetricFamily("shiftwatch_incident_firing", text, labels=labels)
    families = {
        name: GaugeMetricFamily(
            f"shiftwatch_incident_{name}", text, labels=["policy", "behavior", *labels]
        )
        for name, (text, labels) in _FAMILIES.items()
    }
    for policy in policies:
        in_order = sorted(
            policy.incidents, key=lambda i: (not i.repaired, i.state == "firing", i.number)
        )
        for one in in_order:
            about = [str(one.number), one.group or "", one.severity, f"{links.pages}/{one.path}"]
            firing.add_metric([policy.name, one.behavior, *about], one.state == "firing")
        for own in {incident.behavior: incident for incident in in_order}.values():
            key, estimate = [policy.name, own.behavior], own.estimate
            unit = "" if not estimate else "share" if estimate.share else estimate.unit
            side, since = SIDES[not own.of_reference], "start" if own.from_start else "onset"
            about = [str(own.number), own.group or "", own.moved, unit, side, since]
            about.append(f"{links.pages}/{own.path}")
            families["info"].add_metric([*key, *about], 1)
            families["onset_timestamp_seconds"].add_metric(key, own.began_at)
            if estimate:
                for side in SIDES:
                    families["mean"].add_metric([*key, side], getattr(estimate, side))
                for bound, value in zip(("estimate", "low", "high"), estimate[2:5], strict=True):
                    families["change"].add_metric([*key, bound], value)
    yield from (firing, *families.values())
