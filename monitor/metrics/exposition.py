"""This module writes the policies' series in Prometheus's text format.

For a large fleet, writing every series on every scrape takes seconds. So each policy's lines are
kept, and written again only when its committed state has changed.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from prometheus_client.utils import floatToGoString

from monitor.domain.links import Links
from monitor.domain.status import PolicyStatus
from monitor.metrics.collector import PolicyCollector

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


@lru_cache(maxsize=4096)
def _label(label: tuple[str, str]) -> str:
    key, value = label
    return f'{key}="{value.translate(_ESCAPES)}"'


class Exposition:
    """An `Exposition` caches lines by family and policy. One thread at a time may use it."""

    def __init__(self) -> None:
        self._revisions: Mapping[str, object] = {}
        self._families: dict[str, dict[str, str]] = {}

    def refresh(
        self,
        revisions: Mapping[str, object],
        read: Callable[[list[str]], Sequence[PolicyStatus]],
        links: Links | None = None,
    ) -> None:
        """Update the lines. A policy's value in `revisions` changes whenever its series do."""
        changed = [
            name for name, revision in revisions.items() if self._revisions.get(name) != revision
        ]
        stale, statuses = [*changed, *self._revisions.keys() - revisions.keys()], read(changed)
        for family in PolicyCollector(lambda: statuses, links).collect():
            name = f"{family.name}_total" if family.type == "counter" else family.name
            header = f"# HELP {name} {family.documentation}\n# TYPE {name} {family.type}\n"
            cached = self._families.setdefault(header, {})
            fresh: defaultdict[str, str] = defaultdict(str)
            for sample in family.samples:
                inner = ",".join(map(_label, sorted(sample.labels.items())))
                line = f"{sample.name}{{{inner}}} {floatToGoString(sample.value)}\n"
                fresh[sample.labels["policy"]] += line
            for policy in stale:
                cached.pop(policy, None)
            cached.update(fresh)
        self._revisions = revisions

    def text(self) -> str:
        return "".join(header + "".join(lines.values()) for header, lines in self._families.items())
