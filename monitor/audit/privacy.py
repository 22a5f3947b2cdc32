"""A round's result without the text that its policy keeps private."""

from dataclasses import replace

from monitor.config.policy import Privacy
from monitor.domain.probes import WITHHELD, Failure, Outcome, Prompt, Reply
from monitor.domain.status import without_detail
from monitor.store.conclusion import Conclusion


def redact(result: Conclusion, privacy: Privacy) -> Conclusion:
    """Alerts are stored, so what stays out of the store stays out of them. Servers' error
    messages go too, since they may quote a reply."""
    if privacy.open:
        return result
    alerts = [replace(a, evidence={**a.evidence, "examples": []}) for a in result.alerts]
    health = replace(result.health, error=without_detail(result.health.error))
    bare = (
        replace(
            p, prompt=unlogged(p.prompt), reference=_bare(p.reference), candidate=_bare(p.candidate)
        )
        for p in result.bets.pairs
    )
    bets = result.bets if privacy.text_in_store else replace(result.bets, pairs=list(bare))
    return replace(result, alerts=alerts, health=health, bets=bets)


def unlogged(prompt: Prompt) -> Prompt:
    return replace(prompt, expected=prompt.labels, logged=None) if prompt.logged else prompt


def _bare(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Failure):
        return replace(outcome, detail="")
    assert isinstance(outcome, Reply)
    return replace(
        outcome, text=WITHHELD, reasoning=None, tool_calls=(), logprobs=(), id=None, extracted=()
    )
