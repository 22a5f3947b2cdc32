"""Alerts, and their places in the outbox."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from monitor.domain.status import AlertKind, Severity, timestamp


@dataclass(frozen=True)
class Alert:
    """One incident. Its firing and its resolved message share the `id`."""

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
    """Its page. Added when it is sent, since the daemon's address may change."""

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
            "policy": self.policy,
            "behavior": self.behavior,
            "epoch": self.epoch,
            "summary": self.summary,
            "fired_at": timestamp(self.fired_at),
            "resolved_at": timestamp(self.resolved_at),
            "reason": self.reason,
            **self.evidence,
        }


@dataclass(frozen=True)
class Delivery:
    """A message owed to one receiver."""

    id: int
    route: str
    alert: Alert
