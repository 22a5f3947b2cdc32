"""A round's result without the text that its policy keeps private."""

from dataclasses import replace

from monitor.config.policy import Privacy
from monitor.domain.messages import WITHHELD, Failure, Outcome, Pair, Prompt, Reply
from monitor.domain.status import without_detail
from monitor.domain.traffic import PostedRow
from monitor.store.conclusion import Conclusion


def redact(result: Conclusion, privacy: Privacy) -> Conclusion:
    """Alerts are stored, so what stays out of the store stays out of them. Servers' error
    messages go too, since they may quote a reply."""
    if privacy.open:
        return result
    alerts = [replace(a, evidence={**a.evidence, "examples": []}) for a in result.alerts]
    health = replace(result.health, error=without_detail(result.health.error))
    bare = (_bare_pair(own, posted=result.queue is not None) for own in result.bets.pairs)
    bets = result.bets if privacy.text_in_store else replace(result.bets, pairs=list(bare))
    return replace(result, alerts=alerts, health=health, bets=bets)


def unlogged(prompt: Prompt) -> Prompt:
    return replace(prompt, expected=prompt.labels, logged=None) if prompt.logged else prompt


def without_text(row: PostedRow) -> PostedRow:
    return row._replace(prompt=_withheld(row.prompt), outcome=_bare(row.outcome))


def _bare_pair(pair: Pair, *, posted: bool) -> Pair:
    """A policy's own prompts are no secret. Those of traffic are its users' text."""
    return replace(
        pair,
        prompt=_withheld(pair.prompt) if posted else unlogged(pair.prompt),
        candidate_prompt=pair.candidate_prompt and _withheld(pair.candidate_prompt),
        reference=_bare(pair.reference),
        candidate=_bare(pair.candidate),
    )


def _withheld(prompt: Prompt) -> Prompt:
    return Prompt.of(WITHHELD, id=prompt.id, tags=prompt.tags)


def _bare(outcome: Outcome) -> Outcome:
    if isinstance(outcome, Failure):
        return replace(outcome, detail="")
    assert isinstance(outcome, Reply)
    return replace(
        outcome, text=WITHHELD, reasoning=None, tool_calls=(), logprobs=(), id=None, extracted=()
    )
