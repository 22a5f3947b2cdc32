from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from monitor.domain import sentences
from monitor.domain.behavior import Severity
from monitor.domain.incidents import Incident
from monitor.domain.status import PRIVATE, AlertKind
from monitor.domain.times import timestamp


@dataclass(frozen=True)
class Alert:
    """An `Alert` is sent when it fires and again when it is resolved, both times with its `id`."""

    id: str
    kind: AlertKind
    policy: str
    epoch: int
    behavior: str | None
    summary: str
    fired_at: float
    evidence: Mapping[str, Any] = field(default_factory=dict)
    resolved_at: float | None = None
    reason: str | None = None
    severity: Severity = "page"
    url: str | None = None
    """The policy's page is added when the alert is sent, since the daemon's address may change."""
    incident_url: str | None = None
    note: str | None = None
    """The person who resolved the alert wrote this note."""

    @property
    def link(self) -> str | None:
        return self.incident_url or self.url

    def with_incident(self, incident: Incident) -> "Alert":
        """Return the alert with the incident's latest summary and figures."""
        summary = f"{self.policy.partition(PRIVATE)[0]}: {sentences.summary(incident)}"
        figures = {"incident": incident.to_json(), "moved": incident.moved}
        return replace(self, summary=summary, evidence={**self.evidence, **figures})

    def with_links(self, base_url: str) -> "Alert":
        """Return the alert with links to the pages under `base_url`."""
        url, incident = f"{base_url}/policies/{self.policy}", self.evidence.get("incident")
        incident_url = f"{url}/incidents/{incident['number']}" if incident else None
        url += f"?epoch={self.epoch}" if self.epoch else ""
        return replace(self, url=url, incident_url=incident_url)

    def without_text(self) -> "Alert":
        evidence = {key: value for key, value in self.evidence.items() if key != "examples"}
        return replace(self, evidence=evidence)

    @property
    def status(self) -> Literal["firing", "resolved"]:
        return "firing" if self.resolved_at is None else "resolved"

    def to_json(self) -> dict[str, Any]:
        """Return the body of a webhook."""
        return {
            "id": self.id,
            "kind": self.kind,
            "status": self.status,
            "severity": self.severity,
            "url": self.url,
            "incident_url": self.incident_url,
            "policy": self.policy,
            "behavior": self.behavior,
            "epoch": self.epoch,
            "summary": self.summary,
            "fired_at": timestamp(self.fired_at),
            "resolved_at": timestamp(self.resolved_at),
            "reason": self.reason,
            "note": self.note,
            **self.evidence,
        }


@dataclass(frozen=True)
class Delivery:
    """A `Delivery` is a message that is owed to one receiver."""

    id: int
    route: str
    alert: Alert
