"""What sources share whose references are stored replies."""

from collections.abc import Sequence
from dataclasses import replace

from monitor.domain.messages import Failure, Pair, Reply, is_dropped
from monitor.domain.reasoning import tidy
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources.base import Paired, Source
from monitor.store.bank import BankEntry


class BankedSource(Source):
    bank: str

    def __init__(self, loaded: LoadedPolicy) -> None:
        super().__init__(loaded)
        self._loaded = loaded

    def _current(self, claimed: Sequence[BankEntry]) -> list[BankEntry]:
        """Give each entry its prompt as it is now, which may have other tags or another answer."""
        found = []
        for entry in claimed:
            same = self._loaded.requests.get(entry.prompt.request_key, [entry.prompt])
            known = any(prompt.key == entry.prompt.key for prompt in same)
            found.append(
                entry if known else replace(entry, prompt=same[(entry.id or 0) % len(same)])
            )
        return found

    def pair_up(self, claimed: Sequence[BankEntry], asked: Sequence[Pair], now: float) -> Paired:
        # A banked reply is read as a fresh one is, whichever release stored it.
        stored = (tidy(e.outcome) if isinstance(e.outcome, Reply) else e.outcome for e in claimed)
        pairs = [replace(pair, reference=x) for pair, x in zip(asked, stored, strict=False)]
        if all(isinstance(pair.candidate, Failure) for pair in asked):
            # A bank holds nothing of an outage, so the candidate's does not count against it.
            return Paired(pairs, ())
        # A lost reply is banked too, and later takes its worst case.
        fresh = (pair for pair in asked[len(claimed) :] if not is_dropped(pair.candidate))
        return Paired(pairs, pairs, [BankEntry(pair.prompt, pair.candidate, now) for pair in fresh])
