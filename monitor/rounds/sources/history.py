"""With `history` there is no reference. Each reply is compared with what the test has learned of
the endpoint's earlier replies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from monitor.config.document import Place
from monitor.config.endpoint import RemoteSpec
from monitor.domain.messages import NO_REFERENCE, Failure, Outcome, Pair
from monitor.reading.errors import BUSY
from monitor.rounds.sources.prompted import Paired, PromptedSource
from monitor.store.bank import BankEntry

OUTAGE_REQUESTS = 4
"""A round is an outage only if at least this many requests all fail. Fewer may fail by chance, and
leaving those out would hide losses."""


def _is_busy(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.status in BUSY


class HistorySource(PromptedSource):
    calls_per_pair = 1
    no_gate = "a gate has no history to go by; use a live or a recorded reference"

    def classify_failures(self, asked: Sequence[Pair]) -> Sequence[Pair]:
        """Count a busy server's refusals as lost. A quota on tokens turns long prompts away, and
        there is no second side to cancel that out."""
        if self._is_outage(asked):
            return asked
        return [
            replace(pair, candidate=replace(pair.candidate, kind="lost"))
            if isinstance(pair.candidate, Failure) and _is_busy(pair.candidate)
            else pair
            for pair in asked
        ]

    def pair_up(self, claimed: Sequence[BankEntry], asked: Sequence[Pair], now: float) -> Paired:
        pairs = [replace(pair, reference=NO_REFERENCE) for pair in asked]
        if self._is_outage(asked):
            return Paired(pairs, ())
        # A request that was turned away is no attempt, as with any other reference.
        return Paired(pairs, [pair for pair in pairs if not _is_busy(pair.candidate)])

    def admit(self, pairs: Sequence[Pair], *, first: bool) -> list[Pair]:
        return [] if self._is_outage(pairs) else [pair for pair in pairs if not pair.dropped]

    def _is_outage(self, asked: Sequence[Pair]) -> bool:
        enough = len(asked) >= OUTAGE_REQUESTS
        return enough and all(isinstance(pair.candidate, Failure) for pair in asked)

    def warnings(self) -> Iterator[tuple[Place, str]]:
        for index, scorer in enumerate(self.scorers.values()):
            if isinstance(scorer.helper(), RemoteSpec):
                yield (
                    ("behaviors", index, "scorer"),
                    "asks a remote judge, whose own drift looks like the candidate's against a "
                    "history; pin the judge's version, or use a `past` reference",
                )
