"""The bank is a table of stored replies. Two sources take their references from it, and use each
once."""

from collections.abc import Sequence
from dataclasses import replace

from monitor.domain.messages import Failure, Pair, Reply, is_dropped
from monitor.domain.reasoning import tidy
from monitor.rounds.sources.prompted import Paired, PromptedSource
from monitor.store.bank import BankEntry


class BankedSource(PromptedSource):
    bank: str

    def _with_current_prompts(self, claimed: Sequence[BankEntry]) -> list[BankEntry]:
        """Give each entry its prompt as it is now, which may have other tags or another answer."""
        entries = []
        for entry in claimed:
            same = self._loaded.requests.get(entry.prompt.request_key, [entry.prompt])
            known = any(prompt.key == entry.prompt.key for prompt in same)
            entries.append(
                entry if known else replace(entry, prompt=same[(entry.id or 0) % len(same)])
            )
        return entries

    def pair_up(self, claimed: Sequence[BankEntry], asked: Sequence[Pair], now: float) -> Paired:
        # A banked reply is tidied as a fresh one is, whichever release stored it.
        stored = (
            tidy(entry.outcome) if isinstance(entry.outcome, Reply) else entry.outcome
            for entry in claimed
        )
        pairs = [replace(pair, reference=x) for pair, x in zip(asked, stored, strict=False)]
        if all(isinstance(pair.candidate, Failure) for pair in asked):
            # A bank holds nothing of an outage, so the candidate's does not count against it.
            return Paired(pairs, ())
        # A lost reply is banked too, and later takes its worst case.
        fresh = (pair for pair in asked[len(claimed) :] if not is_dropped(pair.candidate))
        return Paired(pairs, pairs, [BankEntry(pair.prompt, pair.candidate, now) for pair in fresh])
