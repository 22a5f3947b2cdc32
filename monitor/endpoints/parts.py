"""Pieces of requests and replies that providers share."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from monitor.config.endpoint import Generation
from monitor.domain.probes import Prompt, Reply, ToolCall
from monitor.domain.text import one_line, well_formed

_OPEN = re.compile(r"<think(?:ing)?>|\[THINK]|◁think▷|<seed:think>")
_CLOSE = re.compile(r"</think(?:ing)?>|\[/THINK]|◁/think▷|</seed:think>")
# gpt-oss writes its reasoning and its answer to channels, which a server may fail to take apart.
_ANALYSIS = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>(.*?)(?:<\|end\|>|\Z)"
    r"|\Aanalysis(.*?)assistantfinal",  # the same, with its special tokens skipped
    re.DOTALL,
)
_FINAL = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>final(?: ?<\|constrain\|>\w*)?<\|message\|>"
    r"(.*?)(?:<\|(?:return|end)\|>|\Z)",
    re.DOTALL,
)


def conversation(prompt: Prompt, generation: Generation) -> list[Mapping[str, Any]]:
    system = [{"role": "system", "content": generation.system}] if generation.system else []
    return [*system, *prompt.messages]


def plain_text(prompt: Prompt, generation: Generation) -> str:
    """The prompt for a model that only continues text."""
    text = prompt.text + ("\nassistant:" if len(prompt.messages) > 1 else "")
    return f"{generation.system}\n\n{text}" if generation.system else text


def count(value: object) -> int | None:
    """A token count from a server, if it is one."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 else None


def label(value: object) -> str | None:
    """A name or id from a server, if it is one."""
    return one_line(value) if isinstance(value, str) and value else None


def tool_call(name: object, arguments: object) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(label(name) or "", well_formed(text))


def tidy(reply: Reply) -> Reply:
    """Move reasoning that is in think tags or a channel out of the answer, and mend broken Unicode.

    The opening tag may be missing, because the template supplied it. The closing one may be
    missing, because the tokens ran out.
    """
    text, thoughts = well_formed(reply.text), [well_formed(reply.reasoning or "")]
    if "<|channel|>" in text or text.startswith("analysis"):
        thoughts += map("".join, _ANALYSIS.findall(text))
        text = _FINAL.sub(r"\1", _ANALYSIS.sub("", text))
    *closed, text = _CLOSE.split(text)
    answer, *unclosed = _OPEN.split(text, maxsplit=1)
    kept = []
    for piece in closed:
        *before, thought = _OPEN.split(piece, maxsplit=1)
        kept += before
        thoughts.append(thought)
    if closed or unclosed:
        text = "".join([*kept, answer]).strip()
    reasoning = "\n".join(filter(None, map(str.strip, thoughts + unclosed)))
    return replace(reply, text=text, reasoning=reasoning or None)
