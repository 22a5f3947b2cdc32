"""This protocol has what the routes, the pages and the scrape may know of the daemon."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

import sqlalchemy as sa

from monitor.domain.links import Links
from monitor.domain.status import PolicyStatus
from monitor.domain.traffic import Refusal
from monitor.metrics.collector import DaemonFigures
from monitor.policy.loaded import LoadedPolicy
from monitor.store.database import Database


class DaemonView(Protocol):
    database: Database
    links: Links
    ready: bool
    reload_error: str | None
    refused: Counter[tuple[str, Refusal]]
    """Refused posts of traffic are counted by policy and reason."""

    @property
    def names(self) -> list[str]: ...

    @property
    def policies(self) -> Sequence[LoadedPolicy]: ...

    def statuses(self, connection: sa.Connection, names: Iterable[str]) -> list[PolicyStatus]: ...

    def status(self, connection: sa.Connection, name: str) -> PolicyStatus: ...

    def figures(self) -> DaemonFigures: ...

    def metrics(self) -> bytes: ...

    async def reload(self) -> str | None: ...
