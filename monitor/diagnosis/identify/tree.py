"""This module builds the family tree by neighbor joining, and roots it at its midpoint."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import count
from typing import Any, TypedDict

from monitor.diagnosis.identify.similarity import Numbers, SimilarityMatrix, distances

NEEDS_EXTRA = (
    "the family tree needs the diagnosis extra; in a checkout, run: pip install '.[diagnosis]'"
)
_FORCE_QUOTES = " \0"

Graph = dict[int, dict[int, float]]
"""A graph has each node's neighbors and branch lengths. Models count from 0, forks from -1 down."""


class Node(TypedDict):
    """A `Node` is a model or a fork of the tree. `depth` and `row` say where to draw it."""

    name: str | None
    length: float
    support: float | None
    depth: float
    row: float
    children: list["Node"]


def has_biopython() -> bool:
    return find_spec("Bio") is not None


def family_tree(comparison: SimilarityMatrix) -> Node:
    """Return the tree. A branch's support is the share of resamples that split the models alike."""
    names, size = comparison.names, len(comparison.names)
    graph = _join(distances(comparison.matrix))
    # Joining takes cubic time, so large trees get fewer resamples.
    resamples = comparison.resampled[: 200 if size <= 20 else 50]
    seen: Counter[frozenset[int]] = Counter()
    for matrix in resamples:
        other = _join(distances(matrix))
        seen.update({_split(other, a, b) for a in other for b in other[a] if a < b < 0})
    rows = count()

    def grow(node: int, parent: int | None, depth: float) -> Node:
        length = 0.0 if parent is None else graph[node][parent]
        below = [other for other in graph[node] if other != parent]
        below.sort(key=lambda other: min(_models(graph, other, node)))
        children = [grow(other, node, depth + length) for other in below]
        split = _split(graph, node, parent)
        return {
            "name": None if children else names[node],
            "length": length,
            "support": seen[split] / len(resamples) if 1 < len(split) < size - 1 else None,
            "depth": depth + length,
            "row": (children[0]["row"] + children[-1]["row"]) / 2 if children else next(rows),
            "children": children,
        }

    return grow(_add_root(graph), None, 0.0)


def newick(tree: Node) -> str:
    from Bio.Phylo.Newick import Clade, Tree
    from Bio.Phylo.NewickIO import Writer

    def clade(node: Node) -> Any:
        name, percent = node["name"], node["support"] and 100 * node["support"]
        # Outside quotes, an underscore stands for a space, yet Biopython would leave it bare.
        if name and not re.fullmatch(r"[A-Za-z0-9.-]+", name):
            name += _FORCE_QUOTES
        return Clade(node["length"], name, list(map(clade, node["children"])), percent)

    writer = Writer([Tree(clade(tree))])
    [text] = writer.to_strings(format_confidence="%.0f", format_branch_length="%.5f")
    return text.replace(_FORCE_QUOTES, "").rpartition(":")[0] + ";"  # The root has no branch.


def leaves(node: Node) -> Iterator[Node]:
    if not node["children"]:
        yield node
    for child in node["children"]:
        yield from leaves(child)


def _join(matrix: Numbers) -> Graph:
    from Bio.Phylo.TreeConstruction import DistanceMatrix, DistanceTreeConstructor

    if len(matrix) == 2:  # Two models have one branch, and no fork.
        return defaultdict(dict, {0: {1: float(matrix[0, 1])}, 1: {0: float(matrix[0, 1])}})
    lower = [row[: i + 1] for i, row in enumerate(matrix.tolist())]
    tree = DistanceTreeConstructor().nj(DistanceMatrix(list(map(str, range(len(lower)))), lower))
    graph: Graph = defaultdict(dict)
    forks = count(-1, -1)

    def add(clade: Any) -> int:
        node = next(forks) if clade.clades else int(clade.name)
        for child in clade.clades:
            other = add(child)
            graph[node][other] = graph[other][node] = max(child.branch_length, 0.0)
        return node

    add(tree.root)
    return graph


def _models(graph: Graph, node: int, parent: int | None) -> frozenset[int]:
    below = (_models(graph, other, node) for other in graph[node] if other != parent)
    return frozenset([node] if node >= 0 else []).union(*below)


def _split(graph: Graph, node: int, parent: int | None) -> frozenset[int]:
    """Return the models on that side of a branch which does not have the candidate."""
    models = _models(graph, node, parent)
    return frozenset(other for other in graph if other >= 0) - models if 0 in models else models


def _farthest(graph: Graph, node: int, parent: int | None = None) -> tuple[float, list[int]]:
    """Return the length and the nodes of the longest path from a node to a model."""
    paths = []
    for other, step in graph[node].items():
        if other != parent:
            length, path = _farthest(graph, other, node)
            paths.append((length + step, [node, *path]))
    return max(paths, default=(0.0, [node]))


def _add_root(graph: Graph) -> int:
    """Add a root halfway along the longest path, whose length is 0 if all models are copies."""
    length, path = _farthest(graph, _farthest(graph, 0)[1][-1])
    left = length / 2
    while len(path) > 2 and left > graph[path[0]][path[1]]:
        left -= graph[path.pop(0)][path[0]]
    a, b, root = path[0], path[1], min(graph) - 1
    branch = graph[a].pop(b)
    del graph[b][a]
    for end, part in ((a, left), (b, max(branch - left, 0.0))):
        graph[root][end] = graph[end][root] = part
    return root
