"""What a round hands to its commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from monitor.domain.alerts import Alert
from monitor.domain.evidence import Evidence
from monitor.domain.groups import BehaviorFindings
from monitor.domain.incidents import Place
from monitor.domain.messages import Pair
from monitor.domain.sight import Looks
from monitor.domain.status import BehaviorStatus, Fault, Idle, RoundFailure, Spend
from monitor.domain.traffic import QueueChange
from monitor.domain.versions import Versions
from monitor.store.bank import BankEntry
from monitor.store.baselines import Baseline
from monitor.store.incidents import IncidentRecord


@dataclass(frozen=True)
class RoundBets:
    """
    Attributes:
        pairs: Those that were bet on, in the order drawn and with their scores.
        state: The test's new state, or None if no pair reached it.
        lost: By behavior, the scores that were bet on at their worst case. None for a
            follow-up, since losses are judged by scheduled rounds.
        evidence: By behavior, that of the whole. `findings` has all of its tests.
        histories: Those that the pairs added to, by their keys.
        looks: By behavior, what the round shows of whether its scorer can see.
        alpha: The epoch's.
    """

    pairs: Sequence[Pair] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    state: bytes | None = None
    lost: Mapping[str, int] | None = field(default_factory=dict)
    setback: RoundFailure | None = None
    findings: Mapping[str, BehaviorFindings] = field(default_factory=dict)
    histories: Mapping[str, bytes] = field(default_factory=dict)
    looks: Mapping[str, Looks] = field(default_factory=dict)
    alpha: float = 0.01

    def advance(self, behavior: BehaviorStatus) -> BehaviorStatus:
        """Return a behavior with its standings after these bets."""
        if not (findings := self.findings.get(name := behavior.name)):
            return behavior
        lost = None if self.lost is None else self.lost.get(name, 0)
        behavior = behavior.after(self.evidence[name], lost, findings).with_means(self.pairs)
        references = [x for p in self.pairs if (x := p.scores.get(name, (None,))[0]) is not None]
        looks = self.looks.get(name, Looks())
        return behavior.with_sight(behavior.sight.after(references, looks, self.alpha))


@dataclass(frozen=True)
class RoundHealth:
    """
    Attributes:
        empty: The test got nothing of use; None if nothing was asked for it.
        probe: The round only tried whether a fault is mended.
        fault: What to probe, if the round was empty.
        missing: Of the pairs drawn, the share that lacked a reply or a score.
        first_losses: Each side's share of first attempts that were lost, if both made any.
        follow_up: The pairs that it was to draw, if the round was a follow-up. It then says nothing
            about the watching, and if it was `empty`, no other follows it.
        unguarded: Sides whose replies a cache could replay unseen; None if nothing was learned.
    """

    empty: bool | None = True
    idle: Idle | None = None
    probe: bool = False
    error: str | None = None
    fault: Fault | None = None
    missing: float = 0.0
    first_losses: tuple[float, float] | None = None
    follow_up: int = 0
    unguarded: tuple[str, ...] | None = None


@dataclass(frozen=True)
class BankChange:
    """The `deposits` go in. Then all that was banked within the times of `discard` goes out."""

    source: str | None = None
    deposits: Sequence[BankEntry] = ()
    discard: Sequence[tuple[float, float]] = ()
    baseline: Baseline | None = None


@dataclass(frozen=True)
class Conclusion:
    """
    Attributes:
        counts: Additions to the policy's totals.
        spend: The correction to what was reserved.
        evidence_from: The first position of the pairs that retention must spare.
        recovered: The last open incident has recovered, so the epoch ends.
        lives: By name, the behaviors whose open tests may have changed.
        dossiers: Of the incidents that this round began or added to.
        context: Further pairs that retention must spare, which a new incident is compared with.
        versions: What the servers have reported, with this round.
        queue: Set if the policy takes traffic.
    """

    policy: str
    epoch: int
    number: int
    finished_at: float
    health: RoundHealth = field(default_factory=RoundHealth)
    bank: BankChange = field(default_factory=BankChange)
    counts: Mapping[str, float] = field(default_factory=dict)
    spend: Spend = field(default_factory=Spend)
    bets: RoundBets = field(default_factory=RoundBets)
    alerts: Sequence[Alert] = ()
    evidence_from: int | None = None
    recovered: bool = False
    lives: Mapping[str, BehaviorStatus] = field(default_factory=dict)
    dossiers: Sequence[IncidentRecord] = ()
    context: Sequence[Place] = ()
    versions: Versions | None = None
    queue: QueueChange | None = None

    @property
    def alarms(self) -> list[str | None]:
        """Return the behaviors for which the round raises a shift alert."""
        return [alert.behavior for alert in self.alerts if alert.kind == "shift"]
