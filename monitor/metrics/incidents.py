"""This module exports the figures of open incidents, for Prometheus's rules and for Grafana."""

from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from monitor.domain.incidents import Incident
from monitor.domain.links import Links
from monitor.domain.messages import SIDES
from monitor.domain.status import PolicyStatus


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    labels = ("policy", "behavior", *labels)
    return GaugeMetricFamily(f"shiftwatch_incident_{name}", text, labels=labels)


def _priority(incident: Incident) -> tuple[bool, bool, int]:
    return not incident.repaired, incident.state == "firing", incident.number


def series(policies: Sequence[PolicyStatus], links: Links) -> Iterator[Metric]:
    """Yield the series of open incidents. Of a behavior's incidents, only the one with the highest
    `_priority` has figures, so that a new alert is shown with its own."""
    text = "1 while an open incident's alert fires, and 0 once it is acknowledged."
    firing = _gauge("firing", text, "incident", "group", "severity", "url")
    labels = "incident", "group", "moved", "unit", "side", "since", "url"
    info = _gauge("info", "What an open incident is about.", *labels)
    means = _gauge("mean", "A side's estimated mean score since the onset.", "side")
    change = _gauge("change", "The estimated change of the mean, and its 95% interval.", "bound")
    onset = _gauge("onset_timestamp_seconds", "When the change began, by estimate.")
    for policy in policies:
        in_order = sorted(policy.incidents, key=_priority)
        for incident in in_order:
            url = f"{links.pages}/{incident.path}"
            about = [str(incident.number), incident.group or "", incident.severity, url]
            firing.add_metric([policy.name, incident.behavior, *about], incident.state == "firing")
        for lead in {incident.behavior: incident for incident in in_order}.values():
            key, estimate = [policy.name, lead.behavior], lead.estimate
            unit = "" if not estimate else "share" if estimate.share else estimate.unit
            side, since = SIDES[not lead.of_reference], "start" if lead.from_start else "onset"
            about = [str(lead.number), lead.group or "", lead.moved, unit, side, since]
            info.add_metric([*key, *about, f"{links.pages}/{lead.path}"], 1)
            onset.add_metric(key, lead.began_at)
            if estimate:
                for side in SIDES:
                    means.add_metric([*key, side], getattr(estimate, side))
                for bound, value in zip(("estimate", "low", "high"), estimate[2:5], strict=True):
                    change.add_metric([*key, bound], value)
    yield from (firing, info, means, change, onset)
