"""This module separates a model's reasoning from its answer."""

import re
from dataclasses import replace

from monitor.domain.messages import Reply
from monitor.domain.text import well_formed

_TAG = r"(?:\w+:)?think(?:ing)?>|thought>"
_OPEN = re.compile(rf"<(?:{_TAG})|\[THINK]|◁think▷|<\|channel>thought|<\|START_THINKING\|>")
_CLOSE = re.compile(rf"</(?:{_TAG})|\[/THINK]|◁/think▷|<channel\|>|<\|END_THINKING\|>")
# gpt-oss writes its reasoning and its answer to channels, which a server may fail to take apart.
_ANALYSIS = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>(.*?)(?:<\|end\|>|\Z)"
    r"|\Aanalysis(.*?)assistantfinal",  # A server may skip the special tokens.
    re.DOTALL,
)
_FINAL = re.compile(
    r"(?:<\|start\|>assistant)?<\|channel\|>final(?: ?<\|constrain\|>\w*)?<\|message\|>"
    r"(.*?)(?:<\|(?:return|end)\|>|\Z)",
    re.DOTALL,
)


def tidy(reply: Reply) -> Reply:
    """Move reasoning that is in think tags or a channel out of the answer, and mend broken Unicode.

    The opening tag may be missing, because the template supplied it. The closing one may be
    missing, because the tokens ran out.
    """
    # Most replies have no tag, which is quick to see.
    tagged = "<" in reply.text or "THINK]" in reply.text or reply.text.startswith("analysis")
    if reply.reasoning is None and reply.text.isascii() and not tagged:
        return reply
    text, thoughts = well_formed(reply.text), [well_formed(reply.reasoning or "")]
    if "<|channel|>" in text or text.startswith("analysis"):
        thoughts += map("".join, _ANALYSIS.findall(text))
        text = _FINAL.sub(r"\1", _ANALYSIS.sub("", text))
    *closed, text = _CLOSE.split(text)
    answer, *unclosed = _OPEN.split(text, maxsplit=1)
    answer_parts = []
    for piece in closed:
        *before, thought = _OPEN.split(piece, maxsplit=1)
        answer_parts += before
        thoughts.append(thought)
    if closed or unclosed:
        text = "".join([*answer_parts, answer]).strip()
    reasoning = "\n".join(filter(None, map(str.strip, thoughts + unclosed)))
    return replace(reply, text=text, reasoning=reasoning or None)
