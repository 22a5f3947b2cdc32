"""A live reference is a second endpoint, which is asked at the same moment as the candidate."""

from collections.abc import Iterator

from monitor.config.document import Place
from monitor.config.endpoint import RemoteSpec
from monitor.rounds.sources.prompted import PromptedSource


class LiveSource(PromptedSource):
    def warnings(self) -> Iterator[tuple[Place, str]]:
        x, y = self._policy.live.values()
        if isinstance(x, RemoteSpec) and isinstance(y, RemoteSpec) and x.retries != y.retries:
            yield (
                ("candidate", "retries"),
                f"is {y.retries}, and the reference's is {x.retries}. Retries change which replies "
                "arrive, and so can look like a shift; give both sides the same",
            )
