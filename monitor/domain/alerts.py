"""Alerts, and their places in the outbox."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from monitor.domain import story
from monitor.domain.incidents import Incident
from monitor.domain.status import PRIVATE, AlertKind, Severity, timestamp


@dataclass(frozen=True)
class Alert:
    """Its firing and its resolved message share the `id`."""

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
    """Its policy's page. Added when it is sent, since the daemon's address may change."""
    incident_url: str | None = None
    note: str | None = None
    """What the person wrote who resolved it."""

    @property
    def link(self) -> str | None:
        return self.incident_url or self.url

    def telling(self, incident: Incident) -> "Alert":
        """With that incident's figures."""
        summary = f"{self.policy.partition(PRIVATE)[0]}: {story.summary(incident)}"
        figures = {"incident": incident.to_json(), "moved": incident.moved}
        return replace(self, summary=summary, evidence={**self.evidence, **figures})

    def under(self, base_url: str) -> "Alert":
        """With its links."""
        url, incident = f"{base_url}/policies/{self.policy}", self.evidence.get("incident")
        own = f"{url}/incidents/{incident['number']}" if incident else None
        return replace(self, url=url + f"?epoch={self.epoch}" * bool(self.epoch), incident_url=own)

    def without_text(self) -> "Alert":
        return replace(self, evidence={k: v for k, v in self.evidence.items() if k != "examples"})

    @property
    def status(self) -> Literal["firing", "resolved"]:
        return "firing" if self.resolved_at is None else "resolved"

    def to_json(self) -> dict[str, Any]:
        """The body of a webhook."""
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
    """A message owed to one receiver."""

    id: int
    route: str
    alert: Alert
