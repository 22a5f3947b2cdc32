"""This module says how the spans of a trace enclose each other."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

_MAX_DEPTH = 64


class Node(NamedTuple):
    """A `Node` is a span's place in its trace. Its `kind` is "tool", "agent" or None."""

    parent: str
    start: float
    end: float
    kind: str | None
    failure: str | None


def path_up(nodes: dict[str, Node], span_id: str) -> Iterator[str]:
    """Yield a span and those that enclose it, as far as they have come."""
    for _ in range(_MAX_DEPTH):
        if span_id not in nodes:
            return
        yield span_id
        span_id = nodes[span_id].parent


def within_tools(nodes: dict[str, Node]) -> set[str]:
    """Return the spans of a tool's work, such as an agent that it runs. They are no steps of the
    episode. OpenLLMetry puts such an agent beside its caller, so there only the times tell."""
    tools = sorted((node.start, node.end) for node in nodes.values() if node.kind == "tool")
    ends = [0.0, *accumulate((end for _, end in tools), max)]
    hosts = {
        span_id
        for span_id, node in nodes.items()
        if node.kind == "tool"
        or (node.kind == "agent" and node.start < ends[bisect_left(tools, (node.start, 0.0))])
    }
    below = (key for key, node in nodes.items() if hosts & {*path_up(nodes, node.parent)})
    return {*below, *(key for key in hosts if nodes[key].kind == "agent")}
