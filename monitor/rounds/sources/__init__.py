"""Where pairs come from. No other code asks which kind of reference a policy has."""

from monitor.endpoints.factory import ENDPOINTS
from monitor.policy.loaded import LoadedPolicy
from monitor.rounds.sources.base import Source
from monitor.rounds.sources.history import HistorySource
from monitor.rounds.sources.live import LiveSource
from monitor.rounds.sources.past import PastSource
from monitor.rounds.sources.posted import TrafficSource
from monitor.rounds.sources.recorded import RecordedSource

SOURCES: dict[str, type[Source]] = {
    **dict.fromkeys(ENDPOINTS, LiveSource),
    "history": HistorySource,
    "past": PastSource,
    "recorded": RecordedSource,
    "traffic": TrafficSource,
}
"""By the reference's `api`."""


def source_of(loaded: LoadedPolicy) -> Source:
    return SOURCES[loaded.policy.reference.api](loaded)
