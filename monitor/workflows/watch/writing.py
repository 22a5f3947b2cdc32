"""This module fits a schedule to a budget, and writes the policy's file."""

import json
import math
import re
from typing import Any, NamedTuple

from monitor.domain.errors import InputError
from monitor.domain.messages import Prompt
from monitor.workflows.watch.asking import Settings
from monitor.workflows.watch.choosing import PROMPT_TOKENS, WAVERING, Choice

DEFAULT_CALLS, FEWEST_CALLS = 200, 10
MONTH_DAYS = 31
_SCHEDULED_SHARE, _ROUND_PAIRS = 0.8, 16
_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 180, 240, 360, 480, 720, 1440)
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_PLAIN = re.compile(r"(?!(null|true|false)$)[a-z_][\w.-]*", re.ASCII | re.IGNORECASE)


class Allowance(NamedTuple):
    """An `Allowance` is a policy's `budget`, and the calls a day that it pays for."""

    budget: dict[str, float]
    calls: int

    @classmethod
    def of(cls, dollars: float, calls: int | None, per_call: float | None) -> "Allowance":
        """Go by `calls` a day, or else by `dollars` a month if a call's price is known."""
        if calls or not per_call:
            return cls({"calls": calls or DEFAULT_CALLS}, calls or DEFAULT_CALLS)
        daily = daily_dollars(dollars)
        if daily / per_call < FEWEST_CALLS:
            least = math.ceil(101 * FEWEST_CALLS * MONTH_DAYS * per_call) / 100
            raise InputError(
                f"--dollars {dollars:g} buys under {FEWEST_CALLS} calls a day; give {least:g}"
            )
        return cls({"dollars": daily}, int(daily / per_call))

    @property
    def schedule(self) -> dict[str, Any]:
        """Return the most frequent rounds that are not too small. The rest is for follow-ups."""
        per_minute = _SCHEDULED_SHARE * self.calls / 1440
        minutes = next((span for span in _MINUTES if span * per_minute >= _ROUND_PAIRS), 1440)
        every = f"{minutes}m" if minutes < 60 else f"{minutes // 60}h"
        return {"every": every, "pairs": min(int(minutes * per_minute), 10_000), "follow_up": 256}


def daily_dollars(monthly: float) -> float:
    """Return a day's part of a month's dollars, rounded down to three digits."""
    digits = 2 - math.floor(math.log10(monthly / MONTH_DAYS))
    return round(math.floor(monthly / MONTH_DAYS * 10**digits) / 10**digits, digits)


def name_of(model: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", model).strip("_.-")[-60:].lstrip("_.-") or "model"


def policy_text(
    settings: Settings,
    choice: Choice,
    allowance: Allowance,
    routes: list[dict[str, str]],
    prompt_file: str | None = None,
) -> str:
    behaviors = [
        "  # A reply that its prompt never gave while it was being learned.",
        f"  - {flow({'scorer': 'unusual', 'epsilon': choice.unusual_epsilon})}",
    ]
    if choice.text_epsilon:
        behaviors += [
            "  # The same replies as before, at other frequencies.",
            f"  - {flow({'scorer': 'text', 'tags': [WAVERING], 'epsilon': choice.text_epsilon})}",
        ]
    if choice.counts_tokens:
        tokens = {"scorer": "prompt_tokens", "learn": PROMPT_TOKENS.learn, "epsilon": 0.01}
        behaviors += [
            "  # Another count of tokens for the same request: a new template or hidden prompt.",
            f"  - {flow(tokens | {'direction': 'up', 'severity': 'ticket'})}",
        ]
    failed = {"scorer": "failed", "epsilon": 0.05, "direction": "up", "severity": "ticket"}
    prompts = (f"  - {flow(row_of(prompt))}" for prompt in choice.prompts)
    lines = [
        "# `shiftwatch watch` wrote this policy. You may edit it. `shiftwatch run` runs it too.",
        f"name: {flow(name_of(settings.endpoint['model']))}",
        "",
        "reference: {api: history}  # the model is compared with how it used to answer",
        f"candidate: {flow(settings.endpoint)}",
        f"generation: {flow(settings.generation)}",
        "",
        "# `pairs` is the calls of a round. More follow at once when replies look unusual.",
        f"schedule: {flow(allowance.schedule)}",
        f"budget: {flow(allowance.budget)}  # for each day",
        "",
        "behaviors:",
        *behaviors,
        "  # Requests that fail.",
        f"  - {flow(failed)}",
        "",
        *(["alerts:", *(f"  - {flow(route)}" for route in routes)] if routes else ["alerts: []"]),
        "",
        *([f"prompts: {flow(prompt_file)}"] if prompt_file else ["prompts:", *prompts]),
    ]
    return "\n".join(lines) + "\n"


def row_of(prompt: Prompt) -> dict[str, Any]:
    is_plain = prompt.messages == Prompt.of(prompt.text).messages
    asked: dict[str, Any] = {"prompt": prompt.text} if is_plain else {"messages": prompt.messages}
    return (
        asked
        | {key: value for key in ("tools", "tags") if (value := getattr(prompt, key))}
        | prompt.settings
    )


def flow(value: Any) -> str:
    """Return a value as YAML on one line. Any text that could be misread is quoted as in JSON."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return _UNPRINTABLE.sub(
        lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False)
    )
