"""Pieces of requests and replies that providers share."""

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
    """The prompt for a model that only continues text."""
    text = prompt.text + ("\nassistant:" if len(prompt.messages) > 1 else "")
    return f"{generation.system}\n\n{text}" if generation.system else text


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def count(value: object) -> int | None:
    """A token count from a server, if it is one."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 else None


def label(value: object) -> str | None:
    """A name or id from a server, if it is one."""
    return one_line(value) if isinstance(value, str) and value else None


def likeliest(token: Mapping[str, Any]) -> list[tuple[object, Any]]:
    """The alternatives that OpenAI's APIs list for a token, or else the token itself."""
    return [(own["token"], own["logprob"]) for own in token.get("top_logprobs") or [token]]


def first_tokens(found: Iterable[tuple[object, Any]]) -> tuple[tuple[str, float], ...]:
    """Servers write an impossible token's minus infinity as null, or as such."""
    return tuple(
        (
            well_formed(str(token)),
            float(value) if value is not None and -100 < value < 1 else -100.0,
        )
        for token, value in list(found)[:20]
    )


def tool_call(name: object, arguments: object) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(label(name) or "", well_formed(text))
