"""This module has the pieces of requests and replies that all providers share."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from monitor.config.endpoint import Generation
from monitor.domain.messages import Prompt, ToolCall
from monitor.domain.text import one_line, well_formed


def conversation(prompt: Prompt, generation: Generation) -> list[Mapping[str, Any]]:
    system = [{"role": "system", "content": generation.system}] if generation.system else []
    return [*system, *prompt.messages]


def plain_text(prompt: Prompt, generation: Generation) -> str:
    """Return the prompt for a model that only continues text."""
    text = prompt.text + ("\nassistant:" if len(prompt.messages) > 1 else "")
    return f"{generation.system}\n\n{text}" if generation.system else text


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def count(value: object) -> int | None:
    """Return a server's token count, or None if the value is not one."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 else None


def label(value: object) -> str | None:
    """Return a server's name or id on one line, or None if the value is not one."""
    return one_line(value) if isinstance(value, str) and value else None


def alternatives(token: Mapping[str, Any]) -> list[tuple[object, Any]]:
    """Return the alternatives that OpenAI's APIs list for a token, or else the token itself."""
    return [(top["token"], top["logprob"]) for top in token.get("top_logprobs") or [token]]


def first_tokens(candidates: Iterable[tuple[object, Any]]) -> tuple[tuple[str, float], ...]:
    """Return up to 20 tokens with their log-probabilities. Null and minus infinity become -100."""
    return tuple(
        (
            well_formed(str(token)),
            float(value) if value is not None and -100 < value < 1 else -100.0,
        )
        for token, value in list(candidates)[:20]
    )


def tool_call(name: object, arguments: object) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(label(name) or "", well_formed(text))
