"""This module removes the text that a policy keeps private, before anything is stored."""

from dataclasses import replace

from monitor.config.policy import Privacy
from monitor.domain.messages import WITHHELD, Failure, Outcome, Pair, Prompt
from monitor.domain.status import without_detail
from monitor.domain.traffic import PostedRow
from monitor.store.conclusion import Conclusion


def redact(result: Conclusion, privacy: Privacy) -> Conclusion:
    """Return a round's conclusion without private text. Alerts are stored too, so they lose their
    examples. Servers' error messages go as well, since they may quote a reply."""
    if privacy.may_quote:
        return result
    alerts = [replace(old, evidence={**old.evidence, "examples": []}) for old in result.alerts]
    health = replace(result.health, error=without_detail(result.health.error))
    bare = (_bare_pair(pair, posted=result.queue is not None) for pair in result.bets.pairs)
    bets = result.bets if privacy.text_in_store else replace(result.bets, pairs=list(bare))
    return replace(result, alerts=alerts, health=health, bets=bets)


def unlogged(prompt: Prompt) -> Prompt:
    """Return a prompt without the reply that it got in a log."""
    return replace(prompt, expected=prompt.labels, logged=None) if prompt.logged else prompt


def without_text(row: PostedRow) -> PostedRow:
    return row._replace(prompt=_withheld(row.prompt), outcome=_bare(row.outcome))


def _bare_pair(pair: Pair, *, posted: bool) -> Pair:
    """Remove a pair's replies, and also its prompts if they were `posted`, as users wrote those."""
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
    bare = replace(outcome, text=WITHHELD, reasoning=None, tool_calls=(), logprobs=(), id=None)
    return replace(bare, extracted=(), messages=())
