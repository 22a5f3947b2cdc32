"""What a round hands to its commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from monitor.domain.alerts import Alert
from monitor.domain.evidence import Evidence
from monitor.domain.probes import Pair
from monitor.domain.status import BehaviorStatus, Fault, Idle, Setback, Spend
from monitor.store.bank import Entry


@dataclass(frozen=True)
class Bets:
    """
    Attributes:
        pairs: Those that were bet on, in the order drawn and with their scores.
        state: The test's new state, or None if no pair reached it.
        lost: By behavior, the scores that were bet on at their worst case.
    """

    pairs: Sequence[Pair] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    state: bytes | None = None
    lost: Mapping[str, int] = field(default_factory=dict)
    setback: Setback | None = None

    def advance(self, behavior: BehaviorStatus) -> BehaviorStatus:
        evidence = self.evidence.get(behavior.name, behavior.evidence)
        return behavior.after(evidence, self.lost.get(behavior.name, 0))


@dataclass(frozen=True)
class RoundHealth:
    """
    Attributes:
        empty: The test got nothing of use; None if nothing was asked for it.
        probe: The round only tried whether a fault is mended.
        fault: What to probe, if the round was empty.
        missing: Of the pairs drawn, the share that lacked a reply or a score.
        first_losses: Each side's share of first attempts that were lost, if both made any.
    """

    empty: bool | None = True
    idle: Idle | None = None
    probe: bool = False
    error: str | None = None
    fault: Fault | None = None
    missing: float = 0.0
    first_losses: tuple[float, float] | None = None


@dataclass(frozen=True)
class BankChange:
    """The `deposits` go in. Then all that was banked from `discard_since` on goes out."""

    source: str | None = None
    deposits: Sequence[Entry] = ()
    discard_since: float | None = None


@dataclass(frozen=True)
class Conclusion:
    """
    Attributes:
        counts: Additions to the policy's totals.
        spend: The correction to what was reserved.
        changed_since: If a behavior fired: replies from then on may be the changed model's.
        evidence_from: The first position of the pairs that retention must spare.
        recovered: Every behavior that fired is within its tolerance again, so the epoch ends.
    """

    policy: str
    epoch: int
    number: int
    finished_at: float
    health: RoundHealth = field(default_factory=RoundHealth)
    bank: BankChange = field(default_factory=BankChange)
    counts: Mapping[str, float] = field(default_factory=dict)
    spend: Spend = field(default_factory=Spend)
    bets: Bets = field(default_factory=Bets)
    alerts: Sequence[Alert] = ()
    changed_since: float | None = None
    evidence_from: int | None = None
    recovered: bool = False
