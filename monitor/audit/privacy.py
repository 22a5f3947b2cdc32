"""A round's result without the text that its policy keeps private."""

from dataclasses import replace

from monitor.config.policy import Privacy
from monitor.domain.probes import Failure, Outcome, Reply
from monitor.domain.status import without_detail
from monitor.store.rounds import RoundResult

WITHHELD = "[withheld]"


def redact(result: RoundResult, privacy: Privacy) -> RoundResult:
    """Alerts are stored, so what stays out of the store stays out of them. Servers' error
    messages go too, since they may quote a reply."""
    if privacy.open:
        return result
    alerts = [replace(a, evidence={**a.evidence, "examples": []}) for a in result.alerts]
    result = replace(result, alerts=alerts, error=without_detail(result.error))
    if privacy.text_in_store:
        return result
    pairs = [
        replace(pair, reference=_bare(pair.reference), candidate=_bare(pair.candidate))
        for pair in result.pairs
    ]
    return replace(result, pairs=pairs)


def _bare(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Failure):
        return replace(outcome, detail="")
    assert isinstance(outcome, Reply)
    return replace(outcome, text=WITHHELD, reasoning=None, tool_calls=(), logprobs=(), id=None)
