"""These records are what a round hands to its commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from monitor.domain.alerts import Alert
from monitor.domain.behavior import BehaviorStatus
from monitor.domain.blindness import RoundChecks
from monitor.domain.evidence import Evidence
from monitor.domain.groups import BehaviorFindings
from monitor.domain.incidents import Place
from monitor.domain.messages import Pair
from monitor.domain.status import Fault, Idle, RoundFailure, Spend
from monitor.domain.traffic import QueueChange
from monitor.domain.versions import Versions
from monitor.store.bank import BankEntry
from monitor.store.baselines import Baseline
from monitor.store.incidents import IncidentRecord


@dataclass(frozen=True)
class RoundBets:
    """`RoundBets` holds the pairs that were bet on, in the order drawn, and what came of them.

    Attributes:
        evidence: Each behavior's overall test. `findings` has all of its tests.
        state: The test's new state, or None if no pair reached it.
        lost: By behavior, the number of scores that were counted at their worst. It is None for a
            follow-up, since losses are judged by scheduled rounds.
        histories: The histories and memories that the pairs added to, by their keys.
        checks: By behavior, what the round shows of whether its scorer could see a shift.
        joined: Whether newly learned prompts have joined a paired test, which ends the epoch.
    """

    pairs: Sequence[Pair] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    state: bytes | None = None
    lost: Mapping[str, int] | None = field(default_factory=dict)
    failure: RoundFailure | None = None
    findings: Mapping[str, BehaviorFindings] = field(default_factory=dict)
    histories: Mapping[str, bytes] = field(default_factory=dict)
    checks: Mapping[str, RoundChecks] = field(default_factory=dict)
    alpha: float = 0.01
    joined: bool = False

    def advance(self, behavior: BehaviorStatus) -> BehaviorStatus:
        """Return a behavior with its standings after these bets."""
        if not (findings := self.findings.get(name := behavior.name)):
            return behavior
        lost = None if self.lost is None else self.lost.get(name, 0)
        behavior = behavior.after(self.evidence[name], lost, findings).with_means(self.pairs)
        scores = (pair.scores[name] for pair in self.pairs if name in pair.scores)
        references = [x for x, _ in scores if x is not None]
        checks = self.checks.get(name, RoundChecks())
        behavior = replace(behavior, learned=checks.learned) if checks.learned else behavior
        return behavior.with_scorer_record(behavior.sight.after(references, checks, self.alpha))


@dataclass(frozen=True)
class RoundHealth:
    """`RoundHealth` says whether the round itself worked.

    Attributes:
        empty: Whether the test got nothing of use, or None if nothing was asked for it.
        trial: Whether the round only tried whether a fault is mended.
        fault: What a trial round should try, if this round was empty.
        missing: The share of the pairs drawn that lacked a reply or a score.
        first_losses: Each side's share of first attempts that were lost, if both made any.
        follow_up: The pairs that a follow-up was to draw. A follow-up says nothing about the
            policy's health, and if it was `empty`, no other follows it.
        unguarded: The sides whose replies a cache could replay unseen, or None if that is unknown.
        models: By side, the name of the model in each reply that has one.
    """

    empty: bool | None = True
    idle: Idle | None = None
    trial: bool = False
    error: str | None = None
    fault: Fault | None = None
    missing: float = 0.0
    first_losses: tuple[float, float] | None = None
    follow_up: int = 0
    unguarded: tuple[str, ...] | None = None
    models: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class BankChange:
    """A `BankChange` adds the `deposits`, and then removes all that was banked during `discard`."""

    source: str | None = None
    deposits: Sequence[BankEntry] = ()
    discard: Sequence[tuple[float, float]] = ()
    baseline: Baseline | None = None


@dataclass(frozen=True)
class Conclusion:
    """A `Conclusion` is all that a round stores.

    Attributes:
        counts: Additions to the policy's totals. `spend` corrects the budget that was reserved.
        evidence_from: The first position of the pairs that retention must spare. `context` has
            further ones, with which a new incident is compared.
        recovered: Whether the last open incident has recovered, which ends the epoch.
        changed_behaviors: By name, the behaviors whose open tests may have changed.
        incident_records: The incidents that this round began or added to.
        queue: The change to the queue, if the policy takes traffic.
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
    changed_behaviors: Mapping[str, BehaviorStatus] = field(default_factory=dict)
    incident_records: Sequence[IncidentRecord] = ()
    context: Sequence[Place] = ()
    versions: Versions | None = None
    queue: QueueChange | None = None
