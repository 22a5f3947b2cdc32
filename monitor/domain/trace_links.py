"""`traffic.link` leads from an example to its trace in the user's tracing tool."""

import re
from urllib.parse import quote

from monitor.domain.text import printable

_PLACEHOLDER = re.compile(r"\{(.*?)\}")
_NAMES = ("id", "trace_id", "side")
_FIXED_HOST = re.compile(r"https?://[^/?#{}@\\\s]+[/?#]\S*")
_OF_SPAN = re.compile(r"([0-9a-f]{32})-[0-9a-f]{16}")


def checked_template(template: str) -> str:
    """Return the template. Raise ValueError unless it is one whose host no row can choose."""
    names = _PLACEHOLDER.findall(template)
    if not (_FIXED_HOST.fullmatch(template) and template == printable(template) and names):
        raise ValueError("must be an address like https://langfuse.example.com/trace/{id}")
    if odd := set(names).difference(_NAMES):
        raise ValueError(f"has {{{min(odd)}}}; use {{id}}, {{trace_id}} or {{side}}")
    return template


def trace_link(template: str, row_id: str, side: str) -> str:
    trace = match[1] if (match := _OF_SPAN.fullmatch(row_id)) else row_id
    values = {
        name: quote(value, safe="")
        for name, value in zip(_NAMES, (row_id, trace, side), strict=True)
    }
    # A browser would take a value of only dots for a step in the path.
    return _PLACEHOLDER.sub(lambda name: re.sub(r"^\.\.?$", "_", values[name[1]]), template)
